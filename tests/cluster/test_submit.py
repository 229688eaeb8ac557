import json
import shlex

import pytest
import yaml
from click.testing import CliRunner

import topodask as td
from topodask.cli import main
from topodask.cluster.folder import ClusterFolder
from topodask.cluster.slurm import directives


@pytest.fixture
def study(tmp_path):
    path = tmp_path / "my study's.yaml"
    path.write_text(
        yaml.safe_dump({"seed": 1, "datasets": {"skies": {"lmax": 4, "n": 10, "classes": {"cover": "E18"}}}})
    )
    return path


def call(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_a_dry_run_prints_the_script_and_touches_nothing(study, out):
    script = call(
        "submit", study, "--out", out, "--begin", "now+2hours", "--after", 7, "--after", 8, "--dry-run"
    )
    assert script.exit_code == 0, script.output
    lines = script.stdout.splitlines()
    for directive in ("--begin='now+2hours'", "--dependency=afterok:7:8", "--requeue", "--signal=B:USR1@300"):
        assert f"#SBATCH {directive}" in lines
    words = shlex.split(next(line for line in lines if " -m topodask run " in line))
    assert words[words.index("run") + 1 :][:3] == [str(study), "--out", str(out)]
    assert not out.exists()
    # The workers' scripts follow, where neither sbatch nor the shell would heed them.
    workers = [number for number, line in enumerate(lines) if "dask_worker tls://SCHEDULER" in line]
    assert len(workers) == 2
    assert lines.index("exit") < min(workers)
    assert "--no-requeue" not in directives(script.stdout)


@pytest.mark.parametrize(("option", "value"), [("--begin", "now\n#SBATCH --hold"), ("--after", "last")])
def test_a_bad_option_is_refused(study, out, option, value):
    result = call("submit", study, "--out", out, option, value, "--dry-run")
    assert result.exit_code == 1
    assert result.stderr.startswith(f"Error: {option} must be")


@pytest.mark.slurm
def test_a_wrong_partition_for_the_workers_shows_at_submission(site, study, out):
    profile = site.profile({"driver": {"partition": "main"}}, partition="nowhere")
    result = call("submit", study, "--out", out, "--cluster", profile)
    assert result.exit_code == 1
    assert "invalid partition specified: nowhere" in result.stderr
    assert not site.jobs(states="all")
    assert not out.exists()


@pytest.mark.slurm
def test_scheduled_studies_share_a_lasting_cluster(site, study, out, tmp_path, topodask, until):
    topodask("cluster", "start", site.profile(), "--name", name := f"shared-{id(site)}")
    options = ("--cluster", name)
    first = int(call("submit", study, "--out", out, *options, "--begin", "now+1hour").stdout)
    second = int(
        call("submit", study, "--out", tmp_path / "next", *options, "--after", first, "--priority", 3).stdout
    )
    assert f"job {first} is queued" in call("submit", study, "--out", out, *options).stderr
    until(lambda: f"job {first}, waiting (BeginTime)" in call("status", out).stdout)
    until(lambda: f"job {second}, waiting (Dependency)" in call("status", tmp_path / "next").stdout)

    site.call("scontrol", "update", f"job={first}", "StartTime=now")
    with td.connect(name) as notebook:
        assert notebook.submit(abs, -1).result() == 1
        until(lambda: not site.jobs("driver", states="PENDING,RUNNING,COMPLETING"))
    assert site.jobs("driver", states="COMPLETED") == [first, second]
    assert (out / "report.html").exists()
    assert (tmp_path / "next" / "report.html").exists()
    assert str(out / "logs" / f"driver-{first}.log") in call("status", out).stdout

    assert "Stopped" in call("cluster", "stop", "--name", name).stdout
    assert not site.jobs()


@pytest.mark.slurm
@pytest.mark.slow  # the next job waits out the lease of the lock
def test_a_search_that_is_cancelled_goes_on_in_the_next_job(site, out, tmp_path, until):
    sky = td.export(
        td.simulate({"cover": td.manifold("E18")}, n=1, lmax=4, seed=1), tmp_path / "sky.fits", nside=8
    )
    words = ["submit", "search", sky, "--lmax", 4, "--prior", "E17", "--draws", 320, "--out", out]
    words += ["--cluster", site.profile()]
    journal = out / "journal.jsonl"
    assert call(*words).exit_code == 0
    until(lambda: journal.exists() and journal.read_text().count("\n"))
    call("cancel", out)
    earlier = journal.read_text()
    assert "Report" not in call("status", out).stdout

    job = int(call(*words).stdout)
    until(lambda: job in site.jobs("driver", states="COMPLETED"))
    assert journal.read_text().startswith(earlier)
    assert "finished. Report" in call("status", out).stdout
    assert "E17 320" in call("status", out).stdout


@pytest.mark.slurm
@pytest.mark.slow
def test_the_shards_of_circles_run_as_jobs(site, out, tmp_path, until):
    skies = td.simulate({"slab": td.manifold("E16", L=0.12, twist=100)}, n=1, lmax=24, seed=1)
    sky = td.export(skies, tmp_path / "sky.fits", nside=16)
    words = ["submit", "circles", sky, "--lmax", 24, "--motions", "back-to-back", "--out", out, "--pdf"]
    job = int(call(*words, "--cluster", site.profile()).stdout)
    until(lambda: job in site.jobs("driver", states="COMPLETED"))
    assert "Shards:    6 of the sky" in call("status", out).stdout
    best = json.loads((out / "results.json").read_text())["candidates"][0]
    assert (best["distance"], best["twist"]) == pytest.approx((0.12, 1.745), abs=0.03)
    assert (out / "figures" / "circles.pdf").exists()


@pytest.mark.slurm
def test_cancel_leaves_no_job_and_no_key(site, study, out, until):
    profile = site.profile({"driver": {"job_extra_directives": []}}, job_extra_directives=["--hold"])
    job = int(call("submit", study, "--out", out, "--cluster", profile).stdout)
    until(lambda: site.jobs("cpu"))
    status = call("status", out).stdout
    assert f"job {job}, running" in status
    assert "1 waiting (JobHeld" in status
    assert "ssh -N -L" in status

    assert call("cancel", out).stdout == "Cancelled 2 job(s).\n"
    assert not site.jobs()
    assert not ClusterFolder.of_study(out).keys.exists()
    assert "no job" in call("status", out).stdout
