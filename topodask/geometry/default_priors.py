"""A prior for each flat topology but the covering space, as `draw_manifolds` takes them.

One length is 1 and the others are ratios to it, since `clone_distance` sets the scale. The ranges leave out
most of the shapes and places that only repeat others.
"""

from typing import Any

CLONE_DISTANCE = 0.98, 1.15
"""Nearer clones would have shown as matched circles, and farther ones leave almost no trace."""


def _uniform(low: float, high: float) -> dict[str, list[float]]:
    return {"uniform": [low, high]}


def _ratio(low: float, high: float) -> dict[str, list[float]]:
    return {"log_uniform": [low, high]}


def _shapes() -> dict[str, dict[str, Any]]:
    """Each range is made anew, so that a user who edits one changes no other."""

    def base() -> dict[str, Any]:
        return {"Lx": 1, "Ly": _ratio(1, 2), "alpha": _uniform(60, 90)}

    def screw() -> dict[str, Any]:
        return {"Lx": 1, "Lz": _ratio(0.25, 2), "observer": "uniform"}

    def one_glide() -> dict[str, Any]:
        slanted = {"L2x": _uniform(0, 0.5), "L2z": _ratio(0.5, 2)}
        return {"L1y": 1, "LAx": _ratio(0.5, 2), **slanted, "observer": "uniform"}

    def two_glides() -> dict[str, Any]:
        return {"LCy": 1, "LAx": _ratio(0.5, 2), "LBz": _ratio(0.5, 2), "observer": "uniform"}

    def half() -> dict[str, list[float]]:
        return _uniform(0, 0.5)

    return {
        "E1": base() | {"Lz": _ratio(1, 2), "beta": _uniform(50, 90), "gamma": _uniform(0, 180)},
        "E2": base() | screw(),
        "E3": screw(),
        "E4": screw(),
        "E5": screw(),
        "E6": {"Lx": 1, "Ly": _ratio(1, 2), "Lz": _ratio(0.5, 1), "observer": "uniform"},
        "E7": one_glide(),
        "E8": two_glides(),
        "E9": one_glide(),
        "E10": two_glides(),
        "E11": base(),
        "E12": {"Lx": 1, "Lz": _ratio(0.25, 2), "observer": [_uniform(0, 0.25), half(), 0]},
        "E13": {"LAx": 1, "L2x": _uniform(0, 1), "L2z": _ratio(0.5, 2), "observer": [0, half(), 0]},
        "E14": {"L1y": 1, "LAx": _ratio(0.5, 2), "observer": "uniform"},
        "E15": {"LAx": 1, "LBz": _ratio(0.5, 2), "observer": [half(), half(), 0]},
        "E16": {"Lz": 1, "twist": _uniform(0, 180), "observer": [half(), 0, 0]},
        "E17": {"Lz": 1, "observer": [0, half(), 0]},
    }


def default_priors() -> dict[str, dict[str, Any]]:
    """The priors that `posterior` takes for the names E1 to E17, to read or to edit.

    Returns
    -------
    dict
        For each name, a new description as for `draw_manifolds`, without "draws".

    Examples
    --------
    >>> td.default_priors()["E17"]["clone_distance"]
    {'uniform': [0.98, 1.15]}
    """
    return {
        name: {"name": name, **shape, "clone_distance": _uniform(*CLONE_DISTANCE)}
        for name, shape in _shapes().items()
    }
