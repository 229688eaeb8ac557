"""XGBoost's rounds, on features that stay in their blocks."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl
import xgboost

from ..aliases import Array, Arrays
from . import costs, trees
from .checkpoint import Checkpoint, numbered_power
from .classifier import Design

_SECONDS_BETWEEN_LOOKS = 1  # for idle cores: each look asks the scheduler
# Rows × features × trees between two checkpoints: a few minutes of one core.
_CELLS_A_STRETCH = 2**35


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


def _stretches(design: Design, cells: int) -> list[range]:
    """The rounds, in runs that end at a checkpoint."""
    rounds = range(design.settings["n_estimators"])
    size = math.ceil(_CELLS_A_STRETCH / (cells * costs.trees_a_round(design)))
    return [rounds[start : start + size] for start in rounds[::size]]


def _booster(design: Design, matrix: Any, state: Arrays | None, first_round: int) -> Any:
    """XGBoost saves no random numbers. Each stretch seeds its own, so that a resumed training is exact."""
    parameters = trees.booster_parameters(design)
    parameters["random_state"] += first_round
    saved = None if state is None else bytearray(state["booster"].data)
    return xgboost.Booster(parameters, [matrix], model_file=saved)


def boost(
    blocks: Sequence[Array], truth: Array, design: Design, folder: Path, idle_threads: Callable[[], int]
) -> tuple[Arrays, list[str]]:
    """Train on blocks (sky, feature), going on from the checkpoint in `folder`. Return the model and notes.

    Each round takes the `idle_threads()` beside this thread's own.
    """
    stretches = _stretches(design, sum(block.size for block in blocks))
    checkpoint = None
    if len(stretches) > 1:
        power = np.sum(list(map(numbered_power, blocks, _first_rows(blocks), strict=True)), axis=0)
        checkpoint = Checkpoint(folder, power)
    state = checkpoint.restore() if checkpoint else None
    done = int(state["rounds"]) if state else 0

    openmp = threadpoolctl.ThreadpoolController().select(user_api="openmp")
    own = min(library["num_threads"] for library in openmp.info())
    idle, looked = 0, time.monotonic()
    matrix = _binned(blocks, truth, design)
    for rounds in stretches:
        if rounds.stop <= done:
            continue
        booster = _booster(design, matrix, state, rounds.start)
        for number in rounds:
            if time.monotonic() - looked > _SECONDS_BETWEEN_LOOKS:
                idle, looked = idle_threads(), time.monotonic()
            with openmp.limit(limits=own + idle):
                booster.update(matrix, number)
        state = trees.booster_arrays(booster) | {"rounds": np.array(rounds.stop)}
        del booster  # its histograms take gigabytes
        if checkpoint:
            checkpoint.save_if_due(state.copy)
    if checkpoint:
        checkpoint.remove()
    assert state is not None
    return {"booster": state["booster"]}, [f"resumed after round {done}"] if done else []
