"""The layouts of FITS files that healpy and HEALPix's Fortran and C++ libraries write and read."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from ...aliases import Array, Floats
from ...errors import InputError, real_number, whole_number
from ...resources import own_capacity
from ...sphere import harmonics, pixels
from . import headers
from .columns import Column, floating

_CUT_SKY_COLUMNS = ["PIXEL", "SIGNAL", "N_OBS", "SERROR"]  # Fortran HEALPix has such a table for I, Q and U
_BEAM_COLUMNS = ("INT_BEAM", "POL_BEAM")  # b_ℓ of temperature and of polarization, in Planck's CMB files
_NUMERIC, _INTEGER = "LBIJKEDF", "BIJK"  # letters of TFORM


class _Table:
    """A binary or ASCII table, whose columns are read by their place and only on demand."""

    def __init__(self, unit: Any, primary: Any) -> None:
        self._unit = unit
        self.cards = unit.header.copy()
        self.cards.extend(primary, unique=True)
        numbers = range(1, unit.header["TFIELDS"] + 1)
        self.names = [str(unit.header.get(f"TTYPE{number}") or "").strip() for number in numbers]
        # FITS allows unnamed columns, and Fortran HEALPix calls them all "simulation". astropy takes neither.
        for number in numbers:
            unit.header[f"TTYPE{number}"] = f"column{number}"
        self.capitals = [name.upper() for name in self.names]
        self.letters = [column.format.format for column in unit.columns]

    def size(self, place: int) -> int:
        """The number of values in a column, whose rows often hold 1,024 each."""
        return self.cards["NAXIS2"] * getattr(self._unit.columns[place].format, "repeat", 1)

    def values(self, place: int) -> Array:
        return np.asarray(self._unit.data.field(place))

    def unit(self, place: int) -> str | None:
        return self.cards.get(f"TUNIT{place + 1}") or self.cards.get("BUNIT")

    def null(self, place: int) -> float | None:
        """The value that marks a gap in a column of integers, scaled as the column is."""
        number = place + 1
        null = self.cards.get(f"TNULL{number}")
        if not isinstance(null, int):
            return None
        return null * self.cards.get(f"TSCAL{number}", 1) + self.cards.get(f"TZERO{number}", 0)

    @property
    def lists_pixels(self) -> bool:
        """Whether the first column numbers the pixels, which is explicit indexing."""
        if scheme := headers.word(self.cards, "INDXSCHM"):
            return scheme == "EXPLICIT"
        return self.capitals[:1] in (["PIXEL"], ["PIX"]) or headers.word(self.cards, "OBJECT") == "PARTIAL"

    @property
    def holds_coefficients(self) -> bool:
        """Whether the columns are an index and a real and an imaginary part, whatever their names."""
        if len(self.names) < 3 or self.lists_pixels or "ORDERING" in self.cards:
            return False
        is_indexed = self.letters[0] in _INTEGER and self.letters[1] not in _INTEGER
        return is_indexed or self.capitals[0].startswith("INDEX")


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[Any]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "File may have been truncated")
            with fits.open(path) as file:
                yield file
    except (fits.VerifyError, KeyError, Warning) as error:
        raise OSError(str(error)) from error


@contextlib.contextmanager
def opened(path: Path) -> Iterator[list[Column]]:
    """The file's maps, or else its sets of coefficients. They can be read until the block ends."""
    with _whole(path) as file:
        yield _columns(str(path), file)


def table_of_multipoles(path: Path, option: str) -> tuple[Floats, str | None]:
    """The columns of the file's one table over ℓ, and their unit. For a beam, that of a CMB map counts."""
    with _whole(path) as file:
        tables = _tables(file)
        beams = [table for table in tables if _BEAM_COLUMNS[0] in table.capitals]
        if beams and option == "beam":
            return _beam_table(beams[0]), None
        tables = [table for table in tables if "ORDERING" not in table.cards and table not in beams]
        if len(tables) != 1:
            raise InputError(f"{option}: {path} must hold one table over ℓ, and has {len(tables)}")
        (table,) = tables
        places = [place for place, letter in enumerate(table.letters) if letter in _NUMERIC]
        return np.array([table.values(place).ravel() for place in places], float), table.unit(len(places) - 1)


def _tables(file: Any) -> list[_Table]:
    return [
        _Table(unit, file[0].header) for unit in file if isinstance(unit, fits.BinTableHDU | fits.TableHDU)
    ]


def _columns(name: str, file: Any) -> list[Column]:
    tables = _tables(file)
    beams = [table for table in tables if _BEAM_COLUMNS[0] in table.capitals]
    beam_table = _beam_table(beams[0]) if beams else None
    tables = [table for table in tables if table not in beams]

    found = [column for table in tables for column in _maps(name, table, beam_table)]
    found = found or _coefficients(name, [table for table in tables if table.holds_coefficients])
    found = found or _images(name, file)
    if not found:
        raise InputError(f"{name} holds no HEALPix map of 12 nside² pixels, and no table of a_lm")
    return found


