"""Every private name of PyTorch's that batching uses.

This is imported only when runs are to be batched. If a release of PyTorch lacks one of the names,
the import or the call fails, and the runs go to the loop.
"""

from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._functorch.vmap import (  # type: ignore[attr-defined]
    lazy_load_decompositions,
    vmap_increment_nesting,
)
from torch.optim import optimizer as optimizer_module

__all__ = [
    "lazy_load_decompositions",
    "temporarily_clear_interpreter_stack",
    "vmap_increment_nesting",
]


# vmap
add_batch_dim = _functorch._add_batch_dim
remove_batch_dim = _functorch._remove_batch_dim
current_level = _functorch.maybe_current_level
get_unwrapped = _functorch.get_unwrapped
is_batched = _functorch.is_batchedtensor
is_wrapped = _functorch.is_functorch_wrapped_tensor

# Kernels
foreach_copy_ = torch._foreach_copy_
foreach_mul_ = torch._foreach_mul_
foreach_addcmul = torch._foreach_addcmul
foreach_addcmul_ = torch._foreach_addcmul_
fused_adamw_ = torch._fused_adamw_
attention_math = torch._scaled_dot_product_attention_math

# Dispatch
TENSOR_ATTRIBUTES = vars(torch._C.TensorBase)

# Modules
PARAMETER_MARK = "_is_param"
# Tensors, submodules, and the copies of its parameters that an nn.LSTM refreshes by itself.
MODULE_TABLES = frozenset(
    ["_parameters", "_buffers", "_modules", "_flat_weights", "_flat_weight_refs"]
)
submodules_of = attrgetter("_modules")

# Optimisers
SCHEDULER_MARK = "_wrapped_by_lr_sched"


def tensor_tables(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    return module._parameters, module._buffers


def has_gradient_hooks(param: Tensor) -> bool:
    return bool(param._backward_hooks or param._post_accumulate_grad_hooks)


def has_step_hooks(optimizer: Any) -> bool:
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or optimizer_module._global_optimizer_pre_hooks
        or optimizer_module._global_optimizer_post_hooks
    )
