"""Faults on a real SLURM.

Each strikes once in a Cholesky class and once in a mode-sum class, in the middle of writing a shard. The
skies must equal an undisturbed run's, and no finished shard may be computed again.
"""

import json
import math
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml

import topodask as td
from topodask.cluster.folder import ClusterFolder

pytestmark = pytest.mark.slurm

CLASSES = {method: {"manifold": "E1", "L": 0.1, "method": method} for method in ("cholesky", "modes")}
STUDY = {"seed": 1, "datasets": {"skies": {"lmax": 4, "n": 2100, "classes": CLASSES}}}  # three shards a class
SKIES = "datasets/skies"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """A function, so that nothing is computed where the tests are skipped."""
    out = tmp_path_factory.mktemp("undisturbed")

    def folder():
        if not (out / "report.html").exists():
            td.run(STUDY, out, quiet=True)
        return out

    return folder


class Build:
    """A study whose workers stop at every write, or in every training task, until they are let go."""

    def __init__(self, site, out, topodask, until, undisturbed):
        self.site, self.out, self.topodask, self.until = site, out, topodask, until
        self.undisturbed = undisturbed()
        self.gate = Path(os.environ["GATE"])
        self.study = site.folder / "a study.yaml"
        self.study.write_text(yaml.safe_dump(STUDY))
        self.finished = {}  # the shards that were finished at a fault, and their count in `computed` then

    def profile(self, sections=None, dask=None, **slurm):
        preload = {"distributed.worker.preload": [str(Path(__file__).with_name("gate.py"))]}
        return self.site.profile({"dask": preload | (dask or {})} | (sections or {}), **slurm)

    def start(self, profile, **options):
        return self.topodask(
            "run", self.study, "--out", self.out, "--cluster", profile, wait=False, **options
        )

    def computed(self):
        return Counter((self.gate / "computed").read_text().split())

    def disturb(self, fault, has_ended, *, after=1):
        """Let the workers go on, but strike each label once, after `after` stops. Return the labels."""
        passed, struck = Counter(), []
        while (note := self.until(lambda: next(self.gate.glob("*.json"), None) or has_ended())) is not True:
            stop = json.loads(note.read_text()) | {"note": note}
            if passed[stop["label"]] >= after and stop["label"] not in struck:
                struck.append(stop["label"])
                for shard in (self.out / SKIES).glob("*.nc") if "file" in stop else ():
                    self.finished.setdefault(shard.name, self.computed()[shard.name])
                fault(stop)
            passed[stop["label"]] += 1
            note.unlink(missing_ok=True)
        return sorted(struck)

    def survives(self, fault, profile, **options):
        driver = self.start(profile, **options)
        assert self.disturb(fault, lambda: driver.poll() is not None) == list(CLASSES), driver.output()
        assert driver.returncode == 0, driver.output()
        self.check()

    def check(self):
        ours, theirs = td.open_dataset(self.out / SKIES), td.open_dataset(self.undisturbed / SKIES)
        np.testing.assert_array_equal(ours["parent"], theirs["parent"])
        np.testing.assert_allclose(
            ours["alm"], theirs["alm"], rtol=0, atol=1e-5 * float(abs(theirs["alm"]).max())
        )
        assert len(self.finished) >= 2
        assert {file: self.computed()[file] for file in self.finished} == self.finished
        assert not list((self.out / SKIES).glob(".*.partial"))
        self.check_nothing_is_left()

    def check_nothing_is_left(self):
        self.until(lambda: not self.site.jobs())
        self.until(lambda: not ClusterFolder.of_study(self.out).keys.exists())


@pytest.fixture
def build(site, out, topodask, until, undisturbed, monkeypatch):
    (site.folder / "gate").mkdir()
    monkeypatch.setenv("GATE", str(site.folder / "gate"))
    monkeypatch.setenv("GATE_AT", "write")
    return Build(site, out, topodask, until, undisturbed)


def has_died(pid):
    stat = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return not stat or stat.startswith("Z")


def kill(stop):
    os.kill(stop["pid"], signal.SIGKILL)


