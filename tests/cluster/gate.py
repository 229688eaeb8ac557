"""A preload for workers, which stops them at chosen moments until the test lets them go on.

A worker that stops writes a JSON file to $GATE and waits for the test to remove it. So a fault strikes at
the same moment on a fast machine and on a slow one.
"""

import contextlib
import json
import os
import time
import uuid
from pathlib import Path

from dask.utils import key_split

GATE = Path(os.environ["GATE"])


def stop_at(**what):
    note = GATE / f"{uuid.uuid4().hex}.json"
    where = {"pid": os.getpid(), "job": os.environ["SLURM_JOB_ID"]}
    note.with_suffix(".new").write_text(json.dumps(what | where))
    note.with_suffix(".new").rename(note)
    while note.exists():
        time.sleep(0.02)


def stop_in_every_write(worker):
    from topodask.skies.store import shards

    write, atomic_path = shards.write, shards.atomic_path
    current = {}

    def counted_write(alm, folder, shard, index, rows, label, record):
        current.update(label=label, file=shard.file)
        with (GATE / "computed").open("a") as ledger:
            print(shard.file, file=ledger)
        return write(alm, folder, shard, index, rows, label, record)

    @contextlib.contextmanager
    def stopping_path(path):
        with atomic_path(path) as temporary:
            yield temporary
            if path.name == current["file"]:
                # The driver takes a moment to hear of the shards before this one, and to release their tasks.
                deadline = time.monotonic() + 60
                while time.monotonic() < deadline and "write-shard" in map(key_split, list(worker.data)):
                    time.sleep(0.02)
                stop_at(**current)

    shards.write, shards.atomic_path = counted_write, stopping_path


def stop_in_training(worker):
    from topodask.learn import trees
    from topodask.learn.training import forests

    def stopping(function, label):
        return lambda *arguments: stop_at(label=label) or function(*arguments)

    forests.grow_trees = stopping(forests.grow_trees, "forest")
    trees.booster_arrays = stopping(trees.booster_arrays, "xgboost")


def dask_setup(worker):
    {"write": stop_in_every_write, "training": stop_in_training}[os.environ["GATE_AT"]](worker)
