"""The state of an unfinished training, kept on disk so that another worker can go on from it."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..aliases import Array, Arrays
from ..archives import DamagedArchiveError, read_archive
from ..cache import cache_folder, checkpoints_folder, warn_unwritable
from ..errors import TopodaskError
from ..files import atomic_path, remove_leftovers

# A large network's state takes longer to write than an epoch takes on a GPU.
_WORK_PER_WRITE = 30


def numbered_power(rows: Array, rows_before: int) -> Array:
    """Σ n |x|² over the rows, with n from `rows_before` + 1. Summed over blocks, it tells their order too."""
    numbers = rows_before + 1.0 + np.arange(len(rows))
    return np.einsum("n,n...->...", numbers, np.abs(rows) ** 2)


class Checkpoint:
    """`folder` is this training's alone. `power` tells whether its rows have changed, rounding aside."""

    def __init__(self, folder: Path, power: Array) -> None:
        self.path, self.power = folder / "state.npz", power
        self._due = 0.0

    def restore(self) -> Arrays | None:
        """The saved state, if there is a whole one for these rows."""
        try:
            saved = read_archive(self.path)
        except OSError, DamagedArchiveError:
            return None
        return saved if np.allclose(saved.pop("power"), self.power, rtol=1e-5, atol=0) else None

    def save_if_due(self, state: Callable[[], Arrays]) -> None:
        if (start := time.monotonic()) < self._due:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(self.path) as temporary, temporary.open("wb") as file:
                np.savez(file, power=self.power, **state())  # type: ignore[arg-type]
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
