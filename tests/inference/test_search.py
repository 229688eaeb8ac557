import healpy as hp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import topodask as td
from topodask.report.search_files import write_search
from topodask.report.search_folder import claimed, require_room
from topodask.sphere import harmonics
from topodask.theory.covariance import real_covariance

LMAX = 8
COVER, TORUS = td.manifold("E18"), td.manifold("E1", L=0.3)
MASK = np.abs(hp.pix2vec(32, np.arange(12 * 32**2))[2]) > 0.15


def rotated(member, n):
    return td.rotate(td.simulate({"sky": member}, n=n, lmax=LMAX, seed=7), seed=7)


@pytest.mark.parametrize(("fields", "noise"), [("T", 30_000), ("TE", 300)])
def test_with_noise_alone_the_score_is_the_exact_likelihood_ratio(fields, noise):
    cosmology, instrument = td.Cosmology(), td.Instrument(fwhm_arcmin=500, noise_uk_arcmin=noise)
    _, deviation = instrument.response(LMAX).matrices(cosmology, fields)
    skies = td.observe(td.simulate({"sky": TORUS}, n=5, lmax=LMAX, seed=1, fields=fields), instrument, seed=1)
    data = harmonics.to_real(skies.alm.values).reshape(5, -1)
    torus, cover = (
        stats.multivariate_normal.logpdf(
            data, cov=real_covariance(member, cosmology, LMAX, fields).dense() + np.diag(deviation**2)
        )
        for member in (TORUS, COVER)
    )
    found = td.evidence(skies, TORUS, orientation="known").log_bayes_factor
    np.testing.assert_allclose(found, torus - cover, atol=2e-3)
    averaged = td.evidence(skies, TORUS).log_bayes_factor
    np.testing.assert_allclose(td.search(skies, "E1", [0.3]).log_bayes_factor[:, 0], averaged, atol=1e-3)


@pytest.mark.parametrize("claim", [td.evidence, lambda skies, _: td.search(skies, "E1", [0.3])])
def test_every_way_to_a_bayes_factor_refuses_nan(claim):
    with pytest.raises(td.InputError, match="NaN"):
        claim(rotated(COVER, 1) * np.complex64("nan"), TORUS).compute()


def test_a_full_sky_gets_its_bayes_factors():
    skies = xr.concat([rotated(TORUS, 1), rotated(COVER, 1)], "sample")
    found = td.search(skies, "E1", [0.3, 1.2])
    expected = td.evidence(skies, {size: td.manifold("E1", L=size) for size in (0.3, 1.2)}).log_bayes_factor
    np.testing.assert_allclose(found.log_bayes_factor, expected, atol=1e-3)
    np.testing.assert_allclose(
        found.p_value_bound, (1 / np.exp(expected).mean("model")).clip(max=1), rtol=1e-2
    )
    assert found.excluded.values.tolist() == [[False, False], [True, False]]


def test_under_a_mask_p_values_are_uniform_and_tori_are_found():
    skies = xr.concat([rotated(COVER, 150), rotated(TORUS, 30)], "sample")
    found = td.search(
        td.observe(skies, td.Instrument(mask=MASK), seed=9), "E1", [0.3, 0.9], simulations=400, tolerance=None
    )
    assert "log_bayes_factor" not in found
    cover, torus = found.isel(sample=slice(150)), found.isel(sample=slice(150, None))
    assert stats.kstest(cover.p_value, "uniform").pvalue > 0.005
    assert (torus.p_value <= 0.01).mean() > 0.8
    assert torus.excluded.sel(L=0.3).mean() < 0.2 < 0.8 < cover.excluded.sel(L=0.3).mean()
    assert found.detection_rate.sel(L=0.3) > 0.8


def test_under_a_mask_the_bayes_factor_stands_beside_the_score_or_alone():
    skies = td.observe(
        xr.concat([rotated(TORUS, 1), rotated(COVER, 1)], "sample"), td.Instrument(mask=MASK), seed=9
    )
    expected = td.evidence(skies, TORUS).log_bayes_factor.values
    alone, both = (td.search(skies, "E1", [0.3], simulations=count) for count in (0, 100))
    for found in (alone, both):
        np.testing.assert_array_equal(found.log_bayes_factor[:, 0], expected)
    assert ("score" in alone, alone.excluded[:, 0].values.tolist()) == (False, [False, True])
    quick = td.search(skies, "E1", [0.3], simulations=100, tolerance=None)
    xr.testing.assert_equal(both[["score", "p_value", "cls"]], quick[["score", "p_value", "cls"]])
    np.testing.assert_array_equal(td.size_posterior(skies, "E1", [0.3]).log_evidence, expected)


