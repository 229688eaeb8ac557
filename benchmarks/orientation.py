"""Accuracy on fresh skies of unknown orientation: the Bayes limit, and the two learned classifiers."""

import dask
import numpy as np
from scipy.special import softmax

import topodask as td
from topodask.learn.scores import score

TASKS = {"four classes": ([0.05, 0.1, 0.5], 10_000, 1000), "L=1.01 against E18": ([1.01], 100_000, 4000)}
MODELS = {
    "invariant": ("invariant", {}),
    "XGBoost on invariant features": ("xgboost", {"features": "invariant"}),
}


def show(task, name, scores):
    low, high = scores.interval
    print(f"{task:<20}{name:<32}{scores.accuracy:8.2%}  ({low:.2%} to {high:.2%})", flush=True)


if __name__ == "__main__":
    dask.config.set(scheduler="synchronous")
    for task, (sizes, trained, tested) in TASKS.items():
        classes = {f"L={size}": td.manifold("E1", L=size) for size in sizes} | {"E18": td.manifold("E18")}
        training = td.rotate(td.simulate(classes, n=trained, lmax=30, seed=1), seed=2)
        fresh = td.rotate(td.simulate(classes, n=tested, lmax=30, seed=3), seed=4).compute()
        logs = td.evidence(fresh, classes).log_bayes_factor.values
        truth = np.repeat(np.arange(len(classes)), tested)
        show(task, "evidence", score(truth, softmax(logs, axis=1), fresh.parent.values, list(classes)))
        for name, (kind, settings) in MODELS.items():
            model = td.train(training, kind, test_fraction=100 / trained, **settings)
            show(task, name, td.evaluate(model, fresh))
