"""Uses and faults on several nodes, as an ordinary user. The results must be those of this machine alone."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import topodask as td

from .nodes import NODES, UID, Nodes

pytestmark = [pytest.mark.slow, pytest.mark.slurm, pytest.mark.xdist_group("nodes")]

CLASSES = {"torus": {"manifold": "E1", "L": 1.01}, "cover": "E18"}
BUILD = {"seed": 1, "datasets": {"skies": {"lmax": 4, "n": 6000, "classes": CLASSES}}}  # six shards a class
GATED = {"distributed.worker.preload": ["gate.py"], "distributed.comm.timeouts.tcp": "12s"}


@pytest.fixture(scope="module")
def booted():
    if not (os.environ.get("TOPODASK_TEST_SLURM") and shutil.which("bindfs")):
        pytest.skip("no SLURM for tests; docs/clusters.md says how to start one")
    # A site that is running already spares its user's first compilation.
    kept = os.environ.get("TOPODASK_TEST_SITE")
    nodes = Nodes(Path(kept or tempfile.mkdtemp(prefix="topodask-site-")))
    try:
        if not kept:
            nodes.admin("start-site")
        td.covariance(td.manifold("E1", L=1), lmax=2)
        cache = nodes.home / ".cache"
        shutil.copytree(os.environ["TOPODASK_CACHE"], cache / "topodask", dirs_exist_ok=True)
        subprocess.run(["chown", "--recursive", f"{UID}:{UID}", cache], check=True)
        yield nodes
    finally:
        if not kept:
            nodes.admin("stop")
            shutil.rmtree(nodes.folder)


@pytest.fixture
def nodes(booted, until):
    until(lambda: booted.as_root("sinfo", "--noheader", "--partition=main", "--format=%T") == "idle\n")
    booted.new_folder()
    yield booted
    booted.tidy()


def assert_same_skies(out, study, tmp_path):
    td.run(study, tmp_path / "alone", quiet=True)
    for name in study["datasets"]:
        ours, theirs = (td.open_dataset(each / "datasets" / name) for each in (out, tmp_path / "alone"))
        np.testing.assert_array_equal(ours["parent"], theirs["parent"])
        np.testing.assert_allclose(ours.alm, theirs.alm, rtol=0, atol=1e-5 * float(abs(theirs.alm).max()))


def test_the_check_passes_a_sound_site_and_names_each_fault(nodes):
    sound = nodes.run(
        "topodask",
        "cluster",
        "check",
        nodes.profile(interface="ib0", scheduler_options={"interface": "eth1"}),
    )
    assert re.search(r"ok      cpu route back: .* tls://10.77.0.1[123]:", sound), sound
    assert not re.search("^(note|FAILED)", sound, re.MULTILINE), sound

    profile = nodes.profile({"gpu": {}}, scheduler_options={"interface": "lo"})
    places = {"TOPODASK_CACHE": nodes.folder / "scratch/cache"}
    faulty = nodes.run(
        "topodask", "cluster", "check", profile, "--out", nodes.folder / "localflock", check=False, **places
    )
    for finding in (
        r"FAILED  cpu cache: node. does not see .* Set TOPODASK_CACHE",
        r"note    cpu locks: they do not show between nodes in \S+/localflock\.",
        r"FAILED  cpu route: .*refused.* `interface`",
        r"FAILED  gpu GPU: tensorflow finds no GPU on node3",
    ):
        assert re.search(finding, faulty), faulty

    unseen = nodes.run(
        "topodask",
        "cluster",
        "check",
        nodes.profile(),
        check=False,
        TOPODASK_STATE=nodes.folder / "scratch/s",
    )
    assert re.search(r"FAILED  cpu job: it ended without writing .* Set TOPODASK_STATE", unseen), unseen


NOTEBOOK = """
import json, socket, topodask as td
with td.connect("default") as client:
    client.wait_for_workers(3)
    classes = {"torus": td.manifold("E1", L=0.5), "cover": td.manifold("E18")}
    skies = td.simulate(classes, n=1500, lmax=8, seed=1)
    scores = td.train(td.rotate(skies, seed=2), "forest", n_estimators=30).scores
    print(json.dumps([scores.confusion.tolist(), sorted(client.run(socket.gethostname).values())]))
