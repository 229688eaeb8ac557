import healpy as hp
import numpy as np
import pytest
import scipy.linalg
import xarray as xr

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.skies import schema
from topodask.skies.instrument import response
from topodask.skies.instrument.observe import require_response, response_of
from topodask.sphere import harmonics
from topodask.sphere.pixels import pixel_window
from topodask.theory.sampling import draw_isotropic

LMAX, NSIDE = 6, 32


def mask(nside=NSIDE):
    x, _, z = hp.pix2vec(nside, np.arange(12 * nside**2))
    return (np.abs(z + 0.2 * x) > 0.25) & (x < 0.95)


def real(skies):
    return harmonics.to_real(skies.alm.values).reshape(skies.sizes["sample"], -1)


@pytest.mark.parametrize(("fields", "noise", "nside"), [("T", 4000, 64), ("TE", 60, 32), ("T", 0, 64)])
def test_the_response_is_that_of_reading_maps(fields, noise, nside):
    """Maps with small scales and pixel noise, made by healpy and read as real ones, are R x + F z."""
    count, rng = 150, np.random.default_rng(0)
    spectra = transfer_functions(td.Cosmology(), 64, "TE").spectra()
    alm = harmonics.from_real(draw_isotropic(spectra, 1, range(count)).T.reshape(count, 2, -1)).astype(
        complex
    )
    options = {"mask": mask(nside), "fwhm_arcmin": 300, "noise_uk_arcmin": noise}
    read = []
    for row in alm:
        row = [hp.almxfl(field, pixel_window(nside, 64)) for field in row]
        maps = hp.alm2map([*row, 0 * row[0]], nside, fwhm=np.radians(5))
        maps += rng.normal(size=maps.shape) * np.sqrt([[1], [2], [2]]) * noise / hp.nside2resol(nside, True)
        read.append(td.read_sky(maps, lmax=LMAX, unit="uK", fields=fields, **options))
    instrument = td.Instrument(**options)
    assert response_of(read[0]) == instrument.response(LMAX)
    coupling, factor = instrument.response(LMAX).matrices(td.Cosmology(), fields)
    low = alm[:, : len(fields)][..., harmonics.ordering_index(LMAX, "ml", stored_lmax=64)]
    residual = (
        np.concatenate([real(sky) for sky in read]) - harmonics.to_real(low).reshape(count, -1) @ coupling.T
    )
    assert np.sum(residual**2) / count == pytest.approx(np.sum(factor**2), rel=0.1)
    if nside > NSIDE and not noise:
        return  # structure inside the working grid's pixels is not modelled, and shows in the faintest modes
    white = scipy.linalg.solve_triangular(factor, residual.T, lower=True)
    for field in np.split(white, len(fields)):
        assert np.mean(field**2) == pytest.approx(1, abs=0.07)  # four standard errors


@pytest.mark.parametrize("masked", [False, True])
def test_observed_skies_have_the_noise_of_the_response(masked):
    instrument = td.Instrument(mask=mask() if masked else None, fwhm_arcmin=600, noise_uk_arcmin=3000)
    skies = td.simulate({"cover": td.manifold("E18")}, n=500, lmax=LMAX, seed=1)
    rotated = td.rotate(skies, copies=2, seed=1)
    observed = real(td.observe(rotated, instrument, seed=1))
    if masked:
        coupling, factor = instrument.response(LMAX).matrices(td.Cosmology(), "T")
        white = np.linalg.solve(factor, (observed - real(rotated) @ coupling.T).T).T
    else:
        beam = hp.gauss_beam(np.radians(10), LMAX)[harmonics.real_lm(LMAX)[0]]
        white = (observed - real(rotated)) * beam / np.radians(3000 / 60)
    assert white.std() == pytest.approx(1, abs=0.015)
    assert abs(np.mean(white[::2] * white[1::2])) < 0.03


