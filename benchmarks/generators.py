"""CPU time of the two generators, on one core: OMP_NUM_THREADS=1 python benchmarks/generators.py"""

import argparse
import os
import tempfile

import dask
from timing import cpu_seconds, show

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.skies.recipes import make_recipe

# The inner loop of the authors' 2023 generator, a sky at lmax=100, on a core that runs sgemm at 95 GFLOP/s.
AUTHORS = {0.05: 0.097, 0.1: 0.92, 0.5: 123.0}


def time_skies(space, n, **options):
    """The CPU time of `n` skies, which are dropped as they come."""
    skies = td.simulate({"it": space}, n=n, seed=0, **options)
    return cpu_seconds(skies.alm.data.map_blocks(lambda alm: alm[:1, :1], dtype="c8").compute, repeats=1)


def per_sky(title, space, n, peer=None, **options):
    seconds, estimate = time_skies(space, n, **options), make_recipe(space, **options).cost(n).seconds
    title = f"{title}, {space}, lmax={options['lmax']}, a sky of {n} (plan: {estimate / n:.2g})"
    show(title, seconds / n, peer, "the authors' generator")


def paper():
    for size, peer in AUTHORS.items():
        per_sky("Paper's cutoff", td.manifold("E1", L=size), 500, peer, lmax=100, power_fraction=0.99)


def converged():
    for name, size, lmax, n in [("E1", 0.5, 30, 500), ("E5", 0.2, 30, 200), ("E1", 0.05, 300, 64)]:
        per_sky("Default cutoff", td.manifold(name, L=size), n, lmax=lmax, method="modes")


def cholesky():
    for size, lmax, n in [(1.01, 30, 20_480), (0.05, 100, 2048), (0.5, 100, 2048)]:
        torus = td.manifold("E1", L=size)
        show(f"Covariance and factor, {torus}, lmax={lmax}", time_skies(torus, 1, lmax=lmax))
        per_sky("Cholesky", torus, n, lmax=lmax)
        per_sky("Spectra", td.manifold("E18"), n, lmax=lmax)


def main():
    cases = {case.__name__: case for case in (paper, converged, cholesky)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    chosen = parser.parse_args().only
    with tempfile.TemporaryDirectory() as cache, dask.config.set(scheduler="synchronous"):
        os.environ["TOPODASK_CACHE"] = cache
        for lmax in (30, 100, 300) if "converged" in chosen else (30, 100):
            transfer_functions(td.Cosmology(), lmax)
        for method in ("cholesky", "modes"):  # loads the compiled loops
            time_skies(td.manifold("E1", L=0.9), 1, lmax=4, method=method)
        for name in chosen:
            cases[name]()


if __name__ == "__main__":
    main()
