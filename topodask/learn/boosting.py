"""XGBoost's rounds, on features that stay in their blocks."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import threadpoolctl
import xgboost

from ..aliases import Array, Arrays
from . import costs, trees
from .classifier import Design

_SECONDS_BETWEEN_LOOKS = 1  # for idle cores: each look asks the scheduler


class _Batches(xgboost.DataIter):
    """Hands XGBoost one block at a time, which spares a copy of them all."""

    def __init__(self, blocks: Sequence[Array], truth: Array) -> None:
        super().__init__()
        labels = np.split(truth, _first_rows(blocks)[1:])
        self._batches = list(zip(blocks, labels, strict=True))
        self.reset()

    def reset(self) -> None:
        self._left = iter(self._batches)

    def next(self, input_data: Callable[..., None]) -> bool:
        for block, labels in self._left:
            input_data(data=block, label=labels)
            return True
        return False


def _first_rows(blocks: Sequence[Array]) -> Array:
    return np.cumsum([0, *map(len, blocks[:-1])])


def _binned(blocks: Sequence[Array], truth: Array, design: Design) -> Any:
    bins, step = design.settings["max_bin"], costs.sketch_step(design, len(truth))
    edges = None
    if step > 1:
        spaced = [
            block[-first % step :: step] for block, first in zip(blocks, _first_rows(blocks), strict=True)
        ]
        edges = xgboost.QuantileDMatrix(np.concatenate(spaced), max_bin=bins)
    return xgboost.QuantileDMatrix(_Batches(blocks, truth), max_bin=bins, ref=edges)


def boost(blocks: Sequence[Array], truth: Array, design: Design, idle_threads: Callable[[], int]) -> Arrays:
    """Train on blocks (sky, feature). Each round takes the `idle_threads()` beside this thread's own."""
    matrix = _binned(blocks, truth, design)
    booster = xgboost.Booster(trees.booster_parameters(design), [matrix])
    openmp = threadpoolctl.ThreadpoolController().select(user_api="openmp")
    own = min(library["num_threads"] for library in openmp.info())
    idle, looked = 0, time.monotonic()
    for number in range(design.settings["n_estimators"]):
        if time.monotonic() - looked > _SECONDS_BETWEEN_LOOKS:
            idle, looked = idle_threads(), time.monotonic()
        with openmp.limit(limits=own + idle):
            booster.update(matrix, number)
    return trees.booster_arrays(booster)
