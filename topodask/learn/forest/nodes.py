"""A tree as a table of all its nodes, which is how scikit-learn and model files of format 1 hold it."""

from collections.abc import Iterator
from typing import NamedTuple

import numba
import numpy as np

from ...aliases import Array, Arrays, Floats, Integers
from ...errors import InputError
from .trees import DAMAGED, Tree, pack, trees_of

NO_CHILD = -1
_UNDEFINED = -2  # a leaf's feature and threshold


class Nodes(NamedTuple):
    """Depth first, under scikit-learn's names."""

    left_child: Array
    right_child: Array
    feature: Array
    threshold: Array
    impurity: Array
    n_node_samples: Array  # distinct rows
    weighted_n_node_samples: Array
    value: Array  # (node, class): shares of the weight


def fold(nodes: Nodes) -> Tree:
    """Keep the forks' tests and the leaves' weights."""
    is_fork = nodes.left_child != NO_CHILD
    weights = np.rint(nodes.value[~is_fork] * nodes.weighted_n_node_samples[~is_fork, None])
    leaf, tally_class = np.nonzero(weights)
    first_tally = np.searchsorted(leaf, np.arange(len(weights)))
    tally_rows = np.zeros(len(leaf), np.int64)
    tally_rows[first_tally] = nodes.n_node_samples[~is_fork]
    as_child = np.cumsum(is_fork) - 1
    as_child[~is_fork] = ~first_tally
    return Tree.of(
        feature=nodes.feature[is_fork],
        threshold=nodes.threshold[is_fork],
        children=as_child[np.stack([nodes.left_child[is_fork], nodes.right_child[is_fork]], axis=1)],
        tally_class=tally_class,
        tally_weight=weights[leaf, tally_class],
        tally_rows=tally_rows,
    )


def unfold(tree: Tree, n_classes: int, criterion: str) -> tuple[Nodes, int]:
    """All the nodes of a sound tree, and its depth."""
    count = 2 * len(tree.feature) + 1
    nodes = Nodes(
        left_child=np.full(count, NO_CHILD),
        right_child=np.full(count, NO_CHILD),
        feature=np.full(count, _UNDEFINED),
        threshold=np.full(count, float(_UNDEFINED)),
        impurity=np.zeros(count),
        n_node_samples=np.zeros(count, np.int64),
        weighted_n_node_samples=np.zeros(count),
        value=np.zeros((count, n_classes)),
    )
    # One set of types is compiled once.
    wide = Tree(*(array.astype(np.float64 if array.dtype.kind == "f" else np.int64) for array in tree))
    depth = _fill(wide, criterion == "entropy", np.empty((count, 3), np.int64), nodes)
    return nodes, depth


def importances(arrays: Arrays, n_features: int, n_classes: int, criterion: str) -> Floats:
    """Each feature's share of a tree's fall in impurity, averaged over the trees."""
    shares = np.zeros(n_features)
    for tree in trees_of(arrays):
        nodes, _ = unfold(tree, n_classes, criterion)
        (forks,) = np.nonzero(nodes.left_child != NO_CHILD)
        impurity = nodes.impurity * nodes.weighted_n_node_samples
        falls = impurity[forks] - impurity[nodes.left_child[forks]] - impurity[nodes.right_child[forks]]
        if falls.sum() > 0:
            shares += np.bincount(nodes.feature[forks], falls, n_features) / falls.sum()
    return shares / (shares.sum() or 1)


def from_format_1(arrays: Arrays) -> Arrays:
    """`arrays`, with the tables of nodes that format 1 stored replaced by the same trees, folded."""

    def folded() -> Iterator[Tree]:
        ends = np.cumsum(arrays["node_count"])
        for start, end in zip(ends - arrays["node_count"], ends, strict=True):
            yield fold(Nodes(*(arrays[name][start:end] for name in Nodes._fields)))

    old = (*Nodes._fields, "node_count", "max_depth")
    try:
        return {name: array for name, array in arrays.items() if name not in old} | pack(folded())
    except IndexError, StopIteration:
        raise InputError(DAMAGED) from None


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _fill(tree: Tree, is_entropy: bool, waiting: Integers, nodes: Nodes) -> int:
    """Number the nodes on the way down, and sum their weights on the way up."""
    count, n_classes = nodes.value.shape
    waiting[0, 0], waiting[0, 1], waiting[0, 2] = 0 if len(tree.feature) else ~0, NO_CHILD, 0
    pending, deepest = 1, 0
    for node in range(count):
        pending -= 1
        child, right_of, depth = waiting[pending, 0], waiting[pending, 1], waiting[pending, 2]
        deepest = max(deepest, depth)
        if right_of != NO_CHILD:
            nodes.right_child[right_of] = node
        if child >= 0:
            nodes.feature[node], nodes.threshold[node] = tree.feature[child], tree.threshold[child]
            nodes.left_child[node] = node + 1
            for side in range(1, -1, -1):  # the left child goes on top
                waiting[pending, 0] = tree.children[child, side]
                waiting[pending, 1], waiting[pending, 2] = node if side else NO_CHILD, depth + 1
                pending += 1
            continue
        tally = ~child
        nodes.n_node_samples[node] = tree.tally_rows[tally]
        while tally == ~child or (tally < len(tree.tally_rows) and not tree.tally_rows[tally]):
            nodes.value[node, tree.tally_class[tally]] += tree.tally_weight[tally]
            nodes.weighted_n_node_samples[node] += tree.tally_weight[tally]
            tally += 1

    weights, rows = nodes.weighted_n_node_samples, nodes.n_node_samples
    for node in range(count - 1, -1, -1):
        left, right = nodes.left_child[node], nodes.right_child[node]
        if left != NO_CHILD:
            weights[node], rows[node] = weights[left] + weights[right], rows[left] + rows[right]
            for k in range(n_classes):
                nodes.value[node, k] = nodes.value[left, k] + nodes.value[right, k]
    for node in range(count):
        for k in range(n_classes):
            if nodes.value[node, k]:
                share = nodes.value[node, k] / weights[node]
                nodes.value[node, k] = share
                nodes.impurity[node] += -share * np.log2(share) if is_entropy else share * (1 - share)
    return deepest
