import numpy as np
import pytest
from scipy.special import sph_harm_y

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.geometry.groups import lattice_points
from topodask.sphere.harmonics import from_real, healpy_lm
from topodask.theory import modes
from topodask.theory.cutoffs import BareCutoff, SmoothCutoff
from topodask.theory.modes import ModeSum
from topodask.theory.normals import normal_pairs

COSMOLOGY = td.Cosmology()
OBSERVER = (0.03, -0.05, 0.02)


def direct_sum(mode_sum, key, skies):
    """Eq. 2.4 term by term, with complex harmonics and no symmetry: (sky, field, lm)."""
    group, (ell, m) = mode_sum.group, healpy_lm(mode_sum.lmax)
    points = lattice_points(group.reciprocal, mode_sum.cutoff.kmax)
    half = points[len(points) // 2 + 1 :]  # they come in lexicographic order
    pairs = normal_pairs(key, half, skies)
    delta = (pairs[:, 0] + 1j * pairs[:, 1]) / np.sqrt(2)
    delta, k = np.vstack([delta, delta.conj()]), np.vstack([half, -half]) @ group.reciprocal
    length = np.linalg.norm(k, axis=1)
    transfer = transfer_functions(COSMOLOGY, mode_sum.lmax, mode_sum.fields).at(length)
    radial = transfer * np.sqrt(mode_sum.cutoff.weight(length) * 2 * np.pi**2 / group.cell_volume / length**3)

    alm = 0
    for rotation, shift in zip(group.rotations, group.translations, strict=True):
        x, y, z = (k @ rotation).T  # exp(ik·(Mx + T)) is a wave along Mᵀk
        harmonics = sph_harm_y(ell[:, None], m[:, None], np.arctan2(np.hypot(x, y), z), np.arctan2(y, x))
        waves = 4 * np.pi * 1j ** ell[:, None] * radial[:, ell] * harmonics.conj()
        alm = alm + waves @ (delta * np.exp(1j * k @ shift)[:, None])
    return np.moveaxis(alm, -1, 0) / np.sqrt(len(group.rotations))


def fast_sum(mode_sum, slabs, key, skies):
    real = sum(mode_sum.slab(number, slabs, key, skies) for number in range(slabs))
    return from_real(real.T.reshape(len(skies), len(mode_sum.fields), -1).copy())


def assert_close(found, expected):
    scale = abs(expected).max(axis=(0, 2), keepdims=True)
    np.testing.assert_allclose(found / scale, expected / scale, atol=1e-5)


@pytest.mark.parametrize(
    "space",
    [
        td.manifold("E1", L=0.3),
        td.manifold("E1", Lx=0.2, Ly=0.3, Lz=0.4, alpha=70),
        td.manifold("E1", L=0.3, alpha=70, beta=60, gamma=25),
        td.manifold("E3", L=0.2, beta=70, gamma=10, observer=OBSERVER, mirrored=True),
        td.manifold("E7", L=0.2, LAy=0.05, L2x=0.07, observer=OBSERVER),
        *(td.manifold(f"E{number}", L=0.17, observer=OBSERVER) for number in range(2, 11)),
    ],
    ids=str,
)
def test_equals_the_sum_taken_term_by_term(space):
    mode_sum = ModeSum(space.group(COSMOLOGY), COSMOLOGY, 5, "TE", SmoothCutoff(0.002, 0.004))
    assert_close(fast_sum(mode_sum, 3, 11, range(3, 6)), direct_sum(mode_sum, 11, range(3, 6)))


def test_a_bare_cutoff_stops_each_multipole_at_its_own_wavenumber():
    cutoff = BareCutoff((0, 0, 0.002, 0.001, 0.004, 0.003, 0.006))
    mode_sum = ModeSum(td.manifold("E1", L=0.3).group(COSMOLOGY), COSMOLOGY, 6, "T", cutoff)
    assert not mode_sum.tail(1, range(2)).any()
    for slabs in (1, 40):
        assert_close(fast_sum(mode_sum, slabs, 1, range(2)), direct_sum(mode_sum, 1, range(2)))


def test_high_multipoles_over_several_tiles(monkeypatch):
    monkeypatch.setattr(modes, "TILE_BYTES", 1)
    group = td.manifold("E1", L=0.05, beta=80, gamma=30).group(COSMOLOGY)
    mode_sum = ModeSum(group, COSMOLOGY, 100, "T", SmoothCutoff(0.02, 0.024))
    assert_close(fast_sum(mode_sum, 1, 5, range(1)), direct_sum(mode_sum, 5, range(1)))
