"""Planck's published CMB map and common mask (release 3), mocked at nside 64 in place of 2048."""

import json
from types import SimpleNamespace

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from click.testing import CliRunner

import topodask as td
from topodask.cli import main
from topodask.skies import schema
from topodask.skies.instrument.observe import response_of
from topodask.sphere import pixels

LMAX, NSIDE = 10, 64
KEPT = np.abs(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))[2]) > 0.15
CARDS = {"PIXTYPE": "HEALPIX", "ORDERING": "NESTED", "COORDSYS": "GALACTIC", "NSIDE": NSIDE}


def write(path, maps, beam=None):
    columns = [
        fits.Column(name, "E", "K_CMB" if "STOKES" in name else None, array=hp.reorder(values, r2n=True))
        for name, values in maps.items()
    ]
    tables = [fits.BinTableHDU.from_columns(columns)]
    tables[0].header.update(CARDS | {"POLCCONV": "COSMO", "BAD_DATA": -1.6375e30})
    if beam is not None:
        beam = np.where(np.arange(len(beam)) < 2, 0, beam)
        columns = [fits.Column(name, "E", array=beam) for name in ("INT_BEAM", "POL_BEAM")]
        tables.append(fits.BinTableHDU.from_columns(columns, name="BEAMTF"))
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(path)
    return path


@pytest.fixture(scope="module")
def planck(tmp_path_factory):
    """A turned torus. The Galactic plane is dirty in the plain columns, and clean in the inpainted ones."""
    sky = td.simulate({"sky": td.manifold("E1", L=0.3)}, n=1, lmax=LMAX, fields="TE", seed=3)
    alm = td.rotate(sky, seed=4).alm.values[0].astype(complex)
    windowed = [hp.almxfl(field, pixels.pixel_window(NSIDE, LMAX)) for field in (*alm, 0 * alm[0])]
    clean = hp.alm2map(windowed, NSIDE, fwhm=np.radians(5 / 60))
    maps = {}
    for suffix, stokes in (("", clean + 500 * ~KEPT), ("_INP", clean)):
        maps |= {f"{name}_STOKES{suffix}": row * 1e-6 for name, row in zip("IQU", stokes, strict=True)}
        maps |= {f"{name}MASK{suffix[1:]}": 1.0 * KEPT for name in "TP"}
    folder = tmp_path_factory.mktemp("planck")
    beam = hp.gauss_beam(np.radians(5 / 60), 4096)
    return SimpleNamespace(
        alm=alm,
        clean=clean,
        map=write(folder / "COM_CMB_IQU-smica_2048_R3.00_full.fits", maps, beam),
        mask=write(folder / "COM_Mask_CMB-common-Mask-Int_2048_R3.00.fits", {"TMASK": 1.0 * KEPT}),
    )


def test_the_file_states_its_unit_beam_ordering_and_frame(planck):
    expected = td.read_sky(planck.clean, lmax=LMAX, unit="uK", fwhm_arcmin=5, mask=KEPT)
    for options in (
        {"mask": planck.mask},
        {"mask": planck.mask, "fwhm_arcmin": 5, "unit": "K"},
        {"mask": planck.map, "mask_column": "TMASK"},
        {"mask": hp.read_map(planck.mask)},
        {"mask": hp.read_map(planck.mask, nest=True)},
    ):
        sky = td.read_sky(planck.map, lmax=LMAX, **options)
        np.testing.assert_allclose(sky.alm, expected.alm, atol=1e-4)
        assert response_of(sky) == response_of(expected)
        ((record,),) = schema.provenance(sky).values()
        assert (record["unit"], record["fwhm_arcmin"], record["frame"]) == ("K", 5, "Galactic")


def test_the_inpainted_columns(planck):
    for column in ("I_STOKES_INP", 5):
        sky = td.read_sky(planck.map, lmax=LMAX, column=column, fields="TE", noise_uk_arcmin=0)
        np.testing.assert_allclose(sky.alm[0], planck.alm, atol=1e-4)


def test_what_the_file_does_not_bear_out_is_refused(planck):
    for options, message in [
        ({"fwhm_arcmin": 60}, "states a beam of 5′, not 60′"),
        ({"unit": "uK"}, "try unit='K'"),
        ({"fields": "TE"}, "noise_uk_arcmin"),
        ({"mask": planck.map}, "3 TMASK, 4 PMASK"),
    ]:
        with pytest.raises(td.InputError, match=message):
            td.read_sky(planck.map, **options)


def test_a_table_that_is_no_gaussian_is_the_beam(planck, tmp_path):
    cut = np.where(np.arange(3072) > 6, 0.5, 1.0)  # as long as a map
    smooth = hp.alm2map(hp.almxfl(planck.alm[0], cut[: LMAX + 1] * pixels.pixel_window(NSIDE, LMAX)), NSIDE)
    path = write(tmp_path / "a.fits", {"I_STOKES": smooth * 1e-6}, cut)
    for sky in (td.read_sky(path, lmax=LMAX), td.read_sky(smooth, lmax=LMAX, unit="uK", beam=path)):
        np.testing.assert_allclose(sky.alm[0], planck.alm[0], atol=1e-4)
    with pytest.raises(td.InputError, match="states a beam of tabulated shape, not 5′"):
        td.read_sky(path, lmax=LMAX, fwhm_arcmin=5)


@pytest.mark.parametrize("own_mask", [False, True])
def test_the_manuals_command_finds_the_torus(planck, own_mask, tmp_path, threads_for_a_cluster):
    options = ["--fwhm", 5, "--mask", planck.mask]
    if own_mask:
        options = ["--column", "5", "--mask", planck.map, "--mask-column", "TMASKINP", "--mask-nested"]
    smaller = ["--lmax", LMAX, "--sizes", "0.3,0.5", "--simulations", 100, "--out", tmp_path]
    words = [str(word) for word in ("search", planck.map, *options, *smaller)]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert "for E1(L=0.3)" in result.output
    assert json.loads((tmp_path / "results.json").read_text())["p_value"] < 0.02
