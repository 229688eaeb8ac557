"""Folded trees are the trees that scikit-learn fitted, in whichever version."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import topodask as td
from topodask.learn.forest.estimator import BinnedForest
from topodask.learn.forest.nodes import importances
from topodask.learn.forest.scikit_trees import NODE_FIELDS, arrays_of, as_fitted
from topodask.learn.forest.trees import join, require_sound
from topodask.learn.forest.votes import vote

VALUES = np.random.default_rng(0).standard_normal((900, 25), np.float32)


def fitted(n_classes, **settings):
    return RandomForestClassifier(5, random_state=1, **settings).fit(VALUES[:200], np.arange(200) % n_classes)


def test_scikit_learns_private_parts_are_as_scikit_trees_expects():
    forest = fitted(2)
    assert hasattr(forest, "_n_samples"), "a forest no longer keeps its number of rows as _n_samples"
    tree = forest.estimators_[0].tree_
    _, _, state = tree.__reduce__()
    assert set(state) == {"max_depth", "node_count", "nodes", "values"}, "a Tree's pickled state has changed"
    assert not set(NODE_FIELDS) - set(state["nodes"].dtype.names), "a Tree's nodes have lost these fields"
    assert state["values"].shape == (tree.node_count, 1, 2), "a Tree's values are not (node, output, class)"
    np.testing.assert_allclose(state["values"].sum(axis=-1), 1, err_msg="a Tree's values are not shares")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [
        (2, {}),
        (25, {"max_features": 1, "criterion": "entropy"}),
        (3, {"min_samples_leaf": 9, "min_samples_split": 20, "max_samples": 0.5, "max_depth": 3}),
        (2, {"min_samples_split": 1000}),  # trees of one leaf
    ],
)
def test_a_folded_forest_votes_and_unfolds_as_scikit_learns_own(n_classes, settings):
    theirs = fitted(n_classes, **settings)
    arrays = arrays_of(theirs)
    require_sound(arrays, 25, n_classes)
    np.testing.assert_allclose(vote(arrays, VALUES, n_classes), theirs.predict_proba(VALUES), atol=1e-15)
    shares = importances(arrays, 25, n_classes, theirs.criterion)
    np.testing.assert_allclose(shares, theirs.feature_importances_, atol=1e-14)

    rebuilt = as_fitted(clone(theirs), arrays, 25, n_classes)
    for forest in (rebuilt, pickle.loads(pickle.dumps(rebuilt))):
        assert forest.get_params() == theirs.get_params()
        np.testing.assert_array_equal(forest.apply(VALUES), theirs.apply(VALUES))
        assert not hasattr(forest, "estimators_samples_")  # the training rows are not stored
        for ours, own in zip(forest.estimators_, theirs.estimators_, strict=True):
            assert ours.get_depth() == own.get_depth()
            np.testing.assert_allclose(ours.tree_.value, own.tree_.value, atol=1e-15)
            ours_nodes, own_nodes = (tree.tree_.__getstate__()["nodes"] for tree in (ours, own))
            for name in NODE_FIELDS:
                np.testing.assert_allclose(ours_nodes[name], own_nodes[name], rtol=0, atol=1e-14)


def test_scikit_learn_reads_binned_trees_alike_even_on_their_thresholds():
    arrays = BinnedForest(n_estimators=4, min_samples_leaf=2).fit(VALUES, np.arange(900) % 3).arrays_
    values = np.random.default_rng(1).choice(arrays["threshold"], (3000, 25))
    theirs = as_fitted(RandomForestClassifier(), arrays, 25, 3)
    np.testing.assert_allclose(vote(arrays, values, 3), theirs.predict_proba(values), atol=1e-15)


def test_numbers_past_16_bits_are_kept():
    wide = np.zeros((4, 33_000), np.float32)
    wide[:, -1] = truth = np.arange(4) % 2
    assert set(BinnedForest(n_estimators=5).fit(wide, truth).arrays_["feature"]) == {32_999}

    values = np.random.default_rng(0).standard_normal((90_000, 4), np.float32)
    forest = BinnedForest(n_estimators=1).fit(values, np.arange(90_000) % 40)
    assert forest.arrays_["children"].max() > 2**15
    require_sound(forest.arrays_, 4, 40)
    assert forest.score(values, np.arange(90_000) % 40) > 0.63  # the share that a bootstrap draws

    small = BinnedForest(n_estimators=1).fit(values[:400], np.arange(400) % 40)
    mean = (small.predict_proba(values[:900]) + forest.predict_proba(values[:900])) / 2
    np.testing.assert_array_equal(vote(join([small.arrays_, forest.arrays_]), values[:900], 40), mean)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("children", 0),
        ("children", 1),
        ("children", 10**4),
        ("children", -(10**4)),
        ("feature", 25),
        ("feature", -1),
        ("tally_class", 2),
        ("tally_weight", 0),
        ("tally_rows", 0),
        ("fork_count", 10**6),
        ("tally_count", -1),
    ],
)
def test_a_tree_that_points_outside_itself_is_refused(name, value):
    arrays = arrays_of(fitted(2))
    arrays[name][0] = value
    with pytest.raises(td.InputError, match="a tree points outside itself"):
        require_sound(arrays, 25, 2)
