"""Searches for turned and mirrored clones, and the score of a given manifold."""

import json

import dask
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from scipy import stats

import topodask as td
from topodask.cli import main
from topodask.inference.circles import shards
from topodask.inference.circles.calibration import checked
from topodask.inference.circles.limits import threshold
from topodask.inference.circles.motions import back_to_back, turns_by
from topodask.inference.circles.rough import ROUGH_SHARE
from topodask.sphere.rotation import compose, euler_to_matrix, matrix_to_euler

from .test_circles import COVER, MASK, maps_of, read

TWISTED = td.manifold("E16", L=0.13, twist=100)


def sky_of(space, lmax):
    _, (values, turn) = maps_of(space, 2, lmax)  # the first has its z at the pole
    return read(values, lmax), turn


def mismatch(candidate, space, turn):
    """The least distance from its clone and its partner to one of the manifold's pairs, in L_LSS."""
    group, diameter = space.group(td.Cosmology()), td.Cosmology().lss_diameter
    found = candidate.distance.item() * np.array([candidate.direction, candidate.partner]) @ turn
    return min(
        np.linalg.norm(found - np.array([clone, -clone @ matrix]) / diameter, axis=1).max()
        for coset, matrix in enumerate(group.rotations)
        for clone in group.clones(coset, diameter)
    )


def test_a_twisted_slab_comes_back_with_its_twist():
    sky, turn = sky_of(TWISTED, 40)
    found = td.circles(sky, "back-to-back")
    best = found.isel(candidate=0)
    assert found.p_value < 1e-3 < td.circles(sky).p_value
    assert mismatch(best, TWISTED, turn) < 0.006
    assert (np.degrees(best.twist.item()), best.mirrored.item()) == (pytest.approx(100, abs=1.5), False)
    assert best.significance.item() == pytest.approx(best.if_real.item(), abs=3)


def test_a_glide_comes_back_with_its_mirror():
    space = td.manifold("E17", L=0.2)
    sky, turn = sky_of(space, 40)
    best = td.circles(sky, "back-to-back").isel(candidate=0)
    error = 1 / (40 * best.significance.item())  # the peak's width over its height
    assert (best.distance.item(), best.mirrored.item()) == (pytest.approx(0.2, abs=3 * error), True)
    assert abs(best.turn_axis.values @ turn[:, 1]) > np.cos(np.radians(1.5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "twist"),
    [
        (td.manifold("E3", Lx=1.2, Lz=0.17, observer=(0.06, 0.03, 0)), 90),
        (td.manifold("E7", LAx=0.17, L1y=1.3, L2z=1.2, observer=(0, 0.07, 0)), 0),
    ],
)
def test_all_finds_a_clone_that_is_not_back_to_back(space, twist):
    angles = 0.3, 1.0, 2.0
    sky = td.rotate(td.simulate({"sky": space}, n=1, lmax=25, fields="TE", seed=1), angles=angles)
    turn = euler_to_matrix(angles)
    found = td.circles(sky, "all", simulations=16)
    best = found.isel(candidate=0)
    assert found.p_value < 0.01
    assert mismatch(best, space, turn) < 0.015
    assert (np.degrees(best.twist.item()), best.mirrored.item()) == (pytest.approx(twist), twist == 0)
    assert best.direction.values @ best.partner.values > -0.8


@pytest.mark.slow
def test_back_to_back_p_values_are_uniform():
    results = [
        td.circles(read(values, 28), "back-to-back", simulations=96) for values, _ in maps_of(COVER, 40, 28)
    ]
    assert stats.kstest([found.p_value.item() for found in results], "uniform").pvalue > 0.01


@pytest.mark.slow
def test_a_twisted_slab_is_seldom_excluded_at_the_grids_nearest_point():
    space, rng, verdicts = td.manifold("E16", L=0.52, twist=100), np.random.default_rng(0), []
    for values, turn in maps_of(space, 60, 40):
        sky, calibration = checked(read(values, 40), 24, 0, None)
        matcher, white = dask.compute(calibration.matcher, calibration.whitened(calibration.filtered(sky)))
        errors, table = rng.uniform(-0.5, 0.5, 3), matcher.terms.distances
        frame = turn @ turns_by(errors * [1.6, 1.6, 2.5] / 40)
        near = back_to_back(
            frame,
            table[[abs(table - 0.52).argmin()]],
            np.radians([100]) + errors[2] * 2.5 / 40,
            np.array([False]),
        )
        _, found, expected = matcher(white, near)
        verdicts.append((found[0], threshold(expected, ROUGH_SHARE)[0]))
    found, limits = np.transpose(verdicts)
    assert np.mean(limits > 0) > 0.8  # so that most of them could be
    assert np.mean(found < limits) <= 0.05


