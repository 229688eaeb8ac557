"""Skies in a scratch file, from which batches are drawn in any order and in bounded memory."""

import os
import tempfile
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...aliases import Array, Integers
from ...errors import TopodaskError
from ..checkpoint import numbered_power

_READ_BYTES = 2**23


class Spool:
    """Complex skies of one `shape`. The file has no name, so even a killed process leaves nothing behind.

    It is read, not mapped: mapped pages count as a process's memory, for which Dask would restart a worker.
    """

    def __init__(self, shape: tuple[int, ...], folder: str | None = None) -> None:
        self.shape, self.folder = shape, folder or tempfile.gettempdir()
        self.power = np.zeros(shape)  # by which a checkpoint knows its skies
        self._rows = 0
        self._row_bytes = 8 * int(np.prod(shape))

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile(dir=self.folder)
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def append(self, alm: Array) -> None:
        try:
            self._file.write(np.ascontiguousarray(alm, np.complex64).data)
            self._file.flush()
        except OSError as error:
            raise TopodaskError(
                f"cannot keep the training skies in {self.folder}: {error.strerror}"
            ) from error
        self.power += numbered_power(alm, self._rows)
        self._rows += len(alm)

    def read(self, rows: Integers) -> NDArray[np.complex64]:
        alm = np.empty((len(rows), *self.shape), np.complex64)
        for sky, row in zip(alm, rows.tolist(), strict=True):
            os.preadv(self._file.fileno(), [sky.data], row * self._row_bytes)
        return alm

    def pieces(self, rows: Integers, batch_size: int) -> Iterator[tuple[Integers, Array]]:
        """`rows` and their skies, a few megabytes of whole batches at a time."""
        size = batch_size * max(1, _READ_BYTES // (batch_size * self._row_bytes))
        for start in range(0, len(rows), size):
            yield rows[start : start + size], self.read(rows[start : start + size])
