"""A round beam, and the smoothing that it and the pixels do."""

import math
from dataclasses import dataclass

import numpy as np

from ...aliases import Array, Floats
from ...errors import InputError
from ...sphere import pixels
from ...sphere.fields import FIELDS

ARCMIN = math.pi / (180 * 60)
MIN_BEAM = 0.01  # dividing by less would lift rounding and foregrounds above the sky

Rows = tuple[tuple[float, ...], ...]
"""A table (field, ℓ from 0) as a value."""


def as_rows(table: Array) -> Rows:
    """With six digits, so that a file and its values in either precision are as a rule the same table."""
    return tuple(tuple(float(f"{value:.6g}") for value in row) for row in table)


def continued(table: Array | Rows, lmax: int) -> Floats:
    """A table (field, ℓ from 0) up to `lmax`. Beyond its end it keeps its last value."""
    return np.take(np.array(table), np.arange(lmax + 1), axis=1, mode="clip")


@dataclass(frozen=True)
class Beam:
    """A Gaussian, or else a `table` of b_ℓ. A table's only row serves polarization too."""

    fwhm_arcmin: float = 0.0
    table: Rows | None = None

    def __str__(self) -> str:
        return "tabulated shape" if self.table else f"{self.fwhm_arcmin:g}′"

    def window(self, lmax: int, fields: str, pixel_nside: int | None = None) -> Floats:
        """b_ℓ as (field, ℓ from 0), times the window of the pixels, if any."""
        if self.table:
            beam = continued(self.table, lmax).take(range(len(fields)), axis=0, mode="clip")
        else:
            ell, spin = np.arange(lmax + 1), np.array([[FIELDS[name].spin] for name in fields])
            width = self.fwhm_arcmin * ARCMIN
            beam = np.exp(-(ell * (ell + 1) - spin**2).clip(min=0) * width**2 / (16 * math.log(2)))
        return beam * pixels.pixel_window(pixel_nside, lmax) if pixel_nside else beam

    def require_reach(self, lmax: int, reason: str) -> None:
        """Refuse a table that ends before `lmax`, unless the beam has ended too."""
        if self.table and len(self.table[0]) <= lmax and self.table[0][-1] >= MIN_BEAM:
            raise InputError(
                f"beam: the table must reach ℓ = {lmax}, {reason}, and ends at {len(self.table[0]) - 1}"
            )

    def require_resolved(self, lmax: int, nside: int | None, fields: str = "T") -> None:
        """Refuse an ℓmax that this beam, or pixels of this size, cannot support."""
        if nside and lmax > 2 * nside:
            raise InputError(f"lmax must be at most {2 * nside} for a map of nside {nside}, not {lmax}")
        self.require_reach(lmax, "which is lmax")
        is_faint = (self.window(lmax, fields) < MIN_BEAM).any(axis=0)
        if is_faint.any():
            raise InputError(
                f"lmax must be at most {is_faint.argmax() - 1} for a beam of {self},"
                f" which leaves under {MIN_BEAM:.0%} of the sky beyond, not {lmax}"
            )
