"""`topodask search` over priors, and through `plan` and `submit`."""

import json
import shlex

import getdist
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import topodask as td
from topodask.cli import main

PRIORS = """\
<b>small $cubes$: {name: E1, L: {uniform: [0.25, 0.35]}}
tiny cube: {name: E1, L: 0.1}
"""

pytestmark = pytest.mark.usefixtures("threads_for_a_cluster")


def run(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sky = td.rotate(td.simulate({"sky": td.manifold("E1", L=0.3)}, n=1, lmax=7, seed=3), seed=1)
    td.export(sky, "my map.fits", nside=16)
    (tmp_path / "priors.yaml").write_text(PRIORS)
    return ["search", "my map.fits", "--lmax", 7, "--prior", "priors.yaml", "--draws", 16, "--tolerance", 0.4]


def test_the_report_the_chains_and_what_a_second_search_may_touch(words, tmp_path):
    out = tmp_path / "search"
    output = run(*words).output
    assert "by more than 20 to 1: <b>small $cubes$." in output
    assert "Excluded at 95%, as a whole: tiny cube." in output
    page, results = (out / "report.html").read_text(), json.loads((out / "results.json").read_text())
    assert "<b>small" not in page
    assert page.count("<img") == 4
    assert "finished" in run("status", out).output

    found = xr.load_dataset(out / "results.nc")
    own = found.isel(sample=(found.sample_family == results["families"][0]["family"]).values)
    chain = getdist.loadMCSamples(
        str(out / "getdist" / results["chains"][0].removesuffix(".txt")), no_cache=True
    )
    assert chain.mean("Lx") == pytest.approx((own.weight * own.Lx).sum().item(), rel=1e-6)
    assert chain.mean("Lx") == pytest.approx(0.3, abs=0.02)

    assert "--overwrite" in run(*words).output
    journal = (out / "journal.jsonl").read_bytes()
    (out / "report.html").unlink()  # as if it was killed at the very end
    assert run(*words).output == output
    assert (out / "journal.jsonl").read_bytes() == journal

    (out / "getdist" / "mine.txt").write_text("kept")
    assert "--overwrite" in run(*words, "--seed", 1).output
    assert run(*words[:4], "--sizes", "0.3", "--overwrite").exit_code == 0
    assert [file.name for file in (out / "getdist").iterdir()] == ["mine.txt"]
    assert "2 families" in run("plan", *words).output
    assert run(*words, "--overwrite").output == output


def test_a_folder_with_anothers_files_is_refused(words, tmp_path):
    (tmp_path / "search").mkdir()
    (tmp_path / "search" / "journal.jsonl").write_text("mine")
    assert "no search wrote it" in run(*words, "--overwrite").output
    assert (tmp_path / "search" / "journal.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--manifold", "all", "--sizes", "1"], "--sizes is for a search over sizes"),
        (["--prior", "E3", "--manifold", "E2"], "--manifold is for a search over sizes"),
        (["--draws", 100], "--draws is for a search over priors"),
        (["--prior", "E33"], "did you mean"),
        (["--prior", "none.yaml"], "cannot read"),
        (["--null", "none*.fits"], "has no maps"),
    ],
)
def test_options_that_do_not_go_together_are_refused(words, extra, message):
    assert message in run(*words[:4], *extra).output


def test_plan_sizes_a_search_and_touches_nothing(words, tmp_path):
    assert "2 families of at least 16 draws" in run("plan", *words).output
    assert "30 sizes and 0 simulated skies" in run("plan", *words[:4]).output
    assert "No such option" in run("plan", "quick", "--clustr", "local").output
    assert not (tmp_path / "search").exists()


def test_a_jobs_command_is_the_same_search_from_any_folder(words, tmp_path):
    script = run("submit", *words, "--prior", "e3", "--ring", "--out", "out", "--dry-run").stdout
    command = shlex.split(next(line for line in script.splitlines() if " -m topodask search " in line))
    expected = {str(tmp_path / "my map.fits"), f"--prior={tmp_path / 'priors.yaml'}", "--prior=e3", "--ring"}
    assert expected | {"--draws=16", "--tolerance=0.4", "--lmax=7", str(tmp_path / "out")} <= set(command)
    assert "lmax must be" in run("submit", *words, "--lmax", 99, "--out", "out", "--dry-run").output


def test_the_users_maps_are_the_null(words, tmp_path):
    td.export(td.simulate({"cover": td.manifold("E18")}, n=24, lmax=7, seed=1), "sims", nside=16)
    output = run(*words[:4], "--sizes", "0.3,0.5", "--null", "sims", "--null", "sims/*.fits").output
    assert "p = 0.04 ± 0.04 for the 2 sizes tried, from your 24 simulations, the least" in output
    scores = xr.load_dataset(tmp_path / "search" / "results.nc").null_scores
    expected = td.evidence(
        td.read_sky(sorted((tmp_path / "sims").glob("*.fits")), lmax=7), td.manifold("E1", L=0.3)
    )
    np.testing.assert_allclose(scores[:, 0], expected.log_bayes_factor, atol=0.01)
