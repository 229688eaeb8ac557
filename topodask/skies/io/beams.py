"""The Gaussian beam of a real sky: the one that is given, or the one that its file states."""

import math

import numpy as np

from ...aliases import Floats
from ...cosmology.transfer import MAX_LMAX
from ...errors import InputError, real_number
from ...sphere import harmonics
from ...sphere.fields import CHOICES
from ..instrument import response
from .headers import Header

_TOLERANCE = 0.01  # beams whose b_ℓ agree this well up to ℓmax count as the same
_WIDEST = 10_800  # arcminutes


def checked_width(fwhm_arcmin: object) -> float:
    """Return `fwhm_arcmin` if it is the width of a beam, or refuse it."""
    return real_number("fwhm_arcmin", fwhm_arcmin, low=0, high=_WIDEST)


def settle(name: str, header: Header, given: float | None, lmax: int, fields: str) -> float:
    """The FWHM in arcminutes. One of the user and the file must state it, and if both do they must agree."""
    stated, doubt = header.fwhm_arcmin, header.beam_doubt
    if stated is None and header.beam_table is not None:
        stated = _width_of_table(header.beam_table[: len(fields)], lmax)
        doubt = f"its table of the beam is no Gaussian up to ℓ = {lmax}"
    if given is None:
        if stated is None:
            reason = f" ({doubt})" if doubt else ""
            raise InputError(
                f"{name} does not state its beam{reason};"
                " give fwhm_arcmin= (--fwhm) in arcminutes, or 0 if it has none"
            )
        return stated
    given = checked_width(given)
    if stated is not None and not _agree(_gaussian(given, lmax), _gaussian(stated, lmax)):
        raise InputError(
            f"{name} states a beam of {stated:g}′, not {given:g}′; leave out fwhm_arcmin= (--fwhm),"
            " or if the file is wrong, correct it or pass its values as an array"
        )
    return given


def _gaussian(fwhm_arcmin: float, lmax: int, fields: str = "T") -> Floats:
    return response.smoothing(lmax, fields, fwhm_arcmin, None)


def _agree(first: Floats, second: Floats) -> bool:
    # Planck's tables are 0 for the monopole and the dipole.
    return np.allclose(first[:, harmonics.LMIN :], second[:, harmonics.LMIN :], rtol=_TOLERANCE, atol=0)


def _width_of_table(table: Floats, lmax: int) -> float | None:
    """The FWHM of the Gaussian that matches b_ℓ (field, ℓ from 0) up to `lmax`, if one does."""
    # The fit does not stop at lmax, so that a file has one width.
    ell = np.flatnonzero(table[0, : MAX_LMAX + 1] > response.MIN_BEAM)
    ell = ell[ell >= harmonics.LMIN]
    if table.shape[1] <= lmax or not ell.size:
        return None
    # ln b_ℓ is proportional to the square of the width.
    of_one_arcmin = np.log(_gaussian(1, MAX_LMAX)[0, ell])
    square = np.log(table[0, ell]) @ of_one_arcmin / (of_one_arcmin @ of_one_arcmin)
    width = float(f"{math.sqrt(max(square, 0)):.3g}")
    return width if _agree(table[:, : lmax + 1], _gaussian(width, lmax, CHOICES[len(table) - 1])) else None
