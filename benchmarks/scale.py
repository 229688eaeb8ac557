"""How work spreads over workers. The times are wall-clock, so run it on an idle machine.

python benchmarks/scale.py speedup         two one-core workers against one
python benchmarks/scale.py slurm PROFILE   SLURM (`cores: 2`, `minimum_jobs: 1`) against a local build
python benchmarks/scale.py graph           the graph of 4 million rotated skies
python benchmarks/scale.py projection      10, 100 and 1,000 workers, from the measured cost of a task
"""

import itertools
import math
import pickle
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import dask
import numpy as np
import psutil
from dask.utils import key_split
from distributed import get_task_stream
from timing import show

import topodask as td
from topodask.sphere.harmonics import real_size

SCRATCH = tempfile.TemporaryDirectory()
NUMBERS = itertools.count()
TORI = {f"L={size}": td.manifold("E1", L=size) for size in (0.05, 0.1, 0.5)}
COVER = {"cover": td.manifold("E18")}
LARGE = {"torus": td.manifold("E1", L=1.01)} | COVER


def new_path():
    return Path(SCRATCH.name) / str(next(NUMBERS))


def local(workers):
    (profile := new_path()).write_text(f"local: {{workers: {workers}, threads: 1}}\ndashboard_port: 0")
    return profile


