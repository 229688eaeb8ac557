"""A flat ΛCDM cosmology and its primordial spectrum."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..aliases import Array, Arrays, Floats
from ..cache import cached_arrays
from ..errors import InputError, one_of, real_number, true_or_false, whole_number
from ..isolation import call_isolated
from .primordial import interpolate, spectrum_table

PIVOT = 0.05
"""Where As, ns and nrun are given, in 1/Mpc."""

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


def _ionization_fraction(name: str, value: Any) -> float:
    return -1.0 if value == -1 else real_number(f"{name}, unless it is -1,", value, low=0.5, high=1.5)


# A cosmology's `to_dict` is part of the identity of stored skies, so these are left out at their defaults.
_DETAILS: dict[str, Callable[[str, Any], Any]] = {
    "num_massive_neutrinos": functools.partial(whole_number, low=1, high=4),
    "neutrino_hierarchy": functools.partial(one_of, allowed=("degenerate", "normal", "inverted")),
    "standard_neutrino_neff": functools.partial(real_number, low=1, high=6),
    "re_delta_redshift": functools.partial(real_number, low=0.1, high=3),
    "re_ionization_frac": _ionization_fraction,
    "include_helium_fullreion": true_or_false,
    "re_helium_redshift": functools.partial(real_number, low=1, high=10),
    "re_helium_delta_redshift": functools.partial(real_number, low=0.05, high=2),
}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Cosmology:
    """Flat ΛCDM, in CAMB's names and units. The default is the Planck 2018 best fit.

    Parameters
    ----------
    H0
        The Hubble constant in km/s/Mpc.
    ombh2, omch2
        The physical densities Ωh² of baryons and of cold dark matter.
    tau
        The optical depth to reionization.
    As, ns, nrun
        The primordial curvature spectrum's amplitude, tilt and running at k = 0.05/Mpc.
    mnu, nnu
        The sum of the neutrinos' masses in eV, and their effective number.
    YHe
        The helium fraction; None takes it from nucleosynthesis.
    TCMB
        The mean temperature in K.
    primordial
        In place of the power law, a table of k in 1/Mpc and the dimensionless P(k): a text file of two
        columns, or an (n, 2) array.
    num_massive_neutrinos, neutrino_hierarchy, standard_neutrino_neff
        As in CAMB's `set_cosmology`.
    re_delta_redshift, re_ionization_frac
        The width and the completeness of reionization, as in CAMB's parameter files.
    include_helium_fullreion, re_helium_redshift, re_helium_delta_redshift
        Helium's second reionization, likewise.

    Examples
    --------
    >>> round(td.Cosmology().lss_diameter)
    27739
    >>> td.Cosmology(H0=70)
    Cosmology(H0=70.0)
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
    num_massive_neutrinos: int = 1
    neutrino_hierarchy: str = "degenerate"
    standard_neutrino_neff: float = 3.044
    re_delta_redshift: float = 0.5
    re_ionization_frac: float = -1.0  # hydrogen, and helium once
    include_helium_fullreion: bool = True
    re_helium_redshift: float = 3.5
    re_helium_delta_redshift: float = 0.4

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if name != "YHe" or self.YHe is not None:
                object.__setattr__(self, name, real_number(name, getattr(self, name), low=low, high=high))
        for name, check in _DETAILS.items():
            object.__setattr__(self, name, check(name, getattr(self, name)))
        if self.neutrino_hierarchy != "degenerate" and self._changed(["num_massive_neutrinos"]):
            raise InputError("neutrino_hierarchy sets num_massive_neutrinos: give one or the other")
        if self.primordial is not None:
            if unused := self._changed(_POWER_LAW):
                raise InputError(f"primordial replaces {', '.join(unused)}: give one or the other")
            object.__setattr__(self, "primordial", spectrum_table(self.primordial))
            at_pivot, (low, high) = self.primordial_power(np.array(PIVOT)), _RANGES["As"]
            if not low <= at_pivot <= high:
                raise InputError(
                    f"primordial: P({PIVOT}/Mpc) is {at_pivot:g}; the dimensionless power is about 2e-9"
                )

    def _changed(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named parameters that are not at their defaults."""
        return {
            name: getattr(self, name) for name in names if getattr(self, name) != getattr(Cosmology, name)
        }

    @classmethod
    def from_ini(cls, path: str | os.PathLike[str]) -> Cosmology:
        """The cosmology that gives CAMB's own background and spectra for one of its parameter files.

        If there is none, as with curvature or other dark energy, the file is refused and the key is named.

        Parameters
        ----------
        path
            The file. Those that it names by DEFAULT and INCLUDE are read too.

        Returns
        -------
        Cosmology
            With its pivot moved to 0.05/Mpc.

        Examples
        --------
        >>> import camb
        >>> camb.write_ini(camb.set_params(H0=67.5, ombh2=0.022, omch2=0.122, tau=0.06), "params.ini")
        >>> td.Cosmology.from_ini("params.ini").H0
        67.5
        """
        from .camb_files import read_arguments

        return cls(**read_arguments(Path(path).expanduser()))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Cosmology:
        """The inverse of `to_dict`; missing keys take their defaults."""
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{one_of("cosmology", key, names): value for key, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        """The parameters as plain values that JSON can hold."""
        values = {name: getattr(self, name) for name in _RANGES if getattr(self, name) is not None}
        values |= self._changed(_DETAILS)
        return values if self.primordial is None else values | {"primordial": [*map(list, self.primordial)]}

    @property
    def expansion(self) -> dict[str, Any]:
        """The parameters on which the transfer functions depend."""
        values = {name: getattr(self, name) for name in _RANGES if name not in _POWER_LAW}
        return values | self._changed(_DETAILS)

    @property
    def lss_diameter(self) -> float:
        """L_LSS = 2(τ₀ − τ at peak visibility), in Mpc."""
        today, last_scattering = _conformal_times(self)
        return 2 * (today - last_scattering)

    @property
    def horizon_diameter(self) -> float:
        """2τ₀ in Mpc. Observers farther apart than this see nothing in common."""
        return 2 * _conformal_times(self)[0]

    def primordial_power(self, k: Array) -> Floats:
        """P(k) at k in 1/Mpc. A table is linear in ln k and ln P, and flat beyond its ends."""
        if self.primordial is not None:
            return interpolate(self.primordial, k)
        log = np.log(k / PIVOT)
        return self.As * np.exp((self.ns - 1 + self.nrun * log / 2) * log)

    def __repr__(self) -> str:
        changed = [f"{name}={value!r}" for name, value in self._changed([*_RANGES, *_DETAILS]).items()]
        table = [] if self.primordial is None else [f"primordial=<{len(self.primordial)} rows>"]
        return f"Cosmology({', '.join(changed + table)})"


@functools.cache
def _conformal_times(cosmology: Cosmology) -> tuple[float, float]:
    def compute() -> Arrays:
        # CAMB's time of peak visibility moves by 0.1 Mpc with what it has run before in the same process.
        times = call_isolated("topodask.cosmology.boltzmann:distances", cosmology.expansion, library="CAMB")
        return {name: np.array(time) for name, time in times.items()}

    times = cached_arrays("distances", [version("camb"), cosmology.expansion], compute)
    return float(times["today"]), float(times["last_scattering"])
