"""Batches what can be batched correctly, and gives the rest to the loop with a reason.

The modules that use PyTorch's private names are imported only when a run is to be batched.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from fairtrial.core.errors import InputError, UserCodeError, user_code
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.space import Space, continuous_ranges, fixed_values
from fairtrial.data.problem import problem_for
from fairtrial.data.recipe import SETTINGS
from fairtrial.training.backend import Job, Placement
from fairtrial.training.batched.eligibility import (
    BatchLayout,
    Unbatchable,
    batch_width,
    refusing_on_error,
    require_plain,
)
from fairtrial.training.device_memory import OutOfDeviceMemory, is_out_of_memory, watching_memory
from fairtrial.training.inputs.watch import notes_inputs
from fairtrial.training.loop.backend import TrackBackend, train_on_loop
from fairtrial.training.loop.preflight import Preflight, run_preflight
from fairtrial.training.numerics import training_conditions


@dataclass(frozen=True)
class RunPlan:
    """How a run trains. It is decided once for the trial, and sent to workers."""

    threads: int
    peak_memory_bytes: int | None
    layout: BatchLayout | None = None
    """None for the loop."""
    reason: str | None = None
    """Why the run is not batched."""


class AutoBackend(TrackBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._recipe = _fixed_settings(job.arm.space or {})
        self._preflights: dict[str, Preflight] = {}
        self._layouts: dict[tuple[str, bool], BatchLayout | str] = {}
        """For each kind of run, with and without probes: its layout, or why it has none."""

    def pack(self, requests: Sequence[RunRequest]) -> list[list[RunRequest]]:
        packs: list[list[RunRequest]] = []
        queues: dict[tuple[str, bool], dict[int, list[RunRequest]]] = defaultdict(dict)
        for request in requests:
            if (layout := self.plan(request).layout) is None:
                packs.append([request])
            else:
                queue = queues[self._kind(request), request.probed]
                queue.setdefault(layout.slot(request), []).append(request)
        for queue in queues.values():
            for depth in range(max(map(len, queue.values()))):
                packs.append([each[depth] for each in queue.values() if depth < len(each)])
        return packs

    def placement(self, request: RunRequest) -> Placement:
        plan = self.plan(request)
        if (layout := plan.layout) is None:
            return Placement(threads=plan.threads)
        return Placement(layout.width, layout.slot(request), layout.stepping, plan.threads)

    def plan(self, request: RunRequest) -> RunPlan:
        if not self._recipe.items() <= request.cfg.items():
            # A probe of one setting is as large as the other runs, and would not fill a batch.
            return self.plan(replace(request, cfg={**request.cfg, **self._recipe}, alone=True))
        kind = self._kind(request)
        if kind not in self._preflights:
            try:
                self._preflights[kind] = self.run_check(_run_preflight, request)
            except (UserCodeError, OutOfDeviceMemory) as error:
                if not (self._preflights and is_out_of_memory(error)):
                    raise
                self._preflights[kind] = Preflight(None, False)  # its runs will fail, and say so
        preflight = self._preflights[kind]
        # A run on a GPU that took every core would keep the other GPUs waiting.
        threads = min(preflight.threads, self.most_threads) if self._job.device == "cpu" else 1
        plan = RunPlan(threads, preflight.peak_memory_bytes)
        if request.alone or not self.batches:
            return plan
        if (kind, request.probed) not in self._layouts:
            self._layouts[kind, request.probed] = self.run_check(_layout, request, preflight)
        if isinstance(found := self._layouts[kind, request.probed], BatchLayout):
            return replace(plan, layout=found)
        self._insist(found)
        return replace(plan, reason=found)

    def keeps_checkpoint(self, plan: RunPlan) -> bool:
        return plan.layout is None

    @notes_inputs
    def train(self, pack: Sequence[RunRequest], plan: RunPlan | None = None) -> list[RunRecord]:
        plan = plan or self.plan(pack[0])
        with training_conditions(threads=plan.threads):
            if plan.layout is not None:
                try:
                    return self._in_batch(pack, plan.layout)
                except Unbatchable as refusal:
                    plan = replace(plan, reason=str(refusal))
            # The loop goes first: if it fails too, its error is the one that the user needs.
            records = [self._on_loop(request, plan) for request in pack]
        self._insist(plan.reason)
        return records

    def _in_batch(self, pack: Sequence[RunRequest], layout: BatchLayout) -> list[RunRecord]:
        from fairtrial.training.batched.trainer import BatchedTrainer

        slots = {layout.slot(request): request for request in pack}
        with watching_memory(self._job.device, layout.width), refusing_on_error():
            return BatchedTrainer(self._job, slots, layout).run()

    def _on_loop(self, request: RunRequest, plan: RunPlan) -> RunRecord:
        with watching_memory(self._job.device, 1), user_code(self._job.where(request)):
            record = train_on_loop(self._job, request)
        return replace(
            record, not_batched_because=plan.reason, peak_memory_bytes=plan.peak_memory_bytes
        )

    def _kind(self, request: RunRequest) -> str:
        """Runs of one kind differ only in their seeds and the values of continuous ranges."""
        ranges = continuous_ranges(self._job.arm.space)
        return repr([item for item in request.cfg.items() if item[0] not in ranges])

    def _insist(self, reason: str | None) -> None:
        if reason is not None and self._job.engine == "batched":
            raise InputError(
                f"The {self._job.role} arm cannot be batched: {reason}. Use --engine auto."
            )


def _fixed_settings(space: Space) -> dict[str, object]:
    """Those of the standard recipe that no search moves. Empty for any other recipe."""
    if not space.keys() >= set(SETTINGS):
        return {}
    return fixed_values({key: space[key] for key in SETTINGS})


def _run_preflight(job: Job, request: RunRequest) -> Preflight:
    with training_conditions(), watching_memory(job.device, 1), user_code(f"The {job.role} arm"):
        return run_preflight(job, request)


def _layout(job: Job, request: RunRequest, preflight: Preflight) -> BatchLayout | str:
    assert job.track is not None
    try:
        require_plain(job, problem_for(job.track, request.seed), preflight)
        width = batch_width(job, preflight.peak_memory_bytes)
        try:
            from fairtrial.training.batched.check import CHECK_WIDTH, checked_layout
        except (ImportError, AttributeError, KeyError) as error:
            missing = getattr(error, "name_from", None) or getattr(error, "name", None)
            return f"batching needs a part of PyTorch that {torch.__version__} lacks ({missing})"
        with training_conditions(), watching_memory(job.device, CHECK_WIDTH):
            return checked_layout(job, request, width)
    except Unbatchable as refusal:
        return str(refusal)
