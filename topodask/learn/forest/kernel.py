"""The compiled growth of one tree (Breiman et al. 1984, CART), by scikit-learn's rules.

A node looks at 32 of its features at a time, each in a *lane*. For every class it counts the weight of the
rows at each *level* of each lane, and sums these upwards. That is what a split after that level would send
left. Every table is flat, as (level, lane), so that each step is one long loop without branches, which the
compiler turns into vector instructions.

It is all one file, because Numba's cache notices a change only in the file of the function that Python calls.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import uint64 as unsigned  # Numba tests a signed index for counting from the end
from numpy.typing import NDArray

from ...aliases import Floats, Integers, Singles
from .bins import BINS

LANES = 32
CELLS = BINS * LANES

# A level is a bin. But in a node this small most bins are empty, and a level is a row's rank in the node.
_MOST_RANKED = 128
# The weights of a node this light fit in half a word, so two classes share a table.
_HALF_WORD = 16
_MOST_PAIRED = 2 ** (_HALF_WORD - 1) - 1
# A node with less than this share of all rows reads them by row. Its subtree then finds them in the cache.
_BY_ROW_BELOW = 1 / 12
_NO_GAIN = np.float32(-1)
_NO_FEATURE = -1

# Knuth's linear congruential generator for MMIX. Only its upper half is used.
_MULTIPLIER, _INCREMENT = unsigned(6364136223846793005), unsigned(1442695040888963407)

# Nothing here allocates, so Numba need not count references to arrays, which takes a quarter of the time.
# Leaving out the helpers' wrappers for Python, and inlining some, halves the time to compile.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_compiled = numba.njit(**_HELPER_OPTIONS)
_inlined = numba.njit(inline="always")


class Sample(NamedTuple):
    """What one tree learns from."""

    by_row: NDArray[np.uint8]  # the bins as (row, feature), flattened; or empty
    by_feature: NDArray[np.uint8]  # and as (feature, row)
    truth: NDArray[np.int32]  # (row,)
    weights: NDArray[np.int32]  # (row,): how often the bootstrap drew it


class Rules(NamedTuple):
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    x_ln_x: Floats  # for every weight x if the criterion is entropy, and otherwise empty


class Scratch(NamedTuple):
    """Room to work in."""

    random: NDArray[np.uint64]  # (1,): the generator's state
    features: Integers  # all of them, with the node's draws first
    offsets: NDArray[np.uint64]  # (lane,): where its feature lies in the bins
    starts: Integers  # (class + 1,): where each class that is present starts in the node
    totals: Integers  # (class + 1,): its weight
    tile: NDArray[np.uint8]  # (CELLS,): the bins of some rows, as (row, lane)
    ranks: NDArray[np.uint8]  # (CELLS,): likewise their ranks
    tables: NDArray[np.int32]  # (class, CELLS): the weight that goes left. Zero between nodes
    left_weight: NDArray[np.int32]  # (CELLS,): that of all classes
    left_rows: NDArray[np.int32]  # (CELLS,)
    entropy: Floats  # (CELLS,)
    gain: Singles  # (CELLS,)
    gain_bits: NDArray[
        np.int32
    ]  # the same memory. Positive floats sort as their bits do, and integers faster
    spare: NDArray[np.uint32]  # (row,)
    waiting: Integers  # (row, 4): nodes yet to grow, as start, stop, depth and place in `children`


class Growth(NamedTuple):
    """Room for the tree, in the layout of `trees.py`."""

    feature: NDArray[np.int32]
    last_left: NDArray[np.int32]  # the highest bin that a row of the left child is in
    first_right: NDArray[np.int32]
    children: NDArray[np.int32]  # (fork, 2), flattened
    tally_class: NDArray[np.int32]
    tally_weight: NDArray[np.int32]
    tally_rows: NDArray[np.int32]


@numba.njit(cache=True, nogil=True, **_OPTIONS)
def grow(
    rows: NDArray[np.uint32], sample: Sample, rules: Rules, scratch: Scratch, tree: Growth
) -> tuple[int, int]:
    """Grow `tree`, depth first, from `rows`, which are sorted by class. Return its forks and tallies."""
    forks = tallies = 0
    waiting, pending = scratch.waiting, 1
    waiting[0, 0], waiting[0, 1], waiting[0, 2], waiting[0, 3] = 0, len(rows), 0, -1
    while pending:
        pending -= 1
        start, stop = waiting[pending, 0], waiting[pending, 1]
        depth, place = waiting[pending, 2], waiting[pending, 3]
        node = rows[start:stop]
        classes, weight = _find_classes(node, sample, scratch)
        feature, last_left = _NO_FEATURE, 0
        is_large = len(node) >= max(rules.min_samples_split, 2 * rules.min_samples_leaf)
        if classes > 1 and is_large and depth < rules.max_depth:
            feature, last_left = _best_split(node, classes, weight, sample, rules, scratch)
        if place >= 0:
            tree.children[place] = ~tallies if feature == _NO_FEATURE else forks

        if feature == _NO_FEATURE:
            for k in range(classes):
                tree.tally_class[tallies] = sample.truth[node[scratch.starts[k]]]
                tree.tally_weight[tallies] = scratch.totals[k]
                tree.tally_rows[tallies] = 0 if k else len(node)
                tallies += 1
            continue

        lefts, first_right = _partition(node, feature, last_left, sample, scratch)
        tree.feature[forks], tree.last_left[forks], tree.first_right[forks] = feature, last_left, first_right
        for side in range(1, -1, -1):  # the left child goes on top
            waiting[pending, 0] = start + lefts if side else start
            waiting[pending, 1] = stop if side else start + lefts
            waiting[pending, 2], waiting[pending, 3] = depth + 1, 2 * forks + side
            pending += 1
        forks += 1
    return forks, tallies


@_compiled
def _find_classes(node: NDArray[np.uint32], sample: Sample, scratch: Scratch) -> tuple[int, int]:
    """Fill `starts` and `totals`. Return the number of classes and the weight of the node."""
    classes = weight = i = 0
    while i < len(node):
        label, total = sample.truth[node[i]], 0
        scratch.starts[classes] = i
        while i < len(node) and sample.truth[node[unsigned(i)]] == label:
            total += sample.weights[node[unsigned(i)]]
            i += 1
        scratch.totals[classes] = total
        weight += total
        classes += 1
    scratch.starts[classes], scratch.totals[classes] = len(node), 0
    return classes, weight


@_inlined
def _layout(rows: int, sample: Sample, scratch: Scratch) -> tuple[NDArray[np.uint8], int, int]:
    """The copy of the bins that a node of so many rows reads, and the steps between its rows and features."""
    if len(sample.by_row) and rows < _BY_ROW_BELOW * len(sample.truth):
        return sample.by_row, len(scratch.features), 1
    return sample.by_feature, 1, len(sample.truth)


@_inlined
def _draw(place: int, scratch: Scratch) -> int:
    """Swap one of the features from `place` on to there (Fisher and Yates)."""
    scratch.random[0] = scratch.random[0] * _MULTIPLIER + _INCREMENT
    features, half = scratch.features, unsigned(32)
    other = unsigned(place) + ((scratch.random[0] >> half) * unsigned(len(features) - place) >> half)
    features[place], features[other] = features[other], features[place]
    return features[place]


@_inlined
def _best_split(
    node: NDArray[np.uint32], classes: int, weight: int, sample: Sample, rules: Rules, scratch: Scratch
) -> tuple[int, int]:
    """The feature and the last bin on the left. Of equal splits, that of the feature drawn first wins.

    A constant feature counts towards `max_features`, but the draws go on until one is not constant.
    """
    bins, row_step, feature_step = _layout(len(node), sample, scratch)
    is_ranked = len(node) <= _MOST_RANKED
    cells = len(node) * LANES if is_ranked else CELLS
    feature, last_left, most, drawn = _NO_FEATURE, 0, -1, 0
    any_varies = False
    while drawn < (rules.max_features if any_varies else len(scratch.features)):
        lanes = min(LANES, max(rules.max_features - drawn, 1))
        for lane in range(lanes):
            scratch.offsets[lane] = _draw(drawn + lane, scratch) * feature_step
        _count(node, classes, weight, bins, row_step, lanes, cells, sample, rules, scratch)
        any_varies = any_varies or _any_varies(scratch.left_weight, cells, weight)
        if len(rules.x_ln_x):
            _entropy_gain(classes, weight, cells, rules.x_ln_x, scratch)
        else:
            _gini_gain(classes, weight, cells, scratch)
        if rules.min_samples_leaf > 1:
            for cell in range(cells):
                lefts = scratch.left_rows[cell]
                is_allowed = min(lefts, len(node) - lefts) >= rules.min_samples_leaf
                scratch.gain[cell] = scratch.gain[cell] if is_allowed else _NO_GAIN
        top, lane, level = _highest(scratch.gain_bits, cells)
        if top > most:
            feature, last_left, most = scratch.features[drawn + lane], level, top
            if is_ranked:
                cell = lane
                while scratch.ranks[cell] != level:
                    cell += LANES
                last_left = scratch.tile[cell]
        drawn += lanes
    return feature, last_left


@_compiled
def _count(
    node: NDArray[np.uint32],
    classes: int,
    weight: int,
    bins: NDArray[np.uint8],
    row_step: int,
    lanes: int,
    cells: int,
    sample: Sample,
    rules: Rules,
    scratch: Scratch,
) -> None:
    """Fill `tables` and `left_weight`, and `left_rows` if leaves have a least size."""
    tile, left_weight, left_rows = scratch.tile, scratch.left_weight, scratch.left_rows
    is_ranked, counts_rows = len(node) <= _MOST_RANKED, rules.min_samples_leaf > 1
    levels, is_paired = scratch.ranks if is_ranked else tile, weight <= _MOST_PAIRED
    for cell in range(cells if counts_rows else 0):
        left_rows[cell] = 0

    k = 0
    for start in range(0, len(node), BINS):
        rows = node[start : start + BINS]
        # Gathering has a loop to itself, so that the processor waits for many bytes at once.
        for i in range(len(rows)):
            row_start = unsigned(rows[i]) * unsigned(row_step)
            for lane in range(lanes):
                tile[unsigned(i * LANES + lane)] = bins[row_start + scratch.offsets[lane]]
        if is_ranked:
            _rank(tile, cells, levels)
        for i in range(len(rows)):
            k += start + i == scratch.starts[k + 1]
            table, amount = scratch.tables[k // 2 if is_paired else k], sample.weights[rows[i]]
            if is_paired and k % 2:
                amount <<= _HALF_WORD
            for lane in range(lanes):
                table[unsigned(levels[unsigned(i * LANES + lane)] * LANES + lane)] += amount
            for lane in range(lanes if counts_rows else 0):
                left_rows[unsigned(levels[unsigned(i * LANES + lane)] * LANES + lane)] += 1

    for cell in range(cells):
        left_weight[cell] = 0
    for k in range((classes + 1) // 2 if is_paired else classes):
        table = scratch.tables[k]
        for cell in range(LANES):
            left_weight[cell] += table[cell]
        for cell in range(cells - LANES):
            table[cell + LANES] += table[cell]
            left_weight[cell + LANES] += table[cell + LANES]
    for cell in range(cells if is_paired else 0):
        first, second = _unpack(left_weight[cell], is_paired)
        left_weight[cell] = first + second
    for cell in range(cells - LANES if counts_rows else 0):
        left_rows[cell + LANES] += left_rows[cell]


@_inlined
def _rank(tile: NDArray[np.uint8], cells: int, ranks: NDArray[np.uint8]) -> None:
    """How many rows have a lower bin. The tile is laid twice, so that each shift meets another row."""
    for cell in range(cells):
        tile[unsigned(cells + cell)] = tile[cell]
        ranks[cell] = 0
    for shift in range(LANES, cells, LANES):
        for cell in range(cells):
            ranks[cell] += tile[unsigned(shift + cell)] < tile[cell]


@_inlined
def _unpack(word: np.int32, is_paired: bool) -> tuple[np.int32, np.int32]:
    """The weights of a table's two classes. Without pairs the second is empty."""
    if is_paired:
        return np.int32(word & _MOST_PAIRED), np.int32(word >> _HALF_WORD)
    return word, np.int32(0)