def test_scancel_of_a_worker_job(build, site, until):
    def scancel(stop):
        site.call("scancel", stop["job"])
        until(lambda: has_died(stop["pid"]))

    build.survives(scancel, build.profile())


def test_kill_of_a_worker(build):
    build.survives(kill, build.profile())


class Rerun:
    """A run that is started again after each fault."""

    def __init__(self, build):
        self.build, self.profile = build, build.profile()
        self.driver = build.start(self.profile)

    def failed(self):
        """Wait for the run to fail and clean up after itself. Return its last line."""
        assert self.driver.wait(timeout=300) != 0
        self.build.check_nothing_is_left()
        return self.driver.output().strip().splitlines()[-1]

    def resumes_after(self, fault):
        def strike(stop):
            fault(stop)
            self.build.until(lambda: has_died(stop["pid"]))
            for note in self.build.gate.glob("*.json"):
                note.unlink()
            self.driver = self.build.start(self.profile)

        struck = self.build.disturb(strike, lambda: self.driver.poll() is not None)
        assert (struck, self.driver.returncode) == (list(CLASSES), 0), self.driver.output()
        self.build.check()


def test_kill_of_the_driver_and_a_second_run_on_its_folder(build, topodask):
    def kill_driver(stop):
        second = topodask("run", build.study, "--out", build.out, "--cluster", run.profile, check=False)
        assert second.returncode == 1
        assert "in use by another run" in second.stderr
        assert build.site.jobs() == [int(stop["job"])]
        run.driver.kill()
        run.failed()

    (run := Rerun(build)).resumes_after(kill_driver)


def test_kill_of_the_scheduler(build):
    def kill_scheduler(stop):
        kill(ClusterFolder.of_study(build.out).contact())
        assert run.failed().startswith(
            "Error: the scheduler stopped or was lost; run again to resume. Logs: "
        )
        assert "Traceback" not in run.driver.output()

    (run := Rerun(build)).resumes_after(kill_scheduler)


