"""The distances and wavenumbers on which every search for circles works, and its Legendre functions."""

import math

import numpy as np
from scipy.integrate import cumulative_trapezoid

from ...aliases import Array, Floats, Integers, Singles
from ...cosmology.parameters import Cosmology
from ...sphere import harmonics

NEAREST, FARTHEST = 0.1, 1.03
"""The distances searched, in L_LSS."""

REVISION = 7
"""Of the statistic, for the cache and for journals."""

_REACH_AN_ELL, _LEAST_REACH = 2.6, 40
_POINTS_A_WAVE = 2.8  # of the distances, in the shortest wave
_NEGLIGIBLE = 1e-15  # products of smaller numbers would be denormal in single precision, which is slow


def reach_for(lmax: int) -> float:
    """The highest kχ."""
    return _REACH_AN_ELL * lmax + _LEAST_REACH


def distances_for(lmax: int) -> Floats:
    shortest_wave = np.pi / reach_for(lmax)  # in L_LSS
    steps = math.ceil((FARTHEST - NEAREST) * _POINTS_A_WAVE / shortest_wave)
    return np.linspace(NEAREST, FARTHEST, steps + 1)


def step_of_k(cosmology: Cosmology, farthest: float, margin: float = 1.1) -> float:
    """In 1/Mpc. A sum over k repeats the statistic every 2π/step.

    That of a translation ends at the horizon's diameter. A turned clone's has a tail, so needs a `margin`.
    """
    return 2 * np.pi / (margin * (cosmology.horizon_diameter + farthest * cosmology.lss_diameter))


def nearest_of(table: Floats, values: Floats) -> Integers:
    """The place of the nearest entry of a rising table."""
    return np.searchsorted((table[1:] + table[:-1]) / 2, values)


def singles(values: Array) -> Singles:
    return np.where(abs(values) > _NEGLIGIBLE, values, 0).astype(np.float32, copy=False)


def legendre_of(cosines: Floats, lmax: int, m: int) -> Singles:
    """Y_ℓm(θ, 0) as (ℓ from m on, θ)."""
    meridian = np.column_stack([np.sqrt(1 - cosines**2), np.zeros_like(cosines), cosines])
    is_wanted = harmonics.real_lm(lmax, lmin=0)[1] == m
    table = harmonics.real_harmonics(meridian, lmax, np.float32, wanted=is_wanted)
    return singles(table) / np.float32(math.sqrt(2) if m else 1)


def tabulated_distances(lmax: int) -> Floats:
    """Fewer than `distances_for`, since a wave along the clone crosses a circle of radius r at ℓ = kχr."""
    distances = np.linspace(NEAREST, FARTHEST, 1000)
    radii = np.sqrt((1 - distances**2).clip(min=1e-6))
    reaches = np.minimum((lmax + _LEAST_REACH / 2) / radii, reach_for(lmax))
    steps = cumulative_trapezoid(reaches * _POINTS_A_WAVE / np.pi, distances, initial=0)
    return np.interp(np.linspace(0, steps[-1], math.ceil(steps[-1]) + 1), steps, distances)
