"""Ewald's split: long waves are summed over wavevectors, and short ones over the observer's clones.

A split of range p gives the wavevectors the weight

    W(k) = ½ erfc(kp/7.5 − 4.2)                                                   (Eq. 8 of docs/methods.md)

which ends at k = 63/p. By Poisson summation (Eq. 6) the rest is a sum over clones, and it reaches only those
within p of the horizon's diameter. A range of zero is the plain sum over wavevectors, and an infinite one the
plain sum over clones. The result does not depend on p; its cost does.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import erfc

from ..aliases import Floats
from ..cosmology.transfer import Transfer, quadrature
from ..errors import InputError
from ..geometry.groups import Group, lattice_points, open_reach
from ..sphere.symmetry import AxialSymmetry
from .pairs import PairFunctions

_EDGE_WIDTH = 7.5  # in kp. At the distance p, the edge's Fourier transform is down by exp(−7.5²/4) = 8e-7
_EDGE_CENTRE = 4.2  # in widths. W is within ½ erfc(4.2) = 1.4e-9 of 1 at k = 0, and of 0 at its end
_WINDOW_END = 2 * _EDGE_CENTRE * _EDGE_WIDTH

_RANGES = np.geomspace(0.02, 2000, 41)  # those tried, in horizons
_MAX_POINTS = 3e7
_MAX_FLOPS = 1e14
# A more precise split may cost so many times the cheapest, or else so many flops.
_PRECISE_TIMES, _PRECISE_FLOPS = 20, 1e12

# Rough costs, in the flops of a matrix product, which are about forty times cheaper than a step of a
# recurrence. They are tuned, and only choose the range.
_FLOPS_A_HARMONIC = 120
_FLOPS_A_TRANSFER = 2e3
_FLOPS_A_BESSEL = 50
_FLOPS_A_POINT = 4e3  # to list it and fold it
_BALL_AS_CUBE = 1.65  # the side of a cube that holds a unit ball's volume, (4π/3)^⅓ = 1.61, and a little more
_NODES_ACROSS, _NODES_A_RADIAN = 200, 0.7  # about what `quadrature` takes for both signs of k


def window(k: Floats, split: float) -> Floats:
    """The share of the power at k that the wavevectors take."""
    if split in (0, math.inf):
        return np.full_like(k, split == 0)
    return erfc(k * split / _EDGE_WIDTH - _EDGE_CENTRE) / 2


def window_end(split: float, transfer: Transfer) -> float:
    """The wavenumber beyond which the wavevectors take nothing."""
    return min(transfer.kmax, _WINDOW_END / split) if split else transfer.kmax


def clone_radius(group: Group, split: float, horizon: float) -> float:
    """How far the clones count."""
    if split < math.inf:
        return horizon + split
    if group.rank == 0:  # every element is listed
        return math.inf
    return horizon * open_reach(group.cell_volume / len(group.rotations) / horizon)


def _count(basis: Floats, radius: float) -> float:
    """Roughly how many lattice points lie within a radius."""
    return float(np.prod(np.maximum(1, _BALL_AS_CUBE * radius / np.linalg.norm(basis, axis=1))))


def choose_splits(
    group: Group, functions: PairFunctions, folding: int, horizon: float
) -> tuple[float, float]:
    """The cheapest range, and the shortest and so most accurate that costs little more; from sizes alone.

    `folding` is the number of points for which symmetry lets one stand.
    """
    if group.rank < 2:
        return math.inf, math.inf
    costs = _flops_by_split(group, functions, folding, horizon)
    least, cosets = min(costs.values(), default=math.inf), len(group.rotations)
    if least * cosets > _MAX_FLOPS:
        raise InputError("this manifold is too narrow and too long for an exact covariance at this lmax")
    allowance = min(max(_PRECISE_TIMES * least, _PRECISE_FLOPS), _MAX_FLOPS / 10)
    budget = max(least, allowance / cosets)
    return min(costs, key=costs.__getitem__), min(split for split in costs if costs[split] <= budget)


def _flops_by_split(
    group: Group, functions: PairFunctions, folding: int, horizon: float
) -> dict[float, float]:
    """What one coset costs, for each range whose points can be listed."""
    harmonics, products = functions.harmonic_count, 2.0 * functions.size
    per_mode = products + _FLOPS_A_HARMONIC * harmonics + _FLOPS_A_TRANSFER * len(functions.ell)
    # A clone's three matrices are multiplied in the cheaper order.
    per_node = _FLOPS_A_BESSEL * 2 * functions.lmax + min(
        2 * harmonics, len(functions.first) * functions.lmax
    )
    per_clone = products + per_node * len(quadrature(functions.transfer.kmax, 2 * horizon)[0])
    costs = {}
    for split in [0.0, *horizon * _RANGES]:
        kmax = window_end(split, functions.transfer)
        modes = _count(group.reciprocal, kmax)
        if group.rank == 2:
            modes *= _NODES_ACROSS + _NODES_A_RADIAN * kmax * horizon
        clones = _count(group.lattice, horizon + split) if split else 0.0
        if max(modes, clones) < _MAX_POINTS:
            costs[split] = (modes * per_mode + clones * per_clone) / folding + _FLOPS_A_POINT * (
                modes + clones
            )
    return costs


def add_long_waves(
    functions: PairFunctions,
    group: Group,
    coset: int,
    symmetry: AxialSymmetry,
    weight: Callable[[Floats], Floats],
    kmax: float,
) -> None:
    """Add the wavevectors up to `kmax`, with a weight that depends on |k|."""
    shift = group.translations[coset]
    vectors = lattice_points(group.reciprocal, kmax) @ group.reciprocal
    measure = np.full(len(vectors), 1 / group.cell_volume)
    if group.rank == 2:  # across the open direction the sum is an integral
        normal = np.cross(*group.lattice) / group.cell_volume
        across, widths = quadrature(kmax, functions.transfer.cosmology.horizon_diameter + abs(shift @ normal))
        vectors = (vectors[:, None] + np.append(across, -across)[:, None] * normal).reshape(-1, 3)
        measure = np.outer(measure, np.tile(widths, 2) / (2 * np.pi)).ravel()
    chosen, counts = symmetry.fold(vectors, with_inversion=True)
    vectors, measure = vectors[chosen], measure[chosen] * counts
    k = np.linalg.norm(vectors, axis=1)
    kept = (k > 0) & (k <= kmax)
    functions.add_wavevectors(vectors[kept], measure[kept], shift, weight)


def add_short_waves(
    functions: PairFunctions, clones: Floats, symmetry: AxialSymmetry, split: float, horizon: float
) -> None:
    """Add what the window leaves, from these clones."""
    chosen, counts = symmetry.fold(clones, with_inversion=False)
    clones = clones[chosen]
    distance = np.linalg.norm(clones, axis=1)
    # A far clone feels only long waves, so each octave of distance has its own, shorter integral.
    octave = np.log2(np.maximum(distance / horizon, 1)).astype(int)
    for band in np.unique(octave):
        members = octave == band
        clearance = horizon * (2.0**band - 1)  # beyond the horizon; a split of this range leaves them nothing
        k, dk = quadrature(window_end(clearance, functions.transfer), horizon + distance[members].max())
        weights = dk * window(k, clearance) * (1 - window(k, split))
        functions.add_clones(clones[members], counts[members], k, weights)
