"""Every feature on a small input and a large one, ranked by its distance from this machine's floor.

A floor counts only what no method of the kind can skip: flops at the rate of a large matrix product, bytes
at the rate of a copy, and normals at the rate of topodask's own generator. All times are CPU seconds.
"""

import tempfile
from pathlib import Path

import dask
import numpy as np
from timing import cpu_seconds

import topodask as td
from topodask.learn.classifier import Design
from topodask.learn.features import CoefficientFeatures
from topodask.theory.covariance import block_indices
from topodask.theory.normals import normals

COVER = td.manifold("E18")
TILTED = td.manifold("E1", Lx=0.63, Ly=0.81, Lz=0.97, alpha=77, beta=68, gamma=13)
matrix, memory = np.ones((1500, 1500), np.float32), np.ones(2**25, np.float32)
target = memory.copy()
FLOP = cpu_seconds(lambda: matrix @ matrix) / (2 * 1500**3)
BYTE = cpu_seconds(lambda: np.copyto(target, memory)) / memory.nbytes
NORMAL = cpu_seconds(lambda: normals(1, 4096, range(1024))) / 2**22


def cube(size):
    return td.manifold("E1", L=size)


def entries(space, lmax):
    return sum(len(index) ** 2 for index in block_indices(space.group(td.Cosmology()), lmax, 1))


def visit(skies):
    """Compute every block and keep none."""
    return lambda: skies.alm.data.map_blocks(lambda block: block[:1, :1].copy(), chunks=(1, 1)).compute()


def covariance(space, lmax):
    cosets = len(space.group(td.Cosmology()).rotations)
    # One sum over θ in double precision for each pair of coefficients, and the complex result.
    floor = cosets * entries(space, lmax) * 2 * (lmax + 1) * FLOP + 16 * (lmax + 1) ** 4 * BYTE
    return lambda: td.covariance(space, lmax), floor


def simulation(classes, n, lmax):
    flops = sum(2 * entries(space, lmax) for space in classes.values() if not space.is_cover)
    floor = n * (len(classes) * (lmax + 1) ** 2 * (NORMAL + 4 * BYTE) + flops * FLOP)
    return lambda: visit(td.simulate(classes, n=n, lmax=lmax, seed=1))(), floor


def in_memory(n, lmax):
    return td.simulate(
        {"a": cube(0.3) if lmax <= 30 else COVER, "b": COVER}, n=n // 2, lmax=lmax, seed=1
    ).compute()


def rotation(n, lmax):
    skies = in_memory(n, lmax)
    floor = n * sum(4 * (ell + 1) ** 2 for ell in range(lmax + 1)) * FLOP + skies.alm.nbytes * BYTE
    return lambda: visit(td.rotate(skies, seed=2))(), floor


def storing(folder, n, lmax):
    skies = in_memory(n, lmax)
    return lambda: td.save(skies, tempfile.mkdtemp(dir=folder)), skies.alm.nbytes * BYTE


def stored(folder, n, lmax, then):
    path = tempfile.mkdtemp(dir=folder)
    skies = td.save(td.simulate({"cover": COVER}, n=n, lmax=lmax, seed=1), path)
    return lambda: then(td.open_dataset(path)), skies.alm.nbytes * BYTE


def features(n, lmax):
    alm = in_memory(n, lmax).alm.values[:, None]
    make = CoefficientFeatures(Design(2, lmax, "T", 0, {"ordering": "lm", "norm": True}))
    return lambda: [make(alm[start : start + 1024]) for start in range(0, n, 1024)], alm.nbytes * BYTE


def prediction(kind, n, trees):
    model, skies = td.train(in_memory(1000, 16), kind, n_estimators=trees), in_memory(n, 16)
    # Each tree follows about eight nodes of 16 bytes.
    return lambda: model.predict(skies), (skies.alm.nbytes + n * trees * 128) * BYTE


def evidence(space, n, orientation):
    skies = in_memory(max(n, 2), 30).isel(sample=slice(n))
    # Unknown: the Clebsch–Gordan sums, and a fast Fourier transform to a grid of 176 × 88 × 176 points.
    points = 176**3 / 2 / (8 if space != TILTED else 1)
    flops = 2 * entries(space, 30) if orientation == "known" else 1.3e7 + 2.5 * points * np.log2(points)
    return lambda: td.evidence(skies, space, orientation=orientation).compute(), n * flops * FLOP


def cases(folder):
    fifty = {f"L={size:.2f}": cube(size) for size in np.linspace(0.5, 1.48, 50)}
    yield "covariance, cube, lmax=8", covariance(cube(0.73), 8)
    yield "covariance, cube of L=3, lmax=30", covariance(cube(3), 30)
    yield "covariance, tilted box, lmax=60", covariance(TILTED, 60)
    yield "covariance, slab of L=0.02, lmax=30", covariance(td.manifold("E16", L=0.02), 30)
    yield (
        "covariance, E5 off its axis, lmax=30",
        covariance(td.manifold("E5", L=0.7, observer=(0.2, 0.1, 0)), 30),
    )
    yield "simulate, 1 sky, lmax=8", simulation({"own": cube(0.73)}, 1, 8)
    yield "simulate, 1,000,000 skies, lmax=8", simulation({"own": cube(0.73)}, 10**6, 8)
    yield "simulate, 20,000 skies of a tilted box, lmax=30", simulation({"own": TILTED}, 20_000, 30)
    yield "simulate, 1,000 skies of E18, lmax=300", simulation({"own": COVER}, 1000, 300)
    yield "simulate, 50 classes of 1,000, lmax=20", simulation(fifty, 1000, 20)
    yield "rotate, 1,000,000 skies, lmax=8", rotation(10**6, 8)
    yield "rotate, 500 skies, lmax=300", rotation(500, 300)
    yield "save, 200,000 skies, lmax=8", storing(folder, 200_000, 8)
    yield "save, 500 skies, lmax=300", storing(folder, 500, 300)
    yield "open, 1,000 shards", stored(folder, 1_024_000, 6, lambda skies: skies)
    yield "read, 50,000 skies, lmax=30", stored(folder, 50_000, 30, lambda skies: visit(skies)())
    yield "features, 50,000 skies, lmax=30", features(50_000, 30)
    yield "predict, 2 skies, forest of 200", prediction("forest", 2, 200)
    yield "predict, 100,000 skies, forest of 200", prediction("forest", 100_000, 200)
    yield "predict, 100,000 skies, XGBoost of 200", prediction("xgboost", 100_000, 200)
    yield "evidence, known, 50,000 skies", evidence(cube(0.93), 50_000, "known")
    yield "evidence, unknown, 1 sky", evidence(cube(0.93), 1, "unknown")
    yield "evidence, unknown, 256 skies, cube", evidence(cube(0.93), 256, "unknown")
    yield "evidence, unknown, 64 skies, tilted box", evidence(TILTED, 64, "unknown")


if __name__ == "__main__":
    dask.config.set(scheduler="synchronous")
    print(f"{1e-9 / FLOP:.0f} GFLOP/s, {1e-9 / BYTE:.1f} GB/s, {1e9 * NORMAL:.1f} ns a normal")
    with tempfile.TemporaryDirectory() as scratch:
        rows = [(name, cpu_seconds(work, 2), floor) for name, (work, floor) in cases(Path(scratch))]
    for name, seconds, floor in sorted(rows, key=lambda row: -row[1] / row[2]):
        print(f"{name:<52}{seconds:>9.3g} s{seconds / floor:>10,.1f}× the floor")
