import gzip

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

import topodask as td
from topodask.skies import schema
from topodask.skies.instrument.observe import response_of
from topodask.skies.io import units
from topodask.sphere import harmonics, pixels

LMAX, NSIDE, FWHM = 20, 32, 240


def plateau_alm(seed, lmax):
    """T and E with a flat D_ℓ of 1,000 µK² and 10 µK²."""
    ell = harmonics.real_lm(lmax)[0]
    real = np.random.default_rng(seed).normal(size=(2, len(ell))) * np.sqrt(2000 * np.pi / (ell * (ell + 1)))
    return harmonics.from_real(real * [[1], [0.1]])


@pytest.fixture(scope="module")
def sky():
    """Coefficients to LMAX, and I, Q, U made from them by healpy: smoothed, then averaged over pixels."""
    alm = plateau_alm(0, 48)
    fine = hp.alm2map([*alm, 0 * alm[0]], 8 * NSIDE, fwhm=np.radians(FWHM / 60))
    maps = hp.ud_grade(fine, NSIDE)
    maps[0] += 2.7255e6 + 3300 * hp.pix2vec(NSIDE, np.arange(maps.shape[1]))[0]
    return alm[:, harmonics.ordering_index(LMAX, "ml", stored_lmax=48)], maps


def read(source, **options):
    return td.read_sky(source, **{"lmax": LMAX, "fwhm_arcmin": FWHM, "noise_uk_arcmin": 0, **options})


def error(found, expected):
    return np.linalg.norm(np.squeeze(found.alm.values) - np.squeeze(expected)) / np.linalg.norm(expected)


def band():
    return (np.abs(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))[2]) > 0.2).astype(float)


def test_beam_window_monopole_and_dipole_come_out(sky):
    alm, maps = sky
    both = read(maps, unit="uK", fields="TE")
    assert schema.is_ideal(both)
    assert error(both.sel(field="T"), alm[0]) < 0.003
    assert error(both.isel(field=1), alm[1]) < 0.01
    assert error(read(maps, unit="uK", pixel_window=False), alm[0]) > 0.006


@pytest.mark.parametrize("nside", [4, 16])
def test_pixel_window_against_the_transforms_of_single_pixels(nside):
    lmax, fine = 2 * nside, 16 * nside
    cells = np.arange(0, 12 * nside**2, 1 if nside == 4 else 11)
    power, ell = np.zeros(lmax + 1), harmonics.real_lm(lmax)[0]
    for cell in cells:
        points = np.transpose(hp.pix2vec(fine, cell * 256 + np.arange(256), nest=True))
        power += np.bincount(ell, harmonics.real_harmonics(points, lmax).mean(axis=1) ** 2)
    expected = np.sqrt(4 * np.pi * power / len(cells) / (2 * np.arange(lmax + 1) + 1))
    np.testing.assert_allclose(pixels.pixel_window(nside, lmax)[2:], expected[2:], atol=2e-3)


def test_fine_pixels_have_the_same_window_at_higher_ell():
    coarse, fine = pixels.pixel_window(32, 64), pixels.pixel_window(128, 258)
    assert fine[258] == pytest.approx(coarse[64], abs=2e-3)  # ℓ + ½ scales with nside


def test_every_way_to_save_a_map_reads_alike(sky, tmp_path):
    maps = sky[1]
    expected = read(maps, unit="uK", fields="TE").alm.values[0]
    hp.write_map(tmp_path / "nest.fits", hp.reorder(maps, r2n=True) * 1e-6, nest=True, column_units="K_CMB")
    hp.write_map(tmp_path / "ring.fits", maps * 1e-3, column_units="mK,thermodynamic")
    (tmp_path / "é x.fits.gz").write_bytes(gzip.compress((tmp_path / "ring.fits").read_bytes(), 1))
    hp.write_map(
        tmp_path / "iau.fits", maps * [[1], [1], [-1]], column_units="muK", extra_header=[("POLCCONV", "IAU")]
    )
    for name in ("nest.fits", "é x.fits.gz", "iau.fits"):
        assert error(read(tmp_path / name, fields="TE"), expected) < 1e-5
        assert error(read(tmp_path / name), expected[0]) < 1e-5
    np.save(tmp_path / "map.npy", hp.reorder(maps[0], r2n=True))
    assert error(read(tmp_path / "map.npy", unit="µK", nested=True), expected[0]) < 1e-5


