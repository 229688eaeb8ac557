"""The Bayes factor's `error` (Eq. 19 of docs/methods.md), against the references of its benchmark."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import topodask as td
from topodask.inference.so3.peaks import _aliasing, log_mean_exp
from topodask.inference.so3.wigner import EulerGrid

BENCHMARK = runpy.run_path(str(Path(__file__).resolve().parents[3] / "benchmarks/evidence_error.py"))
Case, compare = BENCHMARK["Case"], BENCHMARK["compare"]


@pytest.mark.parametrize(
    "case",
    [
        Case("broad peaks", td.manifold("E1", L=1.05), 30, "T", 24, 11),
        Case("narrow peaks", td.manifold("E1", L=0.8), 16, "T", 24, 18),
        Case("chiral, no symmetry", td.manifold("E3", L=0.7, observer=(0.1, 0.23, 0)), 6, "T", 1, 16),
        Case("ridges", td.manifold("E16", L=0.7), 16, "T", None, 40),
    ],
    ids=lambda case: case.name,
)
def test_the_error_covers_a_plain_sum_on_a_finer_grid(case):
    found, error, expected, plain = compare(case, count=3)
    assert plain.all()
    assert (abs(expected - found) <= error).all()
    assert error.max() < 0.1


@pytest.mark.parametrize(
    ("case", "largest_error"),
    [
        (Case("tiny", td.manifold("E1", L=0.02), 16, "T", 24, 6), 5),
        (Case("polarized", td.manifold("E1", L=0.5), 16, "TE", 24, 6), 5),
    ],
    ids=["tiny", "polarized"],
)
def test_the_error_covers_needles_whose_copies_are_interpolated_unequally(case, largest_error):
    found, error, expected, plain = compare(case, count=8)
    assert not plain.any()
    assert (abs(expected - found) <= error).all()
    assert error.max() < largest_error


@pytest.mark.parametrize("height", [0.5, 30, 1e3, 1e5])
def test_the_mean_of_a_function_whose_integral_is_known(height):
    """For f = κ n·Rz the mean of exp(f) is sinh(κ)/κ, whatever the unit vector n."""
    grid = EulerGrid(8, 0, None)
    _, theta, phi = np.moveaxis(grid.angles(np.stack(np.indices(grid.shape), axis=-1)), -1, 0)
    cosine = np.cos(theta) * np.cos(1.1) + np.sin(theta) * np.sin(1.1) * np.cos(phi - 2.3)
    found = log_mean_exp((height * (cosine - 1)).astype(np.float32), grid)
    expected = np.log(-np.expm1(-2 * height) / (2 * height))
    assert abs(found.log_mean - expected) <= found.error + abs(found.highest) < 0.1 + 1e-4 * height
    assert (found.theta, found.phi) == pytest.approx((1.1, 2.3), abs=0.01)


@pytest.mark.parametrize("curvature", [1.0, 2.0, 3.0])
def test_aliasing_is_the_midpoint_rules_worst_error_on_a_gaussian(curvature):
    points = np.arange(-30, 31) - np.linspace(0, 1, 21)[:, None]
    sums = np.exp(-curvature * points**2 / 2).sum(axis=1) * np.sqrt(curvature / (2 * np.pi))
    assert abs(sums**3 - 1).max() == pytest.approx(_aliasing(curvature), rel=0.01)
