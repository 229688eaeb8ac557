import json
from types import SimpleNamespace

import healpy as hp
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import topodask as td
from topodask.cli import main
from topodask.sphere.rotation import euler_to_matrix

LMAX, NSIDE, ANGLES = 10, 32, (0.4, 1.1, 2.0)

pytestmark = pytest.mark.usefixtures("threads_for_a_cluster")


def run(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A turned torus as a map, with a name that must stay text, and a mask."""
    folder = tmp_path_factory.mktemp("real skies")
    sky = td.rotate(td.simulate({"sky": td.manifold("E1", L=0.3)}, n=1, lmax=LMAX, seed=3), angles=ANGLES)
    hp.write_map(
        folder / "mask.fits", np.abs(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))[2]) > 0.1, dtype=np.uint8
    )
    return SimpleNamespace(
        map=td.export(sky, folder / "<b>é $x.fits", nside=NSIDE), mask=folder / "mask.fits"
    )


@pytest.mark.parametrize("masked", [False, True])
def test_search_finds_the_size_and_the_axes(files, tmp_path, masked):
    options = ["--lmax", LMAX, "--sizes", "0.3:0.5:3", "--manifold", "e1", "--out", tmp_path]
    options += ["--mask", files.mask, "--simulations", "1e2"] * masked
    output = run("search", files.map, *options).output
    assert "for E1(L=0.3)" in output
    assert "Highest log Bayes factor" in output

    results = json.loads((tmp_path / "results.json").read_text())
    assert not results["sizes"][0]["excluded"]
    assert results["p_value" if masked else "p_value_bound"] < 0.01
    clones = [
        hp.ang2vec(clone["longitude"], clone["latitude"], lonlat=True) for clone in results["best"]["clones"]
    ]
    assert len(clones) == 6
    assert np.abs(clones @ euler_to_matrix(ANGLES)).max(axis=1).min() > np.cos(np.radians(5))
    assert xr.load_dataset(tmp_path / "results.nc").L.values.tolist() == [0.3, 0.4, 0.5]
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;é $x.fits" in page
    assert "<b>é" not in page
    assert page.count("data:image/png") == 3 + masked
    assert "exists already" in run("search", files.map, *options).output


def test_search_excludes_small_tori_for_the_covering_space(tmp_path):
    sky = td.export(td.simulate({"sky": td.manifold("E18")}, n=1, lmax=LMAX, seed=1), tmp_path / "alm.npy")
    output = run(
        "search",
        sky,
        "--unit",
        "uK",
        "--fwhm",
        0,
        "--lmax",
        LMAX,
        "--sizes",
        "0.2,0.25,0.3,2",
        "--out",
        tmp_path,
    ).output
    assert "among the sizes tried: L = 0.2 to 0.3." in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sizes", "0.8:1.2"], "FIRST:LAST:COUNT"),
        (["--sizes", "0.8:1.2:0.1"], "COUNT"),
        (["--sizes", "-1"], "--sizes"),
        (["--set", "twist=1"], "twist"),
        (["--set", "L=1"], "--set"),
        (["--unit", "K"], "unit is the likely cause"),
        (["--fwhm", "640"], "states a beam of 0′"),
        (["--column", "I_STOKES"], "choose from 0 T"),
        (["--simulations", "5"], "at least 100"),
        (["--mask", "absent.fits"], "absent.fits"),
    ],
)
def test_search_refuses_in_one_line_and_writes_nothing(files, tmp_path, options, message):
    result = run("search", files.map, "--lmax", LMAX, "--out", tmp_path / "out", *options)
    assert result.exit_code == 1
    assert message in result.output
    assert result.output.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_predict_takes_only_the_models_own_instrument(files, tmp_path):
    classes = {"tore é": td.manifold("E1", L=0.05), "cover": td.manifold("E18")}
    instrument = td.Instrument(mask=files.mask)
    rotated = td.rotate(td.simulate(classes, n=100, lmax=LMAX, seed=1), seed=1)
    skies = td.observe(rotated, instrument, seed=1)
    td.train(skies, "forest", n_estimators=20).save(tmp_path / "model")
    cover = td.export(
        td.simulate(classes, n=1, lmax=LMAX, seed=2).isel(sample=1), tmp_path / "sky.fits", nside=64
    )

    (row,) = json.loads(run("predict", tmp_path / "model", cover, "--mask", files.mask, "--json").output)
    assert row["prediction"] == "cover"
    assert row["P(cover)"] + row["P(tore é)"] == pytest.approx(1)
    td.save(skies, tmp_path / "skies")
    assert len(run("predict", tmp_path / "model", tmp_path / "skies").output.splitlines()) == 201

    td.save(td.observe(td.simulate(classes, n=1, lmax=4, seed=1), instrument, seed=1), tmp_path / "low")
    high = td.export(td.simulate(classes, n=1, lmax=LMAX + 1, seed=1), tmp_path / "high.npy")
    for words, message in [
        ([high, "--unit", "uK", "--fwhm", 0], "--lmax 10"),
        ([cover], "instrument"),
        ([cover, "--mask", files.mask, "--fwhm", 30], "instrument"),
        ([tmp_path / "low"], "lmax"),
    ]:
        result = run("predict", tmp_path / "model", *words)
        assert result.exit_code == 1
        assert message in result.output


def test_export_selects_skies(tmp_path):
    skies = td.simulate(dict.fromkeys("ab", td.manifold("E18")), n=5, lmax=4, seed=1)
    td.save(skies, tmp_path / "skies")
    run(
        "export",
        tmp_path / "skies",
        "--class",
        "b",
        "--start",
        1,
        "--count",
        2,
        "--out",
        tmp_path / "two.npy",
    )
    np.testing.assert_array_equal(np.load(tmp_path / "two.npy"), skies.alm[6:8])
    assert (
        "allowed: a, b" in run("export", tmp_path / "skies", "--class", "c", "--out", tmp_path / "c").output
    )
