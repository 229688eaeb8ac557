"""Temperature units: their spellings, and whether a sky's power fits the one that it claims."""

import re

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..physics import harmonics

MICROKELVIN = {"K": 1e6, "mK": 1e3, "uK": 1.0}

_SPELLING = re.compile(r"(m|milli|u|μ|mu|micro)?[-_ ]?k(?:elvin)?[-_, ({]*(?:cmb|thermo(?:dynamic)?)?[)}]?")
_PREFIXES = {None: "K", "m": "mK", "milli": "mK"}
_TYPICAL_POWER = 1e3  # D_ℓ of the CMB at ℓ ≤ 30, in µK²
_PLATEAU_LMAX = 30


def unit_name(spelling: object) -> str | None:
    """The key of MICROKELVIN that a spelling such as "K_CMB" or "mK,thermodynamic" means, if any."""
    match = _SPELLING.fullmatch(str(spelling).strip().casefold())
    return _PREFIXES.get(match[1], "uK") if match else None


def microkelvin_per(unit: object) -> float:
    """The factor from `unit` to µK."""
    if (name := unit_name(unit)) is None:
        raise InputError(f"unit must be K, mK or uK of thermodynamic temperature, not {unit!r}")
    return MICROKELVIN[name]


def band_powers(rows: NDArray[np.complex64], lmax: int) -> NDArray[np.float64]:
    """The temperature's D_ℓ for ℓ = 2…lmax, averaged over the skies (sample, [field,] lm)."""
    places = harmonics.ordering_index(lmax, "ml", stored_lmax=harmonics.lmax_of(rows.shape[-1]))
    real = harmonics.to_real(rows.reshape(len(rows), -1, rows.shape[-1])[:, 0, places])
    ell = np.arange(harmonics.LMIN, lmax + 1)
    squares = np.einsum("sr,sr->r", real, real, dtype=np.float64) / len(rows)
    return (
        np.add.reduceat(squares, harmonics.real_index(ell, -ell))
        * ell
        * (ell + 1)
        / (2 * np.pi * (2 * ell + 1))
    )


def check_power(
    rows: NDArray[np.complex64], source: str, unit: str, plausible: tuple[float, float], *, blank: bool = True
) -> None:
    """Refuse skies, converted to µK from `unit`, whose D_ℓ is outside `plausible`, or zero unless `blank`."""
    power = np.median(band_powers(rows, min(harmonics.lmax_of(rows.shape[-1]), _PLATEAU_LMAX)))
    # A pattern of a few multipoles has a median of zero, and says nothing about its unit.
    if (power == 0 and blank) or plausible[0] <= power <= plausible[1]:
        return
    if power == 0:
        raise InputError(f"{source} is blank: it has no power beyond the dipole")
    raw = power / microkelvin_per(unit) ** 2
    likely = min(MICROKELVIN, key=lambda name: abs(np.log(raw * MICROKELVIN[name] ** 2 / _TYPICAL_POWER)))
    hint = f"try unit={likely!r}" if likely != unit_name(unit) else "it must be K, mK or uK"
    raise InputError(
        f"{source}: taken as {unit_name(unit)}, the power D_ℓ is {power:.2g} µK², where the CMB has about"
        f" {_TYPICAL_POWER:.0f}; the unit is the likely cause: {hint}"
    )
