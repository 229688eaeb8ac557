"""CPU time and peak memory of users' models, parameters, figures and scores, on small and large inputs.

python benchmarks/sizes.py
"""

import resource
import tempfile
import time

import dask
import matplotlib
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

import topodask as td

PAIR = {"torus": td.manifold("E1", L=0.83), "cover": td.manifold("E18")}
BOXES = {"name": "E2", "Lx": {"uniform": [0.6, 0.9]}, "Ly": 1.1, "Lz": {"uniform": [0.6, 0.9]}, "draws": 50}


def timed(name, function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name:55} {time.process_time() - start:6.2f} CPU s, {memory:.1f} GB so far", flush=True)
    return result


def main(folder):
    boxes = td.draw_manifolds(BOXES, seed=1)
    for count in (2000, 200_000):
        pair, varied = (
            td.simulate(PAIR, n=count // 2, lmax=7, seed=1),
            td.simulate({"a": boxes}, n=count, lmax=7, seed=1),
        )
        timed(f"parameters of {count:,} skies", td.parameters, varied)
        model = timed("  a quadratic discriminant", td.train, pair, QuadraticDiscriminantAnalysis())
        timed("  saved", model.save, f"{folder}/model")
        timed("  loaded", td.load_model, f"{folder}/model")
        model = timed(
            "  a posterior over two", td.train, varied, QuadraticDiscriminantAnalysis(), target=["Lx", "Lz"]
        )
        timed("  its held-out posteriors", model.posterior, model.held_out(varied))
        timed("  plot.spectra", td.plot.spectra, pair)
    for size in (0.9, 0.006):
        timed(f"plot.domain, Lz = {size}", td.plot.domain, td.manifold("E3", Lx=1.3, Lz=size))
    timed("plot.divergence, lmax = 30", td.plot.divergence, boxes[0])
    for lmax in (23, 90):
        sky = td.simulate({"cover": PAIR["cover"]}, n=1, lmax=lmax, seed=1)
        timed(f"score_clones, lmax = {lmax}", td.score_clones, sky, boxes[0])
        timed(f"circles back to back, lmax = {lmax}", td.circles, sky, "back-to-back")


if __name__ == "__main__":
    dask.config.set(scheduler="sync")
    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
