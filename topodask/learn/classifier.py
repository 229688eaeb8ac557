"""What every kind of model is once trained: a design, and plain arrays."""

import abc
import dataclasses
import threading
import uuid
from collections.abc import Collection
from typing import Any

import numpy as np

from ..aliases import Array, Arrays, Floats
from ..sphere.harmonics import alm_size

# An orientation scan takes milliseconds a sky, so a whole chunk would keep other workers idle.
SCANS_A_TASK = 128

_building = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Design:
    """All that is fixed before training. A sky is complex (field, lm) in healpy's order, to `lmax`."""

    n_classes: int
    lmax: int
    fields: str
    seed: int
    settings: dict[str, Any]

    @property
    def sky_shape(self) -> tuple[int, int]:
        return len(self.fields), alm_size(self.lmax)

    @property
    def scans(self) -> bool:
        """Whether the model scans skies over orientations, against templates that it learns."""
        return self.settings.get("features") == "invariant"

    @property
    def ignores_orientation(self) -> bool:
        """Whether the model serves skies of any orientation, however its training skies were turned."""
        return self.scans or bool(self.settings.get("fresh_rotations"))

    @property
    def library_seed(self) -> int:
        """The seed in the 31 bits that every library accepts."""
        return int(np.random.SeedSequence(self.seed).generate_state(1)[0] >> 1)


@dataclasses.dataclass(frozen=True)
class Importance:
    """Shares of a model's attention that sum to 1.

    `coefficients` is (field, Re or Im, lm) in healpy's order, or None if the model reads no single a_ℓm.
    """

    coefficients: Floats | None
    other: dict[str, float]


class Classifier(abc.ABC):
    """A trained model. Its design and arrays are saved, never a pickle of the library's object."""

    _estimator: Any = None

    def __init__(self, design: Design, arrays: Arrays) -> None:
        self.design, self.arrays = design, arrays
        self._token = uuid.uuid4().hex

    @abc.abstractmethod
    def build(self) -> Any:
        """The library's own object, made from the arrays."""

    @abc.abstractmethod
    def probabilities(self, alm: Array) -> Array:
        """(n, class) for skies (n, field, lm)."""

    @abc.abstractmethod
    def importance(self) -> Importance: ...

    def stored(self) -> Arrays:
        """What its file holds."""
        return self.arrays

    def require_trusted(self, trusted: Collection[str]) -> None:  # noqa: B027
        """Once it is read from a file: refuse it if it names code that is not known to be harmless."""

    def adopt(self, estimator: Any) -> None:
        """Take the object that was trained, if it cannot be built from the arrays."""
        self._estimator = estimator

    @property
    def estimator(self) -> Any:
        with _building:
            if self._estimator is None:
                self._estimator = self.build()
        return self._estimator

    def predict_proba(self, alm: Array) -> Floats:
        """`probabilities` in double precision, for a block that may be empty."""
        if not len(alm):
            return np.empty((0, self.design.n_classes))
        return np.asarray(self.probabilities(alm), np.float64)

    def __getstate__(self) -> dict[str, Any]:
        return {"design": self.design, "arrays": self.arrays, "_token": self._token}

    def __dask_tokenize__(self) -> str:
        return self._token

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())
