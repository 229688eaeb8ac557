"""`train`."""

import os
from collections.abc import Sequence
from typing import Any

import xarray as xr

from ...aliases import Record
from ...skies import schema
from .classify import fitted, prepare
from .kinds import check_options
from .targets import train_posterior


def train(
    skies: xr.Dataset,
    kind: Any,
    *,
    target: str | Sequence[str] | None = None,
    seed: int = 0,
    lmax: int | None = None,
    backend: str | None = None,
    split: str | None = None,
    test_fraction: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Any:
    """Train a classifier of the skies' labels, or a posterior, and score it on parents that are held out.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK.
    kind
        "forest", "xgboost", "cnn1d", "resnet", "cvnn" or "invariant". Or your own: a scikit-learn classifier,
        a function of (shape, classes) that builds a Keras model, or the path that imports either.
    target
        Up to four of the skies' `parameters`, over which to learn a posterior. The labels then play no part.
    seed
        Fixes the split and the training.
    lmax
        The largest ℓ that the model reads; by default the kind's own, or the skies' if that is lower.
    backend
        "blockwise" for a forest, or "xgboost.dask", takes skies past one worker's memory.
        "scikit-learn" grows a forest on unbinned features, far more slowly.
    split
        "parent"; "manifold", which holds out whole manifolds of a class that has several; or "row", which
        leaks on purpose. The default is "parent", and "manifold" with a `target`.
    test_fraction
        The share held out: by default 0.2, and 0.1 for a network, which takes as much again for validation.
    checkpoint
        The folder in which a network or XGBoost keeps its progress; by default the cache.
    **settings
        The kind's own, as the manual's "Models" and "Networks" list them.

    Returns
    -------
    Model or ParameterModel
        With its `scores` on the held-out skies.

    Examples
    --------
    >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
    >>> model = td.train(skies, "forest", n_estimators=10)
    >>> model.scores.rows, model.scores.accuracy > 0.9
    (20, True)
    """
    general: Record = {
        "seed": seed,
        "lmax": lmax,
        "backend": backend,
        "split": ("parent" if target is None else "manifold") if split is None else split,
        "checkpoint": checkpoint,
    }
    general["test_fraction"] = test_fraction
    skies = schema.validate(skies)
    if target is not None:
        return train_posterior(skies, kind, target, general, settings)
    options = check_options(kind, **general, **settings)
    return fitted(prepare(skies, options), options)[0]
