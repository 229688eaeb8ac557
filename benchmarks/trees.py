"""The forest and XGBoost beside plain scikit-learn and XGBoost, and each on one and two workers.

python benchmarks/trees.py [--scaling]
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
from timing import cpu_seconds, show

import topodask as td
from topodask.learn import trees
from topodask.learn.features import feature_map
from topodask.learn.training.kinds import check_options
from topodask.skies import schema
from topodask.sphere.harmonics import from_real, real_size


def noise(n, lmax):
    """Four classes that do not differ, on which trees grow deepest."""
    real = np.random.default_rng(0).standard_normal((n, real_size(lmax)), np.float32)
    return td.as_skies(from_real(real), np.repeat(list("abcd"), n // 4).tolist(), unit="uK")


def beside_the_library(kind, n, lmax, **settings):
    skies, models = noise(n, lmax), []
    ours = cpu_seconds(lambda: models.append(td.train(skies, kind, **settings)), repeats=2)
    model = models[-1]
    design, trained = model.classifier.design, np.isin(skies["parent"], model.seen_parents)
    features, truth = feature_map(design, {})(skies.alm.values[:, None]), schema.classes_of(skies)[1]
    plain = trees.new_scikit_forest(design) if kind == "forest" else trees.new_booster(design)
    peer = cpu_seconds(lambda: plain.fit(features[trained], truth[trained]), repeats=1)
    show(
        f"{kind}, {n:,} skies, ℓmax={lmax}, {settings['n_estimators']} trees, with scores", ours, peer, "fit"
    )
    options = check_options(kind, **settings)
    show("  its estimate", options.cost(options.design(4, lmax, "T"), n).seconds)
    show("  predict them all", cpu_seconds(lambda: model.predict(skies), repeats=1))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        show("  save and load", cpu_seconds(lambda: (model.save(path), td.load_model(path).estimator)))


def scaling():
    """XGBoost is one task, which takes the idle worker's core."""
    skies, sizes = noise(4000, 30), {"forest": 3000, "xgboost": 30}
    seconds = {kind: [] for kind in sizes}
    for workers in (1, 2):
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as profile:
            print(f"local: {{workers: {workers}, threads: 1}}", file=profile, flush=True)
            with td.connect(profile.name):
                for kind, size in sizes.items():
                    td.train(skies, kind, n_estimators=size // 30)  # the workers import their libraries
                    start = time.perf_counter()
                    td.train(skies, kind, n_estimators=size)
                    seconds[kind].append(time.perf_counter() - start)
    for kind, (one, two) in seconds.items():
        show(
            f"{kind}, 4,000 skies, ℓmax=30, {sizes[kind]:,} trees, two workers (wall)", two, one, "one worker"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scaling", action="store_true", help="only compare one worker with two")
    if parser.parse_args().scaling:
        scaling()
    else:
        with dask.config.set(scheduler="synchronous"):
            beside_the_library("forest", 4000, 30, n_estimators=40)
            beside_the_library("forest", 20_000, 100, n_estimators=4)
            beside_the_library("xgboost", 4000, 30, n_estimators=4)
