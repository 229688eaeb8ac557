"""The Bayes factor over all orientations: its speed beside a scan by ducc0, and its memory at ℓmax = 60."""

import resource

import dask
import ducc0
from timing import cpu_seconds, show

import topodask as td

ORIENTATIONS = 442_368  # a 1.9° grid over what a cube's symmetry about z leaves
CASES = {
    "cube, L=1.01": (td.manifold("E1", L=1.01), 512),
    "cube, L=0.5": (td.manifold("E1", L=0.5), 512),
    "cube, L=0.05": (td.manifold("E1", L=0.05), 512),
    "tilted torus": (td.manifold("E1", L=0.9, Ly=1, alpha=80, beta=75, gamma=20), 128),
    "no symmetry, both hands": (td.manifold("E3", L=0.9, beta=75, observer=(0.1, 0.2, 0)), 128),
}


def skies_of(space, n, lmax):
    classes = {"own": space, "cover": td.manifold("E18")}
    return td.rotate(td.simulate(classes, n=n // 2, lmax=lmax, seed=1), seed=2).compute()


def a_sky(space, n, lmax=30, repeats=2):
    """CPU seconds for each sky, half of them the manifold's, with the covariance and all else included."""
    skies = skies_of(space, n, lmax)
    return cpu_seconds(lambda: td.evidence(skies, space).compute(), repeats) / n


if __name__ == "__main__":
    dask.config.set(scheduler="synchronous")
    row = skies_of(CASES["cube, L=1.01"][0], 2, 30).alm.values[0]
    scan = (
        cpu_seconds(lambda: [ducc0.sht.rotate_alm(row, 30, 1, 2, 3) for _ in range(1000)])
        * ORIENTATIONS
        / 1000
    )
    for name, (space, n) in CASES.items():
        show(f"a sky, lmax=30, {name}", a_sky(space, n), scan, "a scan by ducc0")
    for name in ("cube, L=1.01", "no symmetry, both hands"):
        show(f"a sky, lmax=60, {name}, set-up included", a_sky(CASES[name][0], 16, lmax=60, repeats=1))
        print(f"peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
