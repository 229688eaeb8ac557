import os
import shlex
import subprocess
from pathlib import Path

import pytest

import topodask as td
from topodask.cluster.folder import ClusterFolder
from topodask.cluster.profile import SHIPPED, load_profile
from topodask.cluster.scripts import driver_script, worker_script
from topodask.cluster.settings import capacity
from topodask.cluster.slurm import seconds
from topodask.resources import Capacity
from topodask.study.folder import StudyFolder
from topodask.study.load import load_study
from topodask.study.workflow import stages_of

JOB = "slurm:\n  cores: 8\n  memory: 16GB\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "site.yaml").write_bytes(text.encode())
        return load_profile(tmp_path / "site.yaml")

    return load


def test_the_shipped_profiles():
    pools = {name: list(load_profile(name).pools) for name in SHIPPED}
    assert pools == {"local": [], "slurm": ["cpu", "large"], "slurm-gpu": ["cpu", "gpu", "large"]}


@pytest.mark.parametrize("name", ["slurm", "slurm-gpu"])
def test_the_paper_fits_the_shipped_profiles(name, tmp_path):
    sized = capacity(load_profile(name))
    costs = {stage.name: stage.cost() for stage in stages_of(load_study("paper"), StudyFolder(tmp_path))}
    on_cpus = {stage: cost for stage, cost in costs.items() if not (cost.wants_gpu and sized.gpu)}
    asked = {stage: sized.resources_for(stage, cost) for stage, cost in on_cpus.items()}
    assert (asked["train rotated: forest"], asked["train rotated: xgboost"]) == ({}, {"LARGE": 1})
    assert costs["train rotated: xgboost"].memory < 12e9


def test_gpu_and_driver_jobs_inherit_the_site(load):
    profile = load(JOB + "  processes: 2\n  partition: a\n  account: b\n  job_cpu: 9\ngpu:\n  queue: g\n")
    assert profile.gpu.jobqueue == {"queue": "g", "account": "b"}
    assert (profile.gpu.threads, profile.gpu.gres) == (8, "gpu:1")
    assert (profile.driver.jobqueue, profile.driver.cores) == ({"queue": "a", "account": "b"}, 1)
    assert capacity(profile) == Capacity(workers=32, threads=4, memory=8 * 10**9, gpu=True)


def test_names_and_times_need_no_quotes(load):
    jobqueue = load(JOB + "  walltime: 12:00:00\n  account: 0123\n  partition: no\n").slurm.jobqueue
    assert jobqueue == {"walltime": "12:00:00", "account": "0123", "queue": "no"}


def test_a_profile_as_people_save_it(load):
    clean = load(JOB + "  maximum_jobs: 100\n  job_script_prologue: [module load é]\n")
    typed = "\ufeffSLURM:\r\n  Cores: '8'\r\n  memory: 16 gb\r\n  maximum-jobs: 1e2\r\n"
    assert load(typed + "  prologue: module load é\r\n  account:\r\n") == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "  partiton: a", "did you mean 'partition'"),
        (JOB + "  walltime: 12h", "slurm.walltime must be a SLURM time"),
        (JOB + "  partition: a b", "slurm.partition may hold only"),
        (JOB + "  partition: a\n  queue: b", "'partition' is given twice"),
        (JOB + "  processes: 9", "slurm.processes must be a whole number from 1 to 8"),
        (JOB + "  minimum_jobs: 17", "slurm.minimum_jobs .* from 0 to 16"),
        (JOB + "  idle_timeout: -1", "slurm.idle_timeout must be a positive time"),
        (JOB + "  prologue:\n  - echo a: b", "slurm.prologue must be a list of lines"),
        (JOB + "  python: it's absent", "slurm.python is neither a file nor a command"),
        (JOB + "local:", "either a `local:` section or a `slurm:` section"),
        ("slurm:\n  cores: 8\n  memory: 16", "slurm.memory must be a size with its unit"),
        ("slurm:\n  cores: 8", "slurm.memory is missing"),
        ("local:\n  workers: 0", "local.workers must be a whole number of at least 1"),
        ("local:\ngpu:", "needs a `slurm:` section"),
        ("- slurm", "must hold `key: value` lines"),
    ],
)
def test_a_bad_profile_names_its_field(load, text, message):
    with pytest.raises(td.InputError, match=f"site.yaml: .*{message}"):
        load(text)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("slrum", "did you mean 'slurm'"),
        ("absent.yaml", "no file absent.yaml"),
        ("a.json", "no scheduler file"),
    ],
)
def test_an_unknown_cluster(cluster, message):
    with pytest.raises(td.TopodaskError, match=message):
        td.connect(cluster)


