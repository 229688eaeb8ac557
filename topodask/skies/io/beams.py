"""The beam of a real sky: the one that is given, or the one that its file states."""

import math

import numpy as np

from ...aliases import Floats
from ...errors import InputError, real_number
from ...sphere.harmonics import LMIN
from ..instrument.beam import MIN_BEAM, Beam, as_rows
from . import sources
from .headers import Header
from .multipole_tables import read_table

_SAME_BEAM = 0.01  # beams whose b_ℓ agree this well up to ℓmax do not contradict each other
_GAUSSIAN = 1e-3  # a table that is so near a Gaussian is that Gaussian
_WIDEST = 10_800  # arcminutes
_AT_THE_QUADRUPOLE = 0.5, 1.1  # b_2 of any beam that leaves a sky to search


def given_beam(fwhm_arcmin: object, table: sources.Source | Beam | None) -> Beam | None:
    """The beam that a user gives by its width or as a table, if any."""
    if table is None:
        return (
            None
            if fwhm_arcmin is None
            else Beam(real_number("fwhm_arcmin", fwhm_arcmin, low=0, high=_WIDEST))
        )
    if fwhm_arcmin is not None:
        raise InputError("give the beam once: as fwhm_arcmin= (--fwhm) or as beam= (--beam)")
    if isinstance(table, Beam):
        return table
    columns = read_table(table, "beam")[0]
    if (beam := _of_table(columns)) is None:
        raise InputError(f"beam: b_ℓ must be near 1 at ℓ = {LMIN}, not {columns[0, LMIN]:.3g}")
    return beam


def settle(name: str, header: Header, given: Beam | None, lmax: int, fields: str) -> Beam:
    """One of the user and the file must state the beam, and if both do they must agree."""
    stated = None if header.fwhm_arcmin is None else Beam(header.fwhm_arcmin)
    if stated is None and header.beam_table is not None and header.beam_table.shape[1] > lmax:
        stated = _of_table(read_table(header.beam_table, f"the beam of {name}")[0])
    if given and stated and not _agree(given.window(lmax, fields), stated.window(lmax, fields), _SAME_BEAM):
        raise InputError(
            f"{name} states a beam of {stated}, not {given}; leave out fwhm_arcmin= (--fwhm)"
            " and beam= (--beam), or if the file is wrong, correct it or pass its values as an array"
        )
    if beam := given or stated:
        return beam
    reason = f" ({header.beam_doubt})" if header.beam_doubt else ""
    raise InputError(
        f"{name} does not state its beam{reason};"
        " give fwhm_arcmin= (--fwhm) in arcminutes, or 0 if it has none, or a table as beam= (--beam)"
    )


def _agree(first: Floats, second: Floats, tolerance: float) -> bool:
    return np.allclose(first[:, LMIN:], second[:, LMIN:], rtol=tolerance, atol=tolerance * MIN_BEAM)


def _of_table(columns: Floats) -> Beam | None:
    """None if the first column is no beam. The second is the polarization's, unless it holds errors."""
    least, most = _AT_THE_QUADRUPOLE
    is_beam = (least < columns[:, LMIN]) & (columns[:, LMIN] < most)
    if not is_beam[0]:
        return None
    table = columns[:2][is_beam[:2]]
    # ln b_ℓ is proportional to the square of the width.
    lmax, ell = table.shape[1] - 1, np.flatnonzero(table[0] > MIN_BEAM)[LMIN:]
    of_one_arcmin = np.log(Beam(1).window(lmax, "T")[0, ell])
    square = np.log(table[0, ell]) @ of_one_arcmin / (of_one_arcmin @ of_one_arcmin)
    gaussian = Beam(float(f"{math.sqrt(max(square, 0)):.3g}"))
    if _agree(table, gaussian.window(lmax, "TE"[: len(table)]), _GAUSSIAN):
        return gaussian
    return Beam(table=as_rows(table))
