"""A beam or a spectrum of noise: a table over ℓ, from a file or an array."""

from pathlib import Path

import numpy as np

from ...aliases import Floats
from ...cosmology.transfer import MAX_LMAX
from ...errors import InputError
from ...sphere.harmonics import LMIN
from ...text_files import read_numbers
from . import sources

_FITS_SUFFIXES = {".fits", ".fit", ".fts"}
_MOST_COLUMNS = 10  # ℓ, and the nine spectra of T, E and B


def read_table(source: sources.Source, option: str) -> tuple[Floats, str | None]:
    """The columns as (column, ℓ from 0 to `MAX_LMAX` at most), and the unit that the file states.

    A first column that rises throughout is ℓ. Without one, the rows start at ℓ = 0.
    """
    table, unit = _read(Path(source).expanduser(), option) if sources.is_file(source) else (source, None)
    try:
        columns = np.atleast_2d(np.array(table, float))
    except ValueError, TypeError:
        raise InputError(f"{option} must be a file, or columns of numbers over ℓ") from None
    columns = columns.T if len(columns) > columns.shape[1] else columns
    if columns.ndim != 2 or len(columns) > _MOST_COLUMNS or columns.shape[1] <= LMIN:
        raise InputError(
            f"{option} must be a few columns with a row for each ℓ, not of shape {columns.shape}"
        )
    if (
        len(columns) > 1
        and np.isfinite(columns[0]).all()
        and (np.diff(columns[0]) > 0).all()
        and columns[0, -1] > LMIN
    ):
        ell, columns = columns[0], columns[1:]
        if ell[0] not in range(LMIN + 1) or (np.diff(ell) != 1).any():
            raise InputError(f"{option}: its first column must hold every ℓ, from 0, 1 or 2 on, and no bins")
        columns = np.pad(columns, [(0, 0), (int(ell[0]), 0)])
    columns = columns[:, : MAX_LMAX + 1]
    columns[:, :LMIN] = columns[:, LMIN, None]  # tables have anything for the monopole and the dipole
    if not np.isfinite(columns).all():
        raise InputError(f"{option} must be finite from ℓ = {LMIN} on")
    return columns, unit


def _read(path: Path, option: str) -> tuple[object, str | None]:
    with sources.readable(path, option):
        if path.suffix.casefold() == ".npy":
            return np.load(path, allow_pickle=False), None
        if path.suffix.casefold() == ".npz":
            raise InputError(
                f"{option}: {path} may hold several arrays; pass the right one, or save it as .npy"
            )
        if _FITS_SUFFIXES & {suffix.casefold() for suffix in path.suffixes}:
            from .fits_files import table_of_multipoles

            return table_of_multipoles(path, option)
    return read_numbers(path)[1], None
