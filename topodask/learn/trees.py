"""The random forest and XGBoost (section 3.1 and A.1), to and from plain arrays."""

import copy
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..aliases import Array, Arrays
from ..errors import InputError
from .classifier import Classifier, Design, Importance
from .features import FeatureMap, feature_map
from .settings import BoosterParameters, ForestParameters

# A node's fields as stored. scikit-learn's own layout changes between versions and is twice the size.
_NODE_FIELDS = {
    "left_child": np.int32,
    "right_child": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "impurity": np.float32,
    "n_node_samples": np.int32,
    "weighted_n_node_samples": np.float32,
}
_NO_CHILD = -1
# The settings with which a forest makes exactly one fork, given rows that differ by class.
_ONE_FORK = {
    "max_depth": 1,
    "bootstrap": False,
    "max_samples": None,
    "min_samples_split": 2,
    "min_samples_leaf": 1,
}


def new_forest(design: Design, trees: range | None = None) -> Any:
    """An unfitted forest of just these `trees`, each seeded as it would be in the whole forest."""
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(random_state=design.library_seed)
    forest.set_params(**{name: design.settings[name] for name in ForestParameters.model_fields})
    if trees is not None:
        # scikit-learn draws one seed a tree, and skips ahead in the same way for a warm start.
        seeds = np.random.RandomState(design.library_seed)
        seeds.randint(np.iinfo(np.int32).max, size=trees.start)
        forest.set_params(n_estimators=len(trees), random_state=seeds)
    return forest


def forest_arrays(forest: Any) -> Arrays:
    """The nodes of a fitted forest, tree after tree."""
    states = [tree.tree_.__getstate__() for tree in forest.estimators_]
    nodes = np.concatenate([state["nodes"] for state in states])
    return {
        **{name: nodes[name].astype(dtype) for name, dtype in _NODE_FIELDS.items()},
        "value": np.concatenate([state["values"][:, 0] for state in states], dtype=np.float32),
        "node_count": np.array([state["node_count"] for state in states]),
        "max_depth": np.array([state["max_depth"] for state in states]),
    }


def join_forests(parts: Iterable[Arrays]) -> Arrays:
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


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


class _Trees(Classifier):
    @functools.cached_property
    def features(self) -> FeatureMap:
        return feature_map(self.design, self.arrays)

    def probabilities(self, alm: Array) -> Array:
        return self.estimator.predict_proba(self.features(alm))

    def importance(self) -> Importance:
        return self.features.explain(self.estimator.feature_importances_)


class Forest(_Trees):
    def probabilities(self, alm: Array) -> Array:
        # The forest's own method takes longer to hand out each tree than the tree takes on a block of skies.
        features, trees = self.features(alm), self.estimator.estimators_
        return np.divide(sum(tree.tree_.predict(features) for tree in trees), len(trees))

    def build(self) -> Any:
        # What a fitted forest holds besides its nodes changes with scikit-learn's version. So scikit-learn
        # fits one tree of one fork, to as many features and classes, and the stored trees replace that one.
        forest = new_forest(self.design).set_params(n_estimators=1)
        settings = forest.get_params()
        forest.set_params(**_ONE_FORK)
        labels = np.repeat(self.classes_, 2)  # scikit-learn warns if most labels are unique
        forest.fit(np.outer(labels, np.ones(self.features.count)), labels)
        forest.set_params(**settings).set_params(n_estimators=len(self.arrays["node_count"]))
        del forest._n_samples  # or `estimators_samples_` would answer for that fit

        example = forest.estimators_.pop()
        example.set_params(**{name: settings[name] for name in forest.estimator_params})
        ends = np.cumsum(self.arrays["node_count"])
        for size, end, depth in zip(self.arrays["node_count"], ends, self.arrays["max_depth"], strict=True):
            tree = copy.copy(example)
            tree.tree_ = self._tree(slice(end - size, end), depth, example.tree_)
            forest.estimators_.append(tree)
        return forest

    def _tree(self, span: slice, depth: int, example: Any) -> Any:
        """The nodes in `span` as scikit-learn's private `Tree`, made as unpickling would make `example`."""
        new_tree, arguments, state = example.__reduce__()
        is_fork = self.arrays["left_child"][span] != _NO_CHILD
        # Fields that are not stored are those of the example's fork, node 0, or of its leaf, node 1.
        nodes = state["nodes"][np.where(is_fork, 0, 1)]
        for name in _NODE_FIELDS:
            nodes[name] = self.arrays[name][span]
        # scikit-learn follows these indices unchecked.
        (forks,) = np.nonzero(is_fork)
        children = np.stack([nodes["left_child"][forks], nodes["right_child"][forks]])
        features = nodes["feature"][forks]
        inside = (forks < children) & (children < len(nodes))
        inside &= (features >= 0) & (features < example.n_features)
        if not (len(nodes) and inside.all()):
            raise InputError("the model is damaged: a tree points outside itself")
        values = self.arrays["value"][span, None].astype(np.float64)
        tree = new_tree(*arguments)
        tree.__setstate__({"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
        return tree


class Booster(_Trees):
    def build(self) -> Any:
        booster = new_booster(self.design)
        booster.load_model(bytearray(self.arrays["booster"].tobytes()))
        return booster
