"""`circles`, on maps that healpy makes behind a mask."""

import json

import healpy as hp
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from scipy import stats

import topodask as td
from topodask.cli import main
from topodask.cosmology.transfer import transfer_functions
from topodask.inference.circles.null import p_value
from topodask.sphere import harmonics
from topodask.sphere.pixels import pixel_window
from topodask.sphere.rotation import euler_to_matrix

LMAX, TAIL, NSIDE = 56, 150, 64
X, _, Z = hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))
MASK = (np.abs(Z + 0.1 * X) > 0.2) & (X < 0.95)
COVER = td.manifold("E18")


def maps_of(space, count, lmax=LMAX):
    """Each with its orientation. Beyond `lmax` the sky is the covering space's."""
    own = td.rotate(td.simulate({"sky": space}, n=count, lmax=lmax, seed=1), seed=2)
    whole = td.simulate({"tail": COVER}, n=count, lmax=TAIL, seed=3).alm.values.astype(complex)
    whole[:, harmonics.ordering_index(lmax, "ml", stored_lmax=TAIL)] = own.alm.values
    turns = euler_to_matrix(np.transpose([own[name] for name in ("psi", "theta", "phi")]))
    for alm, turn in zip(whole, turns, strict=True):
        yield hp.alm2map(hp.almxfl(alm, pixel_window(NSIDE, TAIL)), NSIDE), turn


def read(values, lmax=LMAX):
    return td.read_sky(values, lmax=lmax, unit="uK", fwhm_arcmin=0, mask=MASK)


def test_a_slab_is_found_at_its_distance_and_direction_and_is_not_excluded():
    ((values, turn),) = maps_of(td.manifold("E16", L=0.15), 1)
    found = td.circles(read(values))
    assert found.p_value < 1e-3
    assert found.distance[0] == pytest.approx(0.15, abs=0.006)  # the grid's step at this lmax
    assert abs(found.direction[0].values @ turn[:, 2]) > np.cos(np.radians(1.5))
    assert found.directions_excluded.sel(radius=0.15, method="nearest") < 1


@pytest.mark.slow
def test_p_values_are_uniform_and_peaks_favour_neither_the_poles_nor_the_masks_edge():
    results = [td.circles(read(values)) for values, _ in maps_of(COVER, 80)]
    assert stats.kstest([found.p_value.item() for found in results], "uniform").pvalue > 0.01
    heights = abs(np.concatenate([found.direction.sel(axis="z") for found in results]))
    assert np.mean(heights > 0.95) < 0.1  # each is twice that band's share of the sky
    assert np.mean((heights > 0.15) & (heights < 0.3)) < 0.3
    assert np.mean([found.limit >= 0.37 for found in results]) > 0.5  # which the next test needs


@pytest.mark.slow
@pytest.mark.parametrize("size", [0.15, 0.37, 0.45, 0.6])
def test_a_cube_is_seldom_excluded_by_its_own_sky(size):
    results = [td.circles(read(values)) for values, _ in maps_of(td.manifold("E1", L=size), 20)]
    assert sum(found.confidence.sel(radius=size, method="nearest") >= 0.95 for found in results) <= 1


def test_the_p_value_pays_for_what_few_simulations_leave_open():
    rng = np.random.default_rng(0)
    chances = [p_value(maxima[0], maxima[1:]) for maxima in rng.gumbel(5, 0.2, (400, 17))]
    assert stats.kstest(chances, "uniform").pvalue > 0.01
    assert np.mean(np.less(chances, 0.05)) == pytest.approx(0.05, abs=0.03)


def test_polarization_adds_its_share_of_the_signal():
    """The square of the expected significance is twice the KL divergence of a faint pair of clones."""
    slab, instrument = td.manifold("E16", L=0.9), td.Instrument(noise_uk_arcmin=30)
    for fields in ("T", "TE"):
        sky = td.observe(td.simulate({"sky": COVER}, n=1, lmax=24, fields=fields, seed=1), instrument, seed=1)
        expected = td.circles(sky).expected.sel(radius=0.9, method="nearest").mean().item()
        divergences = td.kl_divergence(slab, 24, fields=fields, instrument=instrument)
        assert 0.8 < expected / np.sqrt(2 * min(divergences)) < 1.02


def test_a_slightly_wrong_power_is_levelled_and_a_gross_one_refused():
    ((values, _),) = maps_of(COVER, 1)
    alm, ell = hp.map2alm(values, TAIL), np.arange(TAIL + 1)
    right, louder = (
        td.circles(read(hp.alm2map(hp.almxfl(alm, np.where(ell < 30, 1, gain)), NSIDE))) for gain in (1, 1.2)
    )
    assert (louder.power / right.power).item() == pytest.approx(1.44, rel=0.03)
    assert louder.highest.mean().item() == pytest.approx(right.highest.mean().item(), rel=0.02)
    with pytest.raises(td.InputError, match="times the expected power at ℓ = 30"):
        td.circles(read(2 * values))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda sky: xr.concat([sky, sky], "sample"), {}, "one sky"),
        (lambda sky: td.simulate({"sky": COVER}, n=1, lmax=10, seed=1), {}, "from 20 to 300"),
        (lambda sky: sky, {"motions": "sideways"}, "motions"),
        (lambda sky: sky, {"family": "E18"}, "pure translation"),
        (lambda sky: sky, {"simulations": 3}, "from 16 to 200"),
        (lambda sky: sky.assign(alm=sky.alm * np.nan), {}, "finite"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    with pytest.raises(td.InputError, match=message):
        td.circles(change(td.simulate({"sky": COVER}, n=1, lmax=20, seed=1)), **options)


def test_a_masked_map_is_read_past_the_dense_matrices_which_the_rest_still_refuse():
    values = hp.synfast(transfer_functions(td.Cosmology(), TAIL).spectra()[0, 0], NSIDE)
    sky = read(values, lmax=120)
    with pytest.raises(td.InputError, match="at most 100"):
        td.evidence(sky, COVER, orientation="known")


def test_the_command_writes_its_report(tmp_path, monkeypatch, threads_for_a_cluster):
    monkeypatch.chdir(tmp_path)
    ((values, _),) = maps_of(COVER, 1)
    np.save("<b>map.npy", values)
    np.save("mask.npy", MASK)
    words = [
        "circles",
        "<b>map.npy",
        "--unit",
        "uK",
        "--fwhm",
        "0",
        "--mask",
        "mask.npy",
        "--lmax",
        str(LMAX),
    ]
    assert "from 0.36 to 0." in CliRunner().invoke(main, words, catch_exceptions=False).output
    results, found = json.loads((tmp_path / "circles/results.json").read_text()), td.circles(read(values))
    assert (results["p_value"], results["limit"]) == pytest.approx((found.p_value.item(), found.limit.item()))
    page = (tmp_path / "circles/report.html").read_text()
    assert (page.count("<img"), "<b>map" in page) == (4, False)
    assert "pass --overwrite" in CliRunner().invoke(main, words).output