def test_every_way_to_mask_a_map_reads_alike(sky, tmp_path):
    temperature, mask = sky[1][0], band()
    expected = read(temperature, unit="uK", mask=mask)
    assert response_of(expected) == td.Instrument(mask=mask, fwhm_arcmin=FWHM).response(LMAX)
    unseen = np.where(mask, temperature, hp.UNSEEN)
    hp.write_map(tmp_path / "partial.fits", unseen, partial=True)
    hp.write_map(tmp_path / "mask.fits", hp.ud_grade(mask, 64, order_out="NEST"), nest=True, dtype=np.uint8)
    for source, given in [
        (tmp_path / "partial.fits", None),
        (hp.ma(unseen), None),
        ([np.ma.array(temperature, mask=mask == 0)] * 3, None),
        (temperature, np.ma.array(np.ones(len(mask), int), mask=mask == 0)),
        (temperature * mask, mask.astype(bool).tolist()),
        (np.where(mask, temperature, np.nan), None),
        (np.where(mask, temperature - 2.7e6, 1e5), tmp_path / "mask.fits"),
    ]:
        found = read(source, unit="uK", mask=given)
        assert error(found, expected.alm.values) < 1e-5
        assert response_of(found) == response_of(expected)
    assert schema.is_ideal(read(temperature, unit="uK", mask=mask * 0 + 1))
    with pytest.raises(td.InputError, match="mask"):
        td.rotate(expected, seed=1)


@pytest.mark.parametrize(("name", "format"), [("a.fits", "map"), ("a.fits", "alm"), ("a.npy", None)])
@pytest.mark.parametrize("fields", ["T", "TE"])
def test_an_export_reads_back(sky, tmp_path, name, format, fields):
    skies = td.as_skies(sky[0][: len(fields)], fields=fields)
    path = td.export(skies, tmp_path / name, format=format)
    # A FITS file says that it is in µK, with no beam and no noise. An array says nothing.
    stated = {} if format else {"unit": "uK", "fwhm_arcmin": 0, "noise_uk_arcmin": 0}
    assert error(td.read_sky(path, lmax=LMAX, fields=fields, **stated), skies.alm.values) < 1e-4
    low = schema.truncate(td.as_skies(sky[0][0]), 9)
    assert error(td.read_sky(path, lmax=9, **stated), low.alm.values) < 1e-4
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_an_exported_folder_is_what_healpy_expects(toys, tmp_path):
    skies = td.rotate(toys(["a/é", "b"], n=9, fields="TE"), seed=1)
    alm = skies.alm.values.astype(complex)
    for format in ("map", "alm", "npy"):
        table = (td.export(skies, tmp_path / format, format=format) / "skies.csv").read_text().splitlines()
        assert len(table) == 19
        assert "theta" in table[0]
        assert "a/é" in table[1]
    np.testing.assert_array_equal(np.load(tmp_path / "npy" / "alm.npy"), alm)
    np.testing.assert_array_equal(hp.read_alm(tmp_path / "alm" / "0000017-b.fits", (1, 2)), alm[17])
    expected = hp.alm2map([*alm[17], 0 * alm[17, 0]], 4)
    np.testing.assert_allclose(
        hp.read_map(tmp_path / "map" / "0000017-b.fits", (0, 1, 2)), expected, atol=1e-5
    )
    for path, options, message in [
        ("map", {}, "exists"),
        ("x.fits", {}, "one sky"),
        ("x", {"nside": 1}, "nside"),
        ("x", {"format": "maps"}, "did you mean"),
    ]:
        with pytest.raises(td.InputError, match=message):
            td.export(skies, tmp_path / path, **options)


def test_an_exported_masked_sky_does_not_pass_for_a_full_one(sky, tmp_path):
    td.export(read(sky[1], unit="uK", mask=band()), tmp_path / "masked.fits")
    with pytest.raises(td.InputError, match="masked or noisy"):
        td.read_sky(tmp_path / "masked.fits", lmax=LMAX)


def test_spellings_of_units():
    spellings = {
        "K": ["K_CMB", "Kcmb", "kelvin", "K (CMB)"],
        "mK": ["mK,thermodynamic", "mK, thermodynamic ", "mK_CMB"],
    }
    spellings |= {
        "uK": ["uK", "µK", "μK_CMB", "muK", "microK"],
        None: ["K_RJ", "mK, antenna", "MJy/sr", "unknown", "K^2"],
    }
    for name, texts in spellings.items():
        assert [units.unit_name(text) for text in texts] == [name] * len(texts)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"unit": None}, "states no unit"),
        (None, {"unit": "mK"}, "unit is the likely cause: try unit='uK'"),
        (lambda t: t * 1e-6, {}, "try unit='K'"),
        (None, {"unit": "Jy"}, "K, mK or uK"),
        (None, {"lmax": 65}, "at most 64 for a map of nside 32"),
        (None, {"fwhm_arcmin": 1500}, "at most 15 for a beam"),
        (None, {"fwhm_arcmin": None}, r"does not state its beam; give fwhm_arcmin= \(--fwhm\)"),
        (None, {"fwhm_arcmin": -1}, "fwhm_arcmin must be"),
        (lambda t: [t, t / 1e5, t / 1e5], {"fields": "TE", "noise_uk_arcmin": None}, r"\(--noise\)"),
        (lambda t: t * 1e-3, {}, "try unit='mK'"),
        (lambda t: hp.reorder(t, r2n=True), {}, "looks NESTED"),
        (lambda t: t - t.mean(), {"nested": True}, "looks RING"),
        (lambda t: t * band(), {}, "as if masked"),
        (lambda t: t * band(), {"mask": np.roll(band(), 8 * NSIDE * 4)}, "as if masked"),
        (lambda t: [t, t[:-1]], {}, "rows have one length"),
        (lambda t: [t, t], {}, r"column= \(--column\) from 0, 1$"),
        (lambda t: np.transpose([t, t, t]), {}, "12 nside²"),
        (lambda t: ["a.fits", "b.fits"], {}, "no file"),
        (None, {"mask_column": 1}, "gives none"),
        (lambda t: t * 0, {}, "blank"),
        (lambda t: t[:-1], {}, "12 nside²"),
        (None, {"fields": "TE"}, "no Q and U"),
        (None, {"mask": band() * 0}, "at least 5%"),
        (None, {"mask": band() * 40}, "from 0"),
    ],
)
def test_a_doubtful_map_is_refused_with_the_cause(sky, change, options, message):
    with pytest.raises(td.InputError, match=message):
        read(change(sky[1][0]) if change else sky[1][0], **{"unit": "uK", **options})