"""


def test_a_notebook_on_a_lasting_cluster_whose_locks_do_not_show_between_nodes(nodes):
    nodes.new_folder("localflock")
    nodes.run("topodask", "cluster", "start", nodes.profile(minimum_jobs=3))
    confusion, hosts = json.loads(nodes.run("python", "-c", NOTEBOOK).splitlines()[-1])
    skies = td.simulate(
        {"torus": td.manifold("E1", L=0.5), "cover": td.manifold("E18")}, n=1500, lmax=8, seed=1
    )
    assert (
        confusion == td.train(td.rotate(skies, seed=2), "forest", n_estimators=30).scores.confusion.tolist()
    )
    assert hosts == list(NODES)

    # A compute node stands in for a second login node.
    assert "running already" in nodes.run(
        "topodask", "cluster", "start", "profile.yaml", on="node1", check=False
    )
    assert "Workers:   3" in nodes.run("topodask", "cluster", "status", on="node1")
    assert "Stopped cluster" in nodes.run("topodask", "cluster", "stop", on="node1")
    assert not nodes.jobs()
    assert not list(nodes.work.glob("state/*/keys"))


def test_a_scheduled_build_of_large_tori_and_the_study_of_figure_9_after_it(nodes, until, tmp_path):
    sizes = {"L={L}": {"manifold": "E1", "sweep": {"L": [1.01, 1.1, 1.2]}}}
    build = {"seed": 1, "datasets": {"large": {"lmax": 20, "n": 2000, "classes": sizes}}}
    sweep = {
        "sweep": {"rotation": ["none", "random"], "n": [100, 3000]},
        "models": {"forest": {"n_estimators": 40}},
    }
    study = {
        "seed": 1,
        "datasets": {"skies": {"lmax": 30, "n": 3000, "classes": CLASSES}},
        "experiments": {"size": sweep},
    }
    jobqueue = {
        "cores": 1,
        "memory": "4GB",
        "job-cpu": 2,
        "local-directory": "$TMPDIR/dask",
        "interface": "ib0",
    }
    jobqueue |= {
        "queue": "unlisted",
        "log-directory": "logs/$USER",
        "scheduler-options": {"interface": "eth1"},
    }
    nodes.write("jobqueue.yaml", {"jobqueue": {"slurm": jobqueue}})

    def submit(name, content, *options):
        words = ["submit", nodes.write(f"{name}.yaml", content), "--out", name, "--cluster", "jobqueue.yaml"]
        return nodes.run("topodask", *words, *options).split()[-1]

    first = submit("build", build, "--begin", "now+10")
    second = submit("study", study, "--after", first)
    until(lambda: not nodes.jobs() or time.sleep(2), 600)
    assert {first, second} <= nodes.jobs("COMPLETED").keys(), [
        log.read_text() for log in nodes.work.glob("*/logs/*.log")
    ]
    assert list(nodes.work.glob("logs/ada/cpu-*.log"))
    assert_same_skies(nodes.work / "build", build, tmp_path)

    def confusions(results):
        return {each["name"]: each["models"][0]["scores"]["confusion"] for each in results["experiments"]}

    alone = td.run(study, tmp_path / "study", quiet=True)
    assert confusions(json.loads((nodes.work / "study/results.json").read_bytes())) == confusions(alone)


def lose_a_node(nodes, job, node, until):
    nodes.admin("crash", node)
    yield
    nodes.admin("boot", node)
    nodes.as_root("sh", "-c", f"scontrol update node={node} state=resume || true")


def cut_off_a_node_and_heal_it(nodes, job, node, until):
    nodes.as_root("ip", "link", "set", node, "down")
    until(lambda: "Remove worker" in next(nodes.work.glob("state/*/scheduler.log")).read_text())
    nodes.as_root("ip", "link", "set", node, "up")
    yield


def preempt_a_job(nodes, job, node, until):
    nodes.as_root("sbatch", "--partition=urgent", "-w", node, "-c3", "--output=/dev/null", "--wrap=sleep 5")
    until(lambda: job in nodes.jobs("PREEMPTED") or time.sleep(0.5))
    yield


def suspend_a_job(nodes, job, node, until):
    nodes.as_root("scontrol", "suspend", job)
    yield


def restart_the_controller(nodes, job, node, until):
    """It is away for $TOPODASK_TEST_OUTAGE seconds, in which a worker's job is lost too."""
    pid = (nodes.folder / "slurmctld.pid").read_text().strip()
    nodes.as_root("kill", pid)
    nodes.as_root(
        "pkill",
        "-9",
        "--ns",
        (nodes.folder / f"{node}.host").read_text().strip(),
        "--nslist",
        "net",
        "--uid",
        UID,
    )
    time.sleep(float(os.environ.get("TOPODASK_TEST_OUTAGE", 35)))
    nodes.as_root("sh", "-c", "slurmctld </dev/null >/dev/null 2>&1")
    yield


