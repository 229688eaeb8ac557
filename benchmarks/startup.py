"""Wall time of `topodask run` on a tiny study and on the quick one, with nothing cached and then again.

python benchmarks/startup.py [CHECKOUT]    with another checkout of topodask, beside that one
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import FOREST, PAIR, study
from timing import show


def seconds(checkout, caches, words):
    environment = {"PYTHONPATH": checkout, "TOPODASK_CACHE": caches / "a", "NUMBA_CACHE_DIR": caches / "b"}
    command = [sys.executable, "-m", "topodask", *words.split()[:2], "--out", tempfile.mkdtemp(dir=".")]
    start = time.perf_counter()
    subprocess.run([*command, "--quiet"], env=os.environ | environment, check=True)
    return time.perf_counter() - start


def timings(checkout):
    subprocess.run([sys.executable, "-m", "compileall", "-q", checkout / "topodask"], check=True)
    caches, tiny = Path(tempfile.mkdtemp(dir=".")).absolute(), study("tiny", PAIR, 50, 8, FOREST)
    return {
        "quick, with nothing compiled or cached": seconds(checkout, caches, "run quick"),
        "quick": seconds(checkout, caches, "run quick"),
        "100 skies at lmax=8, and a forest": min(seconds(checkout, caches, tiny) for _ in range(2)),
    }


if __name__ == "__main__":
    checkouts = [Path(each).absolute() for each in (Path(__file__).parents[1], *sys.argv[1:])]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        ours, *others = map(timings, checkouts)
    for name, taken in ours.items():
        show(name, taken, others[0][name] if others else None, "the other")
