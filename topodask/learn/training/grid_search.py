"""A grid search over the settings of the forest or XGBoost (A.1), by dask-ml."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...errors import InputError, one_of, whole_number
from ...resources import current_capacity
from ...skies import schema
from .. import trees
from ..classifier import Design
from ..settings import BoosterParameters, ForestParameters
from ..splits import shuffled_ranks
from .classify import prepare
from .kinds import DEFAULT_BACKEND, SCIKIT_BACKEND, check_options
from .trees import require_room, training_features
from .workers import reporting_lost_workers

# For each kind its settings, and for each backend that can be searched the estimator that it trains.
_SEARCHABLE: dict[str, tuple[Mapping[str, Any], Mapping[str, Callable[[Design], Any]]]] = {
    "forest": (
        ForestParameters.model_fields,
        {DEFAULT_BACKEND: trees.new_forest, SCIKIT_BACKEND: trees.new_scikit_forest},
    ),
    "xgboost": (BoosterParameters.model_fields, {DEFAULT_BACKEND: trees.new_booster}),
}


class Search(NamedTuple):
    best: dict[str, Any]  # the settings to pass to `train`
    table: list[
        dict[str, Any]
    ]  # best first: settings, accuracy, and its spread (standard deviation) over folds


def grid_search(
    skies: xr.Dataset, kind: str, grid: Mapping[str, Sequence[Any]], *, folds: int = 3, **options: Any
) -> Search:
    """Cross-validate every combination of the values in `grid`, with folds by parent.

    Parameters
    ----------
    skies
        Labelled skies of at least two classes.
    kind
        "forest" or "xgboost".
    grid
        The values to try for each setting of the trees.
    folds
        Into how many parts the training parents of each class are dealt.
    **options
        Those of `train`. With the same `seed`, the parents that `train` holds out are never seen here, so its
        score stays honest.

    Returns
    -------
    Search
        `best` holds the settings to pass to `train`. `table` lists every combination, best first, with its
        `settings`, `accuracy` and `spread` over the folds.

    Examples
    --------
    >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    >>> skies = td.simulate(classes, n=100, lmax=8, seed=1)
    >>> search = td.grid_search(skies, "forest", {"max_depth": [2, None]}, n_estimators=20)
    >>> len(search.table), list(search.best)
    (2, ['max_depth'])
    """
    from dask_ml.model_selection import GridSearchCV
    from sklearn.model_selection import PredefinedSplit

    kind = one_of("kind", kind, _SEARCHABLE)
    table, estimators = _SEARCHABLE[kind]
    checked = check_options(kind, **options)
    if checked.backend not in estimators or checked.split != "parent":
        backends = " or ".join(map(repr, estimators))
        raise InputError(f"a grid search takes backend={backends} and split='parent' only")
    if not isinstance(grid, Mapping) or not grid:
        raise InputError(f"grid must map settings to lists of values, not be {grid!r}")
    values = {}
    for typed, listed in grid.items():
        name = one_of("grid", typed, table)
        if name in options or np.ndim(listed) != 1 or not len(listed):
            raise InputError(f"grid: {name} must be a list of values, and not also be fixed; got {listed!r}")
        values[name] = [check_options(kind, **{name: value}).settings[name] for value in listed]
    job = prepare(schema.validate(skies), checked)
    # dask-ml hands each fit the unbinned features, as scikit-learn's backend holds them.
    require_room(job, SCIKIT_BACKEND if kind == "forest" else DEFAULT_BACKEND)
    features = training_features(job)
    ranks, sizes = shuffled_ranks(features.rows.truth, features.rows.parents, checked.seed)
    folds = whole_number("folds", folds, 2, int(sizes.min()))
    estimator = estimators[checked.backend](job.design).set_params(n_jobs=current_capacity().threads)
    search = GridSearchCV(
        estimator, values, scoring="accuracy", cv=PredefinedSplit(ranks % folds), refit=False
    )
    with reporting_lost_workers(f"the grid search of {kind}"):
        results = search.fit(features.values, features.rows.truth).cv_results_
    rows = zip(
        results["params"],
        results["mean_test_score"].tolist(),
        results["std_test_score"].tolist(),
        strict=True,
    )
    found = [{"settings": settings, "accuracy": mean, "spread": spread} for settings, mean, spread in rows]
    found.sort(key=lambda row: -row["accuracy"])
    return Search(found[0]["settings"], found)