@pytest.mark.parametrize(
    "fault", [lose_a_node, cut_off_a_node_and_heal_it, preempt_a_job, suspend_a_job, restart_the_controller]
)
def test_a_build_survives(nodes, fault, until, tmp_path):
    """The fault strikes one of two workers while both are in the middle of a shard."""
    profile = nodes.profile({"dask": GATED}, minimum_jobs=2, maximum_jobs=2)
    driver = nodes.start(
        "topodask",
        "run",
        nodes.write("build.yaml", BUILD),
        "--out",
        "out",
        "--cluster",
        profile,
        GATE_AT="write",
    )
    stops = until(lambda: (len(found := nodes.stops()) == 2 and found) or driver.poll())
    assert driver.poll() is None, driver.output()
    job = stops[0]["job"]
    striking = fault(nodes, job, nodes.jobs()[job], until)
    next(striking)

    def let_go():
        for stop in nodes.stops():
            stop["note"].unlink(missing_ok=True)
        return driver.poll() is not None

    try:
        until(let_go)
    finally:
        list(striking)
    assert driver.returncode == 0, driver.output()
    assert_same_skies(nodes.work / "out", BUILD, tmp_path)
    until(lambda: not nodes.jobs() or time.sleep(0.5))


def test_losing_a_worker_of_xgboost_dask_fails_clearly_and_the_study_resumes(nodes, until):
    def start(out, rounds):
        model = {"backend": "xgboost.dask", "n_estimators": rounds, "max_depth": 2}
        study = BUILD | {"experiments": {"trees": {"models": {"xgboost": model}}}}
        return nodes.start(
            "topodask", "run", nodes.write("study.yaml", study), "--out", out, "--cluster", "default"
        )

    def training_jobs():
        logs = nodes.work.glob("state/default/cpu-*.log")
        return [log.stem.removeprefix("cpu-") for log in logs if "got rank" in log.read_text()]

    nodes.run("topodask", "cluster", "start", nodes.profile(minimum_jobs=2, maximum_jobs=2))
    nodes.run("python", "-c", "import topodask; topodask.connect('default').wait_for_workers(2)")
    try:
        driver = start("out", 10**6)
        until(lambda: len(training_jobs()) == 2 or driver.poll())
        nodes.as_root("scancel", "--signal=KILL", "--full", training_jobs()[0])
        assert driver.wait(timeout=200) == 1
        assert "xgboost.dask lost the worker at tls://10.77.0.1" in driver.output()

        resumed = start("out", 20)
        assert resumed.wait(timeout=300) == 0, resumed.output()
        assert "reused   simulate skies" in resumed.output()
    finally:
        nodes.run("topodask", "cluster", "stop")
    (trees,) = json.loads((nodes.work / "out/results.json").read_bytes())["experiments"]
    skies = td.open_dataset(nodes.work / "out/datasets/skies")
    alone = td.train(skies, "xgboost", n_estimators=20, max_depth=2, seed=1).scores
    assert trees["models"][0]["scores"]["log_loss"] == pytest.approx(alone.log_loss, abs=0.005)
