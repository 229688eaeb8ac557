"""HEALPix maps: transforms to and from healpy rows, the pixel window, and changes of resolution.

Maps are (1, pixel) for temperature, or (3, pixel) for I, Q and U with HEALPix's sign of U. Their
coefficients are (1, lm) or (2, lm): B modes are left out.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import ducc0
import numpy as np
from numpy.typing import NDArray

from ..aliases import Array, Integers
from . import harmonics
from .fields import FIELDS, Field

UNSEEN = -1.6375e30

_PIECE = 2**20  # pixels handled at a time, where a whole map of temporaries would be large


def nside_of(pixels: int) -> int:
    """The resolution of a map with this many pixels, or 0 if there is none."""
    nside = math.isqrt(pixels // 12)
    return nside if 12 * nside**2 == pixels else 0


def is_seen(values: Array) -> NDArray[np.bool_]:
    """Which pixels are neither UNSEEN nor NaN. A change of unit may have scaled UNSEEN."""
    return (values > UNSEEN * 1e-9) & (values < -UNSEEN * 1e-9)


def pixel_area(nside: int) -> float:
    """In steradians."""
    return math.pi / (3 * nside**2)


@functools.cache
def _rings(nside: int) -> dict[str, Any]:
    return dict(ducc0.healpix.Healpix_Base(nside, "RING").sht_info())


def ring_starts(nside: int) -> Integers:
    """The first pixel of each ring of a RING map."""
    return _rings(nside)["ringstart"].astype(np.int64)


def synthesize(alm: Array, nside: int) -> Array:
    """RING maps from coefficients (field, lm)."""
    options = {"lmax": harmonics.lmax_of(alm.shape[-1]), **_rings(nside)}
    fields = zip(alm[:, None], FIELDS.values(), strict=False)
    return np.concatenate(
        [ducc0.sht.synthesis(alm=row, **spin_options(field), **options) for row, field in fields]
    )


def spin_options(field: Field) -> dict[str, Any]:
    """ducc0's options for one field. E is the gradient part of Q and U."""
    return {"spin": field.spin, "mode": "GRAD_ONLY" if field.spin else "STANDARD"}


def _by_field(maps: Array) -> Iterator[tuple[Field, Array]]:
    """Each field that the maps hold, with its own among them."""
    for field in FIELDS.values():
        own, maps = maps[: len(field.stokes)], maps[len(field.stokes) :]
        if len(own):
            yield field, own


def project(maps: Array, lmax: int) -> Array:
    """Σ Ω_pixel Y*_ℓm · map over RING maps: the adjoint of `synthesize`, and nearly its inverse."""
    nside = nside_of(maps.shape[-1])
    options = {"lmax": lmax, **_rings(nside)}
    alm = [
        ducc0.sht.adjoint_synthesis(map=own, **spin_options(field), **options)
        for field, own in _by_field(maps)
    ]
    return np.concatenate(alm) * pixel_area(nside)


def filter_b_modes(maps: Array, weights: Array) -> Array:
    """Project RING maps of Q and U on their B modes, multiply by `weights` (lm), and make maps again."""
    nside = nside_of(maps.shape[-1])
    options = {"lmax": harmonics.lmax_of(len(weights)), "spin": FIELDS["E"].spin, **_rings(nside)}
    alm = ducc0.sht.adjoint_synthesis(map=maps, **options) * pixel_area(nside)
    return ducc0.sht.synthesis(alm=alm * np.outer([0, 1], weights), **options)


def analyze(maps: Array, lmax: int) -> Array:
    """The coefficients of full RING maps. With large pixels, a fit to higher ℓ keeps that power out."""
    nside = nside_of(maps.shape[-1])
    if nside >= max(512, 3 * lmax):
        return project(maps, lmax)
    fitted = max(lmax, min(5 * nside // 2, lmax + 160))
    options = {"lmax": fitted, "maxiter": 20, "epsilon": 1e-6, **_rings(nside)}
    alm = [
        ducc0.sht.pseudo_analysis(map=own, spin=field.spin, **options)[0][:1]
        for field, own in _by_field(maps)
    ]
    return np.concatenate(alm)[:, harmonics.ordering_index(lmax, "ml", stored_lmax=fitted)]


def reorder(maps: Array, *, to_nested: bool) -> Array:
    """Maps (..., pixel) in the other ordering."""
    size = maps.shape[-1]
    grid = ducc0.healpix.Healpix_Base(nside_of(size), "NEST")
    source = grid.nest2ring if to_nested else grid.ring2nest
    result = np.empty_like(maps)
    for start in range(0, size, _PIECE):
        result[..., start : start + _PIECE] = maps[..., source(np.arange(start, min(start + _PIECE, size)))]
    return result


def degrade(maps: Array, nside: int) -> Array:
    """The means of NESTED maps (..., pixel) over the pixels of a lower resolution, in double precision."""
    return maps.reshape(*maps.shape[:-1], 12 * nside**2, -1).mean(axis=-1, dtype=np.float64)


def regrade(values: Array, nside: int) -> Array:
    """A NESTED map at any other resolution: its means, or each value in all the pixels that it covers."""
    size = 12 * nside**2
    return np.repeat(values, size // len(values)) if size >= len(values) else degrade(values, nside)


def directions(nside: int) -> Array:
    """The unit vectors (pixel, 3) of a RING map."""
    return ducc0.healpix.Healpix_Base(nside, "RING").pix2vec(np.arange(12 * nside**2))


@functools.lru_cache(maxsize=32)
def pixel_window(nside: int, lmax: int) -> Array:
    """w_ℓ from ℓ = 0, where w_ℓ² is the mean of P_ℓ(n·n′) over pairs of points in one pixel.

    healpy would download its tables. Polarization's window is within 0.3% of this one from nside 16 on.
    """
    # Beyond a few rings the pixels' shapes repeat, so one grid serves all finer ones, scaled down.
    model, side = min(2 ** int(math.log2(nside)), 64), 8
    # Four faces are alike in each of three rows, and a stride of 7 visits all parts of a face.
    faces = np.array([0, 4, 8])[:, None] * model**2
    cells = (faces + np.arange(0, model**2, 7 if model > 8 else 1)).ravel()
    grid = ducc0.healpix.Healpix_Base(model * side, "NEST")
    points = grid.pix2vec(cells[:, None] * side**2 + np.arange(side**2))
    # Points on a grid lie closer together than those of the whole pixel, by 1/side² in mean square.
    gaps = (1 - points @ points.transpose(0, 2, 1)).ravel() * (model / nside) ** 2 / (1 - side**-2)
    bins = (gaps * (200 / gaps.max())).astype(int)
    counts = np.bincount(bins)
    legendre = np.polynomial.legendre.legvander(1 - np.bincount(bins, gaps) / np.maximum(counts, 1), lmax)
    window = np.sqrt((counts @ legendre / len(gaps)).clip(min=0))
    window.flags.writeable = False
    return window
