"""The families that a user's `prior` names, each with its label."""

import dataclasses
import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...aliases import Floats
from ...errors import InputError, brief, one_of
from ...files import digest
from ...geometry.default_priors import default_priors
from ...geometry.manifolds import CUSTOM, Manifold
from ...sections import within
from ..prior import Prior
from .exploration import partly_redrawn
from .weighing import Weighed

MAX_FAMILIES = 100
_PROBES, _PROBES_IF_IN_DOUBT = 8, 200
_LEAST_POSSIBLE = 0.5  # of a prior's shapes

Description = str | Manifold | Mapping[str, Any]
Priors = Description | Sequence["Description | Family"]


@dataclasses.dataclass(frozen=True)
class Family:
    label: str
    description: Mapping[str, Any]
    prior: Prior

    @functools.cached_property
    def key(self) -> int:
        """Of the description alone, so that a family's draws do not depend on its company."""
        return int(digest(self.description)[:15], 16)

    def at(self, point: Floats) -> tuple[Manifold | None, float]:
        """The manifold, if it is possible, and the amplitude at a point of the unit cube."""
        arguments = self.prior.arguments(self.prior.transform(point))
        return arguments["manifold"], arguments.get("amplitude", 1.0)

    def varied(self, point: Floats, weighed: Weighed, rng: np.random.Generator) -> Floats | None:
        """A `Variation`. If the nearest clone sets the scale, it moves so that one length stays as it was."""
        changed = partly_redrawn(point, weighed, rng)
        if changed is None or "clone_distance" not in self.prior.names:
            return changed
        axis, (space, _) = self.prior.names.index("clone_distance"), self.at(changed)
        before = weighed.manifold or {}
        lengths = [
            (before[key], value)
            for key, value in (space.parameters if space else ())
            if key[0] == "L" and before.get(key) and value
        ]
        if not lengths:
            return changed
        (old, new), values = lengths[rng.integers(len(lengths))], self.prior.transform(changed)
        values[axis] *= old / new
        if self.prior.log_density(values) == -math.inf:
            return None
        changed[axis] = self.prior.fractions(values)[axis]
        return None if np.allclose(changed, point) else changed

    @functools.cached_property
    def probes(self) -> list[Manifold]:
        """A few of its manifolds, on which to check what it needs."""
        points = np.random.default_rng(0).random((_PROBES_IF_IN_DOUBT, len(self.prior.names)))
        spaces = [self.at(point)[0] for point in points[:_PROBES]]
        if None in spaces:
            spaces += [self.at(point)[0] for point in points[_PROBES:]]
        possible = [space for space in spaces if space]
        if (share := len(possible) / len(spaces)) < _LEAST_POSSIBLE:
            raise InputError(
                f"only {share:.0%} of its shapes are possible, and half must be; narrow its ranges"
            )
        return list(dict.fromkeys(possible[:_PROBES]))


def families_of(prior: Priors) -> list[Family]:
    """From one prior, a list of them, or a mapping from labels to them."""
    if isinstance(prior, Mapping) and _is_labelled(prior):
        given: list[tuple[str | None, Any]] = [(str(label), each) for label, each in prior.items()]
    else:
        listed = prior if isinstance(prior, list | tuple) else [prior]
        given = [
            (None, each) for entry in listed for each in (default_priors() if _is_all(entry) else [entry])
        ]
    if not 1 <= len(given) <= MAX_FAMILIES:
        raise InputError(f"prior must hold from 1 to {MAX_FAMILIES} families, not {len(given):,}")
    families: dict[str, Family] = {}
    for label, entry in given:
        if isinstance(entry, Family):
            label = _unused(entry.label, families)
            families[label] = dataclasses.replace(entry, label=label)
            continue
        description = _described(entry)
        name = description.get("name", CUSTOM)
        label = _unused(label or (name if isinstance(name, str) else "mixture"), families)
        with within(f"prior of {label}"):
            families[label] = Family(label, description, Prior(description, folded=True))
            if any(space.is_cover for space in families[label].probes):
                raise InputError("E18 is what every family is compared with, and cannot be in one")
    return list(families.values())


def _is_all(entry: Any) -> bool:
    return isinstance(entry, str) and entry.strip().casefold() == "all"


def _is_labelled(prior: Mapping[str, Any]) -> bool:
    """Whether its values are whole priors. Otherwise it is one, even if it has forgotten its name."""
    if {"name", "generators"} & set(prior):
        return False
    return all(
        isinstance(each, str | Manifold) or (isinstance(each, Mapping) and {"name", "generators"} & set(each))
        for each in prior.values()
    )


def _described(entry: Any) -> dict[str, Any]:
    """As plain values, without the keys that say nothing here."""
    if isinstance(entry, str):
        defaults = default_priors()
        return defaults[one_of("prior", entry, defaults)]
    if isinstance(entry, Manifold):
        return entry.to_dict()
    if not isinstance(entry, Mapping) or not {"name", "generators"} & set(entry):
        raise InputError(
            f"a prior must be 'all', a topology's name, or a mapping with its \"name\", not {brief(entry)}"
        )
    if "orientation" in entry:
        one_of("orientation", entry["orientation"], ["uniform"])
    kept = {key: value for key, value in entry.items() if key not in ("draws", "orientation")}
    return dict(json.loads(json.dumps(kept, default=_plain)))


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise InputError(f"a prior holds numbers, names, lists and mappings, not {brief(value)}")
    return value.tolist()


def _unused(label: str, taken: Mapping[str, Any]) -> str:
    numbered = (label if number == 1 else f"{label} ({number})" for number in range(1, len(taken) + 2))
    return next(each for each in numbered if each not in taken)
