"""A flat manifold with an observer in it, as a value."""

import functools
import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..cosmology.parameters import Cosmology
from ..errors import InputError, one_of, real_number
from .catalogue import ANGLES, RATIOS, TOPOLOGIES
from .groups import TOLERANCE, Group, Isometry, generate

CUSTOM = "custom"
_ROUGH_LSS_DIAMETER = {"L_LSS": 1.0, "Mpc": 28_000.0}  # for limits only; results use the cosmology's own
MIN_LENGTH, MAX_LENGTH = 0.005, 1000.0
"""In L_LSS. Below the first, too few modes lie within the transfer functions' range."""
_ORIGIN = (0.0, 0.0, 0.0)


@dataclass(frozen=True, repr=False)
class Manifold:
    """A flat manifold with an observer in it, as `manifold` returns it.

    Attributes
    ----------
    name
        "E1" to "E18", or "custom".
    parameters
        Pairs of a name and a value: lengths in `unit`, and angles in degrees.
    generators
        Pairs (M, T) that act as x → Mx + T.
    observer
        The observer's position, in `unit`.
    unit
        "L_LSS" or "Mpc".
    mirrored
        Whether it is inverted through the observer.

    Examples
    --------
    >>> box = td.manifold("E1", L=0.5, Lz=2)
    >>> round(box.volume, 6), box.is_compact
    (0.5, True)
    >>> td.Manifold.from_dict(box.to_dict()) == box
    True
    """

    name: str
    parameters: tuple[tuple[str, float], ...]
    generators: tuple[Any, ...]
    observer: tuple[float, ...]
    unit: str
    mirrored: bool

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Manifold:
        """The inverse of `to_dict`: the arguments of `manifold`, as a mapping."""
        return manifold(**{str(key): value for key, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        """Every argument of `manifold`, as plain values that JSON can hold."""
        shape: dict[str, Any] = dict(self.parameters)
        if self.name == CUSTOM:
            shape = {"generators": [[[*map(list, matrix)], list(shift)] for matrix, shift in self.generators]}
        return {
            "name": self.name,
            **shape,
            "observer": list(self.observer),
            "unit": self.unit,
            "mirrored": self.mirrored,
        }

    @property
    def is_cover(self) -> bool:
        """Whether this is the infinite covering space, E18."""
        return not self.generators

    @property
    def is_compact(self) -> bool:
        """Whether the volume is finite."""
        return _own_group(self).rank == 3

    @property
    def volume(self) -> float:
        """The volume in `unit`³; infinite unless compact."""
        group = _own_group(self)
        return group.cell_volume / len(group.rotations) if self.is_compact else math.inf

    @property
    def nearest_clone(self) -> float:
        """The distance from the observer to its nearest clone, in `unit`."""
        return _own_group(self).nearest_clone()

    @property
    def size(self) -> float | None:
        """The `L` that sets all its lengths, if they are equal."""
        defaults = _defaults(self.name) if self.name != CUSTOM else {}
        lengths = {value for key, value in self.parameters if defaults[key] is None}
        return lengths.pop() if len(lengths) == 1 else None

    def group(self, cosmology: Cosmology) -> Group:
        """The group in Mpc, with the observer at the origin."""
        return _own_group(self).seen_from(np.zeros(3), 1.0 if self.unit == "Mpc" else cosmology.lss_diameter)

    def _arguments(self) -> list[str]:
        """The shortest arguments that give this manifold."""
        defaults = _defaults(self.name) if self.name != CUSTOM else {}
        shown: dict[str, Any] = {key: value for key, value in self.parameters if value != defaults[key]}
        if self.size is not None:
            shown = {"L": self.size} | {key: shown[key] for key in shown if defaults[key] is not None}
        arguments = [f"{key}={value:.10g}" for key, value in shown.items()]
        if self.name == CUSTOM:
            arguments.append(f"generators=<{len(self.generators)}>")
        if self.observer != _ORIGIN:
            arguments.append(f"observer=({', '.join(f'{x:.10g}' for x in self.observer)})")
        return arguments + ["unit='Mpc'"] * (self.unit == "Mpc") + ["mirrored=True"] * self.mirrored

    def __str__(self) -> str:
        return self.name if self.is_cover else f"{self.name}({', '.join(self._arguments())})"

    def __repr__(self) -> str:
        return f"manifold({', '.join([repr(self.name), *self._arguments()])})"

    def _repr_markdown_(self) -> str:
        title = TOPOLOGIES[self.name].title if self.name != CUSTOM else "your own generators"
        sizes = (
            f"volume {self.volume:.4g} {self.unit}³, nearest clone at {self.nearest_clone:.4g} {self.unit}"
        )
        return f"`{self}`: {title}" + (
            "" if self.is_cover else f"; {sizes}".replace(f"inf {self.unit}³", "infinite")
        )


@functools.lru_cache(maxsize=1024)
def _own_group(space: Manifold) -> Group:
    generators = [(np.array(matrix), np.array(shift)) for matrix, shift in space.generators]
    group = generate(generators, _ROUGH_LSS_DIAMETER[space.unit])
    return group.seen_from(np.array(space.observer), -1.0 if space.mirrored else 1.0)


@functools.cache
def _defaults(name: str) -> dict[str, float | None]:
    """A topology's parameters and their defaults. The lengths that `L` sets have none."""
    topology = TOPOLOGIES[name]
    known = ANGLES | RATIOS | dict.fromkeys(topology.offsets, 0.0)
    return {key: known.get(key) for key in inspect.signature(topology.generators).parameters}


def manifold(
    name: str = CUSTOM,
    *,
    generators: Any = None,
    observer: Any = _ORIGIN,
    unit: str = "L_LSS",
    mirrored: bool = False,
    **parameters: float,
) -> Manifold:
    """One of the flat manifolds E1–E18, or the manifold of your own `generators`.

    Parameters
    ----------
    name
        "E1" to "E18". Leave it out with `generators`.
    generators
        A list in which each is a vector T of shape (3,), or a pair (M, T) for x → Mx + T.
    observer
        The observer's position (3,), in `unit`.
    unit
        Of all lengths: "L_LSS", the diameter of the last-scattering surface, or "Mpc".
    mirrored
        Whether to invert the manifold through the observer.
    **parameters
        The topology's lengths in `unit`, and its angles in degrees. `L` sets every length that is not given
        by name.

    Returns
    -------
    Manifold
        A hashable value.

    Examples
    --------
    >>> td.manifold("E2", L=1, Lz=0.4).nearest_clone
    0.4
    """
    name = one_of("manifold", name, TOPOLOGIES if generators is None else [*TOPOLOGIES, CUSTOM])
    unit = one_of("unit", unit, _ROUGH_LSS_DIAMETER)
    if not isinstance(mirrored, bool | np.bool_):
        raise InputError(f"mirrored must be true or false, not {mirrored!r}")
    if generators is None:
        values = _resolve(name, parameters, unit)
        generators = TOPOLOGIES[name].generators(**values)
    elif name != CUSTOM or parameters:
        raise InputError(f"generators define the manifold alone; drop {', '.join(parameters) or repr(name)}")
    elif not isinstance(generators, list | tuple | np.ndarray) or not len(generators):
        raise InputError(f"generators must be a list of vectors T or pairs (M, T), not {generators!r}")
    else:
        values = {}
    frozen = tuple(
        (tuple(map(tuple, matrix.tolist())), tuple(shift.tolist()))
        for matrix, shift in map(_isometry, generators)
    )
    position = tuple(_array("observer", observer, (3,)).tolist())
    space = Manifold(name, tuple(values.items()), frozen, position, unit, bool(mirrored))
    _check_shape(space)
    return space


def _resolve(name: str, given: Mapping[str, Any], unit: str) -> dict[str, float]:
    """All of a topology's parameters, checked."""
    defaults = _defaults(name)
    lengths = [key for key, default in defaults.items() if default is None]
    allowed = [*["L"] * bool(lengths), *defaults]
    named = {one_of(f"parameter of {name}", key, allowed): value for key, value in given.items()}
    if len(named) < len(given):
        raise InputError(f"{name}: a parameter is given twice among {', '.join(given)}")
    if "L" in named and all(key in named for key in lengths):
        raise InputError(f"{name}: L sets nothing, because {', '.join(lengths)} are all given")
    if "L" not in named and (missing := [key for key in lengths if key not in named]):
        raise InputError(f"{name} needs {', '.join(missing)}, or L for all its lengths")
    low, high = (limit * _ROUGH_LSS_DIAMETER[unit] for limit in (MIN_LENGTH, MAX_LENGTH))
    checked = {
        key: real_number(f"{key} (in {unit})", value, low=low, high=high)
        if key == "L" or key in lengths
        else real_number(key, value)
        for key, value in named.items()
    }
    return {
        key: checked.get(key, checked.get("L", 0.0) if default is None else default)
        for key, default in defaults.items()
    }


def _array(field: str, value: Any, shape: tuple[int, ...]) -> Any:
    cells = np.array(value, object)
    if cells.shape != shape:
        raise InputError(f"{field} must be {' × '.join(map(str, shape))} numbers, not {value!r}")
    return np.reshape([real_number(field, cell) for cell in cells.ravel()], shape)


def _isometry(generator: Any) -> Isometry:
    is_pair = isinstance(generator, list | tuple) and len(generator) == 2
    matrix, shift = generator if is_pair else (np.eye(3), generator)
    matrix = _array("a generator's matrix", matrix, (3, 3))
    if abs(matrix @ matrix.T - np.eye(3)).max() > TOLERANCE / 10:
        raise InputError(f"a generator's matrix must be orthogonal to 8 digits, and {matrix.tolist()} is not")
    return matrix, _array("a generator's translation", shift, (3,))


def _check_shape(space: Manifold) -> None:
    """Refuse a group that is no manifold's, or whose cell has collapsed."""
    named = space.name != CUSTOM
    degenerate = f"{space} has a degenerate lattice: alpha and beta must not be multiples of 180"
    if named and any(
        abs(math.sin(math.radians(dict(space.parameters).get(key, 90)))) < 1e-6 for key in ("alpha", "beta")
    ):
        raise InputError(degenerate)
    group, scale = _own_group(space), _ROUGH_LSS_DIAMETER[space.unit]
    if space.is_cover:
        return
    if max(map(abs, space.observer)) > MAX_LENGTH * scale:
        raise InputError(f"observer must lie within {MAX_LENGTH * scale:g} {space.unit} of the origin")
    if named and group.rank != (directions := TOPOLOGIES[space.name].compact_directions) and directions > 1:
        raise InputError(degenerate)
    if not MIN_LENGTH * scale * (1 - TOLERANCE) <= space.nearest_clone <= 100 * MAX_LENGTH * scale:
        raise InputError(
            f"{space} is degenerate: the nearest clone is at {space.nearest_clone:.3g} {space.unit}, "
            f"and must be from {MIN_LENGTH * scale:g} to {100 * MAX_LENGTH * scale:g}"
        )