def test_the_users_null_gives_the_p_value_and_leaves_the_exclusions_alone():
    instrument = td.Instrument(mask=MASK)
    seen = td.observe(rotated(COVER, 41), instrument, seed=9).compute()
    sky, null = seen.isel(sample=[0]), seen.isel(sample=slice(1, None))
    every = td.search(seen, "E1", [0.5, 0.9], simulations=100, tolerance=None).combined.values
    for simulations in (0, 100):
        own, found = (
            td.search(sky, "E1", [0.5, 0.9], simulations=simulations, null=each) for each in (None, null)
        )
        assert found.p_value.item() == np.mean(every >= every[0])
        xr.testing.assert_equal(found[["excluded", "cls_upper"]], own[["excluded", "cls_upper"]])
    with pytest.raises(td.InputError, match="null must be read as the sky was"):
        td.search(sky, "E1", [0.9], null=rotated(COVER, 5))
    with pytest.raises(td.InputError, match=r"null: .* could have made this sky"):
        td.search(sky, "E1", [0.9], simulations=0, null=null.assign(alm=5 * null.alm))


def test_two_searches_cannot_share_a_folder_and_none_replaces_what_no_search_wrote(tmp_path):
    with claimed(tmp_path, overwrite=False):
        with pytest.raises(td.TopodaskError, match="in use"), claimed(tmp_path, overwrite=True):
            pass
        sky = td.read_sky(rotated(COVER, 1).alm.values, unit="uK", fwhm_arcmin=0)
        write_search(sky, td.search(sky, "E1", [0.9]), "E1", td.Cosmology(), tmp_path)
    with pytest.raises(td.InputError, match="--overwrite"), claimed(tmp_path, overwrite=False):
        pass
    require_room(tmp_path, overwrite=True)
    (tmp_path / "results.json").write_text('{"format_version": 1, "name": "a study"}')
    with pytest.raises(td.InputError, match="no search wrote it"):
        require_room(tmp_path, overwrite=True)


def test_bad_input_is_refused():
    masked = td.observe(rotated(COVER, 1), td.Instrument(mask=MASK), seed=0)
    for options, message in [
        ({"simulations": 50}, "at least 100 or 0"),
        ({"simulations": 0, "tolerance": None}, "simulations or a tolerance"),
        ({"tolerance": 0}, "tolerance"),
        ({"sizes": [1, -1]}, "sizes"),
        ({"family": "E19"}, "manifold"),
        ({"skies": masked.isel(lm=masked.ell <= 5)}, "lmax=5"),
        ({"skies": td.simulate({"sky": COVER}, n=1, lmax=61, seed=0)}, "2 to 60"),
    ]:
        with pytest.raises(td.InputError, match=message):
            td.search(**{"skies": masked, "family": "E1", "sizes": [1], **options})
    with pytest.raises(td.InputError, match="masked skies cannot be turned"):
        td.align(masked, TORUS)


def test_smica_has_the_reference_bayes_factors_in_any_frame(shared):
    path = shared / "data" / "map_smica_nside_128.fits"
    ecliptic = hp.Rotator(coord="GE").rotate_map_alms(hp.read_map(path), use_pixel_weights=False)
    sources = [(path, {"unit": "uK"}), (hp.reorder(ecliptic, r2n=True) * 1e-6, {"unit": "K", "nested": True})]
    skies = xr.concat([td.read_sky(source, fwhm_arcmin=60, **how) for source, how in sources], "sample")
    found = td.search(skies, "E1", [0.8, 0.9, 0.95, 0.97, 1.0, 1.01, 1.05, 1.2]).log_bayes_factor
    # From a separate prototype of the same method.
    np.testing.assert_allclose(found[0], [-9.7, -7.1, -7.6, -5.6, -2.5, 1.0, 0.2, 0.1], atol=0.3)
    np.testing.assert_allclose(found[1], found[0], atol=0.1)
