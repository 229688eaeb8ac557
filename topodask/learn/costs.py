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


def matrix_bytes(design: Design, rows: int) -> int:
    return 4 * rows * feature_count(design)


def forest(design: Design, rows: int) -> Cost:
    tried = math.sqrt(feature_count(design))
    per_tree = 1e-3 + 5e-9 * tried * rows * math.log2(rows) ** 2
    # Gathering holds the blocks and the matrix at once.
    return Cost(design.settings["n_estimators"] * per_tree, 2 * matrix_bytes(design, rows))


def xgboost(design: Design, rows: int) -> Cost:
    settings = design.settings
    trees = settings["n_estimators"] * (design.n_classes if design.n_classes > 2 else 1)
    columns = feature_count(design) * settings["colsample_bytree"]
    bins = settings["max_bin"] * min(2 ** settings["max_depth"], rows)
    per_tree = columns * (1e-9 * rows * settings["max_depth"] / 2 + 2e-9 * bins)
    return Cost(trees * per_tree, 2.5 * matrix_bytes(design, rows) + 16 * columns * bins)
