"""No Bayes factor or p-value comes from a sky that nothing could have made, and honest skies all get one."""

import healpy as hp
import numpy as np
import pytest
from scipy import stats

import topodask as td
from topodask.inference.envelope import Envelope, bands
from topodask.inference.fit import fit_test, hypothesis_for
from topodask.sphere.spectra import measured_spectra

LMAX = 16
COVER, CUBE, TINY = td.manifold("E18"), td.manifold("E1", L=0.7), td.manifold("E1", L=0.05)
HEIGHT = hp.pix2vec(32, np.arange(12 * 32**2))[2]
ELL = hp.Alm.getlm(LMAX)[0]


def simulated(space, n=1, lmax=LMAX, **options):
    return td.simulate({"sky": space}, n=n, lmax=lmax, seed=1, **options)


def passes(skies, *manifolds):
    alm = skies.alm.values
    return fit_test(skies, manifolds, td.Cosmology())(alm) is alm


@pytest.fixture(scope="module")
def teb():
    return simulated(COVER, fields="TE").alm.values[0].astype(complex)


def test_measured_spectra_are_healpys(teb):
    tt, ee, te = hp.alm2cl(teb)
    np.testing.assert_allclose(measured_spectra(teb[None])[0], [[tt, te], [te, ee]], rtol=1e-12)


def test_the_bands_cover_each_multipole_alone_and_in_octaves():
    assert bands(2) == (range(2, 3),)
    assert bands(30)[29:] == (range(16, 31), range(8, 16), range(4, 8), range(2, 4), range(2, 31))


@pytest.mark.parametrize("q", [1e-3, 0.3, 0.7, 1.5, 4])
def test_a_deviation_is_never_more_than_that_of_the_exact_chi_square(q):
    envelope = Envelope.around(measured_spectra(simulated(COVER, 4000, lmax=8).alm.values))
    freedom = np.array([sum(2 * ell + 1 for ell in band) for band in bands(8)])
    tail = np.minimum(stats.chi2.logcdf(q * freedom, freedom), stats.chi2.logsf(q * freedom, freedom))
    bound = -(envelope.deviations(q * envelope.mean[None])[0, 0] ** 2) / 2
    assert (tail <= bound).all()
    assert bound[-1] < 0.3 * tail[-1]


def galaxy():
    return hp.map2alm(600 * np.exp(-abs(HEIGHT) / 0.05), lmax=LMAX)