def test_times_are_read_as_the_manual_of_sbatch_says():
    expected = {"5": 300, "5:30": 330, "1:05:30": 3930, "2-3": 183600, "2-3:04": 183840, "2-3:04:05": 183845}
    assert {text: seconds(text) for text in expected} == expected


def test_the_shell_gives_a_worker_its_paths_as_text(load, out):
    out.mkdir()
    python = out / "python"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$DASK_CONFIG" "$@"\n')
    python.chmod(0o700)
    quoted = str(out).replace("'", "''")
    literal = quoted.replace("$", "$$")
    profile = load(JOB + f"  processes: 2\n  python: '{quoted}/python'\n  local_directory: '{literal}'\n")
    folder = ClusterFolder.named("a")
    script = worker_script(profile.slurm, folder, "cpu", "tls://node:1")

    shell = subprocess.run(
        ["bash"], input="SLURM_JOB_ID=7\n" + script, capture_output=True, text=True, check=True
    )
    settings, *arguments = shell.stdout.splitlines()
    assert Path(settings).parent == folder.path
    assert arguments[arguments.index("--local-directory") + 1] == str(out)
    assert "--name cpu-7 --nthreads 1" in shlex.join(arguments)
    assert "#SBATCH --cpus-per-task=8" in script


@pytest.mark.parametrize(
    ("python", "words"),
    [
        ("apptainer exec --nv /images/a.sif python", ["exec", "--nv", "/images/a.sif", "python"]),
        ('apptainer exec "$HOME/my image.sif" python', ["exec", "HOME/my image.sif", "python"]),
        ("apptainer", []),
        ("bin/apptainer", []),
        ("./bin/apptainer -u", ["-u"]),
        ("~/bin/apptainer", []),
        ("~/bin/apptainer -u", ["-u"]),
        ("my env/python", []),
        ("apptainer " + "x" * 300, ["x" * 300]),
    ],
)
def test_python_is_a_path_or_a_command_and_a_studys_names_stay_text(python, words, out, monkeypatch):
    for program in (out / "bin/apptainer", out / "my env/python"):
        program.parent.mkdir(parents=True)
        program.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        program.chmod(0o700)
    monkeypatch.setenv("HOME", str(out))
    monkeypatch.setenv("PATH", f"{out / 'bin'}:{os.environ['PATH']}")
    (out / "site.yaml").write_text(JOB + f"  python: '{python}'")
    profile, folder = load_profile(out / "site.yaml"), ClusterFolder.named("a")
    words = [word.replace("HOME", str(out)) for word in words]

    def arguments(script):
        return subprocess.check_output(["bash"], input=script, text=True).splitlines()

    worker = arguments(worker_script(profile.slurm, folder, "cpu", "tls://node:1"))
    assert worker[: len(words) + 3] == [*words, "-m", "distributed.cli.dask_worker", "tls://node:1"]
    driver = arguments(driver_script(profile.driver, folder, out, ["run", str(out)], []))
    run, sweep = ["-m", "topodask", "run", str(out)], ["-m", "topodask.cluster.folder", str(folder.path)]
    assert driver == [*words, *run, *words, *sweep]
