"""Tabulated beams, coloured and uneven noise, and a mask of polarization's own, against healpy's maps."""

import healpy as hp
import numpy as np
import pytest
import scipy.linalg
from astropy.io import fits

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.skies.instrument.observe import require_response, response_of
from topodask.skies.instrument.response import Response
from topodask.sphere import harmonics
from topodask.sphere.pixels import pixel_window
from topodask.theory.sampling import draw_isotropic

LMAX, NSIDE, REACH = 6, 32, 64
ELL = np.arange(301)
X, Y, Z = hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))
MASK, POLARIZATION_MASK = np.abs(Z + 0.2 * X) > 0.2, (np.abs(Z) > 0.4) & (Y < 0.8)
BEAM = np.exp(-((ELL / [[14], [11]]) ** 3))
SPECTRUM = np.array([[3.0], [0.004]]) * (0.02 + (3 / np.maximum(ELL, 2)) ** 3)
VARIANCE = np.array([[900.0], [0.5], [1.0]]) * np.exp(2 * np.stack([X, Y, Z]))


def healpys_skies(count, nside):
    spectra = transfer_functions(td.Cosmology(), REACH, "TE").spectra()
    real = draw_isotropic(spectra, 1, range(count)).T.reshape(count, 2, -1)
    alm, windows = (
        harmonics.from_real(real).astype(complex),
        BEAM[:, : REACH + 1] * pixel_window(nside, REACH),
    )
    for t, e in alm:
        yield [t, e], hp.alm2map([hp.almxfl(t, windows[0]), hp.almxfl(e, windows[1]), 0 * t], nside)


def coloured_noise(rng, nside):
    """As much B as E. The white floor is in the pixels, so that it does not end at some ℓ."""
    white = SPECTRUM.min(axis=1)[[0, 1, 1], None]
    ell, m = hp.Alm.getlm(REACH)
    normals = rng.normal(size=(3, len(ell), 2)) @ [1, 1j]
    alm = np.where(m == 0, normals.real, normals / np.sqrt(2)) * np.sqrt(SPECTRUM[[0, 1, 1]] - white)[:, ell]
    return hp.alm2map(alm, nside) + rng.normal(size=(3, 12 * nside**2)) * np.sqrt(
        white / hp.nside2pixarea(nside)
    )


@pytest.mark.parametrize(
    ("nside", "options"),
    [
        (32, {"noise_spectrum": SPECTRUM}),
        (64, {"noise_spectrum": SPECTRUM, "mask": MASK, "polarization_mask": POLARIZATION_MASK}),
        (64, {"noise_variance": 4 * hp.ud_grade(VARIANCE, 64), "mask": MASK}),
        (32, {"noise_variance": VARIANCE}),
    ],
)
def test_healpys_maps_are_read_as_the_response_says(nside, options, tmp_path):
    count, rng, options = 100, np.random.default_rng(0), options | {"beam": BEAM}
    truths, files = [], [tmp_path / f"{number}.npy" for number in range(count)]
    for file, (alm, maps) in zip(files, healpys_skies(count, nside), strict=True):
        if "noise_spectrum" in options:
            maps += coloured_noise(rng, nside)
        else:
            maps += rng.normal(size=maps.shape) * np.sqrt(options["noise_variance"])
        if "polarization_mask" in options:
            maps[1:] += 1000 * ~hp.ud_grade(POLARIZATION_MASK, nside)
        np.save(file, maps.astype(np.float32))
        truths.append(np.array(alm)[:, harmonics.ordering_index(LMAX, "ml", stored_lmax=REACH)])
    read = td.read_sky(files, lmax=LMAX, unit="uK", fields="TE", **options)
    response = td.Instrument(**options, nside=nside).response(LMAX, "TE")
    assert response_of(read) == response == Response.from_dict(response.to_dict())

    coupling, factor = response.matrices(td.Cosmology(), "TE")
    truths, data = (
        harmonics.to_real(each).reshape(count, -1) for each in (np.array(truths), read.alm.values)
    )
    if coupling is None:
        white = ((data - truths) / factor).T
    else:
        white = scipy.linalg.solve_triangular(factor, (data - truths @ coupling.T).T, lower=True)
    for field in np.split(white, 2):
        assert np.mean(field**2) == pytest.approx(1, abs=0.085)  # four standard errors


