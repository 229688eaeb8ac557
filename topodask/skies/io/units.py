"""Temperature units: their spellings, and whether a sky's power fits the one that it claims."""

import re

import numpy as np
from numpy.typing import NDArray

from ...aliases import Floats
from ...errors import InputError
from ...sphere import harmonics
from ...sphere.fields import by_field
from ...sphere.spectra import band_powers, measured_spectra

MICROKELVIN = {"K": 1e6, "mK": 1e3, "uK": 1.0}

_SPELLING = re.compile(r"(m|milli|u|μ|mu|micro)?[-_ ]?k(?:elvin)?[-_, ({]*(?:cmb|thermo(?:dynamic)?)?[)}]?")
_SQUARE = re.compile(r"\(?(.+?)\)?\s*(?:(?:\^|\*\*)?2|²)(?:[ _*]?(?:sr|cmb))?", re.IGNORECASE)
_PREFIXES = {None: "K", "m": "mK", "milli": "mK"}
_NOT_THERMODYNAMIC = re.compile(r"rj|rayleigh|antenna|jy", re.IGNORECASE)

_TYPICAL_POWER = 1e3  # D_ℓ of the CMB at ℓ ≤ 30, in µK²
_PLATEAU_LMAX = 30

# The mean D_ℓ in µK² that some flat manifold can give. The faintest is the smallest torus, with 0.004 ℓmax²,
# and the brightest the narrowest chimney. Both have few modes, so single skies scatter widely about that.
_LEAST_POWER_PER_LMAX_SQUARED, _MOST_POWER = 5e-5, 1e8
_FEW_MULTIPOLES, _POWER_OF_FEW = 6, (1e-7, 1e10)  # below this ℓmax they scatter more


def unit_name(spelling: object) -> str | None:
    """The key of MICROKELVIN that a spelling such as "K_CMB" or "mK,thermodynamic" means, if any."""
    match = _SPELLING.fullmatch(str(spelling).strip().casefold())
    return _PREFIXES.get(match[1], "uK") if match else None


def checked_name(unit: object) -> str:
    """The key of MICROKELVIN that `unit` means, or a refusal."""
    if (name := unit_name(unit)) is None:
        raise InputError(f"unit must be K, mK or uK of thermodynamic temperature, not {unit!r}")
    return name


def microkelvin_per(unit: object) -> float:
    """The factor from `unit` to µK."""
    return MICROKELVIN[checked_name(unit)]


def settle(source: str, stated: str | None, given: str | None) -> str:
    """The unit that is `given`, or else the one that is `stated` in the header."""
    if stated and _NOT_THERMODYNAMIC.search(str(stated)):
        raise InputError(
            f"{source} states the unit {stated!r}, which is no thermodynamic temperature; convert it to K_CMB"
        )
    if given is not None:
        return checked_name(given)
    if (name := unit_name(stated)) is None:
        fault = f"states the unit {stated!r}" if stated else "states no unit"
        raise InputError(f"{source} {fault}; give unit= (--unit) as K, mK or uK")
    return name


def squared_microkelvin_per(source: str, stated: str | None) -> float:
    """The factor to µK² from the unit of a file of noise, such as "(K_CMB)^2". Without one it is 1."""
    if not stated or stated.strip().casefold() == "unknown":  # HEALPix's word for none
        return 1.0
    square = _SQUARE.fullmatch(stated.strip())
    if not (square and unit_name(square[1])):
        raise InputError(f"{source} states the unit {stated!r}, and must be in K², mK² or uK²")
    return microkelvin_per(square[1]) ** 2


def plateau(rows: NDArray[np.complex64]) -> Floats:
    """The temperature's D_ℓ from ℓ = 2 to where the CMB's stops being level, averaged over the skies."""
    stored = harmonics.lmax_of(rows.shape[-1])
    places = harmonics.ordering_index(min(stored, _PLATEAU_LMAX), "ml", stored_lmax=stored)
    spectra = measured_spectra(by_field(rows)[:, 0, places])
    return band_powers(spectra[:, 0, 0].mean(axis=0))[harmonics.LMIN :]


def possible_power(lmax: int, sky_fraction: float) -> tuple[float, float]:
    """The range of the plateau's mean D_ℓ, in µK², outside which no manifold's sky falls."""
    if lmax < _FEW_MULTIPOLES:
        least, most = _POWER_OF_FEW
    else:
        least, most = _LEAST_POWER_PER_LMAX_SQUARED * lmax**2, _MOST_POWER
    # A mask takes its share of the power, and may hide the brighter part of an anisotropic sky as well.
    return least * sky_fraction**3, most


def check_power(
    rows: NDArray[np.complex64], source: str, unit: str, stated: str | None, sky_fraction: float
) -> None:
    """Refuse skies, converted to µK from `unit`, if that is impossible or their header's unit is possible."""
    powers = plateau(rows)
    ell = harmonics.LMIN + np.arange(len(powers))
    power = float(np.average(powers, weights=2 * ell + 1))
    if power == 0:
        raise InputError(f"{source} is blank: it has no power beyond the dipole")
    least, most = possible_power(ell[-1], sky_fraction)
    if not least <= power <= most:
        raise InputError(wrong_unit(source, unit, power))
    if (own := unit_name(stated)) and own != unit:
        as_stated = power * (MICROKELVIN[own] / MICROKELVIN[unit]) ** 2
        if least <= as_stated <= most:
            raise InputError(
                f"{source} states the unit {stated!r}, not {unit}, and its power allows that; leave out"
                " unit= (--unit), or if the file is wrong, correct it or pass its values as an array"
            )


def wrong_unit(source: str, unit: str, power: float) -> str:
    """The message for skies whose D_ℓ is `power` µK² when they are taken to be in `unit`."""
    raw = power / MICROKELVIN[unit] ** 2
    likely = min(MICROKELVIN, key=lambda name: abs(np.log(raw * MICROKELVIN[name] ** 2 / _TYPICAL_POWER)))
    hint = f"try unit={likely!r}" if likely != unit else "it must be K, mK or uK"
    return (
        f"{source}: taken as {unit}, the power D_ℓ is {power:.2g} µK², where the CMB has about"
        f" {_TYPICAL_POWER:.0f}; the unit is the likely cause: {hint}"
    )