@pytest.mark.parametrize("name", ["E1", "E11", "E16"])
def test_the_skies_of_the_smallest_manifolds_are_not_refused(name):
    """They are the faintest and the brightest, and an aligned chimney depends on little but latitude."""
    skies = td.simulate({"sky": td.manifold(name, L=0.005)}, n=6, lmax=16, seed=1)
    cap = hp.pix2vec(8, np.arange(768))[2] > 0.85
    for lmax in (2, 6, 16):
        for alm in schema.truncate(skies, lmax).alm.values.astype(complex):
            options = {"lmax": lmax, "unit": "uK", "fwhm_arcmin": 0, "pixel_window": False}
            assert error(td.read_sky(hp.alm2map(alm, 8), **options), alm) < 1e-3
            assert schema.is_masked(td.read_sky(hp.alm2map(alm, 8), mask=cap, **options))


def test_healpys_fields_are_not_taken_for_skies(sky):
    temperature = sky[0][0]
    fields = np.array([temperature, temperature / 100, temperature / 1e4])
    options = {"unit": "uK", "fwhm_arcmin": 0}
    for reader in (td.as_skies, lambda alm, **more: read(alm, **options, **more)):
        for given in (fields, fields[:2], tuple(fields), fields[None]):
            assert error(reader(given, fields="TE"), fields[:2]) < 1e-6
        assert error(reader(fields[None], fields="T"), temperature) < 1e-6
        for given in (fields, fields[:2]):
            with pytest.raises(td.InputError, match="look like T and the polarization"):
                reader(given)
            assert reader(given[:, None]).alm.shape == given.shape
        assert reader([temperature, temperature / 2, -temperature]).alm.shape == fields.shape
    assert td.as_skies(fields[None]).alm.shape == (1, *fields[:2].shape)
    assert td.as_skies(fields, label=list("abc")).alm.shape == fields.shape
    assert error(read(fields, column=0, **options), temperature) < 1e-6


def test_a_bad_file_is_refused_in_one_line(sky, tmp_path):
    hp.write_map(tmp_path / "whole.fits", sky[1][0], coord="G")
    hp.write_map(tmp_path / "ecliptic.fits", band(), coord="E")
    whole = (tmp_path / "whole.fits").read_bytes()
    (tmp_path / "cut.fits").write_bytes(whole[:20_000])
    (tmp_path / "cut.fits.gz").write_bytes(gzip.compress(whole)[:20_000])
    (tmp_path / "page.fits").write_text("<html>Not found</html>")
    (tmp_path / "empty.npy").touch()
    fits.writeto(tmp_path / "image.fits", np.zeros((4, 4)))
    for name in ("absent.fits", "cut.fits", "cut.fits.gz", "page.fits", "empty.npy", "image.fits", "."):
        with pytest.raises(td.InputError, match=str(tmp_path / name)) as caught:
            read(tmp_path / name, unit="uK")
        assert "\n" not in str(caught.value)
    with pytest.raises(td.InputError, match="frame is ecliptic"):
        read(tmp_path / "whole.fits", unit="uK", mask=tmp_path / "ecliptic.fits")


def test_planck_at_two_resolutions_and_wmap_agree(shared):
    data = shared / "data"
    fine = td.read_sky(data / "map_smica_nside_128.fits", lmax=20, unit="uK", fwhm_arcmin=60)
    coarse = td.read_sky(data / "map_smica_nside_16.fits", lmax=20, unit="uK", fwhm_arcmin=640)
    assert error(coarse, fine.alm.values) < 0.05
    mask = data / "wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits"
    planck = td.read_sky(data / "map_smica_nside_128.fits", lmax=20, unit="uK", fwhm_arcmin=60, mask=mask)
    w_band = data / "wmap_band_iqumap_r9_7yr_W_v4_udgraded32_masked.fits"
    wmap = td.read_sky(w_band, lmax=20, unit="mK", fwhm_arcmin=13)
    assert schema.is_masked(wmap)
    odd = {"lm": wmap.ell.values % 2 == 1}  # the W band keeps the Galaxy, which lies mostly in even ℓ
    assert error(wmap.isel(odd), planck.alm.isel(odd).values) < 0.25