def test_a_search_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    sky, checkpoint, searched = td.simulate({"sky": COVER}, n=1, lmax=20, seed=1), tmp_path / "kept", []
    whole = td.circles(sky, "back-to-back", checkpoint=checkpoint)
    lines = checkpoint.read_text().splitlines()
    checkpoint.write_text("\n".join([*lines[:5], lines[5][:100]]))  # four of the six shards, and a torn one
    search = shards.Layout.search
    monkeypatch.setattr(shards.Layout, "search", lambda *each: searched.append(each) or search(*each))
    xr.testing.assert_allclose(td.circles(sky, "back-to-back", checkpoint=checkpoint), whole)
    assert len(searched) == 2
    with pytest.raises(td.InputError, match="cannot go on"):
        td.circles(sky, "all", checkpoint=checkpoint)
    with pytest.raises(td.InputError, match="keep one"):
        td.circles(sky, checkpoint=checkpoint)


def test_the_command_plans_submits_and_reports(tmp_path, monkeypatch, threads_for_a_cluster):
    monkeypatch.chdir(tmp_path)
    _, (values, _) = maps_of(TWISTED, 2, 40)
    np.save("map.npy", values)
    np.save("mask.npy", MASK)
    words = [
        "circles",
        "map.npy",
        "--unit",
        "uK",
        "--fwhm",
        "0",
        "--mask",
        "mask.npy",
        "--lmax",
        "40",
        "--motions",
        "back-to-back",
    ]

    def run(*arguments):
        return CliRunner().invoke(main, arguments, catch_exceptions=False).output

    assert "in 24 shards" in run("plan", *words)
    script = run("submit", *words, "--out", "queued", "--dry-run")
    assert all(part in script for part in (f"circles {tmp_path / 'map.npy'}", "--motions=back-to-back"))
    assert "turned by" in run(*words)
    best = json.loads((tmp_path / "circles/results.json").read_text())["candidates"][0]
    assert np.degrees(best["twist"]) == pytest.approx(100, abs=1.5)
    assert "Shards:    24 of the sky" in run("status", "circles")
    for name in ("report.html", "results.json", "results.nc"):
        (tmp_path / "circles" / name).unlink()
    assert "journal.jsonl exists already" in CliRunner().invoke(main, words[:-2]).output


def test_a_given_manifold_is_confirmed_from_a_rough_orientation_and_size():
    space = td.manifold("E3", L=0.45, observer=(0.1, 0.05, 0))
    sky, turn = sky_of(space, 40)
    exact = td.score_clones(sky, space, matrix_to_euler(turn), slack=0, simulations=16)
    assert exact.as_given.item() == pytest.approx(exact.combined.item())
    assert exact.as_given.item() == pytest.approx(exact.combined_if_real.item(), abs=3)
    assert np.degrees(exact.twist.values[:3]) == pytest.approx([0, 0, 90])

    larger = td.manifold("E3", L=0.45 * 1.05, observer=(0.105, 0.0525, 0))
    rough = td.score_clones(
        sky, larger, compose(matrix_to_euler(turn), (0, 0.12, 0)), slack=0.15, simulations=16
    )
    assert 2 * rough.as_given < exact.as_given < rough.combined + 0.2
    assert (rough.p_value < 1e-3, rough.scale.item()) == (True, pytest.approx(1 / 1.05, abs=0.015))
    np.testing.assert_allclose(euler_to_matrix([rough.psi, rough.theta, rough.phi]), turn, atol=1 / 40)


def test_a_crowded_manifold_is_promised_no_significance():
    cube = td.manifold("E1", L=0.15)
    found = td.score_clones(td.simulate({"sky": cube}, n=1, lmax=24, seed=1), cube, slack=0)
    assert (found.p_value < 0.01, np.isnan(found.combined_if_real)) == (True, True)


def test_a_mirrored_manifold_means_what_it_means_to_the_likelihood():
    space, angles = td.manifold("E16", L=0.2, twist=90), (0.3, 1.0, 2.0)
    sky = td.rotate(
        td.simulate({"sky": td.manifold("E16", L=0.2, twist=270)}, n=1, lmax=20, seed=1), angles=angles
    )
    like = td.Likelihood(sky, check_fit=False)
    assert like(space, angles=angles, mirrored=True) > like(space, angles=angles)
    right, wrong = (td.score_clones(sky, space, angles, mirrored=hand, slack=0) for hand in (True, False))
    assert right.significance[0] > 4 > wrong.significance[0]


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (COVER, {}, "no clone"),
        (td.manifold("E1", L=1.2), {}, "no clone"),
        ("E1", {}, "needs a manifold"),
        (TWISTED, {"slack": 2}, "slack"),
        (TWISTED, {"angles": (0, 1)}, "three angles"),
    ],
)
def test_a_bad_manifold_is_refused(space, options, message):
    with pytest.raises(td.InputError, match=message):
        td.score_clones(td.simulate({"sky": COVER}, n=1, lmax=20, seed=1), space, **options)
