import copy
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

from fairtrial import InputError
from fairtrial.ideas import ClusteredAdapters, clustered_lora

transformers = pytest.importorskip("transformers")

WIDTH, LAYERS = 8, 2
TOKENS = torch.randint(3, 20, (4, 5), generator=torch.Generator().manual_seed(0))


def tiny(kind, head="AutoModel"):
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": 2}
    own = {"llama": {"num_key_value_heads": 1}, "distilbert": {"hidden_dim": 16}}.get(kind, {})
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=40, intermediate_size=16, bos_token_id=1, eos_token_id=2, **sizes, **own
    )
    torch.manual_seed(0)
    return getattr(transformers, head).from_config(config).eval()


def routed(model):
    adapters = clustered_lora(model, tasks=4, clusters=2, rank=2, ramp=1)
    for update in adapters.updates:
        nn.init.normal_(update.up)
    adapters.assign([0, 1, 1, 0])
    adapters.step()
    return adapters


def merged(model, adapters, task):
    """The plain model, with the task's updates added into its query and value weights."""
    twin, mask = copy.deepcopy(model).requires_grad_(False), adapters.masks[task]
    changes = (each.up.detach() * mask @ each.down.weight.detach() for each in adapters.updates)
    for name, layer in twin.named_modules():
        if name.endswith("c_attn"):
            query, _, value = layer.weight.split(WIDTH, dim=1)
            query += next(changes).T
            value += next(changes).T
        elif name.endswith(("q_proj", "v_proj", "query", "value", "q_lin", "v_lin")):
            layer.weight += next(changes)
    return twin


@pytest.mark.parametrize("kind", ["gpt2", "llama", "bert", "distilbert"])
def test_each_row_gets_the_model_with_its_task_merged_in(kind):
    plain, adapters = tiny(kind), routed(tiny(kind))
    outputs = adapters(TOKENS, task=[0, 1, 2, 3]).last_hidden_state
    assert len(adapters.updates) == 2 * LAYERS
    assert not torch.allclose(outputs, plain(TOKENS).last_hidden_state, atol=1e-3)
    for task in range(4):
        expected = merged(plain, adapters, task)(TOKENS).last_hidden_state[task]
        torch.testing.assert_close(outputs[task], expected, atol=1e-4, rtol=1e-4)


def test_it_starts_as_the_frozen_model():
    plain, model = tiny("gpt2"), tiny("gpt2")
    adapters = clustered_lora(model, tasks=6)
    assert torch.equal(adapters(TOKENS, task=1).last_hidden_state, plain(TOKENS).last_hidden_state)
    assert model.state_dict().keys() == plain.state_dict().keys()
    trainable = sum(each.numel() for each in adapters.parameters() if each.requires_grad)
    assert trainable == LAYERS * 2 * 9 * (WIDTH + WIDTH)


def test_generation_serves_a_task():
    plain, adapters = (tiny("gpt2", "AutoModelForCausalLM") for _ in range(2))
    adapters = routed(adapters)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    with adapters.serving(1):
        logits = adapters.model.generate(TOKENS, **options).logits
    expected = merged(plain, adapters, 1).generate(TOKENS, **options).logits
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)


def test_gradient_checkpointing_gives_the_same_gradients():
    gradients = []
    for checkpointed in (False, True):
        adapters = routed(tiny("llama")).train()
        if checkpointed:
            adapters.model.activation_checkpointing_enable()
        with adapters.serving([0, 1, 2, 3]):
            adapters.model(TOKENS, use_cache=False).last_hidden_state[..., 0].sum().backward()
        gradients.append([each.grad for each in adapters.updates.parameters()])
    assert all(each.any() for each in gradients[0])
    torch.testing.assert_close(*gradients)


def test_a_half_precision_model_keeps_full_precision_adapters():
    adapters = routed(tiny("llama").bfloat16())
    assert adapters(TOKENS, task=0).last_hidden_state.dtype == torch.bfloat16
    assert {each.dtype for each in adapters.updates.parameters()} == {torch.float32}


def test_a_model_without_known_projections_is_refused_and_left_trainable():
    model = nn.Sequential(nn.Linear(2, 2))
    with pytest.raises(InputError, match="no query and value"):
        clustered_lora(model, tasks=3)
    assert model[0].weight.requires_grad


