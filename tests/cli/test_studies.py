import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from topodask.cli import main
from topodask.cluster.profile import load_profile
from topodask.study.folder import StudyFolder
from topodask.study.load import load_study

STUDY = """\
seed: 1
datasets:
  skies:
    lmax: 6
    n: 40
    classes: {"[bold]torus": {manifold: E1, L: 0.3}, cover: E18}
experiments:
  rotated: {rotation: random, models: {forest: {n_estimators: 5}}}
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path):
    with contextlib.chdir(tmp_path):
        yield


def topodask(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_init_writes_a_study_or_a_profile_and_never_overwrites():
    assert topodask("init").exit_code == 0
    assert load_study("quick.yaml") == load_study("quick")
    assert load_profile("clusters/slurm-gpu.yaml").gpu is not None
    assert topodask("init", "slurm").exit_code == 0
    assert load_profile("slurm.yaml").slurm is not None
    Path("quick.yaml").write_text("mine")
    assert topodask("init").exit_code == 1
    assert Path("quick.yaml").read_text() == "mine"


def test_plan_shows_the_stages_and_writes_nothing():
    Path("study.yaml").write_text(STUDY)
    result = topodask("plan", "study.yaml", "--out", "out")
    assert result.exit_code == 0
    assert all(text in result.output for text in ["train rotated: forest", "[bold]torus", "5 of 5 stages"])
    assert not Path("out").exists()


def test_plan_refuses_a_study_that_does_not_fit_where_it_is_to_run():
    Path("study.yaml").write_text(STUDY)
    Path("small.yaml").write_text("local: {workers: 1, memory: 100MB}")
    result = topodask("plan", "study.yaml", "--cluster", "small.yaml")
    assert result.exit_code == 1
    assert "of memory, and a worker has 100 MB" in result.output


def test_plan_refuses_what_training_would_and_a_folder_in_use():
    Path("study.yaml").write_text(STUDY.replace("n: 40", "n: 1"))
    result = topodask("plan", "study.yaml")
    assert (result.exit_code, "too few parents" in result.output) == (1, True)
    Path("study.yaml").write_text(STUDY)
    with StudyFolder("out").locked():
        result = topodask("plan", "study.yaml", "--out", "out")
    assert (result.exit_code, "in use by another run" in result.output) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "study.yaml", "--out", "out"], "datasets.skies: key: unknown 'lmx' (did you mean 'lmax'?)"),
        (["run", "absent.yaml", "--out", "out"], "absent.yaml: No such file"),
        (["run", "quick", "--out", "study.yaml"], "is a file"),
        (["status", "out"], "holds no study"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(arguments, message):
    Path("study.yaml").write_text(STUDY.replace("lmax", "lmx"))
    result = topodask(*arguments)
    assert result.exit_code == 1
    assert message in result.output
    assert result.output.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["study.yaml"]


def test_a_terminal_that_lacks_a_character_gets_its_escape():
    Path("study.yaml").write_text(STUDY.replace("rotated:", "tourné:"), encoding="utf-8")
    result = CliRunner(charset="ascii").invoke(main, ["plan", "study.yaml"], catch_exceptions=False)
    assert r"tourn\xe9" in result.output


def test_run_on_a_local_cluster_writes_the_report():
    Path("my study.yaml").write_text(STUDY)
    Path("one.yaml").write_text("local: {workers: 1}\ndashboard_port: 0")
    command = [
        sys.executable,
        "-m",
        "topodask",
        "run",
        "my study.yaml",
        "--out",
        "out",
        "--cluster",
        "one.yaml",
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0].startswith("Dashboard: http://127.0.0.1:")
    (model,) = json.loads(Path("out/results.json").read_bytes())["experiments"][0]["models"]
    assert f"{model['scores']['accuracy']:.1%}" in Path("out/report.html").read_text(encoding="utf-8")
    status = topodask("status", "out").output
    assert status.startswith("my study: finished")
    assert "2 of 2 shards" in status
