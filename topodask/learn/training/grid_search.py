"""A grid search over the settings of the forest or XGBoost (A.1), by dask-ml."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...errors import InputError, one_of, whole_number
from ...resources import current_capacity
from ...skies import schema
from .. import trees
from ..settings import BoosterParameters, ForestParameters
from ..splits import shuffled_ranks
from .kinds import DEFAULT_BACKEND, check_options
from .train import prepare
from .trees import require_room, training_features
from .workers import reporting_lost_workers

_SEARCHABLE = {
    "forest": (trees.new_forest, ForestParameters.model_fields),
    "xgboost": (trees.new_booster, BoosterParameters.model_fields),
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

    `options` are those of `train`. With the same `seed`, the parents that `train` holds out are never seen
    here, so its score stays honest.
    """
    from dask_ml.model_selection import GridSearchCV
    from sklearn.model_selection import PredefinedSplit

    kind = one_of("kind", kind, _SEARCHABLE)
    new_estimator, table = _SEARCHABLE[kind]
    checked = check_options(kind, **options)
    if checked.backend != DEFAULT_BACKEND or checked.split != "parent":
        raise InputError("a grid search takes the default backend and split='parent' only")
    if not isinstance(grid, Mapping) or not grid:
        raise InputError(f"grid must map settings to lists of values, not be {grid!r}")
    values = {}
    for typed, listed in grid.items():
        name = one_of("grid", typed, table)
        if name in options or np.ndim(listed) != 1 or not len(listed):
            raise InputError(f"grid: {name} must be a list of values, and not also be fixed; got {listed!r}")
        values[name] = [check_options(kind, **{name: value}).settings[name] for value in listed]
    job = prepare(schema.validate(skies), checked)
    require_room(job)
    features = training_features(job)
    ranks, sizes = shuffled_ranks(features.rows.truth, features.rows.parents, checked.seed)
    folds = whole_number("folds", folds, 2, int(sizes.min()))
    estimator = new_estimator(job.design).set_params(n_jobs=current_capacity().threads)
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
