"""The pools of jobs, on a real SLURM."""

import os
import re
import time
from pathlib import Path

import psutil
import pytest

import topodask as td

pytestmark = pytest.mark.slurm


def test_pools_follow_their_work(site, until, state):
    def report():
        import threadpoolctl

        family = (psutil.Process(), psutil.Process().parent())
        hosts = {each.laddr.ip for one in family for each in one.net_connections() if each.status == "LISTEN"}
        seen = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        budget = {int(os.environ[name]) for name in ("NUMBA_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")}
        return int(os.environ["SLURM_JOB_ID"]), hosts, seen, budget

    profile = site.profile({"gpu": {"cores": 3}}, cores=2, idle_timeout="1s", maximum_jobs=3)
    with td.connect(profile) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        assert not site.jobs()

        on_cpu = client.submit(report)
        job, *rest = on_cpu.result()
        assert rest == [{"127.0.0.1"}, {1}, {1}]
        assert (site.jobs("cpu"), site.jobs("gpu", states="all")) == ([job], [])

        on_gpu = client.submit(report, resources={"GPU": 1}, pure=False)
        gpu_job, _, _, budget = on_gpu.result()
        assert budget == {3}
        assert "gpu:1" in site.call("scontrol", "show", "job", gpu_job)
        # The GPU job leaves although its result is still held, and the result moves to the CPU job.
        until(lambda: not site.jobs("gpu"))
        assert on_gpu.result()[0] == gpu_job

        del on_cpu, on_gpu
        until(lambda: not site.jobs())
    assert not list(state.glob("*/keys"))


def test_a_long_wait_in_the_queue_is_no_error(site, until, capfd):
    profile = site.profile(job_extra_directives=["--hold"], death_timeout="8s")
    with td.connect(profile) as client:
        future = client.submit(abs, -1)
        until(lambda: re.search(r"Waiting in SLURM's queue .*JobHeld", capfd.readouterr().err))
        assert future.status == "pending"
        assert len(site.jobs(states="all")) == 1  # longer than death_timeout, and still the first job
    assert not site.jobs()


def test_a_wrong_partition(site):
    with pytest.raises(td.TopodaskError, match=r"invalid partition.*Log: ") as raised:
        td.connect(site.profile(partition="nowhere"))
    assert "nowhere" in Path(str(raised.value).split("Log: ")[1]).read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"python": "./absent"}, "ended before a worker connected.*No such file"),
        ({"prologue": ["exec sleep 600"], "death_timeout": "1s"}, "ran for 1 s and no worker connected"),
        ({"memory": "900TB"}, "SLURM refused the job.*not available"),
    ],
)
def test_workers_that_never_connect(site, options, cause):
    with td.connect(site.profile(**options)) as client:
        with pytest.raises(td.TopodaskError, match=f"no CPU worker could be started.*{cause}") as raised:
            client.submit(abs, -1).result()
        assert not site.jobs()
    assert Path(str(raised.value).split("Log: ")[1]).is_file()


@pytest.mark.slow
def test_a_task_longer_than_the_walltime_fails_and_says_so(site):
    profile = site.profile(walltime="1", maximum_restarts=0)
    with td.connect(profile) as client, pytest.raises(td.TopodaskError, match="sleep outlasted the walltime"):
        client.submit(time.sleep, 1000).result()