@_compiled
def _any_varies(left_weight: NDArray[np.int32], cells: int, weight: int) -> bool:
    cell = 0
    while cell < cells and not 0 < left_weight[cell] < weight:
        cell += 1
    return cell < cells


@_compiled
def _gini_gain(classes: int, weight: int, cells: int, scratch: Scratch) -> None:
    """Σ_k (W L_k − W_L T_k)² / (W_L W_R), which is W² times the fall in Gini's impurity. Empties the tables.

    Class k has the weight T_k, of which L_k goes left. W, W_L and W_R are those of the node and its children.
    In this form nothing large cancels, so single precision is enough.
    """
    gain, left_weight = scratch.gain, scratch.left_weight
    whole, is_paired = np.float32(weight), weight <= _MOST_PAIRED
    for cell in range(cells):
        gain[cell] = 0
    for k in range(0, classes, 2 if is_paired else 1):
        table = scratch.tables[k // 2 if is_paired else k]
        total, other_total = np.float32(scratch.totals[k]), np.float32(scratch.totals[k + 1] * is_paired)
        for cell in range(cells):
            first, second = _unpack(table[cell], is_paired)
            left = np.float32(left_weight[cell])
            excess = whole * np.float32(first) - left * total
            other_excess = whole * np.float32(second) - left * other_total
            gain[cell] += excess * excess + other_excess * other_excess
            table[cell] = 0
    for cell in range(cells):
        left = np.float32(left_weight[cell])
        product = left * (whole - left)
        gain[cell] = gain[cell] / product if product > 0 else _NO_GAIN


@_compiled
def _entropy_gain(classes: int, weight: int, cells: int, x_ln_x: Floats, scratch: Scratch) -> None:
    """s(W, W_L) − Σ_k s(T_k, L_k), which is W times the fall in entropy. Empties the tables."""
    entropy, is_paired = scratch.entropy, weight <= _MOST_PAIRED
    for cell in range(cells):
        entropy[cell] = _mixing(weight, scratch.left_weight[cell], x_ln_x)
    for k in range(0, classes, 2 if is_paired else 1):
        table = scratch.tables[k // 2 if is_paired else k]
        total, other_total = scratch.totals[k], scratch.totals[k + 1] if is_paired else 0
        for cell in range(cells):
            first, second = _unpack(table[cell], is_paired)
            entropy[cell] -= _mixing(total, first, x_ln_x) + _mixing(other_total, second, x_ln_x)
            table[cell] = 0
    for cell in range(cells):
        is_split = 0 < scratch.left_weight[cell] < weight
        scratch.gain[cell] = np.float32(abs(entropy[cell])) if is_split else _NO_GAIN  # 0 may round to less


@_inlined
def _mixing(whole: int, part: Any, x_ln_x: Floats) -> float:
    """s(x, y) = x ln x − y ln y − (x − y) ln(x − y)."""
    return x_ln_x[unsigned(whole)] - (x_ln_x[unsigned(part)] + x_ln_x[unsigned(whole - part)])


@_compiled
def _highest(gain_bits: NDArray[np.int32], cells: int) -> tuple[Any, Any, Any]:
    """The highest gain, the first lane that has it, and its lowest level there, which some row is at."""
    top = np.int32(-1)
    for cell in range(cells):
        top = max(top, gain_bits[cell])
    first = np.int32(CELLS)
    for cell in range(cells):
        place = np.int32(np.int32(cell) % LANES * BINS + np.int32(cell) // LANES)
        first = min(first, place if gain_bits[cell] == top else np.int32(CELLS))
    return top, first // BINS, first % BINS


@_compiled
def _partition(
    node: NDArray[np.uint32], feature: int, last_left: int, sample: Sample, scratch: Scratch
) -> tuple[int, int]:
    """Put the left child's rows first, in their order. Return their number, and the right's lowest bin."""
    bins, row_step, feature_step = _layout(len(node), sample, scratch)
    lefts, rights, first_right = 0, 0, BINS
    for i in range(len(node)):
        row = node[i]
        own = bins[unsigned(row * row_step + feature * feature_step)]
        # The row is written to both sides and kept by one: a branch here would be a coin toss.
        node[unsigned(lefts)] = scratch.spare[unsigned(rights)] = row
        lefts += own <= last_left
        rights += own > last_left
        first_right = min(first_right, own if own > last_left else BINS)
    for i in range(rights):
        node[unsigned(lefts + i)] = scratch.spare[i]
    return lefts, first_right
