"""Classifying the clothes of Fashion-MNIST. Each seed splits its 60,000 training images afresh."""

from functools import partial

import torch

from fairtrial.builtin import fashion_mnist
from fairtrial.core.errors import InputError
from fairtrial.data.recipe import also_tuned, recipe
from fairtrial.data.resplit import cut
from fairtrial.data.splits import TensorSplit
from fairtrial.data.track import Track

# Of Fashion-MNIST's pixels.
_MEAN, _DEVIATION = 72.9, 90.0


def build(
    *,
    steps: int = 1000,
    width: int = 32,
    batch: int = 64,
    n_train: int = 20_000,
    n_val: int = 4000,
    n_test: int = 8000,
    data: str = "",
    tune: str = "lr",
) -> Track:
    space = {"width": width, "batch": batch, **also_tuned("images", tune)}
    images, labels = fashion_mnist.read(*fashion_mnist.locate(data))
    sizes = (n_train, n_val, n_test)
    if sum(sizes) > len(labels):
        raise InputError(
            f"There are {len(labels):,} images, but n_train + n_val + n_test is "
            f"{n_train:,} + {n_val:,} + {n_test:,}."
        )
    # The track holds the images, so that stored runs depend on them and other machines get them.
    pool = TensorSplit(torch.tensor(images[:, None]), torch.tensor(labels, dtype=torch.long))
    return Track(
        name="images",
        domain="vision",
        data=partial(_splits, pool, sizes),
        loss="cross_entropy",
        model="cnn_batchnorm",
        recipe=recipe("images"),
        output_size=fashion_mnist.CLASSES,
        steps=steps,
        tuning="adaptive",
        space=space,
        resplits=True,
        notes=[f"The images are those in {data}."] if data else [],
    )


def _splits(pool: TensorSplit, sizes: tuple[int, int, int], seed: int) -> list[TensorSplit]:
    parts = (part.fetch(torch.arange(len(part))) for part in cut(pool, sizes, seed))
    return [TensorSplit((x - _MEAN).div_(_DEVIATION), y) for x, y in parts]
