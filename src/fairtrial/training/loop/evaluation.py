"""Scoring and probing a run's model on held-out data, without disturbing the run."""

import copy
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from fairtrial.core.errors import InputError
from fairtrial.core.prediction import Probe
from fairtrial.core.seeding import globals_restored, globals_seeded
from fairtrial.core.watched_cfg import copy_of
from fairtrial.data.batches import tensors_in, to_device
from fairtrial.data.metrics import METRICS
from fairtrial.data.objective import Predicted, per_target
from fairtrial.data.problem import Problem
from fairtrial.data.splits import FixedSplit, Split
from fairtrial.data.text import TextSplit
from fairtrial.training.loop.optimizers import Several, set_mode
from fairtrial.training.loop.run import Run

_CONSTANT_SPREAD = 0.1
_GROUPS, _TOKENS_TOGETHER = 32, 256


def predictions(run: Run, problem: Problem, split: FixedSplit) -> Iterator[Predicted]:
    """The model's outputs, a batch at a time. The caller puts it in evaluation mode."""
    objective = problem.objective
    for x, y in problem.batches(split, run._batch, run._request.seed):
        with torch.no_grad():
            outputs = run.forward(to_device(x, run.device))
        if not isinstance(outputs, Tensor):
            raise InputError(
                "In evaluation mode a model must return one tensor of predictions, or an object "
                f"with .logits, but this one returned a {type(outputs).__name__}."
            )
        outputs = outputs.cpu()
        outputs = outputs.float() if outputs.dtype in (torch.bfloat16, torch.half) else outputs
        batch = Predicted(objective.in_original_units(outputs), y)
        if objective.classifies and not split.one_target_each:
            # Batches are padded to different lengths, so only their tokens line up.
            objective.check_shape(*batch)
            batch = per_target(batch)
        yield batch


class OutputSummary:
    """What the checks need of a model's outputs: their digest, and how much they vary."""

    def __init__(self) -> None:
        self._hash = hashlib.blake2b(digest_size=16)
        self._rows, self._largest = 0, 0.0
        self._mean = self._squares = torch.zeros((), dtype=torch.double)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def watching(self, batches: Iterable[Predicted], problem: Problem) -> Iterator[Predicted]:
        for batch in batches:
            outputs = batch.outputs
            self._hash.update(bytes_of(outputs))
            if outputs.numel():
                self._add(outputs if problem.is_plain else _with_fixed_columns(outputs, problem))
            yield batch

    def is_constant(self, problem: Problem) -> bool:
        if self._rows < 2:
            return False
        objective, spread = problem.objective, (self._squares / (self._rows - 1)).sqrt().mean()
        if objective.classifies or not isinstance(objective.track.metric, str):
            return bool(spread <= 1e-6 * self._largest)
        return bool(spread < _CONSTANT_SPREAD * problem.val_spread)

    def _add(self, rows: Tensor) -> None:
        """Merges each column's mean and sum of squared deviations with those of earlier rows."""
        count, total = len(rows), self._rows + len(rows)
        values = rows.double()
        mean = values.mean(0)
        gap = mean - self._mean
        between = gap.square() * (self._rows * count / total)
        self._squares = self._squares + (values - mean).square().sum(0) + between
        self._mean, self._rows = self._mean + gap * (count / total), total
        self._largest = max(self._largest, float(values.abs().max()))


