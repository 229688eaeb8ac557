"""The layouts and header cards of healpy and of Fortran HEALPix 3.83 (fitstools.F90, head_fits.F90)."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

import topodask as td
from topodask.skies import schema
from topodask.sphere import harmonics, pixels

LMAX, NSIDE = 12, 16
PIXELS = np.arange(12 * NSIDE**2)
KEPT = np.abs(hp.pix2vec(NSIDE, PIXELS)[2]) > 0.2
MAP_CARDS = {"PIXTYPE": "HEALPIX", "ORDERING": "RING", "NSIDE": NSIDE}
DEGREES = " [deg] FWHM of gaussian symmetric beam"

ELL, M = hp.Alm.getlm(LMAX)
INDEX = ELL**2 + ELL + M + 1
_ELL = harmonics.real_lm(LMAX)[0]
_REAL = np.random.default_rng(0).normal(size=(3, len(_ELL))) * np.sqrt(2000 * np.pi / (_ELL * (_ELL + 1)))
ALM = harmonics.from_real(_REAL * [[1], [0.05], [0.01]])
MAPS = hp.alm2map(ALM, NSIDE)


def table(columns, cards=(), *, unit=None, ascii=False, width=1):
    """`columns` are (name, values). The names are set last, because astropy refuses some."""
    formats = {"i": "I10", "f": "D25.17"} if ascii else {"i": f"{width}J", "f": f"{width}D"}
    made = (fits.TableHDU if ascii else fits.BinTableHDU).from_columns(
        [
            fits.Column(f"c{n}", formats[v.dtype.kind], unit, array=v.reshape(-1, width) if width > 1 else v)
            for n, (_, v) in enumerate(columns)
        ]
    )
    made.header.update(dict(cards))
    return made, [name for name, _ in columns]


@pytest.fixture
def write(tmp_path):
    def write(*tables):
        path = tmp_path / "sky.fits"
        fits.HDUList([fits.PrimaryHDU(), *(made for made, _ in tables)]).writeto(path, overwrite=True)
        data = path.read_bytes()
        for _, names in tables:
            for n, name in enumerate(names):
                old = fits.Card(f"TTYPE{n + 1}", f"c{n}").image
                new = fits.Card(f"TTYPE{n + 1}", name).image if name else " " * 80
                assert old.encode() in data
                data = data.replace(old.encode(), new.encode(), 1)
        path.write_bytes(data)
        return path

    return write


def read(source, **options):
    known = {"lmax": LMAX, "unit": "uK", "fwhm_arcmin": 0, "noise_uk_arcmin": 0, "pixel_window": False}
    return td.read_sky(source, **(known | options))


def assert_holds(sky, alm):
    np.testing.assert_allclose(np.squeeze(sky.alm.values), np.squeeze(alm), atol=2e-3)


def alm_columns(alm, names=("INDEX", "REAL", "IMAG"), rows=None):
    rows = np.argsort(INDEX) if rows is None else rows
    values = (INDEX, alm.real, alm.imag, abs(alm), abs(alm))
    return [(name, column[rows]) for name, column in zip(names, values, strict=False)]


@pytest.mark.parametrize("ascii", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ("INDEX", "REAL", "IMAG"),
        ("index=l^2+l+m+1", "alm (real)", "alm (imaginary)"),
        ("index=l^2+l+m+1", "alm (real)", "alm (imaginary)", "error (real)", "error (imaginary)"),
        ("", "", ""),
    ],
)
def test_tables_of_coefficients(write, names, ascii):
    path = write(*(table(alm_columns(field, names), ascii=ascii) for field in ALM))
    assert_holds(read(path, lmax=None), ALM[0])
    assert_holds(read(path, fields="TE"), ALM[:2])
    assert_holds(read(path, column="E"), ALM[1])


def test_coefficients_serve_as_far_as_they_have_every_m(write, tmp_path):
    hp.write_alm(tmp_path / "short.fits", ALM[0], mmax=7)
    assert_holds(read(tmp_path / "short.fits", lmax=None), hp.resize_alm(ALM[0], LMAX, LMAX, 7, 7))
    with pytest.raises(td.InputError, match=r"at most 7, up to which .* has every m"):
        read(tmp_path / "short.fits", lmax=8)
    assert_holds(read(write(table(alm_columns(ALM[0], rows=ELL >= 2)))), ALM[0])


@pytest.mark.parametrize(
    ("columns", "cards", "options", "message"),
    [
        (alm_columns(ALM[0], rows=np.r_[: len(ELL), 5]), {}, {}, "once for each"),
        (alm_columns(ALM[0], rows=ELL > 2), {}, {}, "lacks some at ℓ = 2"),
        ([("index", np.arange(len(ELL))), *alm_columns(ALM[0])[1:]], {}, {}, "must be ℓ² "),
        (alm_columns(ALM[0]), {"CUT-SKY": 20.0}, {}, "cut sky"),
        (alm_columns(ALM[0]), {}, {"fields": "TE"}, "no E modes"),
        (alm_columns(ALM[0]), {}, {"mask": KEPT}, "only a map"),
        ([("TEMPERATURE", np.ones(100))], {}, {}, "no HEALPix map"),
        ([("T", MAPS[0])], {"NSIDE": 32}, {}, "NSIDE = 32, but"),
        ([("T", MAPS[0])], {"ORDERING": "NUNIQ"}, {}, "RING or NESTED"),
        ([("T", MAPS[0])], {"TEMPTYPE": "ANTENNA"}, {}, "no thermodynamic"),
        ([("T", MAPS[0])], {"TUNIT1": "uK_RJ"}, {}, "no thermodynamic"),
        ([("PIXEL", PIXELS), ("T", MAPS[0])], {}, {}, "must state NSIDE"),
        ([("PIXEL", PIXELS + 1), ("T", MAPS[0])], MAP_CARDS, {}, "from 0 to 3,071"),
        ([("PIXEL", PIXELS), ("T", MAPS[0])], {"NSIDE": 2**20}, {}, "memory"),
        (
            [("Q_POLARISATION", MAPS[1]), ("U_POLARISATION", MAPS[2])],
            {},
            {},
            "which column is the temperature",
        ),
        ([("Q_STOKES", MAPS[1])], {}, {}, "which column is the temperature"),
        ([("NOISE", MAPS[1]), ("CMB", MAPS[0])], {}, {}, "from 0 NOISE, 1 CMB"),
        ([("A", MAPS[1]), ("A", MAPS[0])], {}, {"column": "A"}, "several columns named"),
        ([("T", MAPS[0])], {}, {"column": 1}, "no column 1"),
        (list(zip(("T", "HITS", "MASK"), MAPS, strict=True)), {}, {"fields": "TE"}, "no Q and U"),
        (list(zip("IQU", MAPS, strict=True)), {"POLCCONV": "X"}, {"fields": "TE"}, "COSMO or IAU"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(write, columns, cards, options, message):
    with pytest.raises(td.InputError, match=message):
        read(write(table(columns, cards)), **options)


@pytest.mark.parametrize("layout", [{}, {"width": 1024}, {"ascii": True}])
@pytest.mark.parametrize(
    ("names", "cards"),
    [
        (("TEMPERATURE", "Q_POLARISATION", "U_POLARISATION"), {}),
        (("SMOOTHED", "Q-pol", "U-pol"), {}),
        (("simulation",) * 3, {"POLAR": True}),
    ],
)
def test_tables_of_maps(write, names, cards, layout):
    path = write(table(list(zip(names, MAPS, strict=True)), MAP_CARDS | cards, **layout))
    assert_holds(read(path), ALM[0])
    assert_holds(read(path, fields="TE"), ALM[:2])


def test_maps_in_several_extensions_and_units(write):
    polarization = [("Q_STOKES", MAPS[1]), ("U_STOKES", MAPS[2])]
    path = write(table([("I_STOKES", MAPS[0] / 1e3)], unit="mK"), table(polarization, unit="uK"))
    assert_holds(read(path, unit=None, fields="TE"), ALM[:2])


def test_a_map_as_an_image(tmp_path):
    fits.writeto(tmp_path / "a.fits", hp.reorder(MAPS[0], r2n=True), fits.Header({"ORDERING": "NESTED"}))
    assert_holds(read(tmp_path / "a.fits"), ALM[0])


def test_a_column_is_chosen_by_name_or_number(tmp_path):
    maps = [MAPS[0] * 2, MAPS[0]]
    hp.write_map(tmp_path / "a.fits.gz", maps, column_names=["RAW", "CLEAN"], column_units=["mK", "uK"])
    for column in ("CLEAN", "clean", 1, "1", np.int64(1)):
        sky = read(tmp_path / "a.fits.gz", column=column, unit=None)
        assert_holds(sky, ALM[0])
        assert schema.provenance(sky)["a"][0]["column"] == "CLEAN"
    assert_holds(read(maps, column=1), ALM[0])


def test_every_way_to_leave_pixels_out(write, tmp_path):
    expected = read(MAPS, mask=KEPT, fields="TE").alm.values[0]
    listed = PIXELS[KEPT][::-1]

    hp.write_map(tmp_path / "partial.fits", np.where(KEPT, MAPS, hp.UNSEEN), partial=True)
    assert_holds(read(tmp_path / "partial.fits", fields="TE"), expected)

    def cut_sky(signal):
        columns = [("PIXEL", listed), ("SIGNAL", signal[listed]), ("N_OBS", listed), ("SERROR", listed / 9)]
        return table(columns, MAP_CARDS | {"INDXSCHM": "EXPLICIT", "POLAR": True, "EXTNAME": "CUT SKY MAP"})

    assert_holds(read(write(*map(cut_sky, MAPS)), fields="TE"), expected)
    assert_holds(read(write(*map(cut_sky, MAPS))), expected[0])
    assert_holds(read(write(cut_sky(MAPS[0]))), expected[0])

    padding = (0, -len(listed) % 1024)
    padded = [("PIX", np.pad(listed, padding)), ("T", np.pad(MAPS[0, listed], padding))]
    assert_holds(read(write(table(padded, MAP_CARDS | {"OBS_NPIX": len(listed)}, width=1024))), expected[0])

    marked = [("T", np.where(KEPT, MAPS[0], -9999.9))]
    assert_holds(read(write(table(marked, {"BAD_DATA": -9999.9}))), expected[0])
    counts = [("T", np.where(KEPT, np.rint(MAPS[0] * 1e4), -(2**31)).astype(int))]
    path = write(table(counts, {"TNULL1": -(2**31)}))
    fits.setval(path, "TSCAL1", value=1e-4, ext=1)
    assert_holds(read(path), expected[0])


@pytest.mark.parametrize("card", [(5.0, DEGREES), (300, "arcmin"), (np.radians(5), "beam in radians")])
def test_the_beam_of_the_header(write, card):
    path = write(table([("T", hp.alm2map(ALM[0], NSIDE, fwhm=np.radians(5)))], {"FWHM": card}))
    for given in (None, 300, 301):
        sky = read(path, fwhm_arcmin=given)
        assert schema.provenance(sky)["sky"][0]["fwhm_arcmin"] == (given or 300)
    assert_holds(read(path, fwhm_arcmin=None), ALM[0])
    for given in (0, 5, 600):
        with pytest.raises(td.InputError, match=f"states a beam of 300′, not {given}′"):
            read(path, fwhm_arcmin=given)


@pytest.mark.parametrize(
    ("cards", "reason"),
    [
        ({}, "beam; give"),
        ({"FWHM": 5.0}, "names no unit"),
        ({"FWHM": (5.0, DEGREES), "CREATOR": "SMOOTHING"}, "only what HEALPix's smoothing added"),
        ({"FWHM": (5.0, DEGREES), "HISTORY": "These alms are used as they are."}, "did not apply"),
        ({"BEAM_LEG": "beam.fits"}, "another file"),
    ],
)
def test_a_card_that_does_not_settle_the_beam(write, cards, reason):
    path = write(table([("T", MAPS[0])], cards))
    with pytest.raises(td.InputError, match=rf"{reason}.* fwhm_arcmin= \(--fwhm\)"):
        read(path, fwhm_arcmin=None)
    assert_holds(read(path), ALM[0])


def test_synfasts_coefficients_hold_its_beam_and_pixel_window(write):
    smooth = hp.gauss_beam(np.radians(5), LMAX, pol=True).T[:2] * pixels.pixel_window(NSIDE, LMAX)
    cards = {"NSIDE": NSIDE, "FWHM": (5.0, DEGREES), "COORDSYS": "unknown"}
    path = write(*(table(alm_columns(field), cards, unit="uK") for field in ALM[:2] * smooth[:, ELL]))
    assert_holds(td.read_sky(path, fields="TE"), ALM[:2])


def test_a_unit_overrules_the_header_only_if_the_power_does(write):
    assert_holds(read(write(table([("T", MAPS[0])], unit="K")), unit="uK"), ALM[0])
    assert_holds(read(write(table([("T", MAPS[0])], unit="unknown")), unit="uK"), ALM[0])
    with pytest.raises(td.InputError, match="try unit='K'"):
        read(write(table([("T", MAPS[0] / 1e6)], unit="K_CMB")), unit="uK")
    with pytest.raises(td.InputError, match="states the unit 'uK', not mK"):
        read(write(table([("T", MAPS[0] / 30)], unit="uK")), unit="mK")  # as faint as a tiny torus
