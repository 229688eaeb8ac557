"""The eighteen flat topologies as lists of generators, in COMPACT's parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..sphere.turns import turn_about_z

ANGLES = {"alpha": 90.0, "beta": 90.0, "gamma": 0.0, "twist": 0.0}
RATIOS = {"r_x": 0.5, "r_y": 0.5, "r_z": 0.5}


class Topology(NamedTuple):
    """A family of manifolds. `generators` takes the parameters; a bare vector there is a translation."""

    title: str
    compact_directions: int
    generators: Callable[..., list[Any]]
    offsets: tuple[str, ...] = ()
    """Lengths that may have any sign, and are zero unless given."""


FLIP_X, FLIP_Y, FLIP_Z = (np.diag(signs) for signs in ([-1.0, 1, 1], [1.0, -1, 1], [1.0, 1, -1]))


def _base(Lx: float, Ly: float, alpha: float) -> list[Any]:
    return [(Lx, 0, 0), turn_about_z(alpha) @ (Ly, 0, 0)]


def _screw(twist: float, Lz: float, beta: float, gamma: float) -> list[Any]:
    across, up, _ = turn_about_z(beta) @ (Lz, 0, 0)
    return [(turn_about_z(twist), turn_about_z(gamma) @ (across, 0, up))]


def _glide(LAx: float, LAy: float) -> Any:
    return FLIP_Y, (LAx, LAy, 0)


def _on_any_base(twist: float) -> Callable[..., list[Any]]:
    return lambda Lx, Ly, Lz, alpha, beta, gamma: _base(Lx, Ly, alpha) + _screw(twist, Lz, beta, gamma)


def _on_regular_base(alpha: float, twist: float) -> Callable[..., list[Any]]:
    return lambda Lx, Lz, beta, gamma: _base(Lx, Lx, alpha) + _screw(twist, Lz, beta, gamma)


def _hantzsche_wendt(Lx: float, Ly: float, Lz: float, r_x: float, r_y: float, r_z: float) -> list[Any]:
    return [
        (-FLIP_X, (Lx, (r_y + 0.5) * Ly, (r_z - 0.5) * Lz)),
        (-FLIP_Y, ((r_x - 0.5) * Lx, Ly, (r_z + 0.5) * Lz)),
        (-FLIP_Z, ((r_x + 0.5) * Lx, (r_y - 0.5) * Ly, Lz)),
    ]


def _one_glide(rise: float) -> Callable[..., list[Any]]:
    return lambda LAx, LAy, L1y, L2x, L2z: [_glide(LAx, LAy), (0, L1y, 0), (L2x, rise * L1y, L2z)]


def _two_glides(rise: float) -> Callable[..., list[Any]]:
    return lambda LAx, LAy, LBx, LBz, LCy: [_glide(LAx, LAy), (FLIP_X, (LBx, rise * LCy, LBz)), (0, LCy, 0)]


TOPOLOGIES = {
    "E1": Topology("3-torus", 3, _on_any_base(0)),
    "E2": Topology("half-turn space", 3, _on_any_base(180)),
    "E3": Topology("quarter-turn space", 3, _on_regular_base(90, 90)),
    "E4": Topology("third-turn space", 3, _on_regular_base(120, 120)),
    "E5": Topology("sixth-turn space", 3, _on_regular_base(120, 60)),
    "E6": Topology("Hantzsche–Wendt space", 3, _hantzsche_wendt),
    "E7": Topology("Klein space", 3, _one_glide(0), ("LAy", "L2x")),
    "E8": Topology("Klein space with horizontal flip", 3, _two_glides(0), ("LAy", "LBx")),
    "E9": Topology("Klein space with vertical flip", 3, _one_glide(0.5), ("LAy", "L2x")),
    "E10": Topology("Klein space with half-turn", 3, _two_glides(0.5), ("LAy", "LBx")),
    "E11": Topology("chimney space", 2, _base),
    "E12": Topology(
        "chimney space with half-turn",
        2,
        lambda Lx, Lz, beta, gamma: [(Lx, 0, 0), *_screw(180, Lz, beta, gamma)],
    ),
    "E13": Topology(
        "chimney space with vertical flip",
        2,
        lambda LAx, LAy, L2x, L2z: [_glide(LAx, LAy), (L2x, 0, L2z)],
        ("LAy", "L2x"),
    ),
    "E14": Topology(
        "chimney space with horizontal flip",
        2,
        lambda LAx, LAy, L1y: [_glide(LAx, LAy), (0, L1y, 0)],
        ("LAy",),
    ),
    "E15": Topology(
        "chimney space with half-turn and flip",
        2,
        lambda LAx, LAy, LBx, LBz: [_glide(LAx, LAy), (FLIP_X, (LBx, 0, LBz))],
        ("LAy", "LBx"),
    ),
    "E16": Topology("slab space", 1, _screw),
    "E17": Topology("slab space with flip", 1, lambda Ly, Lz: [(FLIP_Y, (0, Ly, Lz))], ("Ly",)),
    "E18": Topology("covering space", 0, lambda: []),
}
