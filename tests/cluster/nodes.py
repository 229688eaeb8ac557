"""The login node and three compute nodes of `.ci/slurm start-site`, as its ordinary user meets them."""

import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import yaml

SCRIPT = Path(__file__).parents[2] / ".ci" / "slurm"
NODES = ("node1", "node2", "node3")
UID = 54321


class Nodes:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.started = []

    def admin(self, action, *arguments):
        command = [SCRIPT, action, self.folder, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True, timeout=300).stdout

    def as_root(self, *command, on="login"):
        return self.admin("root", on, *command)

    def new_folder(self, parent="home"):
        """A folder of the user's, in which the commands then run, with the clusters' state in it."""
        self.name = uuid.uuid4().hex[:8]
        self.work = self.folder / parent.replace("localflock", "disk") / self.name
        self.work_on_nodes = self.folder / parent / self.name
        for folder in (self.work, self.work / "gate"):
            folder.mkdir()
            os.chown(folder, UID, UID)
        shutil.copy(Path(__file__).with_name("gate.py"), self.work)
        return self.work

    def start(self, *command, on="login", **variables):
        """Start one of the user's commands. Its process has its `output`."""
        variables = {
            "TOPODASK_STATE": self.work_on_nodes / "state",
            "GATE": self.work_on_nodes / "gate",
        } | variables
        words = [
            "env",
            f"--chdir={self.work_on_nodes}",
            *(f"{name}={value}" for name, value in variables.items()),
        ]
        log = self.work / f"command-{len(self.started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [SCRIPT, "user", self.folder, on, *words, *map(str, command)], stdout=file, stderr=file
            )
        process.output = log.read_text
        self.started.append(process)
        return process

    def run(self, *command, check=True, **options):
        process = self.start(*command, **options)
        assert process.wait(timeout=800) == 0 or not check, process.output()
        return process.output()

    def write(self, name, content):
        (self.work / name).write_text(
            content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        )
        return name

    def profile(self, sections=None, **slurm):
        """One job fills a node. It names no interface, though each host's name points to loopback."""
        job = {"cores": 1, "job_cpu": 2, "memory": "4GB", "walltime": "30", "poll_interval": "1s"}
        job |= {"maximum_jobs": 3, "death_timeout": "200s", "partition": "unlisted"}
        return self.write("profile.yaml", {"slurm": job | slurm} | (sections or {}))

    def jobs(self, states="PENDING,RUNNING,SUSPENDED"):
        """This folder's jobs, and the node of each."""
        table = self.as_root("squeue", "--all", "--noheader", f"--states={states}", "--format=%i|%N|%Z")
        rows = (line.split("|") for line in table.splitlines())
        return {job: node for job, node, folder in rows if folder.endswith(self.name)}

    def stops(self):
        """The workers that wait at the gate, each with its `note`."""
        return [json.loads(note.read_text()) | {"note": note} for note in (self.work / "gate").glob("*.json")]

    def tidy(self):
        for process in self.started:
            process.kill()
            process.wait()
        self.started = []
        self.as_root("scancel", "--user=ada")
