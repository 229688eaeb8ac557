"""A finite list of manifolds, drawn from priors on their parameters and their observer."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..cosmology.parameters import Cosmology
from ..errors import InputError, one_of, real_number, whole_number
from ..files import digest
from .catalogue import ANGLES, RATIOS, TOPOLOGIES
from .manifolds import Manifold
from .places import distinct_places

DISTRIBUTIONS = ("uniform", "log_uniform", "choice")
MAX_DRAWS = 1000
_DECIMALS = 9  # drawn values are part of a class's identity, so they must not carry a machine's rounding

Fractions = Callable[[str], float]
"""For each field, the share of its prior that lies below its value."""


def is_prior(description: Mapping[str, Any]) -> bool:
    """Whether a description needs `draw_manifolds`, and is not just the arguments of `manifold`."""
    return "draws" in description or "clone_distance" in description or _is_random(description)


def draw_manifolds(description: Mapping[str, Any], *, seed: int) -> list[Manifold]:
    """A finite list of manifolds, drawn from priors on their parameters and their observer.

    Parameters
    ----------
    description
        The arguments of `manifold`, any of which may be a prior: {"uniform": [low, high]}, {"log_uniform":
        [low, high]} or {"choice": [values]}. "observer" may hold priors, or be "uniform": anywhere in the
        manifold. "clone_distance", a length or a prior, scales each manifold and its observer so that the
        nearest clone is that far. "draws" is how many to draw, up to 1,000.
    seed
        Fixes the draws. More draws extend the same list.

    Returns
    -------
    list of Manifold
        One for each draw.

    Examples
    --------
    >>> td.draw_manifolds({"name": "E2", "Lz": 0.5, "clone_distance": 0.8}, seed=0)
    [manifold('E2', Lx=1.6, Ly=1.6, Lz=0.8)]
    >>> len(td.draw_manifolds({"name": "E1", "L": {"uniform": [0.5, 1]}, "draws": 3}, seed=0))
    3
    """
    if not isinstance(description, Mapping):
        raise InputError(f"a prior must be a mapping, such as {{'name': 'E1', 'L': 1}}, not {description!r}")
    priors = {str(key): value for key, value in description.items()}
    if _is_random(priors) != ("draws" in priors):
        raise InputError(
            f"draws: say how many manifolds to draw from these priors, from 1 to {MAX_DRAWS}"
            if _is_random(priors)
            else f"draws needs a prior to draw from: observer 'uniform', or one of {', '.join(DISTRIBUTIONS)}"
        )
    count, seed = whole_number("draws", priors.pop("draws", 1), 1, MAX_DRAWS), whole_number("seed", seed, 0)
    return [manifold_at(priors, functools.partial(_fraction, draw=(seed, number))) for number in range(count)]


def _is_random(priors: Mapping[str, Any]) -> bool:
    observer = priors.get("observer")
    values = [*priors.values(), *(observer if isinstance(observer, list | tuple) else [])]
    return isinstance(observer, str) or any(isinstance(value, Mapping) for value in values)


def manifold_at(priors: Mapping[str, Any], draw: Fractions, *, folded: bool = False) -> Manifold:
    """The manifold whose fields lie at these fractions of their priors.

    If `folded`, a uniform observer stands only for one of the places that have the same sky.
    """
    values = {key: value_at(key, prior, draw) for key, prior in priors.items()}
    observer, distance = values.pop("observer", (0, 0, 0)), values.pop("clone_distance", None)
    if "clone_distance" in priors:
        distance = real_number("clone_distance", distance, positive=True)
        values = _with_unit_size(values, distance, observer)
    if isinstance(observer, str):
        one_of("observer", observer, ["uniform"])
        observer = _anywhere(Manifold.from_dict(values), draw, folded)
    elif isinstance(observer, list | tuple):
        observer = [value_at(f"observer[{axis}]", prior, draw) for axis, prior in enumerate(observer)]
    space = Manifold.from_dict(values | {"observer": observer})
    return space if distance is None else scaled(space, distance / space.nearest_clone)


def _fraction(field: str, draw: tuple[int, int]) -> float:
    """A number from [0, 1) for this field of this draw, whatever other fields there are."""
    return int(digest([field.casefold(), *draw])[:13], 16) / 16**13


def value_at(field: str, prior: Any, draw: Fractions) -> Any:
    """A field's value, which need not have a prior."""
    if not isinstance(prior, Mapping):
        return prior
    if len(prior) != 1:
        raise InputError(
            f"{field}: a prior has one key, out of {', '.join(DISTRIBUTIONS)}, not {dict(prior)}"
        )
    ((kind, values),) = prior.items()
    kind, fraction = one_of(f"prior of {field}", kind, DISTRIBUTIONS), draw(field)
    if not isinstance(values, list | tuple) or not values or (kind != "choice" and len(values) != 2):
        form = "a list of values" if kind == "choice" else "[low, high]"
        raise InputError(f"{field}: {kind} takes {form}, not {values!r}")
    if len(values) > MAX_DRAWS:
        raise InputError(f"{field}: a choice has at most {MAX_DRAWS:,} values, not {len(values):,}")
    if kind == "choice":
        return values[int(fraction * len(values))]
    low, high = (real_number(f"a bound of {field}", end, positive=kind == "log_uniform") for end in values)
    if low >= high:
        raise InputError(f"{field}: {kind} takes [low, high] with low below high, not {values!r}")
    return round(
        low + fraction * (high - low) if kind == "uniform" else low * (high / low) ** fraction, _DECIMALS
    )


