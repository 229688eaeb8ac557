"""A prior as samplers take one: named parameters, a transform from the unit cube, and a density."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..aliases import Floats
from ..errors import InputError, brief, one_of, real_number
from ..geometry.manifolds import Manifold
from ..geometry.priors import DISTRIBUTIONS, Fractions, manifold_at, value_at

_TRIES = 200  # to find one possible manifold
_BELOW_ONE = 1 - 1e-12


class _Range(NamedTuple):
    """A parameter that is uniform between its ends, or whose logarithm is."""

    low: float
    high: float
    is_logarithmic: bool = False

    @classmethod
    def of(cls, prior: Any) -> _Range:
        """Of a valid prior. A uniform observer has none, and its parameters are fractions of the cell."""
        if not isinstance(prior, Mapping):
            return cls(0, 1)
        ((kind, values),) = prior.items()
        kind = one_of("prior", kind, DISTRIBUTIONS)
        return (
            cls(0, len(values))
            if kind == "choice"
            else cls(float(values[0]), float(values[1]), kind != "uniform")
        )

    def value(self, fraction: float) -> float:
        if self.is_logarithmic:
            return float(self.low * (self.high / self.low) ** fraction)
        return self.low + fraction * (self.high - self.low)

    def fraction(self, value: float) -> float:
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def log_density(self, value: float) -> float:
        if not self.low <= value <= self.high:
            return -math.inf
        return -math.log(
            value * math.log(self.high / self.low) if self.is_logarithmic else self.high - self.low
        )


# Haar's measure is uniform in these. A negative hand is the mirror image.
_ORIENTATION = {
    "psi": _Range(0, 2 * math.pi),
    "cos_theta": _Range(-1, 1),
    "phi": _Range(0, 2 * math.pi),
    "hand": _Range(-1, 1),
}


class Prior:
    """A prior on a manifold, its observer, its orientation and the spectrum's amplitude, for a sampler.

    Parameters
    ----------
    description
        As for `draw_manifolds`, without "draws". It may also hold "amplitude", a number or a prior, and
        "orientation": "uniform". Without that, `Likelihood` averages over orientations.
    folded
        Whether a uniform observer keeps to one of the places that have the same sky, up to a rotation or a
        reflection. That leaves a sampler fewer parameters and fewer peaks.

    Attributes
    ----------
    names
        The parameters, in order. A choice among n values is a number from 0 to n, and a uniform observer has
        fractions of the cell. An orientation is psi, cos_theta, phi and hand, negative for the mirror image.
    bounds
        Their ends, as (parameter, 2).

    Examples
    --------
    >>> prior = td.Prior({"name": "E1", "L": {"uniform": [0.5, 1.5]}})
    >>> prior.names, prior.transform([0.25]).tolist(), prior.log_density([2.0])
    (('L',), [0.75], -inf)
    >>> prior.arguments([0.75])["manifold"]
    manifold('E1', L=0.75)
    """

    def __init__(self, description: Mapping[str, Any], *, folded: bool = False) -> None:
        if not isinstance(description, Mapping):
            raise InputError(
                f"a prior must be a mapping, such as {{'name': 'E1', 'L': 1}}, not {brief(description)}"
            )
        self._priors = {str(key): value for key, value in description.items() if key != "draws"}
        self._folded = folded
        self._amplitude = self._priors.pop("amplitude", 1.0)
        for fraction in _fractions_to_try(self._amplitude) or [0.5]:
            real_number("amplitude", value_at("amplitude", self._amplitude, _always(fraction)), positive=True)
        self._ranges = self._ranges_of_the_manifold()
        if isinstance(self._amplitude, Mapping):
            self._ranges["amplitude"] = _Range.of(self._amplitude)
        if "orientation" in description:
            one_of("orientation", description["orientation"], ["uniform"])
            self._ranges |= _ORIENTATION
        self.names = tuple(map(_plain, self._ranges))
        self.bounds = np.array([each[:2] for each in self._ranges.values()], float).reshape(-1, 2)

    def _ranges_of_the_manifold(self) -> dict[str, _Range]:
        """Those of the fields that a draw asks for. If no draw is possible, the description is at fault."""
        self._priors.pop("orientation", None)
        priors, observer = dict(self._priors), self._priors.get("observer")
        if isinstance(observer, list | tuple):
            priors |= {f"observer[{axis}]": prior for axis, prior in enumerate(observer)}
        asked = self._fields_of_a_draw({})
        for field, prior in priors.items():  # a value that is never possible is a mistake, and no shape
            for fraction in _fractions_to_try(prior):
                asked |= self._fields_of_a_draw({field: fraction})
        return {field: _Range.of(priors.get(field)) for field in asked}

    def _fields_of_a_draw(self, held: Mapping[str, float]) -> dict[str, float]:
        """The fractions of some possible manifold that has those `held`."""
        asked: dict[str, float] = {}
        rng, refusals = np.random.default_rng(0), []

        def draw(field: str) -> float:
            asked[field] = held.get(field, rng.random())
            return asked[field]

        for _ in range(_TRIES):
            try:
                manifold_at(self._priors, draw, folded=self._folded)
                return asked
            except InputError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _paired(self, values: ArrayLike) -> list[tuple[_Range, float]]:
        vector = np.asarray(values, float)
        if vector.shape != (len(self.names),):
            raise InputError(f"give one number for each of {', '.join(self.names)}, not {brief(values)}")
        return list(zip(self._ranges.values(), vector.tolist(), strict=True))

    def transform(self, cube: ArrayLike) -> Floats:
        """The parameters at a point of the unit cube, as nested samplers ask for them."""
        return np.array([each.value(fraction) for each, fraction in self._paired(cube)])

    def fractions(self, values: ArrayLike) -> Floats:
        """The inverse of `transform`."""
        return np.array([each.fraction(value) for each, value in self._paired(values)])

    def log_density(self, values: ArrayLike) -> float:
        """ln of the parameters' density, and −∞ beyond their bounds. Impossible shapes count too."""
        return float(sum(each.log_density(value) for each, value in self._paired(values)))

    def arguments(self, values: ArrayLike) -> dict[str, Any]:
        """The parameters as the arguments of a `Likelihood`. An impossible manifold is None."""
        if self.log_density(values) == -math.inf:
            return {"manifold": None}
        pairs = dict(zip(self._ranges, self._paired(values), strict=True))

        def fraction(field: str) -> float:
            each, value = pairs[field]
            return min(each.fraction(value), _BELOW_ONE)

        manifold: Manifold | None
        try:
            manifold = manifold_at(self._priors, fraction, folded=self._folded)
        except InputError:
            manifold = None
        arguments = {"manifold": manifold, "amplitude": value_at("amplitude", self._amplitude, fraction)}
        if "hand" in pairs:
            psi, cos_theta, phi, hand = (pairs[name][1] for name in _ORIENTATION)
            arguments |= {"angles": (psi, math.acos(cos_theta), phi), "mirrored": hand < 0}
        return arguments


def _fractions_to_try(prior: Any) -> list[float]:
    """One for each value of a choice."""
    values = prior.get("choice") if isinstance(prior, Mapping) else None
    count = len(values) if isinstance(values, list | tuple) else 0
    return [(place + 0.5) / count for place in range(count)]


def _always(fraction: float) -> Fractions:
    return lambda _: fraction


def _plain(field: str) -> str:
    """A name that can be a keyword: observer[0] is observer_0."""
    return field.replace("[", "_").removesuffix("]")
