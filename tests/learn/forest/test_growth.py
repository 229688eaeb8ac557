"""The forest against a search of every split, and against scikit-learn's."""

import numpy as np
import pytest
from scipy.special import xlogy
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from topodask.learn.forest import growth
from topodask.learn.forest.bins import Bins, sampled_rows
from topodask.learn.forest.estimator import BinnedForest
from topodask.learn.forest.growth import Binned, Grower, features_a_split, grow_trees
from topodask.learn.forest.nodes import NO_CHILD, importances, unfold
from topodask.learn.forest.trees import join, require_sound, trees_of

DEFAULTS = BinnedForest().get_params()


def toy(rows, count, classes, seed=0):
    """As in skies, the classes differ in their variances. The last feature is a norm with a long tail."""
    spread = np.exp(
        0.5 * np.random.default_rng(99).standard_normal((classes, count)) / np.arange(1, count + 1) ** 0.5
    )
    rng = np.random.default_rng(seed)
    truth = rng.permutation(rows) % classes
    values = rng.standard_normal((rows, count)) * spread[truth]
    values[:, -1] = np.sum(values**2, axis=1) ** 3
    return np.float32(values), truth


def binned(values, truth):
    bins = Bins.of(values[sampled_rows(truth, values.shape[1])])
    return Binned.of(bins, bins(values), truth)


def one_tree(data, **settings):
    rng, rows = np.random.default_rng(1), len(data.truth)
    weights = np.bincount(rng.integers(rows, size=rows), minlength=rows)
    settings = DEFAULTS | settings
    tree = Grower(data, settings).grow(weights, rng)
    return *unfold(tree, data.truth.max() + 1, settings["criterion"]), weights


def impurity(weights, criterion):
    """Times the weight, of (..., class)."""
    shares = weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1)
    each = weights * (1 - shares) if criterion == "gini" else -xlogy(weights, shares) / np.log(2)
    return each.sum(axis=-1)


def least_impurity(bins, weights, criterion, least_rows):
    """Of the two children, over every split of the bins (feature, row). The weights are (row, class)."""
    order = np.argsort(bins, axis=1)
    left, lefts = np.cumsum(weights[order], axis=1)[:, :-1], np.arange(1, len(weights))
    both = impurity(left, criterion) + impurity(weights.sum(axis=0) - left, criterion)
    is_split = np.diff(np.sort(bins, axis=1)) > 0
    return both[is_split & (np.minimum(lefts, len(weights) - lefts) >= least_rows)].min(initial=np.inf)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize(
    ("rows", "count", "classes", "limits"),
    [
        (1500, 5, 2, {}),
        (700, 70, 3, {"min_samples_leaf": 4}),  # more features than lanes
        (900, 4, 51, {"min_samples_split": 9}),
        (70_000, 3, 3, {"max_depth": 3}),  # too heavy for two classes to share a table
        (3000, 1, 2, {}),  # leaves whose rows share their one bin
    ],
)
def test_every_fork_is_the_best_and_every_leaf_had_to_be_one(rows, count, classes, limits, criterion):
    values, truth = toy(rows, count, classes)
    data, settings = binned(values, truth), DEFAULTS | limits
    nodes, _, drawn = one_tree(data, max_features=1.0, criterion=criterion, **limits)
    waiting = [(0, 0, np.flatnonzero(drawn))]
    while waiting:
        node, depth, own = waiting.pop()
        weights = np.eye(classes)[truth[own]] * drawn[own, None]
        assert nodes.n_node_samples[node] == len(own)
        total = nodes.weighted_n_node_samples[node]
        np.testing.assert_allclose(nodes.value[node] * total, weights.sum(axis=0))
        assert nodes.impurity[node] * total == pytest.approx(impurity(weights.sum(axis=0), criterion))
        least = least_impurity(data.by_feature[:, own], weights, criterion, settings["min_samples_leaf"])
        may_fork = len(own) >= settings["min_samples_split"] and depth != settings["max_depth"]
        is_fork = nodes.left_child[node] != NO_CHILD
        assert is_fork == (may_fork and len(set(truth[own])) > 1 and least < np.inf)
        if is_fork:
            left = values[own, nodes.feature[node]] <= nodes.threshold[node]
            found = sum(impurity(weights[side].sum(axis=0), criterion) for side in (left, ~left))
            assert found == pytest.approx(least, rel=1e-7)
            waiting += [(nodes.left_child[node], depth + 1, own[left])]
            waiting += [(nodes.right_child[node], depth + 1, own[~left])]


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_on_few_rows_a_tree_is_scikit_learns_own(criterion):
    """The leaves are large, or features would tie and chance would decide."""
    values, truth = toy(256, 6, 4)
    settings = {"criterion": criterion, "min_samples_leaf": 12}
    nodes, depth, weights = one_tree(binned(values, truth), max_features=1.0, **settings)
    theirs = DecisionTreeClassifier(random_state=0, **settings).fit(values, truth, weights).tree_
    assert (depth, len(nodes.feature)) == (theirs.max_depth, theirs.node_count)
    assert theirs.node_count > 15
    np.testing.assert_array_equal(nodes.feature, theirs.feature)
    np.testing.assert_array_equal(nodes.right_child, theirs.children_right)
    np.testing.assert_allclose(nodes.threshold, theirs.threshold, rtol=2e-7)
    np.testing.assert_allclose(nodes.value, theirs.value[:, 0])


