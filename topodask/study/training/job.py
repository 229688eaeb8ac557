"""What a backend is given, and what it returns."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da

from ...learn.classifier import Arrays, Design
from .rows import Rows


@dataclasses.dataclass
class Job:
    kind: str
    design: Design
    training: Rows
    validation: Rows | None
    scored: da.Array  # the skies that the model will be scored on; a backend never looks at them
    provenance: list[str]  # the distinct records of the skies
    checkpoint: Path | None
    _held: da.Array | None = None  # the workers free it when nothing here refers to it

    def hold(self, array: da.Array) -> da.Array:
        """Keep `array` in memory, and in the same pass the skies to be scored, so that none is made twice."""
        self._held, self.scored = dask.persist(array, self.scored)
        return self._held


class Fit(NamedTuple):
    arrays: Arrays
    history: dict[str, list[float]] | None = None  # by epoch
    notes: tuple[str, ...] = ()  # what the user should know of how it was trained
