"""The statistic and the filter, against dense matrices."""

import healpy as hp
import numpy as np
import pytest

import topodask as td
from topodask.inference.circles.filtering import InverseVariance
from topodask.inference.circles.translations import TranslationScan, directions_for
from topodask.skies.instrument.maps import cover_sky_seen
from topodask.sphere import harmonics
from topodask.theory.covariance import real_covariance

COSMOLOGY, COVER = td.Cosmology(), td.manifold("E18")
X, _, Z = hp.pix2vec(32, np.arange(12 * 32**2))
MASK = (np.abs(Z + 0.2 * X) > 0.25) & (X < 0.95)


@pytest.mark.parametrize("fields", ["T", "TE"])
def test_the_statistic_is_the_quadratic_form_of_the_clones_own_term(fields):
    """A slab's covariance less the covering space's is the sum of its clones' terms: ±d, ±2d and so on."""
    lmax, steps = 8, np.arange(1, 9)
    scan = TranslationScan(COSMOLOGY, lmax, fields, 1500, 0.7 * steps)
    alm = cover_sky_seen(None, COSMOLOGY, lmax, fields, np.random.default_rng(0))
    filtered = InverseVariance(COSMOLOGY, lmax, fields, None)(alm)
    found, real = 2 * sum(scan(filtered)), harmonics.to_real(filtered).ravel()
    cover = real_covariance(COVER, COSMOLOGY, lmax, fields).dense()
    np.testing.assert_allclose(cover @ real, harmonics.to_real(alm).ravel(), rtol=0.01, atol=1e-3)
    for pixel in (0, 77, len(found) - 1):
        slab = td.manifold(generators=[0.7 * directions_for(lmax)[pixel]])
        expected = real @ (real_covariance(slab, COSMOLOGY, lmax, fields).dense() - cover) @ real
        assert found[pixel] == pytest.approx(expected, abs=0.01 * found.std().item())


@pytest.mark.parametrize(("fields", "noise"), [("T", 0), ("TE", 60)])
def test_maps_have_the_covariance_of_the_dense_response_and_the_filter_nears_its_inverse(fields, noise):
    lmax, count, rng = 12, 150, np.random.default_rng(0)
    response = td.Instrument(mask=MASK, noise_uk_arcmin=noise, fwhm_arcmin=120).response(lmax, fields)
    coupling, factor = response.matrices(COSMOLOGY, fields)
    cover = real_covariance(COVER, COSMOLOGY, lmax, fields).dense()
    covariance = coupling @ cover @ coupling.T + factor @ factor.T
    skies = np.array([cover_sky_seen(response, COSMOLOGY, lmax, fields, rng) for _ in range(count)])
    data = harmonics.to_real(skies).reshape(count, -1)
    weighted = np.linalg.solve(covariance, data.T).T
    assert np.mean(data * weighted) == pytest.approx(1, abs=0.04)  # four standard errors

    own = InverseVariance(COSMOLOGY, lmax, fields, response)
    found = harmonics.to_real(np.array([own(sky) for sky in skies[:10]])).reshape(10, -1)
    found, exact = (each @ np.linalg.cholesky(cover) for each in (found, weighted[:10] @ coupling))
    assert np.corrcoef(found.ravel(), exact.ravel())[0, 1] > 0.93
    assert found.std() == pytest.approx(exact.std(), rel=0.05)
