"""A dataset of the study file, and its classes."""

import difflib
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    InstanceOf,
    ValidationInfo,
    model_validator,
)

from ..errors import InputError, brief, one_of, whole_number
from ..geometry.manifolds import Manifold
from ..geometry.priors import MAX_DRAWS, draw_manifolds, is_prior
from ..sections import Count, Section, choice, within
from ..skies.keys import key_of
from ..sphere.fields import CHOICES
from .sweeps import expand
from .values import AS_DICT, Fraction, Lmax, Seed


class SkyClass(Section):
    """One class of a dataset: a manifold, or a finite list of them."""

    manifolds: list[Annotated[InstanceOf[Manifold], AS_DICT]]
    n: Count | None = None
    method: Annotated[str, choice("auto", "cholesky", "modes")] = "auto"
    power_fraction: Fraction | None = None


def _classes(given: Any, info: ValidationInfo) -> Any:
    """The classes with their manifolds built, or drawn from their priors."""
    if not isinstance(classes := expand(given), dict):
        return classes
    for name, body in classes.items():
        with within(name):
            body = _listing_manifolds(body)
            entries = _entries(body)
            seeds = [key_of([info.data.get("seed"), name, place]) for place in range(len(entries))]
            classes[name] = body | {
                "manifolds": list(chain.from_iterable(map(_manifolds, entries, seeds, strict=True)))
            }
    return classes


def count_manifolds(classes: Any) -> Iterator[int]:
    """How many manifolds each entry of these classes stands for, without building any."""
    for name, body in expand(classes).items() if isinstance(classes, dict) else ():
        with within(name):
            for entry in _entries(_listing_manifolds(body)):
                draws = entry.get("draws", 1) if isinstance(entry, dict) else 1
                yield whole_number("draws", draws, 1, MAX_DRAWS)


def _entries(body: dict[str, Any]) -> list[Any]:
    if not isinstance(entries := body["manifolds"], list) or not entries:
        raise InputError(f"manifolds must be a list of at least one, not {brief(entries)}")
    return entries


def _listing_manifolds(given: Any) -> dict[str, Any]:
    """The long form of `E18`, of a list, or of `{manifold: E1, L: 0.5, n: 100}`."""
    if not isinstance(given, dict):
        return {"manifolds": given if isinstance(given, list) else [given]}
    if "manifolds" in given:
        return given
    keys = ["manifold", "n", "method", "power_fraction"]
    own = {str(key).lower(): value for key, value in given.items() if str(key).lower() in keys}
    if len(own) < sum(str(key).lower() in keys for key in given):
        raise InputError(f"a key is given twice among {', '.join(map(str, given))}")
    parameters = {str(key): value for key, value in given.items() if str(key).lower() not in keys}
    for key in parameters:
        if difflib.get_close_matches(key, keys, cutoff=0.75):  # or else the manifold will suggest its own
            one_of("key", key, keys)
    if "manifold" not in own and "generators" not in parameters:
        raise InputError("a class needs its manifold, as in {manifold: E1, L: 0.5}")
    name = {"name": own.pop("manifold")} if "manifold" in own else {}
    return own | {"manifolds": [parameters | name]}


def _manifolds(entry: Any, seed: int) -> list[Manifold]:
    if isinstance(entry, Manifold):
        return [entry]
    entry = entry if isinstance(entry, dict) else {"name": entry}
    return draw_manifolds(entry, seed=seed) if is_prior(entry) else [Manifold.from_dict(entry)]


class Dataset(Section):
    """Aligned skies, simulated once and stored."""

    lmax: Lmax
    n: Count | None = None
    fields: Annotated[str, choice(*CHOICES)] = "T"
    seed: Seed
    classes: Annotated[dict[str, SkyClass], BeforeValidator(_classes)]

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if not self.classes:
            raise InputError("classes is empty")
        for name, sky_class in self.classes.items():
            sky_class.n = sky_class.n or self.n
            if sky_class.n is None:
                raise InputError(f"n, the number of skies a class, is missing for {name!r}")
        return self

    @property
    def counts(self) -> dict[str, int]:
        """The number of skies of each class."""
        return {name: sky_class.n or 0 for name, sky_class in self.classes.items()}
