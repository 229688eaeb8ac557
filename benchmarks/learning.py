"""Learned models beside the exact likelihood, on the same held-out skies.

python benchmarks/learning.py posterior COUNT KIND...   the size of rotated cubes at ℓmax = 12
python benchmarks/learning.py faint COUNT MASK [MAP]    L = 1.01 against the covering space, masked
python benchmarks/learning.py paper COUNT MASK [MAP]    the paper's four classes, masked

MAP is a sky in µK with a 60′ beam, to which the model is then applied.
"""

import sys
import time

import dask
import numpy as np
from scipy.special import softmax

import topodask as td

TESTED, TESTED_MASKED = 1000, 400
SIZES = {"faint": [1.01], "paper": [0.05, 0.1, 0.5]}


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), f"{time.process_time() - start:.0f} CPU s"


def cubes(count, draws, seed):
    prior = {"name": "E1", "L": {"uniform": [0.5, 1]}, "draws": draws}
    skies = td.simulate({"cubes": td.draw_manifolds(prior, seed=seed)}, n=count, lmax=12, seed=seed)
    return td.rotate(skies, seed=seed).persist()


def posterior(count, *kinds):
    """The test skies have other sizes than the training skies."""
    skies, test = cubes(count, 400, 1), cubes(TESTED, 200, 2)
    truth, grid = td.parameters(test).L.values, np.linspace(0.5, 1, 201)
    grid = (grid[1:] + grid[:-1]) / 2
    found, seconds = timed(
        lambda: td.evidence(test, {str(L): td.manifold("E1", L=L) for L in grid}).compute()
    )
    density = 2 * len(grid) * softmax(found.log_bayes_factor.values, axis=1)
    exact = np.mean([np.interp(L, grid, np.log(row + 1e-300)) for L, row in zip(truth, density, strict=True)])
    print(f"exact: ln posterior {exact:.2f}, against the prior's {np.log(2):.2f}; {seconds}", flush=True)
    for kind in kinds:
        model, seconds = timed(td.train, skies, kind, target="L")
        print(f"{kind}: {td.evaluate(model, test)}; {seconds}\n  on its own: {model.scores}", flush=True)


def masked(sizes, count, mask, sky=None):
    classes = {f"L={L}": td.manifold("E1", L=L) for L in sizes} | {"cover": td.manifold("E18")}
    real = sky and td.read_sky(sky, lmax=30, unit="uK", fwhm_arcmin=60, mask=mask)
    instrument = td.Instrument(mask=mask, fwhm_arcmin=60, nside=128)

    def seen(count, seed):
        return td.observe(
            td.rotate(td.simulate(classes, n=count, lmax=30, seed=seed), seed=seed), instrument, seed=seed
        )

    test = seen(TESTED_MASKED // len(classes), 2).persist()
    model, seconds = timed(td.train, seen(count, 1), "invariant", test_fraction=100 / count, scanned=100)
    print(f"invariant: trained and scored in {seconds}", flush=True)
    if real:
        print("the map:", model.predict_proba(real).to_series().round(4).to_dict(), flush=True)
    if len(sizes) > 1:  # the exact ratio of a tiny torus is slow, and the limit is at most 100%
        print(f"on fresh skies: {td.evaluate(model, seen(TESTED // len(classes), 2))}")
        return
    found, seconds = timed(lambda: td.evidence(test, classes, tolerance=0.3).compute())
    # The exact chance that a label is right scatters far less than whether it is.
    chances = softmax(found.log_bayes_factor.values, axis=1)
    best, own = (
        chances.max(axis=1),
        chances[np.arange(len(chances)), model.predict_proba(test).values.argmax(1)],
    )
    gaps = 100 * (best - own)
    print(
        f"limit: {best.mean():.1%}, ahead by {gaps.mean():.2f} ± {gaps.std() / len(gaps) ** 0.5:.2f};"
        f" {seconds}"
    )


if __name__ == "__main__":
    dask.config.set(scheduler="sync")
    case, count, *rest = sys.argv[1:]
    posterior(int(count), *rest) if case == "posterior" else masked(SIZES[case], int(count), *rest)