FAULTS = {
    "unit: the values look like K": lambda t, e: t * 1e-6,
    "unit: the values look like mK": lambda t, e: t * 1e-3,
    "E modes taken for the temperature": lambda t, e: e,
    "a beam that was not divided out": lambda t, e: t * hp.gauss_beam(np.radians(10), LMAX)[ELL],
    "too wide a beam": lambda t, e: t / hp.gauss_beam(np.radians(10), LMAX)[ELL],
    "foregrounds; use a cleaned map": lambda t, e: t + galaxy(),
    "padded with zeros": lambda t, e: t * (ELL < 14),
    "a mask that was applied and not given": lambda t, e: hp.map2alm(
        hp.alm2map(t, 32) * (HEIGHT > 0.4), LMAX
    ),
    "a blank map": lambda t, e: 0 * t,
    "noise or foregrounds in the polarization": lambda t, e: np.stack([t, e + t / 20 * (ELL % 2)]),
    "polarization that is missing": lambda t, e: np.stack([t, e * 1e-3]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_sky_is_refused_with_its_cause(teb, cause):
    sky = td.as_skies(FAULTS[cause](*teb)[None], unit="uK")
    with pytest.raises(td.InputError, match=cause):
        td.evidence(sky, CUBE).compute()


@pytest.mark.parametrize(
    "claim",
    [
        lambda sky: td.evidence(sky, CUBE, orientation="known").compute(),
        lambda sky: td.size_posterior(sky, "E1", [0.7]).compute(),
        lambda sky: td.align(sky, CUBE).compute(),
        lambda sky: td.search(sky, "E1", [0.7]),
        lambda sky: td.search(
            td.observe(sky, td.Instrument(mask=abs(HEIGHT) > 0.2), seed=1) * 1e-3, "E1", [0.7]
        ),
    ],
)
def test_a_simulated_skys_provenance_does_not_excuse_its_unit(claim):
    with pytest.raises(td.InputError, match="could have made this sky"):
        claim(simulated(COVER, lmax=6) * 1e-6)


def test_e_modes_of_the_wrong_sign_are_refused():
    alm = simulated(COVER, lmax=30, fields="TE").alm.values * np.array([[1], [-1]])
    with pytest.raises(td.InputError, match="the sign of Q, U or E"):
        passes(td.as_skies(alm))


def test_the_check_can_be_waived():
    blank = simulated(COVER, lmax=6) * 0
    found = td.evidence(blank, CUBE, orientation="known", check_fit=False).log_bayes_factor
    logs = [np.linalg.slogdet(td.covariance(space, 6).values)[1] for space in (COVER, CUBE)]
    assert found.values[0] == pytest.approx((logs[0] - logs[1]) / 2, abs=1e-3)
    assert not td.align(blank, CUBE, check_fit=False).alm.values.any()


@pytest.mark.parametrize(
    "space", [COVER, TINY, td.manifold("E1", L=0.01), td.manifold("E16", L=0.02)], ids=str
)
@pytest.mark.parametrize("fields", ["T", "TE"])
def test_honest_skies_pass_by_their_provenance_or_by_the_hypothesis(space, fields):
    skies = td.rotate(simulated(space, 3000, lmax=8, fields=fields), seed=1).compute()
    assert passes(skies, CUBE)
    assert passes(td.as_skies(skies.alm.values, unit="uK"), space)
    for instrument in (td.Instrument(mask=HEIGHT > 0.5), td.Instrument(noise_uk_arcmin=100, fwhm_arcmin=300)):
        assert passes(td.observe(skies, instrument, seed=1), CUBE)


def test_a_tiny_torus_without_provenance_fits_no_large_one():
    with pytest.raises(td.InputError, match="could have made"):
        passes(td.as_skies(simulated(TINY).alm.values), CUBE)


def test_a_manifold_that_the_likelihood_rejects_does_not_vouch_for_a_sky():
    small = td.manifold("E1", L=0.2)
    envelope = hypothesis_for(simulated(COVER), small, td.Cosmology()).envelope
    cover = hypothesis_for(simulated(COVER), COVER, td.Cosmology()).envelope
    ratio = envelope.mean[0, 0] / np.maximum(cover.mean[0, 0], 1e-30)
    isotropic = td.as_skies(simulated(COVER).alm.values * np.sqrt(ratio)[ELL])
    assert passes(isotropic, small)
    for claim in (
        lambda: td.search(isotropic, "E1", [0.2, 0.9]),
        lambda: td.evidence(isotropic, [small, CUBE]).compute(),
    ):
        with pytest.raises(td.InputError, match="the likeliest manifold"):
            claim()
    found = td.search(td.as_skies(td.rotate(simulated(small, 3), seed=1).alm.values), "E1", [0.2, 0.9])
    assert found.fit_p_value.max() < 0.01 < found.best_fit_p_value.min()


def test_skies_of_the_papers_cutoff_and_of_another_cosmology_pass_by_their_provenance():
    assert passes(simulated(TINY, 200, lmax=8, power_fraction=0.99), CUBE)
    assert passes(simulated(COVER, 200, cosmology=td.Cosmology(As=2e-8)), CUBE)


@pytest.mark.parametrize("made_to", [8, 60])
def test_maps_of_a_tiny_torus_pass_under_a_mask_whatever_they_hold_beyond_lmax(made_to):
    for alm in td.rotate(simulated(TINY, 5, lmax=made_to), seed=1).alm.values:
        values = hp.alm2map(alm.astype(complex), 32)
        sky = td.read_sky(
            values, lmax=8, unit="uK", fwhm_arcmin=0, pixel_window=False, mask=abs(HEIGHT) > 0.25
        )
        assert passes(sky, TINY)


def test_a_search_gives_the_spectrum_and_a_uniform_p_value_of_its_fit():
    skies = simulated(COVER, 200, lmax=6)
    found = td.search(skies, "E1", [1.5])
    np.testing.assert_allclose(found.spectrum[3, 0], hp.alm2cl(skies.alm.values[3].astype(complex))[2:])
    assert stats.kstest(found.fit_p_value, "uniform").pvalue > 0.005


@pytest.mark.parametrize(
    ("file", "reading", "cause"),
    [
        ("wmap_band_iqumap_r9_7yr_W_v4_udgraded32.fits", {"unit": "mK", "fwhm_arcmin": 13}, "foregrounds"),
        ("map_smica_nside_16.fits", {"unit": "uK", "fwhm_arcmin": 0}, "fwhm"),
        (
            "wmap_band_iqumap_r9_7yr_W_v4_udgraded32_masked.fits",
            {"unit": "mK", "fwhm_arcmin": 13, "fields": "TE", "noise_uk_arcmin": 0},
            "noise or foregrounds in the polarization",
        ),
    ],
)
def test_real_maps_that_are_misdescribed_are_refused(shared, file, reading, cause):
    with pytest.raises(td.InputError, match=cause):
        td.search(td.read_sky(shared / "data" / file, lmax=20, **reading), "E1", [0.7])
