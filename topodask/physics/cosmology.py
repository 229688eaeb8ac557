"""A flat ΛCDM cosmology and its primordial spectrum."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cache import cached_arrays
from ..errors import InputError, one_of, real_number

PIVOT = 0.05
"""Where As, ns and nrun are given, in 1/Mpc."""
TABLE_KMIN, TABLE_KMAX = 1e-5, 0.25
"""What a tabulated spectrum must cover, in 1/Mpc."""

_RANGES = {
    "H0": (20, 150),
    "ombh2": (0.005, 0.1),
    "omch2": (0.001, 0.99),
    "tau": (0, 0.8),
    "As": (1e-11, 1e-7),
    "ns": (0.5, 1.5),
    "nrun": (-0.1, 0.1),
    "mnu": (0, 5),
    "nnu": (1.5, 10),
    "YHe": (0.1, 0.5),
    "TCMB": (2, 4),
}
_POWER_LAW = ("As", "ns", "nrun")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Cosmology:
    """Flat ΛCDM, in CAMB's names and units. The default is the Planck 2018 best fit.

    `YHe=None` takes the helium fraction from nucleosynthesis. `primordial` replaces the power law by a table
    of k in 1/Mpc and the dimensionless curvature power P(k): a text file of two columns, or an (n, 2) array.
    """

    H0: float = 67.32117
    ombh2: float = 0.0223828
    omch2: float = 0.1201075
    tau: float = 0.05430842
    As: float = 2.100549e-9
    ns: float = 0.9660499
    nrun: float = 0.0
    mnu: float = 0.06
    nnu: float = 3.044
    YHe: float | None = None
    TCMB: float = 2.7255
    primordial: Any = None

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if name != "YHe" or self.YHe is not None:
                object.__setattr__(self, name, real_number(name, getattr(self, name), low=low, high=high))
        if self.primordial is not None:
            if unused := [name for name in _POWER_LAW if getattr(self, name) != getattr(Cosmology, name)]:
                raise InputError(f"primordial replaces {', '.join(unused)}: give one or the other")
            object.__setattr__(self, "primordial", _spectrum_table(self.primordial))

    @classmethod
    def from_ini(cls, path: str | os.PathLike[str]) -> "Cosmology":
        """Read a CAMB parameter file. Curvature, and any other physics not held here, is refused."""
        from . import boltzmann

        if not Path(path).is_file():
            raise InputError(f"cannot read {path}: no such file")
        return cls(**boltzmann.read_parameters(Path(path)))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Cosmology":
        """The inverse of `to_dict`; missing keys take their defaults."""
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{one_of("cosmology", key, names): value for key, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        """The parameters as plain values that JSON can hold."""
        values = {name: getattr(self, name) for name in _RANGES if getattr(self, name) is not None}
        return values if self.primordial is None else values | {"primordial": [*map(list, self.primordial)]}

    @property
    def expansion(self) -> dict[str, Any]:
        """The parameters on which the transfer functions depend."""
        return {name: getattr(self, name) for name in _RANGES if name not in _POWER_LAW}

    @property
    def lss_diameter(self) -> float:
        """L_LSS = 2(τ₀ − τ at peak visibility), in Mpc."""
        today, last_scattering = _conformal_times(self)
        return 2 * (today - last_scattering)

    @property
    def horizon_diameter(self) -> float:
        """2τ₀ in Mpc. Observers farther apart than this see nothing in common."""
        return 2 * _conformal_times(self)[0]

    def primordial_power(self, k: NDArray[Any]) -> NDArray[np.float64]:
        """P(k) at k in 1/Mpc. A table is linear in ln k and ln P, and flat beyond its ends."""
        if self.primordial is not None:
            return np.exp(np.interp(np.log(k), *np.log(self.primordial).T))
        log = np.log(k / PIVOT)
        return self.As * np.exp((self.ns - 1 + self.nrun * log / 2) * log)

    def __repr__(self) -> str:
        changed = [
            f"{name}={getattr(self, name)}"
            for name in _RANGES
            if getattr(self, name) != getattr(Cosmology, name)
        ]
        table = [] if self.primordial is None else [f"primordial=<{len(self.primordial)} rows>"]
        return f"Cosmology({', '.join(changed + table)})"


@functools.cache
def _conformal_times(cosmology: Cosmology) -> tuple[float, float]:
    def compute() -> dict[str, NDArray[Any]]:
        from . import boltzmann

        return boltzmann.distances(cosmology.expansion)

    times = cached_arrays("distances", [version("camb"), cosmology.expansion], compute)
    return float(times["today"]), float(times["last_scattering"])


def _spectrum_table(source: Any) -> tuple[tuple[float, ...], ...]:
    try:
        if isinstance(source, str | os.PathLike):
            source = np.loadtxt(Path(source).read_text("utf-8-sig").splitlines())
        table = np.array(source, float)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"primordial must be two columns of numbers, k and P(k), split by spaces: {error}"
        ) from error
    if table.ndim != 2 or table.shape[1] != 2:
        raise InputError(f"primordial must have two columns, k and P(k), not the shape {table.shape}")
    k, power = table.T
    if not (np.isfinite(table).all() and (table > 0).all() and (np.diff(k) > 0).all()):
        raise InputError(
            "primordial: k must rise from row to row, and k and P(k) must be finite and positive"
        )
    if k[0] > TABLE_KMIN * (1 + 1e-9) or k[-1] < TABLE_KMAX * (1 - 1e-9):
        raise InputError(
            f"primordial must cover k = {TABLE_KMIN:g} to {TABLE_KMAX} /Mpc, not {k[0]:g} to {k[-1]:g}"
        )
    low, high = _RANGES["As"]
    if not low <= (at_pivot := np.exp(np.interp(np.log(PIVOT), np.log(k), np.log(power)))) <= high:
        raise InputError(f"primordial: P({PIVOT}/Mpc) is {at_pivot:g}; the dimensionless power is about 2e-9")
    return tuple(map(tuple, table.tolist()))
