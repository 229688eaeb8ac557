"""The ways in which skies are scored against a manifold: what each prepares, and what it then finds."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..aliases import Array
from ..geometry.manifolds import Manifold
from ..skies.instrument.response import Matrices
from ..skies.schema import ANGLES
from ..sphere.symmetry import unturn
from .filtering import Completion, Filter
from .likelihood import SkyLikelihood
from .masked import MaskedRatio
from .masked_average import MaskedTemplate, lost_coefficients
from .so3.orientations import Bipolar, Orientations, Template, average_over_orientations

KNOWN = np.dtype([("log_ratio", float)])
"""What is found for a sky and a manifold of known orientation."""
UNKNOWN = np.dtype(
    [(name, float) for name in ("log_ratio", "error", "log_max_ratio", *ANGLES)] + [("mirrored", bool)]
)
"""The same for an unknown orientation: the ratio's mean and its error, and the best orientation."""


@dataclass(frozen=True)
class Method(abc.ABC):
    """Its `filters` serve every manifold, and what it has `prepared` of a manifold serves every sky."""

    likelihood: SkyLikelihood
    dtype: ClassVar[np.dtype[Any]] = UNKNOWN

    @abc.abstractmethod
    def filters(self, matrices: Matrices) -> Any:
        """What it needs of a mask, from the response's matrices. Without a mask the filters are None."""

    @abc.abstractmethod
    def prepared(self, manifold: Manifold, filters: Any) -> Any: ...

    @abc.abstractmethod
    def scores(self, alm: Array, filters: Any, *prepared: Any) -> Array:
        """A record of its `dtype` for each (sky, manifold)."""


@dataclass(frozen=True)
class AtOrientation(Method):
    """The exact ratio of a manifold that is inverted if `mirrored`, and then turned by the `angles`."""

    angles: tuple[float, float, float] = (0, 0, 0)
    mirrored: bool = False
    dtype: ClassVar[np.dtype[Any]] = KNOWN

    def filters(self, matrices: Matrices) -> Completion:
        return self.likelihood.completion(matrices)

    def prepared(self, manifold: Manifold, filters: Completion | None) -> Any:
        form = self.likelihood.form(manifold, filters)
        return MaskedRatio.whole(form, filters) if filters else form

    def scores(self, alm: Array, filters: Completion | None, *prepared: Any) -> Array:
        data = self.likelihood.data(alm, filters)
        if filters:
            prepared = tuple(ratio.at(self.angles, self.mirrored) for ratio in prepared)
        elif self.mirrored or any(self.angles):
            by_field = data.reshape(len(data), len(self.likelihood.fields), -1).astype(float)
            data = unturn(by_field, np.array(self.angles), self.mirrored).reshape(data.shape)
        return _records([np.column_stack([ratio(data) for ratio in prepared])], KNOWN)


@dataclass(frozen=True)
class Scan(Method):
    """A quadratic form, averaged over orientations. That is the Bayes factor, or under a mask a score."""

    mirror_images: bool = True

    def filters(self, matrices: Matrices) -> Filter:
        return self.likelihood.filter(matrices)

    def prepared(self, manifold: Manifold, filters: Filter | None) -> Template:
        form = self.likelihood.form(manifold, filters)
        return Template(form, self.likelihood.lmax, mirror_images=self.mirror_images)

    def scores(self, alm: Array, filters: Filter | None, *prepared: Template) -> Array:
        return _unknown(average_over_orientations(self.likelihood.data(alm, filters), prepared))


MaskFilters = tuple[Filter, Completion, Bipolar]


@dataclass(frozen=True)
class Sampling(Method):
    """The Bayes factor under a mask, to a `tolerance` in its logarithm."""

    mirror_images: bool
    tolerance: float

    def filters(self, matrices: Matrices) -> MaskFilters:
        completion = self.likelihood.completion(matrices)
        return (
            self.likelihood.filter(matrices),
            completion,
            lost_coefficients(completion, self.likelihood.lmax),
        )

    def prepared(self, manifold: Manifold, filters: MaskFilters) -> MaskedTemplate | None:
        if manifold.is_cover:
            return None  # its ratio is 1 at every orientation
        wiener, completion, lost = filters
        score, form = self.likelihood.forms(manifold, wiener, completion)
        template = Template(score, self.likelihood.lmax, mirror_images=self.mirror_images)
        return MaskedTemplate(template, form, completion, lost)

    def scores(self, alm: Array, filters: MaskFilters, *prepared: MaskedTemplate | None) -> Array:
        wiener, completion, _ = filters
        found = np.zeros((len(alm), len(prepared)), UNKNOWN)
        # One sky at a time, since a product's rounding depends on its batch and the draws would follow it.
        for row, sky in enumerate(alm[:, None]):
            filtered, mean = (self.likelihood.data(sky, each)[0] for each in (wiener, completion))
            for column, template in enumerate(prepared):
                if template:
                    found[row, column] = _unknown(
                        template.average(filtered, mean, completion, self.tolerance)
                    )
        return found


def averaging(likelihood: SkyLikelihood, *, mirror_images: bool, tolerance: float) -> Method:
    """The method that gives the Bayes factor for an unknown orientation."""
    if likelihood.is_masked:
        return Sampling(likelihood, mirror_images, tolerance)
    return Scan(likelihood, mirror_images)


def _unknown(found: Orientations) -> Array:
    psi, theta, phi = np.moveaxis(found.angles, -1, 0)
    return _records([found.log_mean, found.error, found.log_max, psi, theta, phi, found.mirrored], UNKNOWN)


def _records(columns: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    return np.rec.fromarrays(list(columns), dtype).view(dtype, np.ndarray)