def test_the_example_trains_and_routes():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "clustered_lora.py"))
    vocabulary = {}

    def tokenize(sentences):
        rows = [each.split() for each in sentences]
        return torch.tensor(
            [[vocabulary.setdefault(it, len(vocabulary)) for it in r] for r in rows]
        )

    adapters, before, after = example["fine_tune"](tiny("gpt2"), tokenize)
    assert after < before
    assert adapters.masks.sum(1).tolist() == [3] * 6


def causal(kind="llama"):
    return tiny(kind, "AutoModelForCausalLM")


def assert_same_logits(model, adapters, task):
    expected = adapters(TOKENS, task=task).logits
    assert not torch.allclose(expected, adapters(TOKENS, task=1 - task).logits, atol=1e-4)
    torch.testing.assert_close(model(TOKENS).logits, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_merged_and_exported_models_give_the_adapters_logits(kind, tmp_path):
    adapters = routed(causal(kind))
    adapters.merge(1).save_pretrained(tmp_path / "merged")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert_same_logits(loaded, adapters, 1)
    adapters.export_peft(tmp_path / "lora", 1)
    peft = pytest.importorskip("peft")
    assert_same_logits(peft.PeftModel.from_pretrained(causal(kind), tmp_path / "lora"), adapters, 1)


def test_save_pretrained_keeps_the_adapters_and_says_how_to_load_them(tmp_path):
    adapters = routed(causal("gpt2"))
    with pytest.warns(UserWarning, match=r"ClusteredAdapters\.load"):
        adapters.model.save_pretrained(tmp_path)
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    with ClusteredAdapters.load(base, tmp_path).serving(1):
        assert_same_logits(base, adapters, 1)
    assert not any(param.requires_grad for param in base.parameters())


def test_a_second_wrap_is_refused_and_removal_restores_the_model():
    model, plain = causal(), causal()
    adapters = routed(model)
    before = adapters(TOKENS, task=0).logits
    with pytest.raises(InputError, match="already has clustered adapters"):
        clustered_lora(model, tasks=4)
    assert adapters(TOKENS, task=0).logits.equal(before)
    assert adapters.remove()(TOKENS).logits.equal(plain(TOKENS).logits)
    assert vars(model).keys() == vars(plain).keys()
    assert all(param.requires_grad for param in model.parameters())
    with pytest.raises(InputError, match="were removed"):
        adapters(TOKENS, task=0)
    assert clustered_lora(model, tasks=4)(TOKENS, task=0).logits.equal(plain(TOKENS).logits)


def test_each_beam_keeps_its_prompts_task():
    adapters = copy.deepcopy(routed(causal()))
    options = {"max_new_tokens": 3, "num_beams": 2, "pad_token_id": 0}
    options |= {"output_scores": True, "return_dict_in_generate": True}
    with adapters.serving([0, 1]):
        scores = adapters.model.generate(TOKENS[:2], **options).sequences_scores
        with pytest.raises(InputError, match="4 prompts"):
            adapters.model.generate(TOKENS, **options)
        with pytest.raises(InputError, match="2 entries"):
            adapters.model(TOKENS)
    for task in (0, 1):
        alone = merged(causal(), adapters, task).generate(TOKENS[[task]], **options)
        assert scores[task].item() == pytest.approx(alone.sequences_scores.item(), abs=1e-5)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("kind", "layer", "dora"),
    [("llama", "v_proj", True), ("llama", "o_proj", False), ("gpt2", "c_attn", False)],
)
def test_peft_adapters_keep_training_and_are_merged_too(kind, layer, dora, tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=[layer], init_lora_weights=False, use_dora=dora)
    model = peft.get_peft_model(causal(kind), config).eval()
    trainable = model.get_nb_trainable_parameters()
    adapters = routed(model)
    assert (model.get_nb_trainable_parameters(), len(adapters.updates)) == (trainable, 2 * LAYERS)
    assert_same_logits(adapters.merge(1), adapters, 1)
    with pytest.raises(InputError, match="PEFT adapters of its own"):
        adapters.export_peft(tmp_path, 1)