def test_the_likelihood_through_all_of_them_is_the_gaussian_of_the_response():
    from scipy import stats

    from topodask.inference.filtering import DOUBT
    from topodask.theory.covariance import real_covariance

    torus, cosmology = td.manifold("E1", L=0.6), td.Cosmology()
    instrument = td.Instrument(
        mask=MASK,
        polarization_mask=POLARIZATION_MASK,
        beam=BEAM,
        noise_spectrum=SPECTRUM,
        noise_variance=VARIANCE,
    )
    skies = td.observe(td.simulate({"torus": torus}, n=4, lmax=LMAX, fields="TE", seed=1), instrument, seed=2)
    coupling, factor = (each.astype(float) for each in response_of(skies).matrices(cosmology, "TE"))
    own, cover = (
        real_covariance(each, cosmology, LMAX, "TE").dense() for each in (torus, td.manifold("E18"))
    )
    data = harmonics.to_real(skies.alm.values).reshape(4, -1)
    own, cover = (
        stats.multivariate_normal.logpdf(
            data, cov=coupling @ each @ coupling.T + factor @ factor.T + DOUBT * cover
        )
        for each in (own, cover)
    )
    np.testing.assert_allclose(
        td.evidence(skies, torus, orientation="known").log_bayes_factor, own - cover, atol=0.01
    )


def response(**options):
    return td.Instrument(mask=MASK, **options).response(LMAX, "TE")


def test_a_table_is_the_same_in_every_form(tmp_path):
    table = BEAM.round(4)
    hp.write_cl(tmp_path / "healpy.fits", [*table, table[1]])
    np.savetxt(tmp_path / "plain.txt", table.T)
    np.savetxt(tmp_path / "sheet.csv", np.c_[ELL, table.T][2:], delimiter=",", header="ell,T,E", comments="")
    np.save(tmp_path / "array.npy", table.T)
    for file in ("healpy.fits", "plain.txt", "sheet.csv", "array.npy"):
        assert response(beam=tmp_path / file) == response(beam=table)
    with_errors = np.c_[ELL, table[0], np.full(len(ELL), 1e-3)]  # as in WMAP's files
    assert response(beam=with_errors) == response(beam=table[0]) != response(beam=table)
    assert response(beam=hp.gauss_beam(np.radians(1), 300, pol=True)) == response(fwhm_arcmin=60)
    assert response(noise_spectrum=SPECTRUM[0]) == response(noise_spectrum=SPECTRUM[0] * [[1], [2]])


@pytest.mark.parametrize("first", [[np.inf, 1], [np.nan, np.nan]])
def test_a_spectrum_may_have_anything_for_the_monopole_and_the_dipole(first, tmp_path):
    np.savetxt(tmp_path / "noise.txt", [*first, *SPECTRUM[0, 2:]])
    assert response(noise_spectrum=tmp_path / "noise.txt") == response(noise_spectrum=SPECTRUM[0])


def test_white_noise_is_the_same_in_every_form():
    power = np.radians(100 / 60) ** 2
    forms = [
        {"noise_uk_arcmin": 100},
        {"noise_spectrum": np.full(10, power)},
        {"noise_variance": np.full(12 * 64**2, power / hp.nside2pixarea(64))},
    ]
    white, *others = (response(**form).matrices(td.Cosmology(), "TE")[1] for form in forms)
    for other in others:
        np.testing.assert_allclose(other.diagonal(), white.diagonal(), rtol=0.003)


def test_plancks_variances_are_found_by_name_in_their_own_unit_and_ordering(tmp_path):
    names = ["I_STOKES", "HITS", "II_COV", "IQ_COV", "QQ_COV", "UU_COV"]
    maps = [X, 1 + 0 * X, VARIANCE[0] * 1e-12, -(X**2), *VARIANCE[1:] * 1e-12]
    units = ["K_CMB", "", *["(K_CMB)^2"] * 4]
    nested = hp.reorder(maps, r2n=True)
    hp.write_map(tmp_path / "143.fits", nested, nest=True, column_names=names, column_units=units)
    expected = response(noise_variance=VARIANCE).uneven_noise("TE")
    for variance in (tmp_path / "143.fits", hp.reorder(VARIANCE, r2n=True)):
        np.testing.assert_allclose(response(noise_variance=variance).uneven_noise("TE"), expected, rtol=0.011)


