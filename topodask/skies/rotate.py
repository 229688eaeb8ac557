"""Lazy rotation of a dataset of skies."""

import itertools
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task, TaskRef
from numpy.typing import ArrayLike

from ..aliases import Array, Floats, Integers
from ..errors import InputError, whole_number
from ..resources import own_capacity
from ..sphere import rotation
from . import schema
from .keys import Keys, PackedKeys, scramble

_ODD_STEP = 0x9E3779B97F4A7C15  # SplitMix64's
_COORDINATE_BYTES = 100  # for each sky, at the peak
_CACHED_ROWS = 8192  # angles are drawn in pieces that stay in the cache


def rotate(
    skies: xr.Dataset, *, copies: int = 1, seed: int | None = None, angles: ArrayLike | None = None
) -> xr.Dataset:
    """Rotate skies lazily, at random or by given angles.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK. They may not be masked.
    copies
        How many random rotations of each sky, in consecutive rows.
    seed
        For rotations that are uniformly random. They depend only on the seed, the parent and the copy.
    angles
        In place of `seed`, (psi, theta, phi) in radians: (3,) for all skies, or (sample, 3).

    Returns
    -------
    xarray.Dataset
        The skies with `copy`, `psi`, `theta` and `phi`. `healpy.rotate_alm(parent, psi, theta, phi)` turns
        the unrotated parent into the row, also after several rotations.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> td.rotate(skies, copies=3, seed=2)["copy"].values.tolist()
    [0, 1, 2, 0, 1, 2]
    """
    skies = schema.validate(skies)
    copies, count = whole_number("copies", copies, 1), skies.sizes["sample"]
    if (seed is None) == (angles is None):
        raise InputError(
            "rotate needs either seed= for random rotations or angles=(psi, theta, phi), not both"
        )
    if angles is not None and copies > 1:
        raise InputError(f"copies must be 1 with fixed angles, since all {copies} would be the same")
    if schema.is_masked(skies):
        raise InputError("these skies are masked, and the mask would turn with them; rotate before observing")
    own_capacity().require(
        f"copies: listing {count * copies:,} rotated skies", count * copies * _COORDINATE_BYTES
    )

    earlier_copy = skies["copy"].values if "copy" in skies.coords else np.zeros(count, np.int64)
    step: dict[str, Any]
    if angles is None:
        step = {"seed": whole_number("seed", seed, 0)}
        source = schema.sky_keys(skies, step["seed"])
        turns = np.empty((3, count * copies)).T  # each angle becomes a coordinate, without a copy
        for start in range(0, len(turns), _CACHED_ROWS):
            rows = np.arange(start, min(start + _CACHED_ROWS, len(turns)))
            turns[start : start + len(rows)] = _random_angles(source, rows, copies)
    else:
        source = _checked_angles(angles, count)
        step = {"angles": source.tolist() if source.ndim == 1 else "one triple for each sky"}
        turns = np.broadcast_to(source, (count, 3))

    provenance = schema.amend_provenance(skies, lambda old: {"rotations": [*old.get("rotations", []), step]})
    rotated = skies.drop_vars("alm").assign_coords(provenance=schema.along_sample(provenance))
    rotated = rotated.isel(sample=np.repeat(np.arange(count), copies))
    if schema.is_rotated(skies):
        turns = rotation.compose(schema.angles_of(rotated), turns)
    coordinates: dict[str, Any] = dict(
        zip(schema.ANGLES, np.require(turns.T, requirements=["C", "W"]), strict=True)
    )
    coordinates["copy"] = (earlier_copy[:, None] * copies + np.arange(copies)).ravel()
    rotated = rotated.assign_coords({name: ("sample", values) for name, values in coordinates.items()})
    rotated = rotated.assign(alm=(skies.alm.dims, _rotated_array(skies, source, copies), skies.alm.attrs))
    if not schema.is_ideal(skies):
        return rotated  # the provenance does not say whether the noise came before the rotation or after
    return schema.vouched(rotated, np.repeat(schema.as_described(skies), copies))


def _checked_angles(angles: ArrayLike, count: int) -> Array:
    try:
        checked = np.array(angles, np.float64)
    except TypeError, ValueError:
        checked = np.empty(0)
    if checked.shape not in ((3,), (count, 3)) or not np.isfinite(checked).all():
        given = f"an array of shape {checked.shape}" if checked.size > 6 else repr(angles)
        raise InputError(
            f"angles must be finite (psi, theta, phi) in radians, once or for each sky, not {given}"
        )
    return checked


def _random_angles(keys: Keys, rows: Integers, copies: int) -> Floats:
    """The angles of `rows`, where row r is copy r % copies of the sky with the key keys[r // copies]."""
    sky, copy = np.divmod(rows, copies)
    draws = (3 * copy[:, None] + np.arange(1, 4)).astype(np.uint64)
    bits = scramble(scramble(keys[sky])[:, None] + draws * np.uint64(_ODD_STEP))
    return rotation.uniform_angles((bits >> 11) * 2.0**-53)


def _rotated_array(skies: xr.Dataset, source: Array, copies: int) -> da.Array:
    """The rotated coefficients, in blocks. `source` is the skies' keys or their angles.

    A task draws its angles again from the packed keys, so the graph holds no array that grows with the skies.
    """
    alm = schema.lazy_alm(skies)
    block = schema.block_size(schema.lmax_of(skies), schema.fields_of(skies))
    name, trailing = f"{schema.ROTATE_TASK}-{tokenize(alm, source, copies)}", (0,) * (alm.ndim - 1)
    tasks: dict[Any, Any] = {}
    sizes: list[int] = []
    for number, (first, last) in enumerate(itertools.pairwise(np.cumsum((0, *alm.chunks[0])).tolist())):
        turns: PackedKeys | Array
        if source.dtype == np.uint64:
            turns = PackedKeys.pack(source[first:last])
        else:
            turns = source if source.ndim == 1 else source[first:last]
        for start in range(0, (last - first) * copies, block):
            rows = range(start, min(start + block, (last - first) * copies))
            key = (name, len(sizes), *trailing)
            tasks[key] = Task(key, _rotate_block, TaskRef((alm.name, number, *trailing)), turns, rows, copies)
            sizes.append(len(rows))
    graph = schema.layered(name, tasks, alm)
    return da.Array(graph, name, (tuple(sizes), *alm.chunks[1:]), meta=alm)


def _rotate_block(alm: Array, turns: PackedKeys | Array, span: range, copies: int) -> Array:
    rows = np.arange(span.start, span.stop)
    if isinstance(turns, PackedKeys):
        angles = _random_angles(turns.unpack(), rows, copies)
    else:
        angles = np.broadcast_to(turns, (len(alm), 3))[rows]
    return rotation.rotate_alm(alm, angles, rows=rows // copies)
