"""Tells a run that can never recover from one that had a bad batch.

A loss that is not finite proves nothing: loss scaling and users' steps skip such batches, and some
code goes back to a checkpoint. So a run stops only if stopping cannot change its score.
"""

from collections.abc import Sequence

from torch import Tensor

from fairtrial.training.fingerprint import Unreadable
from fairtrial.training.loop.evaluation import paused_for_evaluation, predictions
from fairtrial.training.loop.state import Training
from fairtrial.training.outside_state import OutsideState

# Code that mentions one of these may replace weights that are NaN.
_REPAIRS = frozenset(
    [
        *("load", "load_state_dict", "isnan", "isfinite", "nan_to_num", "nan_to_num_"),
        *("init", "reset_parameters", "normal_", "uniform_"),
    ]
)


class DivergenceWatch:
    def __init__(self, training: Training) -> None:
        self._training, self._bad_losses = training, 0

    def is_due(self) -> bool:
        """Call it for each bad loss. It is true for the 1st, 2nd, 4th and so on, to stay cheap."""
        self._bad_losses += 1
        # A hook may restore or reinitialise the model, as late as the last step.
        return self._bad_losses.bit_count() == 1 and not self._training.job.arm.hooks

    def is_hopeless(self) -> bool:
        """Whether some weights are NaN, nothing can repair them, and they spoil every output."""
        training = self._training
        broken = [each for each in training.params if each.isnan().any()]
        if not broken or self._may_repair(broken):
            return False
        with paused_for_evaluation(training.model, training.optimizers):
            outputs, _ = next(predictions(training.run, training.problem, training.problem.val))
        return bool(outputs.numel() and outputs.isnan().reshape(len(outputs), -1).any(1).all())

    def _may_repair(self, broken: Sequence[Tensor]) -> bool:
        training, arm = self._training, self._training.job.arm
        on_run = {
            name: value
            for name, value in vars(training.run).items()
            if not name.startswith("_") and name != "model"
        }
        code = {"step": arm.step, "loss": arm.loss, "schedulers": training.schedulers}
        try:
            reached = OutsideState(on_run | code)
        except Unreadable:
            return True
        if any(names & _REPAIRS for names in reached.names):
            return True
        shapes = {param.shape for param in broken}
        own = {id(param) for param in training.model.parameters()}
        tensors = (each for each in reached.objects if isinstance(each, Tensor))
        return any(id(t) not in own and t.shape in shapes and _is_backup(t) for t in tensors)


def _is_backup(tensor: Tensor) -> bool:
    return not tensor.is_sparse and bool(tensor.isfinite().all() and tensor.any())