def with_constants_and_copies(values):
    return np.concatenate([values, np.zeros_like(values), values[:, [0, 0, 0]]], axis=1)


@pytest.mark.parametrize(
    ("classes", "change", "settings"),
    [
        (2, np.asarray, {}),
        (4, with_constants_and_copies, {"max_features": 2}),
        (12, np.asarray, {"criterion": "entropy", "max_samples": 0.5, "min_samples_leaf": 3}),
    ],
)
def test_accuracy_and_importances_are_scikit_learns_within_the_scatter_between_seeds(
    classes, change, settings
):
    (values, truth), (fresh, answers) = toy(1200, 16, classes), toy(2000, 16, classes, seed=1)
    values, fresh, seeds = change(values), change(fresh), range(12)
    ours, theirs = [], []
    for seed in seeds:
        forest = BinnedForest(n_estimators=10, seed=seed, **settings).fit(values, truth)
        shares = importances(forest.arrays_, values.shape[1], classes, forest.criterion)
        ours.append([forest.score(fresh, answers), *shares])
        forest = RandomForestClassifier(10, random_state=seed, **settings).fit(values, truth)
        theirs.append([forest.score(fresh, answers), *forest.feature_importances_])
    error = np.sqrt((np.var(ours, axis=0, ddof=1) + np.var(theirs, axis=0, ddof=1)) / len(seeds))
    np.testing.assert_array_less(np.abs(np.mean(ours, axis=0) - np.mean(theirs, axis=0)), 3.5 * error + 1e-12)
    assert np.mean(ours, axis=0)[0] > 1.2 / classes  # there is something to learn


def test_equal_features_are_chosen_equally_often():
    values, truth = toy(300, 2, 2)
    forest = BinnedForest(n_estimators=60, max_features=1.0).fit(values[:, [0] * 40], truth)
    chosen = np.bincount(forest.arrays_["feature"], minlength=40)
    assert np.abs(chosen - chosen.mean()).max() < 4 * np.sqrt(chosen.mean())


def test_draws_go_on_until_a_feature_varies_and_no_further():
    values, truth = np.zeros((100, 200), np.float32), np.arange(100) % 2
    assert not BinnedForest(n_estimators=2).fit(values, truth).arrays_["fork_count"].any()
    values[:, 7], values[:, 9] = truth, np.arange(100)
    forest = BinnedForest(n_estimators=200, max_features=1, max_depth=1).fit(values, truth)
    assert forest.arrays_["fork_count"].all()
    assert 0.38 < np.mean(forest.arrays_["feature"] == 7) < 0.62


@pytest.mark.parametrize("max_features", ["sqrt", "log2", 1, 7, 0.001, 0.33, 1.0])
def test_max_features_means_what_it_does_in_scikit_learn(max_features):
    theirs = DecisionTreeClassifier(max_features=max_features, max_depth=1).fit(*toy(10, 63, 2))
    assert features_a_split(max_features, 63) == theirs.max_features_


@pytest.mark.parametrize(("max_samples", "draws"), [(None, 500), (0.301, 150), (1e-6, 1)])
def test_a_bootstrap_draws_its_share_of_the_rows_with_replacement(max_samples, draws):
    arrays = BinnedForest(n_estimators=20, max_samples=max_samples).fit(*toy(500, 4, 2)).arrays_
    assert {tree.tally_weight.sum() for tree in trees_of(arrays)} == {draws}
    assert arrays["tally_rows"].sum() / 20 == pytest.approx(500 * (1 - (1 - 1 / 500) ** draws), rel=0.02)


def test_trees_depend_on_the_seed_but_not_on_batches_threads_or_layout(monkeypatch):
    values, truth = toy(3000, 40, 3)
    data = binned(values, truth)
    whole = grow_trees(data, DEFAULTS, 5, range(7))
    require_sound(whole, 40, 3)
    np.testing.assert_equal(
        join([grow_trees(data, DEFAULTS, 5, part, 2) for part in (range(2), range(2, 7))]), whole
    )
    monkeypatch.setattr(growth, "MOST_FEATURES_BY_ROW", 0)
    np.testing.assert_equal(grow_trees(binned(values, truth), DEFAULTS, 5, range(7)), whole)
    assert (
        len(
            {
                tree.threshold.sum()
                for tree in trees_of(join([whole, grow_trees(data, DEFAULTS, 6, range(7))]))
            }
        )
        == 14
    )
