"""Low-rank adapters for any model, shared among the tasks whose residuals move together."""

import copy
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from fairtrial.core.errors import InputError
from fairtrial.ideas.adapter_clustering import checks, files
from fairtrial.ideas.adapter_clustering.files import FILE_NAME
from fairtrial.ideas.adapter_clustering.low_rank import LowRank, Site, updates_on
from fairtrial.ideas.adapter_clustering.partition import (
    best_partition,
    relabelled,
    residual_correlation,
    same_groups,
    total_correlation,
)

Tasks = int | Sequence[int] | Tensor

_NONE = -1
_SETTINGS = ("tasks", "clusters", "rank", "ramp", "margin")
_PROMPT_NAMES = ("inputs", "input_ids", "inputs_embeds")


class _Updates(nn.ModuleList):
    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        warnings.warn(
            "adapters.updates holds weights but no routing, so this load leaves the tasks' masks "
            "as they are. Use ClusteredAdapters.save and load, or adapters.state_dict().",
            stacklevel=2,
        )
        return super().load_state_dict(*args, **kwargs)


class ClusteredAdapters(nn.Module):
    """Each of `model`'s named linear layers computes (W + B diag(m_t) A) x for task t.

    A is random, B starts at zero, and their rank is `clusters * rank`. The masks m_t start as all
    ones, which is one adapter shared by every task. `reroute` finds the balanced partition S with
    the largest sum of TC(S_k) = -1/2 ln det R_k, where R = 0.95 corr(residuals) + 0.05 I. Over
    the next `ramp` calls of `step`, each mask then narrows to its cluster's block of ranks.
    Later partitions replace the first only by beating it by `margin` nats twice running.

    The model's own `parameters` and `state_dict` do not hold the adapters, so train, clip and
    clear this module's. Keep them with `save` and `load`, or hand one task's on with `merge` or
    `export_peft`.

    Args:
        model: It is changed in place. Which of its own parameters train stays your choice.
        layers: The names of the linear layers to adapt.
        tasks: The number of tasks.
        clusters: The number of groups of tasks.
        rank: The rank of each cluster's block.
        ramp: The steps over which a mask narrows.
        margin: How much better a new partition must be, in nats.

    Example:
        >>> from torch import nn
        >>> model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 6))
        >>> adapters = ideas.ClusteredAdapters(model, ["0"], tasks=6)
        >>> adapters(torch.randn(5, 16), task=2).shape
        torch.Size([5, 6])
        >>> adapters.reroute(torch.randn(100, 3).repeat(1, 2))
        True
        >>> adapters.partition.tolist()
        [0, 1, 2, 0, 1, 2]
    """

    partition: Tensor
    """Each task's cluster; -1 until the first routing."""
    _challenger: Tensor
    _levels: Tensor
    _goal: Tensor
    _is_removed = False
    _frozen: Sequence[str] = ()
    _trained: Set[str] = frozenset()
    """The model's parameters that could train in any forward pass so far."""

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str | Site],
        *,
        tasks: int,
        clusters: int = 3,
        rank: int = 3,
        ramp: int = 20,
        margin: float = 0.05,
    ) -> None:
        super().__init__()
        checks.check_settings(margin, tasks=tasks, clusters=clusters, rank=rank, ramp=ramp)
        if isinstance(layers, str) or not layers:
            raise InputError(f'layers must be a list of names such as ["fc1"], got {layers!r}.')
        self.model = model
        self.tasks, self.clusters, self.rank = tasks, clusters, rank
        self.ramp, self.margin = ramp, margin
        sites = [
            layer if isinstance(layer, Site) else Site.of_linear(model, layer) for layer in layers
        ]
        adapted = [(site, site.layer_in(model)) for site in sites]
        self.updates = _Updates(
            LowRank(site, layer, clusters * rank, site.batch_axis(model)) for site, layer in adapted
        )
        _wrap_methods(self)
        device = next(self.updates.parameters()).device
        for name in ("partition", "_challenger"):
            self.register_buffer(name, torch.full((tasks,), _NONE, device=device))
        # Masks in whole steps of the ramp, so that they end at exactly 0 or 1.
        for name in ("_levels", "_goal"):
            self.register_buffer(name, torch.full((tasks, clusters * rank), ramp, device=device))

    @property
    def masks(self) -> Tensor:
        """One row m_t for each task."""
        return self._levels / self.ramp

    def forward(self, *args: Any, task: Tasks, **kwargs: Any) -> Any:
        """The model's output for one task, or for one task per row of the batch."""
        with self.serving(task):
            return self.model(*args, **kwargs)

    def serving(self, task: Tasks) -> AbstractContextManager[None]:
        """Inside, the model itself serves `task`, as `generate` needs."""
        if torch.is_grad_enabled():
            self._trained |= self._trainable().keys()
        return self._masked(self._masks_of(task))

    def _masks_of(self, task: Tasks) -> Tensor:
        if self._is_removed:
            raise InputError("These adapters were removed from their model.")
        checks.check_attached(self.model, self._updates)
        return self.masks[checks.checked_task(task, self.tasks).to(self._levels)]

    def step(self) -> None:
        """Move the masks along their ramp. Call this once after each update."""
        self._levels.add_((self._goal - self._levels).sign())

    def reroute(self, residuals: Tensor) -> bool:
        """Reconsider the partition, and say whether it changed.

        `residuals` has a row for each held-out input and a column for each task: the error for
        regression, and 1 - p(true class) for classification.
        """
        correlation = residual_correlation(checks.checked_residuals(residuals, self.tasks))
        is_waiting = (self._levels == self.ramp).all() and not self._levels.equal(self._goal)
        checks.warn_if_idle(self._updates, ramp_is_waiting=bool(is_waiting))
        candidate = best_partition(correlation, self.clusters)
        if self.partition[0] != _NONE:
            both = torch.stack([candidate, self.partition.cpu()])
            new, old = total_correlation(correlation, both)
            if new - old <= self.margin:
                self._challenger.fill_(_NONE)
                return False
            if not same_groups(candidate, self._challenger):
                self._challenger.copy_(candidate)
                return False
            candidate = relabelled(candidate, like=self.partition)
        self.assign(candidate)
        return True

    def assign(self, partition: Sequence[int] | Tensor) -> None:
        """Start the ramp to a partition of your own: one cluster for each task."""
        given = torch.as_tensor(partition)
        if given.shape != (self.tasks,) or not set(given.tolist()) <= set(range(self.clusters)):
            raise InputError(
                f"A partition gives each of the {self.tasks} tasks a cluster from 0 to "
                f"{self.clusters - 1}; got {partition!r}."
            )
        self.partition.copy_(given)
        self._challenger.fill_(_NONE)
        self._goal.copy_(self.ramp * self._blocks(self.partition))

    def save(self, folder: files.Folder) -> None:
        """Write the adapters, their routing and their settings to a safetensors file in `folder`.

        Of the model itself, only what training changes is saved: the parameters that train or
        have trained, such as a new head, and batch norm's running statistics.
        """
        state = {
            key: tensor for key, tensor in self.state_dict().items() if not key.startswith("model.")
        }
        state |= {f"model.{name}": tensor for name, tensor in self._changed_by_training().items()}
        settings = {name: getattr(self, name) for name in _SETTINGS}
        settings["trainable"] = list(self._trainable())
        files.write(
            folder, {**settings, "sites": [asdict(update.site) for update in self._updates]}, state
        )

    @classmethod
    def load(cls, model: nn.Module, folder: files.Folder) -> Self:
        """Add the adapters that `save` wrote to `model`, and freeze what was frozen then."""
        settings, state = files.read(folder)
        own = {key[6:]: tensor for key, tensor in state.items() if key.startswith("model.")}
        trainable = settings.pop("trainable", own)
        shapes = {
            name: tensor.shape
            for name, tensor in (*model.named_parameters(), *model.named_buffers())
        }
        if misfits := [name for name, saved in own.items() if shapes.get(name) != saved.shape]:
            raise InputError(f"The saved parameter {misfits[0]!r} does not fit this model.")
        adapters = cls(model, [Site(**site) for site in settings.pop("sites")], **settings)
        adapters.load_state_dict(state, strict=False)
        adapters._train_only(trainable)
        adapters._trained = frozenset(own)
        return adapters

    def merge(self, task: int) -> nn.Module:
        """Return a plain copy of the model, with one task's adapter added into its weights.

        PEFT adapters that the model has are merged too.
        """
        mask, twin = self._mask_of_one(task), copy.deepcopy(self)
        factors = files.factors_by_layer(twin.model, twin._updates, mask)
        return files.merged(twin.remove(), factors)

    def export_peft(self, folder: files.Folder, task: int) -> None:
        """Write one task's adapter as a LoRA that `peft.PeftModel.from_pretrained` loads."""
        factors = files.factors_by_layer(self.model, self._updates, self._mask_of_one(task))
        files.write_peft(folder, factors, **files.peft_config(self.model, factors))
        if changed := list(self._changed_by_training()):
            warnings.warn(
                f"The model's own trained weights, such as {changed[0]!r}, are not part of "
                "a LoRA. Save them too, and load the adapter into a model that has them.",
                stacklevel=2,
            )

    def remove(self) -> nn.Module:
        """Take the adapters out of the model, unfreeze what they froze, and return the model."""
        _unwrap_methods(self)
        for layer in self.model.modules():
            for key, update in updates_on(layer).items():
                if update in self._updates:
                    del layer._forward_hooks[key]
        for name, param in self.model.named_parameters():
            if name in self._frozen:
                param.requires_grad_()
        self._is_removed, self._frozen = True, ()
        return self.model

    @property
    def _updates(self) -> list[LowRank]:
        return [each for each in self.updates if isinstance(each, LowRank)]

    def _trainable(self) -> dict[str, nn.Parameter]:
        return {
            name: parameter
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad
        }

    def _changed_by_training(self) -> dict[str, Tensor]:
        params = self.model.named_parameters()
        changed = {
            name: param.data
            for name, param in params
            if param.requires_grad or name in self._trained
        }
        for path, module in self.model.named_modules():
            if getattr(module, "track_running_stats", False):
                changed.update(module.named_buffers(path, recurse=False))
        return changed

    def _train_only(self, names: Collection[str]) -> None:
        self._frozen = [name for name in self._trainable() if name not in names]
        for name, param in self.model.named_parameters():
            param.requires_grad_(name in names)

    def _mask_of_one(self, task: int) -> Tensor:
        mask = self._masks_of(task)
        if mask.ndim != 1:
            raise InputError(f"A plain model serves one task, got {task!r}.")
        return mask

    def _blocks(self, partition: Tensor) -> Tensor:
        return nn.functional.one_hot(partition, self.clusters).repeat_interleave(self.rank, dim=1)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        """Masks are stored in steps of their ramp, so the saved ramp replaces this one's."""
        goal, partition = state.get(prefix + "_goal"), state.get(prefix + "partition")
        if goal is not None and partition is not None and goal.shape == self._goal.shape:
            if partition[0] != _NONE and (
                partition.max() >= self.clusters or not self._blocks(partition).equal(goal.sign())
            ):
                raise InputError(
                    f"The saved adapters do not have {self.clusters} clusters of rank {self.rank}."
                )
            self.ramp = int(goal.max())
        super()._load_from_state_dict(state, prefix, *args)

    @contextmanager
    def _masked(self, mask: Tensor) -> Iterator[None]:
        with ExitStack() as stack:
            for update in self._updates:
                stack.enter_context(update.serving.using(mask))
            yield


