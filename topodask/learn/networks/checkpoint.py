"""The state of a training after some epoch, kept on disk so that another worker can go on from it."""

import contextlib
import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np

from ...aliases import Array, Arrays
from ...archives import DamagedArchiveError, read_archive
from ...cache import cache_folder, checkpoints_folder, warn_unwritable
from ...errors import TopodaskError
from ...files import atomic_path, remove_leftovers

HISTORY = ("loss", "accuracy", "validation_loss", "validation_accuracy")

# A large network's state takes longer to write than an epoch takes on a GPU.
_WORK_PER_WRITE = 10


@dataclasses.dataclass
class Progress:
    history: dict[str, list[float]] = dataclasses.field(
        default_factory=lambda: {name: [] for name in HISTORY}
    )
    best: Arrays = dataclasses.field(default_factory=dict)  # the weights of the best epoch

    @property
    def epochs(self) -> int:
        return len(self.history["loss"])

    @property
    def best_epoch(self) -> int:
        """From 1: the highest validation accuracy, and among equals the lowest validation loss."""
        accuracy, loss = self.history["validation_accuracy"], self.history["validation_loss"]
        return 1 + min(range(self.epochs), key=lambda epoch: (-accuracy[epoch], loss[epoch]))


class Checkpoint:
    """`folder` is this training's alone. `power` tells whether the skies have changed, rounding aside."""

    def __init__(self, folder: Path, power: Array, variables: list[Any]) -> None:
        self.path, self.power, self.variables = folder / "state.npz", power, variables
        self._due = 0.0

    def restore(self) -> Progress:
        """Set the variables to the saved state, if there is a whole one."""
        try:
            saved = read_archive(self.path)
        except (OSError, DamagedArchiveError):
            return Progress()
        values, best = (
            {name.removeprefix(prefix): array for name, array in saved.items() if name.startswith(prefix)}
            for prefix in ("variable ", "best ")
        )
        same_shapes = [value.shape for value in values.values()] == [tuple(v.shape) for v in self.variables]
        if not (same_shapes and np.allclose(saved["power"], self.power, rtol=1e-5, atol=0)):
            return Progress()
        for variable, value in zip(self.variables, values.values(), strict=True):
            variable.assign(value)
        return Progress({name: saved[name].tolist() for name in HISTORY}, best)

    def save_if_due(self, progress: Progress) -> None:
        if (start := time.monotonic()) < self._due:
            return
        arrays: dict[str, Any] = {"power": self.power, **progress.history}
        arrays |= {f"variable {number}": variable.numpy() for number, variable in enumerate(self.variables)}
        arrays |= {f"best {name}": array for name, array in progress.best.items()}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(self.path) as temporary, temporary.open("wb") as file:
                np.savez(file, **arrays)
        except OSError as error:
            if not self.path.is_relative_to(checkpoints_folder()):
                raise TopodaskError(f"cannot write the checkpoint {self.path}: {error.strerror}") from error
            warn_unwritable(cache_folder(), error.strerror)
        self._due = time.monotonic() + _WORK_PER_WRITE * (time.monotonic() - start)

    def remove(self) -> None:
        """Remove the state, and its folder unless that holds something else."""
        remove_leftovers(self.path.parent)
        with contextlib.suppress(OSError):
            self.path.unlink(missing_ok=True)
            self.path.parent.rmdir()