@pytest.fixture
def small_disk(site):
    disk = site.folder / "disk"
    disk.mkdir()
    site.call("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk)
    yield disk
    site.call("umount", "--lazy", disk)


def test_a_full_disk(small_disk, build):
    def fill(stop):
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler", "bs=4k"], capture_output=True)
        build.disturb(None, lambda: run.driver.poll() is not None, after=math.inf)
        assert "No space left on device" in run.failed()
        with pytest.raises(td.TopodaskError, match="unfinished"):
            td.open_dataset(build.out / SKIES)
        (small_disk / "filler").unlink()

    build.out = small_disk / "out"
    (run := Rerun(build)).resumes_after(fill)


def test_truncated_and_altered_shards(build):
    shutil.copytree(build.undisturbed, build.out)
    files = sorted((build.out / SKIES).glob("*.nc"))
    truncated, altered = files[::3], files[1::3]  # one of each class
    for file in truncated:
        os.truncate(file, file.stat().st_size // 2)
    for file in altered:
        content = bytearray(file.read_bytes())
        content[-1000] ^= 1
        file.write_bytes(content)
    with pytest.raises(td.TopodaskError) as raised:
        td.open_dataset(build.out / SKIES)
    assert all(file.name in str(raised.value) for file in truncated + altered)

    build.finished = {file.name: 0 for file in files[2::3]}
    driver = build.start(build.profile())
    assert build.disturb(lambda stop: None, lambda: driver.poll() is not None) == list(CLASSES)
    assert driver.returncode == 0, driver.output()
    build.check()


def test_kill_of_a_worker_in_training(build, monkeypatch, tmp_path):
    monkeypatch.setenv("GATE_AT", "training")
    models = {"forest": {"n_estimators": 8}, "xgboost": {"n_estimators": 5}}
    study = STUDY | {"experiments": {"trees": {"models": models}}}
    build.study.write_text(yaml.safe_dump(study))
    for out in (build.out, tmp_path / "expected"):
        shutil.copytree(build.undisturbed, out)

    driver = build.start(build.profile())
    assert build.disturb(kill, lambda: driver.poll() is not None, after=0) == list(models), driver.output()
    assert driver.returncode == 0, driver.output()
    td.run(study, tmp_path / "expected", quiet=True)

    def numbers(out):
        (experiment,) = json.loads((out / "results.json").read_bytes())["experiments"]
        return [(model["scores"]["confusion"], model["scores"]["log_loss"]) for model in experiment["models"]]

    for (confusion, loss), expected in zip(numbers(build.out), numbers(tmp_path / "expected"), strict=True):
        assert (confusion, pytest.approx(loss)) == expected
    build.check_nothing_is_left()


@pytest.mark.slow
def test_the_walltime_of_a_worker(build, site, until):
    def outlast(stop):
        until(lambda: has_died(stop["pid"]))
        until(lambda: int(stop["job"]) not in site.jobs(states="RUNNING,COMPLETING"))

    build.survives(outlast, build.profile(walltime="1"))
    # Each job's successor was queued while it still ran, and the job left before SLURM had to end it.
    log = ClusterFolder.of_study(build.out).log.read_text()
    first, second, *_ = site.jobs(states="all")
    assert log.index(f"Submitted cpu job {second}") < log.index(f"Releasing cpu job {first}")
    assert not site.jobs(states="TIMEOUT")


@pytest.mark.slow
def test_the_walltime_of_the_driver(build, site, topodask, until):
    profile = build.profile({"driver": {"walltime": "20"}})
    job = int(topodask("submit", build.study, "--out", build.out, "--cluster", profile).stdout)

    def reach_the_walltime(stop):
        site.call("scontrol", "update", f"job={job}", "EndTime=now+4minutes")  # within the five of notice
        until(lambda: site.jobs(states="PENDING") == [job] and not site.jobs("cpu"))
        until(lambda: has_died(stop["pid"]))
        # SLURM makes a requeued job wait for two minutes, and refuses one that starts in the same second.
        site.call("scontrol", "update", f"job={job}", "TimeLimit=20", "StartTime=now+5")

    ended = lambda: job in site.jobs(states="COMPLETED,FAILED,TIMEOUT,CANCELLED")  # noqa: E731
    assert build.disturb(reach_the_walltime, ended) == list(CLASSES)
    assert site.jobs("driver", states="COMPLETED") == [job]
    assert "Restarts=2" in site.call("scontrol", "show", "job", job)
    build.check()


@pytest.fixture
def two_hosts(site, monkeypatch):
    """Two network namespaces joined by a link, with a SLURM of their own on the first one's loopback."""
    near, far = (f"topodask-{uuid.uuid4().hex[:8]}" for _ in range(2))
    script, folder = Path(__file__).parents[2] / ".ci" / "slurm", tempfile.mkdtemp()
    enter = ("nsenter", f"--net=/run/netns/{near}")
    try:
        for host in (near, far):
            site.call("ip", "netns", "add", host)
        site.call(
            "ip", "-n", near, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", far
        )
        for number, host in enumerate((near, far), 1):
            site.call("ip", "-n", host, "address", "add", f"10.0.0.{number}/24", "dev", "wire")
            for link in ("lo", "wire"):
                site.call("ip", "-n", host, "link", "set", link, "up")
        site.call(*enter, script, "start", folder)
        with monkeypatch.context() as patch:
            patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
            patch.setattr(site, "prefix", enter)
            yield enter, far
    finally:
        subprocess.run([*enter, script, "stop", folder], check=False)
        for host in (near, far):
            subprocess.run(["ip", "netns", "delete", host], check=False)
        shutil.rmtree(folder)


@pytest.mark.slow
def test_a_cut_link(two_hosts, build, site, until):
    enter, far = two_hosts

    def cut(stop):
        site.call("ip", "-n", far, "link", "set", "wire", "down")
        until(lambda: has_died(stop["pid"]))

    # Each job moves to the far host and mends the link.
    prologue = [f'[ -n "$FAR" ] || FAR=1 exec ip netns exec {far} bash "$0"', "ip link set wire up"]
    profile = build.profile(
        interface="wire", prologue=prologue, dask={"distributed.comm.timeouts.tcp": "12s"}
    )
    build.survives(cut, profile, prefix=enter)
    assert "tls://10.0.0.2:" in ClusterFolder.of_study(build.out).log.read_text()
