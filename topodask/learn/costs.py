"""Rough costs of training, from the sizes alone. The rates were measured on one x86 core."""

import math
from typing import NamedTuple

from .classifier import Design
from .features import feature_count

# The features of one block of the blockwise forest.
BLOCK_BYTES = 2**28


class Cost(NamedTuple):
    seconds: float  # of one CPU core
    memory: float  # bytes on one worker
    disk: float  # bytes of the saved model, and of a network's checkpoint while it is replaced


def matrix_bytes(design: Design, rows: int) -> int:
    return 4 * rows * feature_count(design)


def forest(design: Design, rows: int) -> Cost:
    trees, tried = design.settings["n_estimators"], math.sqrt(feature_count(design))
    a_tree = 1e-3 + 5e-9 * tried * rows * math.log2(rows) ** 2
    nodes = min(rows / 3, 2 ** (min(design.settings["max_depth"] or 40, 40) + 1))
    # Gathering holds the blocks and the matrix at once.
    return Cost(trees * a_tree, 2 * matrix_bytes(design, rows), trees * nodes * (32 + 4 * design.n_classes))


def xgboost(design: Design, rows: int) -> Cost:
    settings, cells = design.settings, rows * feature_count(design)
    trees = settings["n_estimators"] * (design.n_classes if design.n_classes > 2 else 1)
    leaves = min(2 ** min(settings["max_depth"], 40), rows)
    bins = feature_count(design) * settings["max_bin"] * leaves
    a_tree = 1e-9 * cells * math.log2(leaves) / 2 + 2e-9 * bins * settings["colsample_bytree"]
    return Cost(
        1e-7 * cells + trees * a_tree, 2.5 * matrix_bytes(design, rows) + 16 * bins, trees * leaves * 70
    )
