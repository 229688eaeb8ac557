import healpy
import numpy as np
import pytest
from scipy.special import sph_harm_y, spherical_jn

from topodask import InputError
from topodask.sphere import harmonics
from topodask.sphere.bessel import spherical_bessel


def test_orderings_are_the_papers():
    ell, m = harmonics.healpy_lm(3)
    np.testing.assert_array_equal([ell, m], healpy.Alm.getlm(3))
    by_ell = harmonics.ordering_index(2, "lm", stored_lmax=3)
    assert list(zip(ell[by_ell], m[by_ell], strict=True)) == [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1), (2, 2)]
    np.testing.assert_array_equal(harmonics.ordering_index(3, "ml"), np.arange(10))


def test_real_vectors_make_healpys_map():
    real = np.random.default_rng(0).standard_normal(harmonics.real_size(9))
    directions = np.column_stack(healpy.pix2vec(4, np.arange(192)))
    expected = healpy.alm2map(harmonics.from_real(real), 4)
    np.testing.assert_allclose(real @ harmonics.real_harmonics(3 * directions, 9), expected, atol=1e-12)
    np.testing.assert_allclose(harmonics.to_real(harmonics.from_real(real)), real)


def test_complex_basis_gives_every_m():
    real = np.random.default_rng(1).standard_normal(harmonics.real_size(5))
    ell, m = harmonics.real_lm(5)
    stored = harmonics.from_real(real)[healpy.Alm.getidx(5, ell, abs(m))]
    expected = np.where(m >= 0, stored, (-1.0) ** m * stored.conj())
    np.testing.assert_allclose(harmonics.complex_basis(5) @ real, expected)


def test_chosen_harmonics_at_high_degree():
    theta, phi = np.array([0.01, 0.9, 1.6]), np.array([0.3, 4.0, 2.0])
    ell, m = harmonics.real_lm(300, lmin=0)
    wanted = (ell == 300) & (m % 50 == 0)
    values = sph_harm_y(300, abs(m[wanted, None]), theta, phi) * np.where(m[wanted, None], np.sqrt(2), 1)
    expected = np.where(m[wanted, None] < 0, values.imag, values.real)
    found = harmonics.real_harmonics(healpy.ang2vec(theta, phi), 300, wanted=wanted)
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_row_of_no_lmax_is_refused():
    with pytest.raises(InputError, match="11 coefficients"):
        harmonics.lmax_of(11)


def test_bessel_functions_are_scipys():
    k, radii = np.geomspace(1e-4, 900, 200), np.array([0.0, 1.0, 7.0])
    expected = spherical_jn(np.arange(201)[:, None, None], radii[:, None] * k)
    np.testing.assert_allclose(spherical_bessel(200, radii, k), expected, atol=1e-13)
