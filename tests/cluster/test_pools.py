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


@pytest.mark.parametrize(
    ("sections", "options", "cause"),
    [
        ({}, {"memory": "900TB"}, "CPU job: .*Memory specification can not be satisfied"),
        ({"gpu": {"gres": "gpu:absent:1"}}, {}, "GPU job: .*not available"),
        ({}, {"cores": 64}, r"CPU job: it can never start .PartitionConfig"),
        ({}, {"partition": "short"}, r"CPU job: it can never start .Partition(TimeLimit|Config)"),
    ],
)
def test_a_job_that_can_never_start_fails_at_once_with_slurms_reason(site, sections, options, cause):
    with pytest.raises(td.TopodaskError, match=cause):
        td.connect(site.profile(sections, **options))
    assert not site.jobs()


def test_a_training_past_a_workers_memory_gets_a_large_job(site):
    skies = td.simulate({"a": td.manifold("E1", L=0.1), "b": td.manifold("E18")}, n=400, lmax=20, seed=1)
    settings = {"n_estimators": 2, "max_bin": 2048, "max_depth": 10}
    with td.connect(site.profile({"large": {"memory": "60GB"}}, memory="2GB")) as client:
        assert client.submit(abs, -1).result() == 1
        assert not site.jobs("large", states="all")
        assert td.train(skies, "xgboost", **settings).scores.accuracy > 0.9
        assert len(site.jobs("large", states="all")) == 1


def test_a_large_job_that_cannot_start_fails_only_its_task(site):
    with td.connect(site.profile({"large": {"partition": "short"}})) as client:
        with pytest.raises(td.TopodaskError, match=r"no LARGE worker .* can never start .Partition"):
            client.submit(abs, -2, resources={"LARGE": 1}).result()
        assert not site.jobs("large")
        assert client.submit(abs, -1).result() == 1


def test_a_wrong_partition(site):
    with pytest.raises(td.TopodaskError, match=r"invalid partition.*Log: ") as raised:
        td.connect(site.profile(partition="nowhere"))
    assert "nowhere" in Path(str(raised.value).split("Log: ")[1]).read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"python": "./absent"}, "ended before a worker connected.*No such file"),
        ({"prologue": ["exec sleep 600"], "death_timeout": "1s"}, "ran for 1 s and no worker connected"),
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
