"""Building an arm's optimisers and schedules."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from fairtrial.core.arm import Arm
from fairtrial.core.errors import InputError
from fairtrial.core.records import Cfg
from fairtrial.data.recipe import build_optimizer


class Params(list[nn.Parameter]):
    """The trainable parameters, with their names in `named`."""

    def __init__(self, model: nn.Module) -> None:
        self.named = {name: each for name, each in model.named_parameters() if each.requires_grad}
        super().__init__(self.named.values())


class Several(list[Optimizer]):
    """Optimisers that step together, so that a hook can treat them as one."""

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self for group in optimizer.param_groups]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for optimizer in self:
            optimizer.zero_grad(set_to_none)

    def step(self) -> None:
        for optimizer in self:
            optimizer.step()


def build_optimizers(arm: Arm, params: Params, cfg: Cfg) -> list[Optimizer]:
    built = (arm.optimizer or build_optimizer)(params, cfg)
    optimizers = list(built) if isinstance(built, list | tuple) else [built]
    if not optimizers or not all(hasattr(each, "param_groups") for each in optimizers):
        raise InputError(
            "An arm's optimizer function must return a torch.optim.Optimizer or a list of them, "
            f"but returned a {type(built).__name__}."
        )
    return optimizers


def build_schedulers(
    arm: Arm, optimizers: Iterable[Optimizer], cfg: Cfg, total_steps: int
) -> list[Any]:
    if arm.scheduler is None:
        return []
    built = (arm.scheduler(optimizer, cfg, total_steps) for optimizer in optimizers)
    schedulers = [scheduler for scheduler in built if scheduler is not None]
    for scheduler in schedulers:
        if isinstance(scheduler, ReduceLROnPlateau) or not hasattr(scheduler, "step"):
            raise InputError(
                "An arm's scheduler function must return a scheduler whose step() takes no "
                f"argument, but returned a {type(scheduler).__name__}."
            )
    return schedulers


def set_mode(model: nn.Module, optimizers: Iterable[Optimizer], *, training: bool) -> None:
    """Some optimisers, such as schedule-free ones, evaluate at other weights than they train."""
    model.train(training)
    for optimizer in optimizers:
        switch: Callable[[], object] | None = getattr(
            optimizer, "train" if training else "eval", None
        )
        if callable(switch):
            switch()


def takes_step_hooks(optimizer: Any) -> bool:
    """False for a wrapper that never called `Optimizer.__init__`."""
    try:
        optimizer.register_step_pre_hook(lambda *_: None).remove()
    except AttributeError:
        return False
    return True
