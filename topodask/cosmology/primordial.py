"""A tabulated primordial spectrum, and its text file."""

import os
import re
from typing import Any

import numpy as np

from ..aliases import Array, Floats
from ..errors import InputError
from ..text_files import read_numbers

KMIN, KMAX = 1e-5, 0.25
"""What a table must cover, in 1/Mpc."""

Table = tuple[tuple[float, ...], ...]
"""Rows of k in 1/Mpc and the dimensionless P(k)."""

_TWO_COLUMNS = "primordial must be two columns of numbers, k and P(k)"
_UNIT_WITH_H = re.compile(r"\bh[ /*]*Mpc", re.IGNORECASE)


def spectrum_table(source: Any) -> Table:
    """The checked table of an (n, 2) array or of a text file, with k rising."""
    try:
        table = np.array(_read_rows(source) if isinstance(source, str | os.PathLike) else source, float)
    except (ValueError, TypeError) as error:
        raise InputError(f"{_TWO_COLUMNS}: {error}") from error
    if table.ndim != 2 or table.shape[1] != 2 or not len(table):
        raise InputError(f"{_TWO_COLUMNS}, not the shape {table.shape}")
    if table[0, 0] > table[-1, 0]:
        table = table[::-1]
    k = table[:, 0]
    if not (np.isfinite(table).all() and (table > 0).all() and (np.diff(k) > 0).all()):
        raise InputError(
            "primordial: k must rise, or fall, from row to row, and k and P(k) must be finite and positive"
        )
    if k[0] > KMIN * (1 + 1e-9) or k[-1] < KMAX * (1 - 1e-9):
        raise InputError(f"primordial must cover k = {KMIN:g} to {KMAX} /Mpc, not {k[0]:g} to {k[-1]:g}")
    return tuple(map(tuple, table.tolist()))


def interpolate(table: Table, k: Array) -> Floats:
    """P(k), linear in ln k and ln P between rows, and flat beyond the ends."""
    return np.exp(np.interp(np.log(k), *np.log(table).T))


def _read_rows(path: str | os.PathLike[str]) -> list[list[float]]:
    header, rows = read_numbers(path, columns=2)
    if _UNIT_WITH_H.search(header) and "1/Mpc" not in header:
        raise InputError(f"the header of {path} gives k in h/Mpc; multiply k by h, and write 1/Mpc there")
    return rows