def _wrap_methods(adapters: ClusteredAdapters) -> None:
    """Make a Hugging Face model's `generate` and `save_pretrained` aware of its adapters."""
    for module in adapters.model.modules():
        for name, wrapper in _WRAPPERS.items():
            if hasattr(type(module), name) and _is_adapted(module):
                vars(module)[name] = partial(wrapper, adapters, getattr(module, name))


def _unwrap_methods(adapters: ClusteredAdapters) -> None:
    for module in adapters.model.modules():
        for name, wrapper in _WRAPPERS.items():
            method = vars(module).get(name)
            if isinstance(method, partial) and (method.func, method.args[0]) == (wrapper, adapters):
                del vars(module)[name]
                if getattr(module, name) != method.args[1]:
                    vars(module)[name] = method.args[1]


def _is_adapted(module: nn.Module) -> bool:
    is_hugging_face = hasattr(type(module), "save_pretrained")
    return is_hugging_face and any(updates_on(layer) for layer in module.modules())


def _generate(
    adapters: ClusteredAdapters, generate: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Beam search and `num_return_sequences` repeat each prompt, so its task is repeated too."""
    updates = adapters._updates
    given = (*args[:1], *map(kwargs.get, _PROMPT_NAMES))
    prompts = next((argument for argument in given if isinstance(argument, Tensor)), None)
    mask = updates[0].serving.mask
    if prompts is None or mask is None or mask.ndim != 2:
        return generate(*args, **kwargs)
    if len(prompts) != len(mask):
        raise InputError(f"task has {len(mask)} entries, but there are {len(prompts)} prompts.")
    for update in updates:
        update.repeats_rows = True
    try:
        return generate(*args, **kwargs)
    finally:
        for update in updates:
            update.repeats_rows = False


def _save_pretrained(
    adapters: ClusteredAdapters,
    save: Callable[..., Any],
    save_directory: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    saved = save(save_directory, *args, **kwargs)
    if not adapters._is_removed:
        adapters.save(save_directory)
        warnings.warn(
            "from_pretrained will load this model without its clustered adapters. They are in "
            f"{FILE_NAME} beside it: add them with ClusteredAdapters.load(model, folder). For a "
            "model that needs no such step, save adapters.merge(task).",
            stacklevel=2,
        )
    return saved


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "generate": _generate,
    "save_pretrained": _save_pretrained,
}
