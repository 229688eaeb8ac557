"""`topodask cluster check`. tests/cluster/test_nodes.py runs it on several nodes."""

import re

import pytest


def verdicts(output):
    return dict(pair[::-1] for pair in re.findall(r"^(ok|note|FAILED) +(.*?): ", output, re.MULTILINE))


def test_a_local_profile(topodask, tmp_path):
    (tmp_path / "one.yaml").write_text("local: {workers: 1}\ndashboard_port: 0")
    found = verdicts(topodask("cluster", "check", "one.yaml").stdout)
    assert {
        found[f"local {subject}"] for subject in ("environment", "cache", "locks", "TLS", "route back")
    } == {"ok"}
    assert {path.name for path in tmp_path.glob(".*")} == set()


@pytest.mark.slurm
def test_each_pool_gets_one_job_and_each_fault_its_remedy(site, topodask, state):
    profile = site.profile({"gpu": {"python": "/absent/python"}, "large": {"memory": "900TB"}})
    done = topodask("cluster", "check", profile, check=False)
    found = verdicts(done.stdout)
    assert (done.returncode, done.stderr) == (1, "Error: 1 check(s) failed\n"), done.stdout
    assert {subject: verdict for subject, verdict in found.items() if verdict != "ok"} == {
        "gpu environment": "FAILED",
        "large job": "note",
    }
    assert {"cpu state folder", "cpu locks", "cpu route", "cpu TLS", "driver's job"} < found.keys()
    assert re.search(r"/absent/python: No such file.*Point `python` at", done.stdout)
    assert [len(site.jobs(pool, states="all")) for pool in ("cpu", "gpu")] == [1, 1]
    assert not site.jobs()
    assert not list(state.glob("*/keys"))


@pytest.mark.slurm
def test_a_job_that_waits_too_long_is_cancelled(site, topodask):
    done = topodask(
        "cluster", "check", site.profile(job_extra_directives=["--hold"]), "--wait", 1, check=False
    )
    assert re.search(r"FAILED  cpu job: it is still pending .JobHeld.*longer --wait", done.stdout)
    assert not site.jobs()
