"""Run by test_workers.py inside a network namespace."""

import json
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import topodask as td


def boosting(dask_worker):
    return any(str(state.key).startswith("fn-") for state in dask_worker.state.executing) and os.getpid()


def main(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    stored = np.load(folder / "skies.npz")
    skies = td.as_skies(stored["alm"], stored["label"].tolist(), unit="uK").chunk(sample=100)
    (folder / "two.yaml").write_text("local: {workers: 2, threads: 1}")
    settings = {"n_estimators": 30, "max_bin": 32, "learning_rate": 0.3}
    with (
        td.connect(folder / "two.yaml") as client,
        ThreadPoolExecutor(1) as pool,
    ):
        for backend in ("default", "xgboost.dask"):
            td.train(skies, "xgboost", backend=backend, **settings).save(folder / backend)
        endless = pool.submit(td.train, skies, "xgboost", backend="xgboost.dask", n_estimators=10**6)
        while not all(pids := list(client.run(boosting).values())) and not endless.done():
            time.sleep(0.05)
        time.sleep(0.5)
        os.kill(pids[0] or pids[1] or sys.exit(repr(endless.exception())), signal.SIGKILL)
        found = {"error": str(endless.exception())}
        found["accuracy afterwards"] = td.train(skies, "xgboost", **settings).scores.accuracy
    (folder / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
