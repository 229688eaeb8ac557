import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from topodask.learn.splits import split_rows


def split(truth, parents, seed=0):
    classes = [str(index) for index in range(truth.max() + 1)]
    return split_rows(
        truth, parents, 0 * truth, classes=classes, by="parent", fractions=[0.2, 0.1], seed=seed
    )


@given(st.lists(st.integers(5, 60), min_size=2, max_size=5), st.integers(0, 2**70))
def test_splits_are_stratified_and_blind_to_copies_and_order(sizes, seed):
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    parents = rng.integers(-(2**63), 2**63, len(truth))
    parts = split(truth, parents, seed)
    for index, size in enumerate(sizes):
        assert np.all(abs(np.bincount(parts[truth == index])[:2] - [0.2 * size, 0.1 * size]) <= 0.51)
    copies = rng.permutation(np.repeat(np.arange(len(truth)), rng.integers(1, 5, len(truth))))
    np.testing.assert_array_equal(split(truth[copies], parents[copies], seed), parts[copies])


def test_seeds_give_unrelated_splits():
    truth, parents = np.arange(4000) % 2, np.arange(4000)
    both = (split(truth, parents, 0) == 0) & (split(truth, parents, 1) == 0)
    assert abs(both.mean() - 0.2**2) < 0.012


def test_a_parent_in_two_classes_stays_on_one_side():
    parts = split(np.repeat([0, 1], 50), np.tile(np.arange(50), 2))
    np.testing.assert_array_equal(parts[:50], parts[50:])
