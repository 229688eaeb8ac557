"""A few elements of covariances that CMBtopology (github.com/CompactCollaboration/CMBtopology) computed.

They are ⟨a_ℓm a*_ℓ′m′⟩ in µK², by (ℓ, m, ℓ′, m′): for each manifold the variance that is furthest from C_ℓ,
and the largest correlation of each kind that its symmetry allows. Lengths are in Mpc, and the observer
stands at minus CMBtopology's `x0`.
"""

import math

import pytest

import topodask as td

COSMOLOGY = {"H0": 67.5, "ombh2": 0.022, "omch2": 0.122, "tau": 0.06, "As": 2e-9, "ns": 0.965}
SPECTRUM = {2: 1016.35, 3: 481.21, 4: 273.19, 5: 174.32, 6: 120.63, 7: 88.56, 8: 67.99}  # its C_ℓ in µK²
# In units of √(C_ℓ C_ℓ′). CMBtopology's sum leaves out 1% of the power.
TOLERANCE = 0.015

OFF_AXIS = (-2764.98, -1382.49, -552.996)
CASES = [
    (
        "E1",
        {"L": 13824.9},
        {(6, 0, 6, 0): 349.69, (5, 0, 7, 0): -179.62, (6, -4, 6, 4): 125.98},
    ),
    (
        "E1",
        {"Lx": 13824.9, "Ly": 16589.88, "Lz": 22119.84},
        {(3, 0, 3, 0): 1267.15, (2, 0, 4, 0): -605.60, (6, -4, 6, 4): 130.72},
    ),
    (
        "E2",
        {"Lx": 16589.88, "Ly": 19354.86, "Lz": 11059.92, "observer": OFF_AXIS},
        {
            (7, 0, 7, 0): 196.38,
            (6, 0, 8, 0): -94.17,
            (6, -4, 6, 4): 117.98 - 4.54j,
            (3, -3, 4, 4): -61.63 + 98.62j,
            (5, -5, 6, 4): 54.70 + 12.50j,
            (5, -3, 6, 6): 49.42 + 11.10j,
        },
    ),
    (
        "E3",
        {"Lx": 16589.88, "Lz": 6912.45},
        {
            (4, 4, 4, 4): 730.13,
            (4, 4, 6, 4): 197.12,
            (4, -4, 4, 4): 648.49,
            (4, -3, 5, 1): 217.34j,
            (5, 5, 6, 5): 133.11j,
        },
    ),
    (
        "E5",
        {"Lx": 16589.88, "Lz": 5529.96},
        {
            (6, 6, 6, 6): 343.03,
            (4, 0, 6, 0): 230.60,
            (6, -6, 6, 6): 317.28,
            (5, 5, 6, 5): -269.70j,
            (6, 4, 7, 4): -147.74j,
        },
    ),
    (
        "E8",
        {"LAx": 11059.92, "LAy": 0, "LBx": 0, "LBz": 9677.43, "LCy": 16589.88}
        | {"observer": (-2764.98, 0, -552.996)},
        {(8, 0, 8, 0): 221.72, (6, 0, 8, 0): -104.27, (4, -4, 4, 4): 333.87, (5, -5, 6, 2): 91.55},
    ),
    (
        "E9",
        {"LAx": 11059.92, "LAy": 0, "L1y": 16589.88, "L2x": 0, "L2z": 19354.86, "observer": OFF_AXIS},
        {
            (4, 0, 4, 0): 814.71,
            (3, 0, 5, 0): -423.05,
            (5, 2, 5, 4): 116.79,
            (5, 0, 6, 5): -72.26j,
            (4, 1, 5, 4): 98.07j,
            (5, 2, 6, 3): -62.21j,
        },
    ),
    ("E18", {}, {(ell, 0, ell, 0): value for ell, value in SPECTRUM.items()}),
]


def place(ell, m):
    return ell**2 + ell + m - 4


@pytest.mark.parametrize(("name", "parameters", "elements"), CASES, ids=[case[0] for case in CASES])
def test_elements_of_cmbtopologys_covariances(name, parameters, elements):
    space = td.manifold(name, **parameters, unit="Mpc")
    found = td.covariance(space, 8, cosmology=td.Cosmology(**COSMOLOGY)).values
    for (ell, m, other_ell, other_m), expected in elements.items():
        allowed = TOLERANCE * math.sqrt(SPECTRUM[ell] * SPECTRUM[other_ell])
        assert found[place(ell, m), place(other_ell, other_m)] == pytest.approx(expected, abs=allowed)
