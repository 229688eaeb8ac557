"""Trees to and from scikit-learn's forest. No other module touches scikit-learn's private parts."""

import copy
from typing import Any

import numpy as np

from ...aliases import Arrays
from .nodes import NO_CHILD, Nodes, fold, unfold
from .trees import pack, trees_of

# The fields of scikit-learn's nodes that are filled here. Its later versions add others.
NODE_FIELDS = tuple(name for name in Nodes._fields if name != "value")

# The settings with which a forest makes exactly one fork, given rows that differ by class.
_ONE_FORK = {
    "n_estimators": 1,
    "max_depth": 1,
    "bootstrap": False,
    "max_samples": None,
    "min_samples_split": 2,
    "min_samples_leaf": 1,
}


def arrays_of(forest: Any) -> Arrays:
    """The trees of a fitted `RandomForestClassifier`."""
    return pack(fold(_nodes_of(estimator.tree_)) for estimator in forest.estimators_)


def _nodes_of(tree: Any) -> Nodes:
    state = tree.__getstate__()
    return Nodes(**{name: state["nodes"][name] for name in NODE_FIELDS}, value=state["values"][:, 0])


def as_fitted(forest: Any, arrays: Arrays, n_features: int, n_classes: int) -> Any:
    """Give an unfitted `RandomForestClassifier` these trees, which must be sound."""
    # What a fitted forest holds besides its nodes changes with scikit-learn's version. So scikit-learn
    # fits one tree of one fork, to as many features and classes, and the stored trees replace that one.
    settings = forest.get_params() | {"n_estimators": len(arrays["fork_count"])}
    labels = np.repeat(np.arange(n_classes), 2)  # scikit-learn warns if most labels are unique
    forest.set_params(**_ONE_FORK).fit(np.outer(labels, np.ones(n_features)), labels)
    forest.set_params(**settings)
    del forest._n_samples  # or `estimators_samples_` would answer for that fit

    example = forest.estimators_.pop()
    example.set_params(**{name: settings[name] for name in forest.estimator_params})
    for tree in trees_of(arrays):
        estimator = copy.copy(example)
        estimator.tree_ = _private_tree(*unfold(tree, n_classes, settings["criterion"]), example.tree_)
        forest.estimators_.append(estimator)
    return forest


def _private_tree(nodes: Nodes, depth: int, example: Any) -> Any:
    """scikit-learn's `Tree`, made as unpickling would make `example`."""
    new_tree, arguments, state = example.__reduce__()
    # The other fields are those of the example's fork, node 0, or of its leaf, node 1.
    table = state["nodes"][np.where(nodes.left_child != NO_CHILD, 0, 1)]
    for name in NODE_FIELDS:
        table[name] = getattr(nodes, name)
    tree = new_tree(*arguments)
    tree.__setstate__(
        {"max_depth": depth, "node_count": len(table), "nodes": table, "values": nodes.value[:, None]}
    )
    return tree
