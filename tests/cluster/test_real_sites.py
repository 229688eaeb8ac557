"""What a site's SLURM may do: hide jobs, override scripts, fall silent, have several clusters."""

import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import topodask as td
from topodask.cli import main
from topodask.cluster import slurm
from topodask.cluster.folder import ClusterFolder
from topodask.cluster.jobs import OwnJobs

TIMED_OUT = 'echo "error: Socket timed out on send/recv operation" >&2; exit 1'


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """Put shell lines in front of one of SLURM's commands, which they know as $real."""
    (folder := tmp_path / "bin").mkdir()
    real = {name: shutil.which(name) for name in ("sbatch", "squeue", "scancel", "sinfo")}
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def wrap(name, lines):
        (folder / name).write_text(f'#!/bin/bash\nreal={real[name]}\n{lines}\nexec $real "$@"\n')
        (folder / name).chmod(0o700)

    return wrap


@pytest.mark.slurm
def test_the_users_variables_neither_hide_jobs_nor_override_the_profile(site, monkeypatch, until):
    variables = {"SQUEUE_PARTITION": "short", "SQUEUE_STATES": "PD", "SCANCEL_PARTITION": "short"}
    variables |= {
        "SBATCH_PARTITION": "short",
        "SBATCH_TIMELIMIT": "2",
        "SBATCH_JOB_NAME": "x",
        "SBATCH_WAIT": "1",
    }
    variables |= {"SBATCH_ACCOUNT": "by-default"}  # of which the profile says nothing
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        with td.connect(site.profile(partition="main")) as client:
            job = client.submit(os.getenv, "SLURM_JOB_ID").result()
    shown = site.call("scontrol", "show", "job", job)
    for fact in ("Partition=main", "TimeLimit=00:20:00", "Account=by-default"):
        assert fact in shown
    assert site.jobs(states="all") == [int(job)]
    until(lambda: not site.jobs())


@pytest.mark.slurm
def test_a_cluster_of_the_same_name_elsewhere_is_left_alone(site, topodask, monkeypatch, tmp_path):
    profile = site.profile()
    topodask("cluster", "start", profile)
    with td.connect("default") as client:
        job = client.submit(os.getenv, "SLURM_JOB_ID")
        assert site.jobs() in ([], [int(job.result())])
        with monkeypatch.context() as patch:
            patch.setenv("TOPODASK_STATE", str(tmp_path / "another state"))
            topodask("cluster", "start", profile)
            topodask("cluster", "stop")
        assert site.jobs() == [int(job.result())]


def test_a_job_on_another_cluster_is_looked_for_and_cancelled_there(wrap, tmp_path):
    wrap("sbatch", 'echo "7;far"; exit')
    row = "7|RUNNING|None|20:00|19:00|N/A|a-cpu"
    wrap("squeue", f'[[ "$*" != *--clusters=far* ]] || printf "CLUSTER: far\\n{row}\\n"; exit 0')
    wrap("scancel", f'echo "$*" >>{tmp_path}/cancelled; exit')
    for directive in ("#SBATCH --clusters=far\n", "#SBATCH -M near,far\n", ""):
        jobs = OwnJobs(tmp_path / f"{len(directive)}.json")
        assert jobs.submit(f"#!/bin/sh\n{directive}#SBATCH --job-name=a-cpu\n") == ("7", "far")
        jobs.cancel()
    assert (tmp_path / "cancelled").read_text().splitlines() == ["--quiet --clusters=far 7"] * 3


@pytest.mark.slurm
def test_a_silent_controller_costs_only_time(site, wrap, tmp_path, until, state, capfd):
    away, tries = tmp_path / "away", tmp_path / "tries"
    away.touch()
    for name in ("squeue", "scancel", "sinfo"):
        wrap(name, f"[ ! -e {away} ] || {{ {TIMED_OUT}; }}")
    # The job is queued, but its number is lost.
    wrap("sbatch", f'[ ! -e {away} ] || {{ $real --hold "$@"; echo >>{tries}; {TIMED_OUT}; }}')
    with td.connect(site.profile()) as client:
        future = client.submit(abs, -1)
        until(lambda: len(tries.read_text()) > 6)  # twice as often as jobs may fail
        assert "Waiting for SLURM (error: Socket timed out" in capfd.readouterr().err
        away.unlink()
        assert future.result() == 1
        until(lambda: len(site.jobs()) == 1)
        away.touch()
    away.unlink()  # the close has failed nothing
    (folder,) = map(ClusterFolder, state.iterdir())
    assert not folder.keys.exists()
    until(lambda: not site.jobs())


@pytest.mark.slurm
def test_submit_waits_for_the_controller_and_queues_one_driver(site, wrap, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "_RETRY_SECONDS", 0)
    wrap("sbatch", f'[[ "$*" != *--parsable* ]] || {{ $real "$@"; {TIMED_OUT}; }}')
    Path("study.yaml").write_text("seed: 1\ndatasets: {a: {lmax: 4, n: 4, classes: {cover: E18}}}")
    profile = site.profile({"driver": {"partition": "main"}}, partition="main")
    done = CliRunner().invoke(
        main, ["submit", "study.yaml", "--out", "out", "--begin", "now+1hour", "--cluster", str(profile)]
    )
    assert "Waiting for SLURM's controller" in done.stderr
    assert site.jobs() == [int(done.stdout)]


@pytest.mark.slurm
def test_a_full_queue_is_waited_for(site, wrap, tmp_path, until):
    full, tries = tmp_path / "full", tmp_path / "tries"
    full.touch()
    refusal = 'echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1'
    wrap("sbatch", f"[ ! -e {full} ] || {{ echo >>{tries}; {refusal}; }}")
    with td.connect(site.profile()) as client:
        future = client.submit(abs, -1)
        until(lambda: len(tries.read_text()) > 4)
        full.unlink()
        assert future.result() == 1


@pytest.mark.parametrize(
    ("reason", "is_hopeless"),
    [
        *(
            (reason, True)
            for reason in ("PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "AssocMaxMemPerNode")
        ),
        *(
            (reason, False)
            for reason in ("Resources", "QOSMaxJobsPerUserLimit", "PartitionDown", "AssocGrpCpuLimit")
        ),
    ],
)
def test_which_waits_never_end(reason, is_hopeless):
    assert slurm.QueuedJob(slurm.JobId("1"), "PENDING", reason, 1, 1, "", "").can_never_start == is_hopeless
