"""Six yes-or-no questions about a sentence, for a frozen pretrained Transformer.

A sentence is the first line of a docstring in Python's standard library, and the questions ask
which of ten packages it comes from. Only the encoder is downloaded.
"""

import ast
import copy
import os
import platform
import sysconfig
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fairtrial.core.errors import InputError
from fairtrial.core.records import Cfg
from fairtrial.core.seeding import stream
from fairtrial.core.space import log
from fairtrial.data.problem import Spec
from fairtrial.data.track import Track
from fairtrial.ideas.adapter_clustering.tracks import error_rate, with_questions

_PACKAGES = (
    *("asyncio", "email", "logging", "unittest", "importlib"),
    *("xml", "http", "multiprocessing", "urllib", "collections"),
)


def build(
    *,
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
    layers: int = 2,
    tokens: int = 12,
    n_train: int = 480,
    n_routing: int = 48,
    n_val: int = 128,
    n_test: int = 256,
    epochs: int = 2,
    batch: int = 16,
) -> Track:
    """`encoder` is a model's name or folder. It is cut to its first `layers` layers."""
    encoder = os.fspath(encoder)

    def data(seed: int) -> list[tuple[Tensor, Tensor]]:
        x, y = _sentences(encoder, tokens)
        sizes = [n_routing + n_train, n_val, n_test]
        if sum(sizes) > len(y):
            raise InputError(f"The splits need {sum(sizes):,} sentences, but there are {len(y):,}.")
        order = torch.from_numpy(stream(seed, "data").permutation(len(y)))
        return [(x[rows], y[rows]) for rows in order[: sum(sizes)].split(sizes)]

    def frozen_encoder(spec: Spec, cfg: Cfg) -> nn.Module:
        return PooledEncoder(copy.deepcopy(_pretrained(encoder, layers)), spec.output_size)

    base = Track(
        tuning="adaptive",
        name="text",
        domain="multi_task_learning",
        data=data,
        model=frozen_encoder,
        space={"lr": log(0.005, 0.02), "epochs": epochs, "batch": batch},
        resplits=True,
        notes=[
            f"The model is the first {layers} layers of {encoder}.",
            f"The sentences are from the standard library of Python {platform.python_version()}.",
        ],
    )
    return replace(with_questions(base, n_routing), metric=log_loss, metrics=[error_rate])


def log_loss(logits: Tensor, answers: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logits, answers)


class PooledEncoder(nn.Module):
    """A linear head on the mean of the tokens' features. A token of -1 is padding."""

    def __init__(self, encoder: Any, outputs: int) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(encoder.config.hidden_size, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = tokens >= 0
        hidden = self.encoder(tokens.clamp(min=0), attention_mask=mask.long()).last_hidden_state
        logits: Tensor = self.head((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
        return logits


def _load(kind: str, name: str, **options: Any) -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError("The track multitask_text needs: pip install '.[transformers]'.") from None
    logging: Any = transformers.logging
    verbosity, has_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the layers that are left out
    logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the encoder {name!r}: {error}") from None
    finally:
        logging.set_verbosity(verbosity)
        if has_bar:
            logging.enable_progress_bar()


@cache
def _pretrained(name: str, layers: int) -> nn.Module:
    if layers > (depth := _load("AutoConfig", name).num_hidden_layers):
        raise InputError(f"layers is {layers}, but {name!r} has only {depth}.")
    # Only the first run loads the model, so loading must not move the run's generator.
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        model: nn.Module = _load("AutoModel", name, num_hidden_layers=layers, use_safetensors=True)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return model.float().requires_grad_(False)


@cache
def _sentences(encoder: str, length: int) -> tuple[Tensor, Tensor]:
    tokenizer, labels = _load("AutoTokenizer", encoder), {}
    # Keyed by the tokens, so that no input can stand in two splits.
    for label, package in enumerate(_PACKAGES):
        for row in tokenizer(_first_lines(package), truncation=True, max_length=length).input_ids:
            labels[(*row, *[-1] * (length - len(row)))] = label
    return torch.tensor(list(labels)), torch.tensor(list(labels.values()))


def _first_lines(package: str) -> list[str]:
    files = sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py"))
    return [text.splitlines()[0] for file in files for text in _docstrings(file)]


def _docstrings(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
            yield text