class GroupScores:
    """The main metric over groups of test examples, which shows how much their choice matters."""

    def __init__(self, problem: Problem) -> None:
        metric, test = problem.objective.track.metric, problem.test
        self._each = METRICS[metric].each if isinstance(metric, str) else None
        self._classifies = problem.objective.classifies
        # Neighbouring tokens are alike, so they stay in one group.
        self._together = 1 if test.one_target_each else _TOKENS_TOGETHER
        if isinstance(test, TextSplit):
            self._together = math.ceil(len(test) * test.context / _GROUPS)
        self._sums, self._count = torch.zeros(_GROUPS, dtype=torch.double), 0

    def watching(self, batches: Iterable[Predicted]) -> Iterator[Predicted]:
        for batch in batches:
            yield batch  # first, so that scoring checks its shape
            outputs, targets = per_target(batch) if self._classifies else batch
            if self._each and len(targets):
                rows = torch.arange(self._count, self._count + len(targets))
                values = self._each(outputs, targets).double()
                self._sums.index_add_(0, rows // self._together % _GROUPS, values)
                self._count += len(targets)

    @property
    def scores(self) -> tuple[float, ...]:
        """One for each group, scaled so that their mean is the test score."""
        groups = min(_GROUPS, math.ceil(self._count / self._together))
        return tuple((self._sums[:groups] * groups / self._count).tolist()) if groups > 1 else ()


@contextmanager
def paused_for_evaluation(model: nn.Module, optimizers: Sequence[Optimizer]) -> Iterator[None]:
    """Evaluation mode in the middle of training, which then goes on as if it had not paused."""
    modes = [(module, module.training) for module in model.modules()]
    # An optimiser that evaluates at other weights does not switch back to the same bits.
    switches = any(hasattr(each, "eval") for each in optimizers)
    weights = [(each, each.detach().clone()) for each in model.parameters() if switches]
    with globals_restored():
        set_mode(model, optimizers, training=False)
        try:
            yield
        finally:
            set_mode(model, optimizers, training=True)
            for module, mode in modes:
                module.training = mode
            for param, before in weights:
                param.data.copy_(before)


def digest_of(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for tensor in tensors:
        if not nn.parameter.is_lazy(tensor):
            digest.update(bytes_of(tensor))
    return digest.hexdigest()


def bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data


def _with_fixed_columns(outputs: Tensor, problem: Problem) -> Tensor:
    """Padding changes a batch's shape, so each output counts as a row."""
    size = problem.spec.output_size
    return outputs.reshape(-1, size if outputs.shape[-1] == size else 1)


def run_probe(
    probe: Probe,
    run: Run,
    optimizers: Sequence[Optimizer],
    val: Split,
) -> None:
    """Log what `probe` measures. The copy is in evaluation mode, and can also take from `val`."""
    # cuDNN refuses a recurrent layer's backward pass in evaluation mode.
    is_recurrent = any(isinstance(module, nn.RNNBase) for module in run.model.modules())
    with (
        globals_seeded(run._stream_seed("probe")),
        torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext(),
    ):
        values = probe(_twin_of(run, optimizers, val))
    if not isinstance(values, Mapping):
        raise InputError(f"A probe must return a dict of numbers, got {values!r}.")
    run.log(**values)


def _twin_of(run: Run, optimizers: Sequence[Optimizer], val: Split) -> Run:
    # deepcopy refuses tensors that are part of a graph, which models and hooks often keep.
    kept = [*(vars(module) for module in run.model.modules()), run.state]
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for attributes in kept
        for value in attributes.values()
        if getattr(value, "grad_fn", None) is not None
    }
    twin = copy.copy(run)
    memo[id(run)] = twin
    twin.model = copy.deepcopy(run.model, memo)
    for original, copied in zip(run.model.parameters(), twin.model.parameters(), strict=True):
        copied.grad = None if original.grad is None else original.grad.detach().clone()
    twins = [_copy_optimizer(optimizer, memo) for optimizer in optimizers]
    twin.optimizer = twins[0] if len(twins) == 1 else Several(twins)
    twin.state, twin.cfg = copy.deepcopy(run.state, memo), copy_of(run.cfg)
    twin._clock, twin._sources = copy.copy(run._clock), {**run._sources, "val": val}
    twin._samplers, twin._rngs, twin._logged = {}, {}, {}
    set_mode(twin.model, twins, training=False)
    return twin


def _copy_optimizer(optimizer: Optimizer, memo: dict[int, Any]) -> Optimizer:
    """Optimizer's own copying drops a subclass's attributes."""
    twin = memo[id(optimizer)] = object.__new__(type(optimizer))
    # A scheduler replaces `step` by a wrapper that is bound to the original.
    attributes = {key: value for key, value in vars(optimizer).items() if key != "step"}
    vars(twin).update(copy.deepcopy(attributes, memo))
    return twin


@torch.no_grad()
def sees_later_tokens(run: Run, problem: Problem) -> bool:
    """Whether changing the end of a text changes what a language model predicts for its start."""
    if not isinstance(problem.val, TextSplit):
        return False
    tokens = problem.val.fetch(torch.arange(min(4, len(problem.val)))).x.to(run.device)
    length = tokens.shape[1]
    for start in {length // 2, length - 1} - {0}:
        changed = torch.cat([tokens[:, :start], tokens[:, start:] ^ 1], dim=1)
        before, after = (run.forward(each)[:, :start].float() for each in (tokens, changed))
        # Not bit for bit, since experts may be given batches of other sizes.
        if (before - after).abs().max() > 1e-4 * before.abs().max():
            return True
    return False


class _UsedParameters(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.found: set[nn.Parameter] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = tensors_in((args, kwargs))
        self.found.update(tensor for tensor in tensors if isinstance(tensor, nn.Parameter))
        return func(*args, **(kwargs or {}))


def parameters_in_prediction(run: Run, problem: Problem) -> set[nn.Parameter]:
    used = _UsedParameters()
    with globals_restored(), used:
        next(predictions(run, problem, problem.val))
    return used.found
