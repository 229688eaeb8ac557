"""Whole datasets on a local cluster of two one-thread workers, from a cold cache, and how they scale.

python benchmarks/datasets.py [paper] [large] [scaling] [graphs]
"""

import os
import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import cloudpickle
import numpy as np
from timing import show

import topodask as td
from topodask.skies import schema


@contextmanager
def timed(name):
    start = time.perf_counter()
    yield
    show(name, time.perf_counter() - start)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


@contextmanager
def cold_cluster(name, folder):
    """Time a job with the start of its cluster and an empty cache, and show the peaks of memory."""
    os.environ["TOPODASK_CACHE"] = tempfile.mkdtemp(dir=folder)
    profile = folder / "two-workers.yaml"
    profile.write_text("local: {workers: 2, threads: 1}")
    start, cpu_start = time.perf_counter(), time.process_time()
    with td.connect(profile) as client:
        yield
        show(name, time.perf_counter() - start)
        cpu = sum(client.run(time.process_time).values()) + time.process_time() - cpu_start
        worker, driver = max(client.run(peak_bytes).values()) / 1e9, peak_bytes() / 1e9
        print(f"    {cpu:.1f} CPU s; at most {worker:.2f} GB a worker and {driver:.2f} GB the driver")


def paper(folder):
    classes = {f"L={size}": td.manifold("E1", L=size) for size in (0.05, 0.1, 0.5)} | {
        "cover": td.manifold("E18")
    }
    with cold_cluster("40,000 skies at lmax=100 saved, 400,000 rotations computed", folder):
        with timed("    simulating and saving"):
            skies = td.save(td.simulate(classes, n=10_000, lmax=100, seed=1), folder / "paper")
        with timed("    reading and rotating"):
            rotated = td.rotate(skies, copies=10, seed=2).alm.data
            assert np.isfinite(rotated.sum().compute())


def aligned_and_rotated(folder, count):
    classes = {"torus": td.manifold("E1", L=1.01), "cover": td.manifold("E18")}
    with cold_cluster(f"{count:,} skies at lmax=30, aligned and rotated, saved", folder):
        skies = td.save(td.simulate(classes, n=count // 2, lmax=30, seed=1), folder / f"aligned-{count}")
        td.save(td.rotate(skies, seed=2), folder / f"rotated-{count}")


def large(folder):
    aligned_and_rotated(folder, 200_000)


def scaling(folder):
    for count in (100_000, 1_000_000):
        aligned_and_rotated(folder, count)


def graphs(folder):
    cover = {"cover": td.manifold("E18")}
    td.rotate(td.simulate(cover, n=1, lmax=2, seed=1), seed=2)  # the imports
    with timed("The graph of 4 million rotated skies at lmax=100"):
        rotated = td.rotate(td.simulate(cover, n=400_000, lmax=100, seed=1), copies=10, seed=2)
    size = len(cloudpickle.dumps(rotated.alm.data.dask))
    print(f"    {size / 1e6:.1f} MB for {rotated.alm.data.npartitions:,} chunks")
    td.save(td.simulate(cover, n=1000 * schema.block_size(8), lmax=8, seed=1), folder / "many")
    with timed("Opening 1,000 shards, 1,024,000 skies"):
        td.open_dataset(folder / "many")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (paper, large, scaling, graphs)}
    for name in sys.argv[1:] or jobs:
        with tempfile.TemporaryDirectory() as scratch:
            jobs[name](Path(scratch))
