"""The places at which observers of a manifold see different skies.

Maps that take a manifold's group to itself (its Euclidean normaliser) also take each observer to one with the
same sky, up to a rotation or a reflection. A uniform observer therefore needs only one fundamental domain of
those maps, and no coordinate along which nothing changes. A posterior then has one peak, and not dozens.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..aliases import Floats
from ..sphere.turns import turn_about_z
from .manifolds import Manifold

# The parameters that move the axes and mirrors away from the origin, and their values when they do not.
_CENTRED = {"beta": 90.0, "r_x": 0.5, "r_y": 0.5, "r_z": 0.5, "LAy": 0.0, "LBx": 0.0}


class Domain(NamedTuple):
    """The box, or the triangle, that some `edges` from the origin span."""

    edges: Sequence[Any]
    is_triangle: bool = False

    def place(self, fractions: Sequence[float]) -> Floats:
        """A uniform point, if there is a uniform fraction for each edge."""
        if self.is_triangle:
            outward, across = math.sqrt(fractions[0]), fractions[1]
            fractions = [outward * (1 - across), outward * across]
        return np.array(fractions) @ np.reshape(self.edges, (-1, 3))


def _toward(degrees: float, length: float) -> Floats:
    return turn_about_z(degrees) @ (length, 0, 0)


def _two_glides(LAx: float, LCy: float, **_: float) -> Domain:
    return Domain([(LAx / 2, 0, 0), (0, LCy / 4, 0)])


def _one_glide(L1y: float, **_: float) -> Domain:
    return Domain([(0, L1y / 4, 0)])


_DOMAINS: dict[str, Callable[..., Domain]] = {
    "E2": lambda Lx, Ly, alpha, **_: Domain([(Lx / 2, 0, 0), _toward(alpha, Ly / 4)]),
    "E3": lambda Lx, **_: Domain([(Lx / 2, 0, 0), (Lx / 4, Lx / 4, 0)], is_triangle=True),
    "E4": lambda Lx, **_: Domain([(Lx / 3, 0, 0), _toward(30, Lx / math.sqrt(12))], is_triangle=True),
    "E5": lambda Lx, **_: Domain([(Lx / 2, 0, 0), _toward(30, Lx / math.sqrt(3))], is_triangle=True),
    "E6": lambda Lx, Ly, Lz, **_: Domain(list(np.diag([Lx, Ly, Lz]) / 2)),
    "E7": _one_glide,
    "E8": _two_glides,
    "E9": _one_glide,
    "E10": _two_glides,
    "E14": _one_glide,
}


def distinct_places(space: Manifold) -> Domain | None:
    """None if topodask knows no domain for this manifold, or its axes and mirrors are off the origin."""
    parameters = dict(space.parameters)
    if space.name in ("E1", "E11") or (space.name == "E16" and not parameters["twist"]):
        return Domain([])
    if space.name not in _DOMAINS or any(parameters.get(key, own) != own for key, own in _CENTRED.items()):
        return None
    return _DOMAINS[space.name](**parameters)
