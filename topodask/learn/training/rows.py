"""Skies as a model sees them: a lazy array, and what is known of each row."""

import dataclasses

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...aliases import Array, Floats, Integers
from ...errors import InputError
from ...skies import schema
from ...sphere.fields import dimensions
from ...sphere.harmonics import lmax_of, ordering_index


def _cut(block: Array, keep: NDArray[np.bool_], lmax: int) -> Array:
    index = ordering_index(lmax, "ml", stored_lmax=lmax_of(block.shape[-1]))
    block = np.take(block if keep.all() else block[keep], index, axis=-1)
    if not np.isfinite(block).all():
        raise InputError("alm must be finite, but it holds NaN or infinity")
    return block.reshape(len(block), -1, len(index))


@dataclasses.dataclass(frozen=True)
class Rows:
    """Some skies of a dataset, in its order."""

    alm: da.Array  # (n, field, lm), chunked along the rows alone
    truth: Integers
    parents: Integers
    angles: Floats  # (n, 3); zeros for aligned skies

    def __len__(self) -> int:
        return len(self.truth)


def coefficients(skies: xr.Dataset, lmax: int, keep: NDArray[np.bool_] | None = None) -> da.Array:
    """The rows marked in `keep`, to `lmax`, as (n, field, lm). Each block is cut where it is made."""
    alm = schema.lazy_alm(skies)
    keep = np.ones(len(alm), bool) if keep is None else keep
    kept = np.diff(np.concatenate([[0], np.cumsum(keep)])[np.cumsum([0, *alm.chunks[0]])])
    mask = da.from_array(keep, chunks=alm.chunks[:1])
    if not kept.all():
        alm, mask = (array.blocks[np.flatnonzero(kept)] for array in (alm, mask))
    return da.blockwise(
        _cut,
        "nfk",
        *(alm, ("n", *dimensions(schema.fields_of(skies))[1:])),
        *(mask, "n"),
        lmax=lmax,
        new_axes={"f": len(schema.fields_of(skies)), "k": len(ordering_index(lmax, "ml"))},
        adjust_chunks={"n": tuple(kept[kept > 0].tolist())},
        concatenate=True,
        token="select-skies",
        meta=np.empty((0, 0, 0), np.complex64),
    )


def rows_of(skies: xr.Dataset, truth: Integers, lmax: int, keep: NDArray[np.bool_]) -> Rows:
    parents, angles = skies["parent"].values, schema.angles_of(skies)
    return Rows(coefficients(skies, lmax, keep), truth[keep], parents[keep], angles[keep])
