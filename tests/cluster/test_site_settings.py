"""A site's settings for dask-jobqueue, against what dask-jobqueue itself makes of them."""

import os
import shlex
import subprocess
import sys
import warnings

import dask
import pytest
import yaml

import topodask as td
from topodask.cluster import network, slurm
from topodask.cluster.folder import ClusterFolder
from topodask.cluster.profile import load_profile
from topodask.cluster.scripts import _job_class, driver_script, worker_script

SITE = """
distributed:
  worker: {memory: {target: false}}
temporary-directory: null
jobqueue:
  pbs: {queue: other, resource-spec: select=1}
  slurm:
    name: dask-hpc
    cores: 16
    memory: 100GB
    processes: null
    queue: compute
    project: 1234
    walltime: "01:30:00"
    interface: ib0
    death-timeout: 90
    local-directory: $TMPDIR/dask of $USER
    log-directory: ${SCRATCH}/logs
    shared-temp-directory: ~/keys
    python: apptainer exec $IMAGE python
    job-extra: ["--qos=normal", "-C haswell"]
    job-extra-directives: []
    env-extra: ["export MODULE=loaded"]
    header-skip: ["--mem"]
    extra: ["--lifetime", "85m"]
    n-workers: 0
    scheduler-options: {interface: lo, dashboard_address: ":8790"}
  big:
    cores: "16"
    memory: 1TB
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    (tmp_path / "jobqueue.yaml").write_text(SITE)
    return tmp_path / "jobqueue.yaml"


def script_of(profile):
    return worker_script(profile.slurm, ClusterFolder.named("a"), "cpu", "tls://login:1")


def dasks_config():
    merged = dask.config.merge({"jobqueue": dask.config.get("jobqueue", {})}, yaml.safe_load(SITE))
    return dask.config.set({"jobqueue": merged["jobqueue"]})


@pytest.fixture(params=["as the profile", "by its path", "from Dask's configuration"])
def profile(request, file):
    if request.param == "as the profile":
        return load_profile(file)
    if request.param == "by its path":
        file.with_name("mine.yaml").write_text("jobqueue: jobqueue.yaml")
        return load_profile(file.with_name("mine.yaml"))
    _job_class()
    with dasks_config():
        return load_profile("jobqueue")


def test_the_job_is_the_one_that_dask_jobqueue_would_ask_for(profile, tmp_path):
    _job_class()  # its import adds the defaults
    with dasks_config(), warnings.catch_warnings(action="ignore"):
        theirs = _job_class()("tls://login:1", name="a", log_directory=str(tmp_path))
    ours = script_of(profile)
    expected = [line for line in theirs.job_header.splitlines() if line.split()[1] not in ("-J", "-o", "-e")]
    assert len(expected) == 7
    assert set(expected) <= set(ours.splitlines())
    assert "--mem=" not in ours
    assert slurm.directives(ours)[-1].startswith("--job-name=dask-hpc-")
    assert f"--output={tmp_path}/logs/cpu-%j.log" in slurm.directives(ours)
    assert (profile.slurm.processes, profile.slurm.threads) == (
        theirs.worker_processes,
        theirs.worker_process_threads,
    )
    for words in (
        "--death-timeout 90",
        "--lifetime 85m",
        "--interface ib0",
        f"--memory-limit {theirs.worker_process_memory}",
    ):
        assert words in ours


def test_the_node_expands_the_variables(profile, tmp_path):
    (program := tmp_path / "apptainer").write_text('#!/bin/sh\nprintf "%s\\n" "$MODULE" "$@"')
    program.chmod(0o700)
    node = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": tmp_path, "USER": "ada", "IMAGE": "a.sif"}
    words = subprocess.check_output(["bash"], input=script_of(profile), env=node, text=True).splitlines()
    assert words[:4] == ["loaded", "exec", "a.sif", "python"]
    assert words[words.index("--local-directory") + 1] == f"{tmp_path}/dask of ada"


def test_the_driver_has_the_sites_account_and_not_its_container(profile, tmp_path):
    script = driver_script(profile.driver, ClusterFolder.named("a"), tmp_path, [], [])
    assert "-p compute -A 1234 -n 1 --cpus-per-task=1" in shlex.join(slurm.directives(script))
    assert "apptainer" not in script


def test_the_scheduler_has_its_own_interface_except_on_a_node_that_lacks_it(profile, monkeypatch):
    assert network.scheduler_place(profile.slurm) == {"host": "127.0.0.1", "port": 0}
    assert network.dashboard_port(profile.slurm, 8787) == 8790
    profile.slurm.interface, profile.slurm.scheduler_options = "lo", {"interface": "login-only"}
    with pytest.raises(td.TopodaskError, match=r"has no interface login-only .* of .*lo"):
        network.scheduler_place(profile.slurm)
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert network.scheduler_place(profile.slurm)["host"] == "127.0.0.1"


def test_a_profile_overrides_the_site_and_chooses_its_section(file):
    mine = file.with_name("mine.yaml")
    mine.write_text("jobqueue: jobqueue.yaml\nslurm: {cores: 2, account: mine}\ngpu: {partition: g}")
    profile = load_profile(mine)
    assert (profile.slurm.processes, profile.slurm.account, profile.slurm.partition) == (2, "mine", "compute")
    assert (profile.gpu.account, profile.gpu.job_extra_directives[0]) == ("mine", "--qos=normal")
    assert profile.dask["distributed.worker.memory.target"] is False
    mine.write_text("jobqueue: jobqueue.yaml\nslurm: {config_name: big}")
    big = load_profile(mine).slurm
    assert (big.memory, big.partition, big.processes) == (10**12, None, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jobqueue: absent.yaml", "absent.yaml: No such file"),
        ("jobqueue: mine.yaml", "jobqueue must hold a section"),
        ("jobqueue: {pbs: {cores: 1}}", "config_name: unknown 'slurm'; allowed: pbs"),
        ("jobqueue: {slurm: {queue: a}}", "slurm.cores is missing"),
        ("slurm: {cores: 1, memory: 1GB, log_directory: $ABSENT/a}", "'ABSENT' is not set here"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(td.InputError, match=message):
        load_profile(tmp_path / "mine.yaml")


def test_ctrl_c_keeps_its_meaning():
    program = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from topodask.cluster import folder, profile, scripts
options = profile.load_profile("slurm").slurm
scripts.worker_script(options, folder.ClusterFolder.named("a"), "cpu", "tls://a:1")
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.slurm
def test_settings_made_in_python_reach_the_jobs(site):
    settings = {"cores": 1, "memory": "3GB", "queue": "unlisted", "interface": "lo"}
    with (
        dask.config.set({f"jobqueue.slurm.{key}": value for key, value in settings.items()}),
        td.connect("jobqueue") as client,
    ):
        assert client.submit(os.getenv, "SLURM_JOB_PARTITION").result() == "unlisted"
