"""`torch.vmap`, entered directly.

Its handling of nested arguments costs more than a small model's forward pass, and it hides the
stacked tensors from code that could use them.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fairtrial.training.batched import torch_internals as internals


@dataclass(frozen=True)
class Mapped:
    """Converts between a stack with a row for each run, and one tensor that stands for each."""

    width: int
    level: int

    def each(self, stacked: Tensor) -> Tensor:
        return internals.add_batch_dim(stacked, 0, self.level)

    def stacked(self, tensor: Tensor) -> Tensor:
        return internals.remove_batch_dim(tensor, self.level, self.width, 0)

    def on_stacks(self, rule: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Calls `rule` outside vmap, with the stack of each tensor among `arguments`."""
        stacks = [self.stacked(it) if isinstance(it, Tensor) else it for it in arguments]
        with self.outside():
            result = rule(*stacks)
        return self.each(result)

    @staticmethod
    def outside() -> AbstractContextManager[object]:
        """Inside vmap, CUDA's dropout draws its mask in another way than it does alone."""
        return internals.temporarily_clear_interpreter_stack()

    def is_innermost(self) -> bool:
        """False inside a transform of the user's own, such as `torch.func.grad`."""
        return internals.current_level() == self.level


def unwrapped(tensor: Tensor) -> Tensor:
    return internals.get_unwrapped(tensor) if internals.is_batched(tensor) else tensor


@contextmanager
def mapped_over(width: int) -> Iterator[Mapped]:
    internals.lazy_load_decompositions()
    # "same" lets the substitutes draw for each run. The trainer checks that nothing else drew.
    with internals.vmap_increment_nesting(width, "same") as level:
        yield Mapped(width, level)