def test_a_pixel_without_a_variance_is_masked():
    assert td.Instrument(noise_variance=VARIANCE[0] * MASK).response(LMAX).mask == response().mask


def test_a_model_tells_one_instrument_from_another():
    skies = td.simulate({"cover": td.manifold("E18")}, n=1, lmax=LMAX, seed=1)
    seen = td.observe(skies, td.Instrument(noise_variance=VARIANCE, polarization_mask=MASK), seed=1)
    require_response(seen, td.Instrument(noise_variance=VARIANCE[0]).response(LMAX))
    with pytest.raises(td.InputError, match="another noise_levels"):
        require_response(seen, td.Instrument(noise_variance=VARIANCE[1]).response(LMAX))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": BEAM, "fwhm_arcmin": 5}, "give the beam once"),
        ({"beam": 100 * BEAM}, "near 1"),
        ({"beam": BEAM[:, :12]}, "must reach ℓ = 95"),
        ({"beam": np.c_[2 * ELL, BEAM[0]]}, "every ℓ"),
        ({"beam": "no such.fits"}, "cannot read the beam"),
        ({"noise_spectrum": SPECTRUM[:, :5]}, "must reach lmax"),
        ({"noise_spectrum": np.c_[6.5 + 10 * ELL, SPECTRUM[0]]}, "no bins"),
        ({"noise_spectrum": np.full(99, np.radians(0.3 / 60) ** 2 / 2)}, "convert it"),
        ({"noise_spectrum": -SPECTRUM}, "negative"),
        ({"noise_spectrum": 1e-12 * SPECTRUM}, "convert it"),
        ({"noise_variance": 1e-12 * VARIANCE}, "convert it"),
        ({"noise_variance": X}, "positive"),
        ({"noise_variance": VARIANCE[:2]}, "one map, or those of I, Q and U"),
        ({"polarization_mask": Z > 0.99}, "at least 5%"),
        ({"polarization_mask_column": 1}, "gives none"),
    ],
)
def test_what_cannot_be_used_is_refused(options, message):
    with pytest.raises(td.InputError, match=message):
        response(**options)


def test_an_archive_of_arrays_is_no_beam(tmp_path):
    np.savez(tmp_path / "beam.npz", beam=BEAM)
    with pytest.raises(td.InputError, match=r"beam: .*save it as \.npy"):
        response(beam=tmp_path / "beam.npz")


def test_a_map_and_its_variances_have_one_resolution():
    (_, maps), *_ = healpys_skies(1, 64)
    with pytest.raises(td.InputError, match="must be the map's, 64, not 32"):
        td.read_sky(maps[0], lmax=LMAX, unit="uK", beam=BEAM, noise_variance=VARIANCE)


def test_a_mask_past_the_limit_is_refused_before_it_is_read(tmp_path):
    columns = [fits.Column("PIXEL", "K", array=[0]), fits.Column("MASK", "E", array=[1.0])]
    table = fits.BinTableHDU.from_columns(columns)
    table.header.update({"NSIDE": 16384, "ORDERING": "RING", "INDXSCHM": "EXPLICIT"})
    table.writeto(tmp_path / "huge.fits")
    with pytest.raises(td.InputError, match="nside must be at most 8192"):
        td.Instrument(mask=tmp_path / "huge.fits")


def test_files_that_are_read_together_have_one_instrument(tmp_path):
    (_, maps), *_ = healpys_skies(1, NSIDE)
    np.save(tmp_path / "whole.npy", maps[0])
    np.save(tmp_path / "holed.npy", np.where(MASK, maps[0], np.nan))
    with pytest.raises(td.InputError, match=r"holed\.npy and whole\.npy differ in their instrument"):
        td.read_sky([tmp_path / "whole.npy", tmp_path / "holed.npy"], lmax=LMAX, unit="uK", beam=BEAM)