def _with_unit_size(values: dict[str, Any], distance: float, observer: Any) -> dict[str, Any]:
    """Give a value to the lengths that are left out. Only their ratios count, as the scale comes later."""
    if "generators" in values:
        return values
    name = one_of("manifold", values.get("name"), TOPOLOGIES)
    if TOPOLOGIES[name].compact_directions == 0:
        raise InputError(f"clone_distance: {name} has no clones")
    lengths = {key.casefold() for key in values if key.casefold().startswith("l")}
    placed = not isinstance(observer, str) and bool(np.any(np.array(observer, object) != 0))
    if lengths == {"l"} and not placed:
        raise InputError("clone_distance sets the size, so L would set nothing: give one or the other")
    if not lengths and not placed:
        return values | {"L": distance}
    # A name and one length resolve to all of a topology's parameters.
    needed = {
        key.casefold() for key, value in Manifold.from_dict({"name": name, "L": 1}).parameters if value == 1
    }
    return values if "l" in lengths or needed <= lengths else values | {"L": 1}


def _anywhere(space: Manifold, draw: Fractions, folded: bool) -> list[float]:
    """A uniform position in the cell of the manifold's lattice, which covers the manifold evenly."""
    if folded and (domain := distinct_places(space)):
        fractions = [draw(f"observer[{axis}]") for axis in range(len(domain.edges))]
        return domain.place(fractions).round(_DECIMALS).tolist()
    cosmology = Cosmology()  # only to undo the conversion to Mpc
    group = space.group(cosmology)
    across = np.eye(3) - np.linalg.pinv(group.lattice) @ group.lattice
    if not np.allclose(group.rotations @ across, across) or (group.rank == 0 and not space.is_cover):
        raise InputError(
            f"observer: {space} is infinite in a direction that matters, so it has no uniform position;"
            " give three numbers or priors, as in [{uniform: [0, 0.5]}, 0, 0]"
        )
    fractions = [draw(f"observer[{axis}]") - 0.5 for axis in range(group.rank)]
    position = fractions @ group.lattice / (1 if space.unit == "Mpc" else cosmology.lss_diameter)
    return position.round(_DECIMALS).tolist()


def scaled(space: Manifold, factor: float) -> Manifold:
    """With every length, and the observer's place, times `factor`."""
    factor = round(factor, _DECIMALS - math.floor(math.log10(factor)))
    values = space.to_dict()
    values["observer"] = [factor * x for x in space.observer]
    values |= {key: factor * value for key, value in space.parameters if key not in ANGLES | RATIOS}
    if "generators" in values:
        values["generators"] = [(matrix, factor * np.array(shift)) for matrix, shift in space.generators]
    return Manifold.from_dict(values)