def _beam_table(table: _Table) -> Floats:
    places = [table.capitals.index(name) for name in _BEAM_COLUMNS if name in table.capitals]
    return np.array([table.values(place).ravel() for place in places], np.float64)


def _maps(name: str, table: _Table, beam_table: Floats | None) -> list[Column]:
    if table.holds_coefficients:
        return []
    if table.capitals == _CUT_SKY_COLUMNS:
        names = {1: str(table.cards.get("EXTNAME") or "SIGNAL")}
    elif table.lists_pixels:
        names = dict(enumerate(table.names[1:], start=1))
    else:
        names = {
            place: title for place, title in enumerate(table.names) if pixels.nside_of(table.size(place))
        }
    return [
        Column(
            title,
            functools.partial(_read_map, name, table, place),
            is_map=True,
            unit=table.unit(place),
            header=(header := headers.parse(name, table.cards, beam_table)),
            nside=header.nside or pixels.nside_of(table.size(place)),
        )
        for place, title in names.items()
        if table.letters[place] in _NUMERIC
    ]


def _images(name: str, file: Any) -> list[Column]:
    """Maps as images of one dimension, which is HEALPix's oldest layout."""
    return [
        Column(
            "",
            functools.partial(_with_gaps, name, unit.data, unit.header.get("BAD_DATA")),
            is_map=True,
            unit=unit.header.get("BUNIT"),
            header=headers.parse(name, unit.header, None),
            nside=pixels.nside_of(unit.shape[0]),
        )
        for unit in file
        if unit.is_image and len(unit.shape) == 1 and pixels.nside_of(unit.shape[0])
    ]


def _with_gaps(name: str, stored: Array, *marks: Any) -> Array:
    """A flat copy of the values, with NaN for those that the header marks as missing."""
    values = floating(stored)
    values = (values.copy() if values is stored else values).ravel()
    for mark in marks:
        if mark not in (None, ""):
            values[values == values.dtype.type(real_number(f"{name}: BAD_DATA", mark))] = np.nan
    return values


def _read_map(name: str, table: _Table, place: int) -> Array:
    cards = table.cards
    values = _with_gaps(name, table.values(place), cards.get("BAD_DATA"), table.null(place))
    nside = headers.parse(name, cards, None).nside
    if not table.lists_pixels:
        if nside and len(values) != 12 * nside**2:
            raise InputError(f"{name} states NSIDE = {nside}, but its map has {len(values):,} pixels")
        return values
    if nside is None:
        raise InputError(f"{name} lists its pixels by number, so it must state NSIDE")
    size = 12 * nside**2
    own_capacity().require(f"{name}, a map of nside {nside},", 3 * size * values.itemsize)
    # A last row of 1,024 may end in padding.
    count = whole_number(f"{name}: OBS_NPIX", cards.get("OBS_NPIX") or len(values), 0)
    listed = table.values(0).ravel()[:count].astype(np.int64)
    if ((listed < 0) | (listed >= size)).any():
        raise InputError(f"{name}: with NSIDE = {nside}, the pixels' numbers must be from 0 to {size - 1:,}")
    whole = np.full(size, np.nan, values.dtype)
    whole[listed] = values[:count]
    return whole


def _coefficients(name: str, tables: list[_Table]) -> list[Column]:
    """Up to three tables are T, E and B."""
    return [
        Column(
            "TEB"[number] if len(tables) <= 3 else "",
            functools.partial(_read_coefficients, name, table),
            is_map=False,
            unit=table.unit(1),
            header=headers.parse(name, table.cards, None),
        )
        for number, table in enumerate(tables)
    ]


def _read_coefficients(name: str, table: _Table) -> NDArray[np.complex128]:
    """The multipoles that have every m, which is up to mmax if that is below lmax."""
    index, real, imaginary = (table.values(place).ravel() for place in range(3))
    index = index.astype(np.int64) - 1
    ell = np.sqrt(index.clip(min=0)).astype(np.int64)
    m = index - ell * (ell + 1)
    if (m < 0).any() or len(np.unique(index)) < len(index):
        raise InputError(f"{name}: the first column must be ℓ² + ℓ + m + 1, once for each ℓ and m ≥ 0")

    present, counts = np.unique(ell[ell >= harmonics.LMIN], return_counts=True)
    is_whole = (present == harmonics.LMIN + np.arange(len(present))) & (counts == present + 1)
    lmax = harmonics.LMIN - 1 + int(np.logical_and.accumulate(is_whole).sum())
    if lmax < harmonics.LMIN:
        raise InputError(f"{name} must hold every m from 0 to ℓ, but lacks some at ℓ = {harmonics.LMIN}")
    used = ell <= lmax
    alm = np.zeros(harmonics.alm_size(lmax), complex)
    alm[harmonics.healpy_index(ell[used], m[used], lmax)] = real[used] + 1j * imaginary[used]
    return alm
