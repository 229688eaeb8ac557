import dask.array as da
import numpy as np
import pytest

from topodask.skies import schema
from topodask.sphere import harmonics

TOY_BLOCK = 8


class Toys:
    """Lazy skies of white noise, which need no CAMB. `drawn` lists the blocks that were computed."""

    def __init__(self):
        self.drawn, self.failing = [], set()

    def __call__(self, labels="ab", n=20, seed=1, lmax=4, fields="T"):
        return schema.join([self._class(label, n, {"seed": seed, "lmax": lmax}, fields) for label in labels])

    def _class(self, label, n, recipe, fields):
        key, shape = schema.class_key(label, recipe), (2,) * (fields == "TE")

        def draw(numbers):
            if (label, numbers[0]) in self.failing:
                raise RuntimeError("interrupted")
            self.drawn.append((label, int(numbers[0])))
            size = (*shape, harmonics.real_size(recipe["lmax"]))
            real = [np.random.default_rng([key, number]).normal(size=size) for number in numbers]
            return harmonics.from_real(np.array(real, np.float32))

        numbers = da.arange(n, chunks=TOY_BLOCK)
        alm = numbers.map_blocks(
            draw,
            chunks=(*numbers.chunks, *shape, harmonics.alm_size(recipe["lmax"])),
            new_axis=list(range(1, 2 + len(shape))),
            meta=np.empty((0,) * (2 + len(shape)), np.complex64),
            name=f"{schema.SIMULATE_TASK}-{key}{n}{fields}",
        )
        return schema.class_dataset(alm, label, recipe)


@pytest.fixture
def toys(monkeypatch):
    monkeypatch.setattr(schema, "block_size", lambda lmax, fields="T": TOY_BLOCK)
    return Toys()
