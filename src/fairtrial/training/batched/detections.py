"""Known ways in which code behaves differently in a batch. Each is refused with its own reason.

`check.py` stands behind these, and catches the same faults by their effect.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, ModuleType
from typing import Any

from torch import Tensor, nn

from fairtrial.core.records import Cfg
from fairtrial.core.space import continuous_ranges
from fairtrial.training.backend import Job, probes_of
from fairtrial.training.batched import torch_internals as internals
from fairtrial.training.batched.eligibility import Unbatchable
from fairtrial.training.fingerprint import Fingerprint, Unreadable
from fairtrial.training.outside_state import OutsideState

_NUMBER_TYPES = frozenset(["float", "Tensor", "Number", "Real"])


def outside_state(job: Job, cfg: Cfg) -> OutsideState:
    """What the user's code reaches while a job trains, and the values that it is given."""
    arm, track = job.arm, job.track
    assert track is not None
    roots = {
        **{name: getattr(arm, name) for name in ("model", "optimizer", "scheduler", "loss")},
        "hooks": tuple(hook.action for hook in arm.hooks or ()),
        "probes": tuple(probes_of(job)),
        "track": (track.loss, track.augment, track.named_metrics),
        "cfg": dict(cfg),
    }
    with _readable():
        # Whoever insists on batching may keep a log in a list. The check against the loop stands.
        return OutsideState(roots, skip_lists=job.engine == "batched")


def require_unchanged(outside: OutsideState) -> None:
    with _readable():
        name = outside.changed_variable()
    if name is not None:
        raise Unbatchable(
            f"its code changes state outside the run (`{name}`), which a batch of runs would share"
        )


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Unbatchable(f"its code may share state between runs, since {error}") from None


def require_same_attributes(before: Mapping[str, Any], run: object, *, allow_new: bool) -> None:
    """`before` is a copy of `vars(run)`. A batched loss is given one run that stands for all."""
    for name, value in vars(run).items():
        is_new = name not in before
        if (not allow_new) if is_new else (name[0] != "_" and value is not before[name]):
            raise Unbatchable(f"its code sets run.{name}, which a batch cannot keep for each run")


def require_no_type_test_in_loss(job: Job) -> None:
    names = OutsideState({"loss": job.arm.loss}).names
    reads_ranges = continuous_ranges(job.arm.space) and any("cfg" in each for each in names)
    if reads_ranges and any(map(_tests_number_type, names)):
        raise Unbatchable(
            "its loss tests the type of a number, and in a batch tuned hyperparameters are tensors"
        )


def _tests_number_type(names: set[str]) -> bool:
    return "is_tensor" in names or bool(names & {"isinstance", "type"} and names & _NUMBER_TYPES)


_PLAIN = (type(None), bool, int, str, bytes)


def require_alike(models: Sequence[nn.Module], when: str) -> None:
    """Refuse models whose Python attributes differ, since one run's module stands in for all."""
    first = _attributes(models[0])
    for model in models[1:]:
        found = _attributes(model)
        if found != first:
            name = next(key for key in first | found if first.get(key) != found.get(key))
            raise Unbatchable(
                f"the model's attribute {'.'.join(filter(None, name))} {when}, and a batch keeps "
                "only parameters and buffers for each run"
            )


def _attributes(model: nn.Module) -> dict[tuple[str, str], object]:
    """Everything in a model but its registered tensors, by module and attribute."""
    modules = dict(model.named_modules())
    found: dict[tuple[str, str], object] = {}
    tensors: list[Tensor] = []
    for name, module in modules.items():
        for table in internals.tensor_tables(module):
            own = {key: tensor for key, tensor in table.items() if tensor is not None}
            tensors += own.values()
            found |= {(name, key): vars(tensor) for key, tensor in own.items() if vars(tensor)}
        found[name, "class"] = type(module)
        found[name, "layers"] = internals.submodules_of(module) or None
        for key, value in vars(module).items():
            is_empty = key[0] == "_" and isinstance(value, dict | set) and not value
            if key in internals.MODULE_TABLES or is_empty:
                continue
            # Hooks are keyed by a counter that differs between models.
            is_hooks = isinstance(value, dict) and key.startswith("_") and "hooks" in key
            found[name, key] = [*value.values()] if is_hooks else value
    reading = _ModelAttribute(modules, tensors)
    return {place: reading.comparable(value) for place, value in found.items()}


class _ModelAttribute(Fingerprint):
    """Hashes what can differ between two models of one process."""

    def __init__(self, modules: Mapping[str, nn.Module], tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self._names = {id(module): name for name, module in modules.items()}
        self._tensors = tensors

    def comparable(self, value: object) -> object:
        if type(value) in _PLAIN or _is_global_class(value):
            return value
        try:
            return self.fresh().of(value)
        except Unreadable as error:
            raise Unbatchable(f"its model cannot be compared between runs: {error}") from None

    def _add_object(self, value: Any) -> None:
        if id(value) in self._names:
            self._put("module", self._names[id(value)])
        elif _is_global_class(value) or isinstance(value, ModuleType):
            self._put(id(value))
        elif isinstance(value, Tensor) and self._is_trained(value):
            raise Unbatchable("the model keeps a parameter or an activation in a plain attribute")
        else:
            super()._add_object(value)

    def _is_trained(self, tensor: Tensor) -> bool:
        if tensor.requires_grad or internals.is_wrapped(tensor):
            return True
        return any(tensor.untyped_storage() is own.untyped_storage() for own in self._tensors)

    def _add_users_code(self, code: CodeType, space: dict[str, Any]) -> None:
        self._put(id(code), id(space))

    def _add_home(self, name: str | None) -> None:
        self._put(name)


def _is_global_class(value: object) -> bool:
    return isinstance(value, type) and "<locals>" not in value.__qualname__