def test_observing_is_lazy_repeatable_and_survives_the_store(toys, tmp_path):
    instrument = td.Instrument(mask=mask(), noise_uk_arcmin=100)
    rotated = td.rotate(toys(lmax=LMAX), copies=2, seed=1)
    observed = td.observe(rotated, instrument, seed=3)
    assert not toys.drawn
    part = td.observe(rotated.isel(sample=[50, 3]), instrument, seed=3)
    xr.testing.assert_allclose(part, observed.isel(sample=[50, 3]), atol=1e-4)
    td.save(observed, tmp_path)
    stored = td.open_dataset(tmp_path)
    assert response_of(stored) == instrument.response(LMAX)
    assert not schema.is_ideal(xr.concat([rotated, stored], "sample"))
    with pytest.raises(td.InputError, match=r"observation\.seed"):
        td.save(td.observe(rotated, instrument, seed=4), tmp_path)
    with pytest.raises(td.InputError, match="already"):
        td.observe(observed, instrument, seed=3)
    require_response(stored, instrument.response(LMAX))
    other = td.Instrument(mask=mask()[::-1], noise_uk_arcmin=100).response(LMAX)
    for expected, message in ((None, "no mask and no noise"), (other, "another mask")):
        with pytest.raises(td.InputError, match=message):
            require_response(stored, expected)


@pytest.mark.parametrize("fields", ["T", "TE"])
def test_past_the_matrices_limit_maps_give_the_same_signal_and_noise(fields, monkeypatch):
    instrument = td.Instrument(mask=mask(), fwhm_arcmin=300, noise_uk_arcmin=60)
    coupling, factor = instrument.response(LMAX, fields).matrices(td.Cosmology(), fields)
    skies = td.simulate({"cover": td.manifold("E18")}, n=150, lmax=LMAX, fields=fields, seed=1)
    monkeypatch.setattr(response, "MAX_MASKED_SIZE", 10)
    observed = td.observe(skies, instrument, seed=1)
    white = scipy.linalg.solve_triangular(factor, real(observed).T - coupling @ real(skies).T, lower=True)
    for field in np.split(white, len(fields)):
        assert np.mean(field**2) == pytest.approx(1, abs=0.07)  # four standard errors
    part = td.observe(skies.isel(sample=[50, 3]), instrument, seed=1)
    xr.testing.assert_identical(part, observed.isel(sample=[50, 3]))


def test_a_mask_at_a_high_lmax_is_that_of_reading_healpys_map():
    lmax, nside = 120, 256
    options = {"mask": mask(nside), "fwhm_arcmin": 20}
    skies = td.simulate({"cover": td.manifold("E18")}, n=1, lmax=lmax, seed=1).compute()
    values = hp.alm2map(
        hp.almxfl(skies.alm.values[0], pixel_window(nside, lmax)), nside, fwhm=np.radians(1 / 3)
    )
    expected = real(td.read_sky(values, lmax=lmax, unit="uK", **options))
    # The same seed gives the same sky beyond ℓmax, which healpy's map lacks.
    whole, beyond = (
        real(
            td.observe(
                skies.assign(alm=skies.alm.copy(data=factor * skies.alm.values)),
                td.Instrument(**options),
                seed=1,
            )
        )
        for factor in (1, 0)
    )
    np.testing.assert_allclose(whole - beyond, expected, atol=1e-3)
    assert 0.01 < beyond.std() < 0.1 * expected.std()


def test_a_beam_alone_is_divided_out_again(toys):
    xr.testing.assert_identical(td.observe(toys(), td.Instrument(fwhm_arcmin=60), seed=1), toys())


def test_limits(toys):
    with pytest.raises(td.InputError, match="at most 100 with a mask"):
        td.Instrument(mask=mask()).response(101).matrices(td.Cosmology(), "T")
    with pytest.raises(td.InputError, match="noise_uk_arcmin"):
        td.Instrument(noise_uk_arcmin=-1)
