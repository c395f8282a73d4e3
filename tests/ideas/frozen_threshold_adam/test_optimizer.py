import copy
import io
import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import fairtrial as ft
from fairtrial.ideas import FrozenThresholdAdam

X = torch.randn(12, 4, 3, generator=torch.Generator().manual_seed(0))
Y = X[:, -1, :1].sin()


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.unused = nn.LSTM(3, 4, batch_first=True), nn.Linear(1, 1)

    def forward(self, x):
        return self.lstm(x)[0][:, -1, :1]


def build(name="noisy"):
    torch.manual_seed(0)
    if name == "noisy":
        layers = [nn.Linear(12, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 1)]
        return nn.Sequential(nn.Flatten(), *layers)
    if name == "lstm":
        return Lstm()
    return ft.build_model(name, SimpleNamespace(input_shape=(4, 3), output_size=1), {"width": 4})


def train(model, optimizer, steps=4, scheduler=None):
    def closure():
        optimizer.zero_grad()
        loss = (model(X) - Y).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        return loss

    for _ in range(steps):
        optimizer.step(closure)
        if scheduler:
            scheduler.step()
    gradients = [param.grad for param in model.parameters() if param.grad is not None]
    return [*model.state_dict().values(), *gradients, torch.get_rng_state()]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["noisy", "lstm", "rnn_small", "cnn_small", "transformer_tiny"])
@pytest.mark.parametrize("target", [math.inf, 1e30])
def test_off_or_never_active_it_is_adam_with_buffers_and_generators_untouched(name, target):
    plain = build(name)
    expected = train(plain, torch.optim.Adam(plain.parameters(), 0.01))
    model = build(name)
    optimizer = FrozenThresholdAdam(model.named_parameters(), 0.01, target=target)
    assert_identical(train(model, optimizer), expected)
    report = optimizer.report
    assert (report.active_steps, report.rejected_probes) == (0, 0)
    assert (report.max_w_before > 0) == (target < math.inf)


@pytest.mark.parametrize("stock", [torch.optim.Adam, torch.optim.AdamW])
def test_groups_decay_and_schedules_follow_the_stock_optimisers(stock):
    results = []
    own = {"target": 1e30, "decoupled_weight_decay": stock is torch.optim.AdamW}
    for kind, options in ((stock, {}), (FrozenThresholdAdam, own)):
        model = build()
        params = list(model.parameters())
        groups = [{"params": params[:2], "weight_decay": 0.0, "eps": 1e-3}, {"params": params[2:]}]
        optimizer = kind(groups, weight_decay=0.1, **options)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.02], total_steps=10)
        results.append(train(model, optimizer, scheduler=schedule))
    assert_identical(*results)


def test_a_saved_or_copied_run_continues_bit_for_bit():
    model = build("rnn_small")
    optimizer = FrozenThresholdAdam(model.named_parameters(), 3.0, probe_every=2, target=1.5)
    train(model, optimizer, 3)
    saved = io.BytesIO()
    torch.save(optimizer.state_dict(), saved)
    copied, loaded = copy.deepcopy((model, optimizer)), copy.deepcopy(model)
    resumed = FrozenThresholdAdam(loaded.named_parameters())
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    expected = train(model, optimizer)
    assert optimizer.report.active_fraction > 0.5
    for other_model, other in (copied, (loaded, resumed)):
        assert_identical(train(other_model, other), expected)
        assert other.report == optimizer.report


def test_it_takes_over_from_adam():
    model = build("cnn_small")
    adam = torch.optim.AdamW(model.parameters(), 0.01)
    train(model, adam)
    twin = copy.deepcopy(model)
    optimizer = FrozenThresholdAdam(twin.parameters(), target=1e30)
    optimizer.load_state_dict(copy.deepcopy(adam.state_dict()))
    assert_identical(train(twin, optimizer), train(model, adam))
    with pytest.raises(ft.InputError, match="amsgrad"):
        optimizer.load_state_dict(torch.optim.Adam(model.parameters(), amsgrad=True).state_dict())


def test_scales_are_held_between_probes():
    model = build()
    optimizer = FrozenThresholdAdam(model.named_parameters(), 3.0, probe_every=3)
    scales = []
    for _ in range(4):
        train(model, optimizer, 1)
        scales.append(optimizer.scales)
    assert scales[0] == scales[1] == scales[2] != scales[3]
    assert (optimizer.report.probes, optimizer.report.active_steps) == (2, 4)


def test_a_closure_that_accumulates_is_probed_on_its_whole_loss():
    ws = []
    for parts in (1, 3):
        model = build("rnn_small")
        optimizer = FrozenThresholdAdam(model.named_parameters(), 0.1)

        def closure(model=model, parts=parts):
            model.zero_grad()
            for x, y in zip(X.chunk(parts), Y.chunk(parts), strict=True):
                torch.autograd.backward((model(x) - y).square().mean() / parts)

        optimizer.step(closure)
        ws.append(optimizer.report.max_w_before)
    assert ws[1] == pytest.approx(ws[0], rel=1e-2)


def test_a_linear_loss_has_no_curvature():
    param = torch.ones(2, requires_grad=True)
    optimizer = FrozenThresholdAdam([param], lr=0.5)
    optimizer.step(lambda: param.sum().backward())
    assert (optimizer.report.max_w_before, param.tolist()) == (0, pytest.approx([0.5, 0.5]))


@pytest.mark.parametrize(
    "bad",
    [{"lr": -1}, {"betas": (1, 0.9)}, {"eps": 0}, {"target": math.nan}, {"probe_every": 0.5}],
    ids=str,
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ft.InputError, match=next(iter(bad))):
        FrozenThresholdAdam(build().parameters(), **bad)


def test_misuse_is_named():
    model = build()
    with pytest.raises(ft.InputError, match="whole optimiser"):
        FrozenThresholdAdam([{"params": model.parameters(), "target": 1.0}])
    optimizer = FrozenThresholdAdam(model.parameters())
    with pytest.raises(ft.InputError, match="call backward"):
        optimizer.step(lambda: model(X).sum())
    with pytest.raises(ft.InputError, match="scalar loss"):
        optimizer.step(lambda: model(X).backward(Y))
    table = nn.Embedding(3, 2, sparse=True)
    with pytest.raises(ft.InputError, match="dense"):
        FrozenThresholdAdam(table.parameters()).step(
            lambda: table(torch.tensor(1)).sum().backward()
        )
