import numpy as np
import pytest

import topodask as td
from topodask.learn.forest.bins import Bins, midway, sampled_rows
from topodask.learn.forest.estimator import BinnedForest


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("rows", [2, 3, 255, 256, 257, 3000])
def test_a_bin_counts_the_edges_below_its_value(rows):
    sample = normal(rows, 70)
    sample[:, 0], sample[:, 1] = 5, sample[:, 1].round()
    bins = Bins.of(sample)
    values = np.concatenate([sample, 3 * normal(50, 70, seed=1), bins.edges.T])
    expected = [np.searchsorted(edges, column) for edges, column in zip(bins.edges, values.T, strict=True)]
    np.testing.assert_array_equal(bins(values), expected)
    counts = [np.bincount(feature) for feature in bins(sample)[2:]]
    assert {np.count_nonzero(count) for count in counts} == {min(rows, 256)}
    assert max(map(max, counts)) <= 2 * np.ceil(np.pi / 2 * rows / 255)


def test_bins_are_finest_in_the_tails():
    sample = normal(20_000, 3)
    for feature in Bins.of(sample)(sample):
        counts = np.bincount(feature)
        assert max(counts[:5].sum(), counts[-5:].sum()) < 30  # equal bins would hold 390


def test_the_middle_of_neighbouring_floats_parts_them():
    low = np.concatenate([normal(1000), np.float32([0, 3e38, -3e38, 1e-45])])
    np.testing.assert_array_equal(midway(low, np.nextafter(low, np.float32(np.inf))), low)


def test_classes_whose_norms_differ_by_orders_of_magnitude_are_parted_to_the_last_row():
    """One of them is rarer than a bin, and no boundary falls on a quantile."""
    truth = np.repeat([0, 1, 2, 3], [9001, 12, 4999, 7003])
    norm, fresh = (
        np.float32(100.0 ** truth[:, None] * np.exp(0.1 * normal(len(truth), 1, seed=s))) for s in (0, 1)
    )
    forest = BinnedForest(n_estimators=3).fit(norm, truth)
    np.testing.assert_array_equal(forest.predict_proba(fresh), np.eye(4)[truth])
    assert np.bincount(truth[sampled_rows(truth, 1)]).tolist() == [8192] * 4


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_is_refused(bad):
    values, truth = normal(40_000, 2), np.arange(40_000) % 2
    forest = BinnedForest(n_estimators=1).fit(values, truth)
    values[np.setdiff1d(np.arange(40_000), sampled_rows(truth, 2))[0], 1] = bad
    for work in (lambda: Bins.of(values), lambda: forest.predict(values), lambda: forest.fit(values, truth)):
        with pytest.raises(td.InputError, match="NaN or too large"):
            work()
