"""A forest's prediction: the mean over its trees of the classes' shares in the leaf that a row reaches."""

import numba
import numpy as np

from ...aliases import Arrays, Floats, Integers, Singles
from .bins import read_only, require_finite
from .trees import Tree

# So many rows go down a tree together. Fewer would read the forest more often, and more leave the cache.
_ROWS_AT_ONCE = 512


def vote(arrays: Arrays, values: Singles, n_classes: int) -> Floats:
    """(row, class) for the features (row, feature)."""
    require_finite(values)
    votes = np.zeros((len(values), n_classes))
    forest = Tree(*(read_only(arrays[name]) for name in Tree._fields))
    forks, tallies = read_only(arrays["fork_count"]), read_only(arrays["tally_count"])
    room = np.empty((3, _ROWS_AT_ONCE), np.int64)
    for start in range(0, len(values), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        _add_votes(forest, forks, tallies, read_only(values[some]), room, votes[some])
    return votes / len(forks)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _add_votes(
    forest: Tree,
    fork_count: Integers,
    tally_count: Integers,
    values: Singles,
    room: Integers,
    votes: Floats,
) -> None:
    """Every row takes one step in turn, so that the processor waits for many rows' memory at once."""
    moving, node_of, leaf_of = room[0], room[1], room[2]
    first_fork = first_tally = 0
    for tree in range(len(fork_count)):
        for row in range(len(values)):
            moving[row], node_of[row], leaf_of[row] = row, 0, ~0
        count = len(values) if fork_count[tree] else 0
        while count:
            for i in range(count):
                fork = np.uint64(first_fork + node_of[i])
                value = values[np.uint64(moving[i]), np.uint64(forest.feature[fork])]
                node_of[i] = forest.children[fork, np.uint64(value > forest.threshold[fork])]
            still = 0
            for i in range(count):
                row, node = moving[i], node_of[i]
                leaf_of[np.uint64(row)] = node
                moving[np.uint64(still)], node_of[np.uint64(still)] = row, node
                still += node >= 0
            count = still

        end = first_tally + tally_count[tree]
        for row in range(len(values)):
            start = first_tally + ~leaf_of[row]
            stop, weight = start + 1, np.int64(forest.tally_weight[start])
            while stop < end and not forest.tally_rows[stop]:
                weight += forest.tally_weight[stop]
                stop += 1
            for tally in range(start, stop):
                votes[row, forest.tally_class[tally]] += forest.tally_weight[tally] / weight
        first_fork, first_tally = first_fork + fork_count[tree], end
