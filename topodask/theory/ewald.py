"""Ewald's split: long waves are summed over wavevectors, and short ones over the observer's clones.

A split of range p gives the wavevectors the weight W(k) = ½ erfc(kp/7.5 − 4.2), which ends at k = 63/p. The
rest reaches only the clones within p of the horizon's diameter. A range of zero is the plain sum over
wavevectors, and an infinite one the plain sum over clones. The result does not depend on p; its cost does.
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

_WINDOW_END = 63.0
_MAX_POINTS = 3e7
_MAX_FLOPS = 1e14


def window(k: Floats, split: float) -> Floats:
    """The share of the power at k that the wavevectors take."""
    if split in (0, math.inf):
        return np.full_like(k, split == 0)
    return erfc(k * split / 7.5 - 4.2) / 2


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
    return float(np.prod(np.maximum(1, 1.65 * radius / np.linalg.norm(basis, axis=1))))


def choose_splits(
    group: Group, functions: PairFunctions, folding: int, horizon: float
) -> tuple[float, float]:
    """The cheapest range, and the shortest and so most accurate that costs little more; from sizes alone."""
    if group.rank < 2:
        return math.inf, math.inf
    transfer, harmonics, products = functions.transfer, len(functions.column_m), 2.0 * functions.offsets[-1]
    nodes = len(quadrature(transfer.kmax, 2 * horizon)[0])
    # In the flops of a matrix product, which are about forty times cheaper than a step of a recurrence.
    per_mode = products + 120 * harmonics + 2e3 * len(functions.ell)
    per_clone = products + nodes * (
        100 * functions.lmax + 2 * min(harmonics, len(functions.first) * functions.lmax / 2)
    )
    costs = {}
    for split in [0.0, *horizon * np.geomspace(0.02, 2000, 41)]:
        kmax = window_end(split, transfer)
        modes = _count(group.reciprocal, kmax) * (1 if group.rank == 3 else 200 + kmax * horizon * 0.7)
        clones = _count(group.lattice, horizon + split) if split else 0.0
        if max(modes, clones) < _MAX_POINTS:
            costs[split] = (modes * per_mode + clones * per_clone) / folding + 4e3 * (modes + clones)
    if (least := min(costs.values(), default=math.inf)) * len(group.rotations) > _MAX_FLOPS:
        raise InputError("this manifold is too narrow and too long for an exact covariance at this lmax")
    budget = max(least, min(max(20 * least, 1e12), _MAX_FLOPS / 10) / len(group.rotations))
    return min(costs, key=costs.__getitem__), min(split for split in costs if costs[split] <= budget)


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
    functions.add_wavevectors(vectors[(k > 0) & (k <= kmax)], measure[(k > 0) & (k <= kmax)], shift, weight)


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
        members, clearance = octave == band, horizon * (2.0**band - 1)
        k, dk = quadrature(window_end(clearance, functions.transfer), horizon + distance[members].max())
        functions.add_clones(
            clones[members], counts[members], k, dk * window(k, clearance) * (1 - window(k, split))
        )
