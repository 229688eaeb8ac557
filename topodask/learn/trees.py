"""The random forest and XGBoost (section 3.1 and A.1), to and from plain arrays."""

from typing import Any

import numpy as np

from ..aliases import Array, Arrays
from .classifier import Design, Importance
from .features import OnFeatures
from .forest import nodes, scikit_trees
from .forest.trees import require_sound
from .forest.votes import vote
from .settings import BoosterParameters, ForestParameters


def _forest_parameters(design: Design) -> dict[str, Any]:
    return {name: design.settings[name] for name in ForestParameters.model_fields}


def new_forest(design: Design) -> Any:
    """An unfitted forest, with scikit-learn's interface."""
    from .forest.estimator import BinnedForest

    return BinnedForest(seed=design.seed, **_forest_parameters(design))


def new_scikit_forest(design: Design, trees: range | None = None) -> Any:
    """An unfitted `RandomForestClassifier` of just these `trees`, each seeded as in the whole forest."""
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(random_state=design.library_seed, **_forest_parameters(design))
    if trees is not None:
        # scikit-learn draws one seed a tree, and skips ahead in the same way for a warm start.
        seeds = np.random.RandomState(design.library_seed)
        seeds.randint(np.iinfo(np.int32).max, size=trees.start)
        forest.set_params(n_estimators=len(trees), random_state=seeds)
    return forest


def new_booster(design: Design) -> Any:
    """An unfitted `XGBClassifier`. Its threads follow OMP_NUM_THREADS, which is a worker's budget."""
    from xgboost import XGBClassifier

    settings = {name: design.settings[name] for name in BoosterParameters.model_fields}
    return XGBClassifier(random_state=design.library_seed, importance_type="gain", **settings)


def booster_parameters(design: Design) -> dict[str, Any]:
    """What `xgboost.train` needs to do as `new_booster` would."""
    classes = {"objective": "multi:softprob", "num_class": design.n_classes} if design.n_classes > 2 else {}
    return new_booster(design).get_xgb_params() | classes


def booster_arrays(booster: Any) -> Arrays:
    """An `xgboost.Booster` in XGBoost's own UBJSON format."""
    return {"booster": np.frombuffer(booster.save_raw("ubj"), np.uint8)}


class Forest(OnFeatures):
    """It predicts from its own arrays, whichever backend grew them."""

    def __init__(self, design: Design, arrays: Arrays) -> None:
        super().__init__(design, nodes.from_format_1(arrays) if "left_child" in arrays else arrays)
        require_sound(self.arrays, self.features.count, design.n_classes)

    def probabilities(self, alm: Array) -> Array:
        return vote(self.arrays, self.features(alm), self.design.n_classes)

    def importance(self) -> Importance:
        sizes = self.features.count, self.design.n_classes
        return self.features.explain(
            nodes.importances(self.arrays, *sizes, self.design.settings["criterion"])
        )

    def build(self) -> Any:
        forest = new_scikit_forest(self.design)
        return scikit_trees.as_fitted(forest, self.arrays, self.features.count, self.design.n_classes)


class Booster(OnFeatures):
    def build(self) -> Any:
        booster = new_booster(self.design)
        booster.load_model(bytearray(self.arrays["booster"].tobytes()))
        return booster

    def probabilities(self, alm: Array) -> Array:
        return self.estimator.predict_proba(self.features(alm))

    def importance(self) -> Importance:
        return self.features.explain(self.estimator.feature_importances_)
