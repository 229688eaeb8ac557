"""What a backend is given, and what it returns."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...aliases import Array, Arrays, Integers
from ...cache import checkpoints_folder
from ...cosmology.parameters import Cosmology
from ...skies import schema
from ...skies.keys import factorize
from ...versions import physics_stamp
from ..classifier import Design
from ..networks.plans import file_digests
from .rows import Rows, coefficients, rows_of
from .workers import sending_models


@dataclasses.dataclass
class Job:
    """Skies and their split. The masks are along `sample`."""

    kind: str
    design: Design
    skies: xr.Dataset
    classes: list[str]
    truth: Integers
    trained: NDArray[np.bool_]
    tested: NDArray[np.bool_]  # what is neither trained nor tested is for validation
    scored: NDArray[np.bool_]  # the tested rows, and a sample of the trained ones
    checkpoint: Path | None
    # A user's unfitted classifier, or the function that builds their network, from cloudpickle. Dask would
    # send a file's functions by name, and a worker that cannot import one stops.
    own: bytes = b""
    pooled: bool = False  # whether a class's manifolds are so alike that one template serves all
    _held: Sequence[da.Array] = ()  # the workers free them when nothing here refers to them

    @functools.cached_property
    def training(self) -> Rows:
        return rows_of(self.skies, self.truth, self.design.lmax, self.trained)

    @functools.cached_property
    def scored_alm(self) -> da.Array:
        return coefficients(self.skies, self.design.lmax, self.scored)

    @property
    def cosmology(self) -> Cosmology:
        """The first sky's, or the default. It only sets a scale, which must be one for all classes."""
        return schema.cosmology_of(self.skies.isel(sample=[0])) or Cosmology()

    def checkpoint_folder(self) -> Callable[[], Path]:
        """Gives the folder where it is called, since the cache is the worker's.

        Its name follows from all that decides the result, so that only the same training resumes.
        """
        recipes = [schema.recipe_of(record) for record in factorize(self.skies["provenance"].values)[0]]
        design = dataclasses.asdict(self.design)
        inputs = [design, recipes, *file_digests(self.design.settings), *physics_stamp()]
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode())
        parents, angles = self.skies["parent"].values, schema.angles_of(self.skies)
        for array in (parents, angles, self.truth, self.trained, self.tested):
            key.update(array.tobytes())
        return functools.partial(_folder, self.checkpoint, f"{self.kind}-{key.hexdigest()[:20]}")

    def hold(self, array: da.Array) -> da.Array:
        return self.hold_all(array)[0]

    def hold_all(self, *arrays: da.Array) -> Sequence[da.Array]:
        """Keep `arrays` in memory, and in the same pass the skies to be scored, so none is made twice."""
        with sending_models():
            self.scored_alm, *self._held = dask.persist(self.scored_alm, *arrays)
        return self._held

    def let_go(self) -> None:
        """Free what was held for training, to make room for the model."""
        self._held = ()


def _folder(parent: Path | None, name: str) -> Path:
    return (parent or checkpoints_folder()) / name


class Fit(NamedTuple):
    arrays: Arrays
    history: dict[str, list[float]] | None = None  # by epoch
    notes: Sequence[str] = ()  # what the user should know of how it was trained
    probabilities: Array | None = None  # of the scored rows, if the backend has them already
    spectra: Array | None = None  # their measured spectra, likewise
    estimator: Any = None  # the library's object, if the arrays do not give it
