"""Rough costs of training, from the sizes alone. The rates were measured on one x86 core."""

import functools
import math
from collections.abc import Callable

from ..cost import Cost
from ..inference.so3.costs import scan_cost
from ..sphere.harmonics import real_size
from .classifier import Design
from .features import CoefficientFeatures
from .forest.bins import sample_size
from .forest.growth import features_a_split

# The features of one block of the blockwise forest.
BLOCK_BYTES = 2**28
# The features that may wait in memory, unbinned, until the edges of their bins are found.
MOST_WAITING_BYTES = 2**28
_MOST_SKETCH_BYTES = 2**31


def feature_count(design: Design) -> int:
    return 5 * design.lmax + 4 * design.n_classes if design.scans else CoefficientFeatures(design).count


def template_bytes(design: Design) -> float:
    """The sums of four folds, and the copies that adding and fitting them make."""
    return 8 * 24 * (len(design.fields) * real_size(design.lmax)) ** 2


def invariant(design: Design, rows: int, most_scanned: int = 500) -> Cost:
    """For cubes, one a class. Without symmetry a scan takes about eight times as long."""
    size = len(design.fields) * real_size(design.lmax) / real_size(30)
    scanned = min(rows / 2, design.n_classes * (design.settings["scanned"] or most_scanned))
    scans = scan_cost(design.lmax, len(design.fields), (scanned + rows / 4) * design.n_classes)
    fits = design.n_classes * size**3 + 2e-5 * rows * size**2
    return Cost(fits, template_bytes(design), design.n_classes * template_bytes(design) / 24) + scans


def _with_scans(of_trees: Callable[[Design, int], Cost]) -> Callable[[Design, int], Cost]:
    """Trees on invariant features need templates first, and then train on the scanned skies alone."""

    @functools.wraps(of_trees)
    def cost(design: Design, rows: int) -> Cost:
        if not design.scans:
            return of_trees(design, rows)
        scanned = min(rows // 2 + 1, design.n_classes * (design.settings["scanned"] or 2000))
        return invariant(design, rows, 2000) + of_trees(design, scanned)

    return cost


def matrix_bytes(design: Design, rows: int) -> int:
    return 4 * rows * feature_count(design)


def _sorting_steps(design: Design, rows: int) -> float:
    """The time to grow a tree scales as this, in scikit-learn and here."""
    drawn = max(rows * (design.settings["max_samples"] or 1), 2)
    tried = features_a_split(design.settings["max_features"], feature_count(design))
    return tried * drawn * math.log2(drawn) ** 2


def tree_seconds(design: Design, rows: int) -> float:
    """To grow one tree of a forest."""
    return 2e-4 + 1.6e-10 * (1 + design.n_classes / 30) * _sorting_steps(design, rows)


def scikit_tree_seconds(design: Design, rows: int) -> float:
    return 1e-3 + 5e-9 * (1 + design.n_classes / 30) * _sorting_steps(design, rows)


def _forks(design: Design, rows: int) -> float:
    """Of a whole forest, on classes that hardly differ."""
    settings = design.settings
    leaves = rows * (settings["max_samples"] or 1) / settings["min_samples_leaf"]
    a_tree = min(0.1 * math.log2(design.n_classes) ** 0.8 * leaves, 2 ** min(settings["max_depth"] or 40, 40))
    return settings["n_estimators"] * a_tree


@_with_scans
def forest(design: Design, rows: int) -> Cost:
    count, stored = feature_count(design), 16 * _forks(design, rows)
    # Gathering holds the bytes twice, and the sample that places the edges.
    # A worker predicts with all the trees, and holds them twice while it passes them on.
    binning = (
        min(matrix_bytes(design, rows), MOST_WAITING_BYTES) + 2 * 4 * min(rows, sample_size(count)) * count
    )
    memory = 2 * rows * count + max(binning, 2 * stored)
    return Cost(design.settings["n_estimators"] * tree_seconds(design, rows), memory, stored)


@_with_scans
def scikit_forest(design: Design, rows: int) -> Cost:
    matrix, stored = matrix_bytes(design, rows), 20 * _forks(design, rows)
    seconds = design.settings["n_estimators"] * scikit_tree_seconds(design, rows)
    # Gathering holds the blocks and the matrix at once.
    return Cost(seconds, matrix + max(matrix, 2 * stored), stored)


@_with_scans
def own_classifier(design: Design, rows: int) -> Cost:
    """Its time cannot be known. It may copy the gathered features in double precision."""
    return Cost(1e-6 * matrix_bytes(design, rows), 4 * matrix_bytes(design, rows), one_task=True)


def _sketch_bytes(design: Design, rows: int) -> int:
    """What XGBoost takes to find the edges of its bins."""
    return 20 * feature_count(design) * min(rows, 160 * design.settings["max_bin"])


def sketch_step(design: Design, rows: int) -> int:
    """The edges come from every so-manyth row. At ℓmax = 100 all rows would take 8 GB."""
    if _sketch_bytes(design, rows) <= _MOST_SKETCH_BYTES:
        return 1
    return math.ceil(20 * feature_count(design) * rows / _MOST_SKETCH_BYTES)


def trees_a_round(design: Design) -> int:
    return design.n_classes if design.n_classes > 2 else 1


@_with_scans
def xgboost(design: Design, rows: int) -> Cost:
    settings, cells = design.settings, rows * feature_count(design)
    trees = settings["n_estimators"] * trees_a_round(design)
    leaves = min(2 ** min(settings["max_depth"], 40), rows)
    bins = feature_count(design) * settings["max_bin"] * leaves
    a_tree = 1e-9 * cells * math.log2(leaves) / 2 + 2e-9 * bins * settings["colsample_bytree"]
    # The sketch is gone before the histograms come, one for each leaf and each fork.
    working = max(min(_sketch_bytes(design, rows), _MOST_SKETCH_BYTES), 2 * 16 * bins)
    return Cost(
        1e-7 * cells + trees * a_tree,
        1.5 * matrix_bytes(design, rows) + working,  # XGBoost bins them twice, by row and by column
        trees * leaves * 70,
        one_task=True,
    )
