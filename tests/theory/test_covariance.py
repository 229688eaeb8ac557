import json
import math

import numpy as np
import pytest
from scipy.special import sph_harm_y

import topodask as td
from topodask.cosmology.transfer import Transfer, transfer_functions
from topodask.sphere.harmonics import complex_basis
from topodask.theory.covariance import real_covariance


def direct_sum(space, lmax, kmax, cosmology):
    """Eq. 2.6 for an E1, term by term."""
    lattice = np.array([shift for _, shift in space.generators]) * cosmology.lss_diameter
    reach = np.ceil(kmax * np.linalg.norm(lattice, axis=1) / (2 * np.pi)).astype(int)
    grid = np.stack(np.meshgrid(*[np.arange(-n, n + 1) for n in reach]), axis=-1).reshape(-1, 3)
    vectors = 2 * np.pi * grid @ np.linalg.inv(lattice).T
    k = np.linalg.norm(vectors, axis=1)
    (x, y, z), k = vectors[(k > 0) & (k < kmax)].T, k[(k > 0) & (k < kmax)]
    delta = transfer_functions(cosmology, lmax).at(k)[0] * np.sqrt(2 * np.pi**2 / k**3)
    theta, phi = np.arccos(z / k), np.arctan2(y, x)
    pairs = [(ell, m) for ell in range(2, lmax + 1) for m in range(-ell, ell + 1)]
    modes = np.array([1j**ell * sph_harm_y(ell, m, theta, phi).conj() * delta[ell] for ell, m in pairs])
    return (4 * np.pi) ** 2 / abs(np.linalg.det(lattice)) * modes @ modes.conj().T


def whitened_gap(found, expected, spectrum):
    scale = np.sqrt(spectrum[found.ell.values])
    return abs((found.values - expected) / np.outer(scale, scale)).max()


def rippled():
    k = np.geomspace(1e-6, 1, 20_000)
    ripple = 1 + 0.5 * np.sin(60_000 * k) * np.exp(-((k / 0.005) ** 2))
    return td.Cosmology(primordial=np.column_stack([k, td.Cosmology().primordial_power(k) * ripple]))


@pytest.mark.parametrize(
    ("space", "lmax", "kmax", "cosmology"),
    [
        (td.manifold("E1", L=0.05), 8, 0.12, td.Cosmology()),
        (td.manifold("E1", L=0.3), 3, 0.03, td.Cosmology()),
        (td.manifold("E1", Lx=0.1, Ly=0.15, Lz=0.2, alpha=70, beta=60, gamma=25), 5, 0.045, td.Cosmology()),
        (td.manifold("E1", L=0.3), 2, 0.03, rippled()),
    ],
    ids=str,
)
def test_against_a_direct_sum(space, lmax, kmax, cosmology):
    found, spectrum = (
        td.covariance(space, lmax, cosmology=cosmology),
        transfer_functions(cosmology, lmax).spectra(),
    )
    assert whitened_gap(found, direct_sum(space, lmax, kmax, cosmology), spectrum[0, 0]) < 1e-3


def cmbtopology_case(shared, name):
    stored = np.load(shared / "reference" / f"{name}.npz")
    case = json.loads(str(stored["case"]))
    return (
        td.manifold(case["name"], **case["manifold"]),
        td.Cosmology(**case["cosmology"]),
        case["lmax"],
        stored,
    )


@pytest.mark.parametrize("name", ["e1_cube", "e1_box", "e2", "e3", "e5", "e8", "e9"])
def test_against_cmbtopology_below_cambs_cut(shared, name):
    space, cosmology, lmax, stored = cmbtopology_case(shared, name)
    found = td.covariance(space, min(lmax, 17), cosmology=cosmology)
    assert whitened_gap(found, stored["covariance"][: len(found), : len(found)], stored["cl"]) < 0.015


def test_against_cmbtopology_with_cambs_cut_put_back(shared, monkeypatch):
    # CMBtopology takes CAMB's table as it is, with zeros for ℓ ≥ 18 at kτ₀ < 14.5. They are not zero: see
    # test_transfer_functions_against_the_line_of_sight_integral.
    space, cosmology, lmax, stored = cmbtopology_case(shared, "e1_cube")
    exact = Transfer.at

    def cut(transfer, k):
        delta = exact(transfer, k)
        delta[:, 18:, k * cosmology.horizon_diameter / 2 < 14.5] = 0
        return delta

    monkeypatch.setattr(Transfer, "at", cut)
    matrix, basis = real_covariance(space, cosmology, lmax, split=0.2).dense(), complex_basis(lmax)
    found = td.covariance(td.manifold("E18"), lmax).copy(data=basis @ matrix @ basis.conj().T)
    assert whitened_gap(found, stored["covariance"], stored["cl"]) < 0.015


# From an independent prototype whose covariances match CMBtopology's, for ℓ = 2…30.
@pytest.mark.parametrize(
    ("size", "fields", "expected"),
    [
        (0.5, "T", (122.1, 280.5)),
        (0.9, "T", (20.25, 34.48)),
        (1.01, "T", (19.15, 33.76)),
        (1.05, "T", (5.158, 6.759)),
        (1.1, "T", (1.486, 1.710)),
        (1.2, "T", (0.331, 0.355)),
        (1.01, "TE", (27.7, 67.7)),
        (1.05, "TE", (5.50, 7.35)),
        (1.1, "TE", (1.57, 1.83)),
    ],
)
def test_kl_divergences_of_cubes(size, fields, expected):
    assert td.kl_divergence(td.manifold("E1", L=size), 30, fields=fields) == pytest.approx(expected, rel=0.01)


def test_the_covering_space_is_diagonal_in_each_field_block():
    found = td.covariance(td.manifold("E18"), 5, fields="TE")
    spectra = transfer_functions(td.Cosmology(), 5, "TE").spectra()[..., found.ell.values[:32]]
    expected = np.block([[np.diag(spectrum) for spectrum in row] for row in spectra])
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-9)
    assert "".join(found.field.values[[31, 32]]) == "TE"


def test_the_split_changes_nothing_where_camb_starts_abruptly():
    cube, cosmology = td.manifold("E1", L=0.5), td.Cosmology()
    near, far = (real_covariance(cube, cosmology, 20, split=split).dense() for split in (0.2, 2))
    assert abs((near - far) / np.sqrt(np.outer(np.diag(near), np.diag(near)))).max() < 3e-4


def test_a_mirror_image_is_another_universe():
    screw = {"Lx": 0.6, "Lz": 0.25}
    plain, mirrored = (td.covariance(td.manifold("E3", **screw, mirrored=flag), 6) for flag in (False, True))
    sign = (-1.0) ** plain.ell.values
    np.testing.assert_allclose(mirrored, plain * np.outer(sign, sign), atol=1e-6)
    assert abs(mirrored - plain).max() > 10


def test_a_singular_covariance_diverges():
    assert td.kl_divergence(td.manifold("E1", L=0.005), 30) == (math.inf, math.inf)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lmax": 1}, "lmax must be a whole number from 2 to 100"),
        ({"lmax": 101}, "from 2 to 100"),
        ({"fields": "EE"}, "allowed: T, TE"),
        ({"manifold": "E1"}, r"topodask.manifold\(\)"),
        ({"cosmology": {"H0": 70}}, "topodask.Cosmology"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(td.InputError, match=message):
        td.covariance(**{"manifold": td.manifold("E1", L=1)} | arguments)
