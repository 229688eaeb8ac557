"""A private state folder for every test, and what the tests on SLURM share."""

import os
import shutil
import subprocess
import sys
import time

import pytest
import yaml

from topodask.cluster.folder import ClusterFolder, state_folder
from topodask.cluster.service import stop

# Quotes, spaces, a shell's variable and command, and SLURM's own pattern: all must stay text.
AWKWARD = """it's "é" $HOME $(false) %j #1"""


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPODASK_STATE", str(tmp_path / f"state {AWKWARD}"))
    yield state_folder()
    for path in state_folder().glob("*"):
        stop(ClusterFolder(path))


@pytest.fixture
def out(tmp_path):
    return tmp_path / f"out {AWKWARD}"


@pytest.fixture(scope="session")
def until():
    def until(condition, timeout=240):
        """Wait for something true and return it. The timeout allows for a machine under heavy load."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.05)
        return value

    return until


@pytest.fixture
def topodask(tmp_path):
    """Run the command as a user would; with `wait=False`, return its process."""
    started = []

    def run(*arguments, wait=True, check=True, prefix=()):
        command = [*prefix, sys.executable, "-m", "topodask", *map(str, arguments)]
        if not wait:
            log = tmp_path / f"command-{len(started)}.log"
            with log.open("w") as file:
                started.append(subprocess.Popen(command, cwd=tmp_path, stdout=file, stderr=file))
            started[-1].output = log.read_text
            return started[-1]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    yield run
    for process in started:
        process.kill()
        process.wait()


class Site:
    """The tests' SLURM as one test sees it: only jobs started from the test's folder count."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = ()  # what enters the network namespace in which SLURM runs

    def profile(self, sections=None, **slurm):
        quick = {"interface": "lo", "poll_interval": "1s", "death_timeout": "200s", "maximum_jobs": 1}
        content = {"slurm": {"cores": 1, "memory": "3GB", "walltime": "20"} | quick | slurm}
        path = self.folder / f"profile {AWKWARD}.yaml"
        path.write_text(yaml.safe_dump(content | {"dashboard_port": 0} | (sections or {})))
        return path

    def call(self, *command):
        command = [*self.prefix, *map(str, command)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def jobs(self, role="", states="PENDING,RUNNING"):
        table = self.call("squeue", "--noheader", f"--states={states}", "--format=%i|%j|%Z")
        rows = (line.split("|", 2) for line in table.splitlines())
        return sorted(int(id) for id, name, cwd in rows if name.endswith(role) and cwd == str(self.folder))


@pytest.fixture
def site(tmp_path, monkeypatch):
    # Only a SLURM made for the purpose: these tests kill processes and change jobs.
    if not (os.environ.get("TOPODASK_TEST_SLURM") and shutil.which("sbatch")):
        pytest.skip("no SLURM for tests; docs/clusters.md says how to start one")
    monkeypatch.setenv("SLURM_CONF", os.environ["TOPODASK_TEST_SLURM"] + "/slurm.conf")
    monkeypatch.chdir(tmp_path)
    site = Site(tmp_path.resolve())
    yield site
    for role in ("driver", ""):
        if jobs := site.jobs(role):
            site.call("scancel", "--quiet", *jobs)
    for path in state_folder().glob("*"):
        stop(ClusterFolder(path))
