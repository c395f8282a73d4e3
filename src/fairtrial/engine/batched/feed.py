"""Every run's next training batch, stacked."""

from collections.abc import Iterator, Sequence

from fairtrial.engine.batched.refusal import Unbatchable
from fairtrial.engine.batched.stack import Slots
from fairtrial.engine.training import Training
from fairtrial.tracks.splits import Batch, TensorSplit

_CHUNK_BYTES = 16 << 20


def feed(trainings: Sequence[Training], slots: Slots) -> Iterator[Batch]:
    first = trainings[0]
    splits = [training.problem.sources["train"] for training in trainings]
    if len({len(split) for split in splits}) > 1:
        raise Unbatchable("its seeds have training sets of different sizes")
    # Runs of one seed and draw see the same batches, so these are made once.
    orders = [(training.request.seed, training.request.draw) for training in trainings]
    samplers = {
        order: training.run._sampler("train")
        for order, training in zip(orders, trainings, strict=True)
    }
    batch = chunk = first.clock.batch
    if isinstance(splits[0], TensorSplit) and all(each.is_plain for each in samplers.values()):
        chunk *= max(1, _CHUNK_BYTES // (splits[0].x[0].nbytes * batch * slots.width))
    while True:
        taken = {order: sampler.take(chunk) for order, sampler in samplers.items()}
        x, y = (
            slots.stack(part).to(first.job.device)
            for part in zip(*(taken[order] for order in orders), strict=True)
        )
        yield from map(Batch, x.split(batch, dim=1), y.split(batch, dim=1))