def wall_seconds(work, size, calls=5):
    """The least time of some calls of `work(seed, size)`, after a small one that loads and compiles."""
    work(0, size // 8)
    times = []
    for seed in range(1, calls + 1):
        start = time.perf_counter()
        work(seed, size)
        times.append(time.perf_counter() - start)
    return min(times)


def mode_sum(seed, n):
    tori = dict.fromkeys("abcd", TORI["L=0.5"])  # several tasks, however small n is
    td.save(td.simulate(tori, n=n // 4, lmax=20, seed=seed, power_fraction=0.99), new_path())


def stored_skies():
    return td.save(td.simulate(TORI | COVER, n=2000, lmax=30, seed=1), new_path())


def speedup():
    def forest(seed, trees):
        td.train(skies, "forest", seed=seed, n_estimators=trees)

    skies, times = stored_skies(), {}
    for workers in (1, 2):
        with td.connect(local(workers)):
            times[workers] = {
                "mode sum": wall_seconds(mode_sum, 4096),
                "forest": wall_seconds(forest, 3000, calls=2),
            }
    for name, one in times[1].items():
        show(f"{name}, two workers", times[2][name], one, "one worker")
        print(f"  exactly {one / times[2][name]:.2f}×")


def slurm(profile):
    def build(seed, n):
        mode_sum(seed, n)
        td.save(td.simulate(LARGE, n=10 * n, lmax=30, seed=seed), new_path())

    times = []
    for cluster in (local(2), profile):
        with td.connect(cluster) as client:
            client.wait_for_workers(2)
            times.append(wall_seconds(build, 4096))
    show("a build by both generators, through SLURM", times[1], times[0], "local")
    print(f"  {times[1] / times[0] - 1:+.1%} in time")


def graph():
    td.simulate(COVER, n=1, lmax=100, seed=1)  # imports
    start = time.perf_counter()
    skies = td.rotate(td.simulate(TORI | COVER, n=100_000, lmax=100, seed=1), copies=10, seed=2)
    tasks = dict(dask.optimize(skies.alm.data)[0].dask)
    show(f"the optimized graph of {skies.sizes['sample']:,} rotated skies", time.perf_counter() - start)
    sizes = [len(pickle.dumps(task)) for task in tasks.values()]
    print(f"  {len(tasks):,} tasks, {sum(sizes) / 1e6:.1f} MB in all, {max(sizes) / 1e3:.1f} kB the largest")


class Work(NamedTuple):
    """A job: its parallel tasks, their mean seconds and bytes, the seconds before them, and shared bytes."""

    name: str
    tasks: int
    seconds: float
    nbytes: float
    serial: float
    through_one_link: float  # bytes that pass through the file system or the driver
    handed_on: float = 0  # bytes that a task sends to another worker
    copied: float = 0  # bytes that every worker needs. Each that has them passes them on.


def measured(call, *prefixes):
    """The seconds and the result's bytes of each task of `call` whose name holds one of `prefixes`."""
    with get_task_stream() as stream:
        call()
    return [
        np.array(
            [
                (step["stop"] - step["start"], task["nbytes"])
                for task in stream.data
                for step in task["startstops"]
                if step["action"] == "compute" and prefix in str(task["key"])
            ]
        )
        for prefix in prefixes
    ]


def mode_sum_work(client):
    skies = td.simulate(TORI, n=10_000, lmax=100, seed=1, power_fraction=0.99)
    tasks = dict(skies.alm.data.dask)
    slabs = [key for key in tasks if key_split(key).startswith("sum-modes")]
    client.get(tasks, slabs[:1])
    (times,) = measured(lambda: client.get(tasks, slabs[len(slabs) // 16 :: len(slabs) // 8]), "sum-modes")
    seconds, nbytes = times.mean(axis=0)
    return Work("mode sum, 30,000 skies, lmax 100", len(slabs), seconds, nbytes, 0, skies.alm.nbytes, nbytes)


def cholesky_work():
    def build(seed):
        return td.save(td.simulate(LARGE, n=100_000, lmax=30, seed=seed), new_path())

    nbytes = build(0).alm.nbytes
    every, factors, writes = measured(lambda: build(1), "", "factor-covariance", "write-shard")
    serial = factors[:, 0].sum()
    each = (every[:, 0].sum() - serial) / len(writes)
    return Work("Cholesky, 200,000 skies, lmax 30", len(writes), each, nbytes / len(writes), serial, nbytes)


def forest_work():
    skies = td.save(td.simulate(TORI | COVER, n=10_000, lmax=30, seed=1), new_path())
    every, trees = measured(lambda: td.train(skies, "forest", n_estimators=280), "", "grow")
    tasks = round(len(trees) * 3500 / 280)
    seconds, nbytes = trees.mean(axis=0)
    serial = every[:, 0].sum() - trees[:, 0].sum()
    model, binned = tasks * nbytes, 0.8 * 40_000 * real_size(30)
    # The trees go to the driver, and the whole model back to the workers to be scored.
    name = "forest, 3,500 trees, 40,000 skies"
    return Work(name, tasks, seconds, nbytes, serial, 2 * model, copied=binned + model)


def scheduler_seconds_a_task(client):
    """With a local cluster the scheduler and the driver share this process, so this is their sum."""
    start = sum(psutil.Process().cpu_times()[:2])
    client.gather(client.map(abs, range(4000)))
    return (sum(psutil.Process().cpu_times()[:2]) - start) / 4000


def projection(bandwidth=1e9):
    with td.connect(local(1)) as client:
        works = [mode_sum_work(client), cholesky_work(), forest_work()]
        overhead = scheduler_seconds_a_task(client)
    print(f"scheduler and driver: {overhead * 1e3:.2f} ms a task; assumed: {bandwidth / 1e9:g} GB/s")
    for work in works:
        print(
            f"{work.name}: {work.tasks:,} tasks of {work.seconds:.3g} s and {work.nbytes / 1e6:.3g} MB,"
            f" after {work.serial:.2g} s in series"
        )
        for workers in (10, 100, 1000):
            limits = {
                "cores" if work.tasks > workers else "one task": math.ceil(work.tasks / workers)
                * (work.seconds + work.handed_on / bandwidth),
                "the scheduler": 2 * work.tasks * overhead,  # each has about one small task beside it
                "bandwidth": work.through_one_link / bandwidth,
            }
            cause = max(limits, key=limits.get)
            total = work.serial + work.copied / bandwidth * math.log2(workers) + limits[cause]
            print(f"  {workers:>5} workers: {total:8.1f} s, limited by {cause}")


if __name__ == "__main__":
    commands = {command.__name__: command for command in (speedup, slurm, graph, projection)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
