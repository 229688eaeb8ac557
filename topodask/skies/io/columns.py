"""The maps or sets of coefficients that one file or array holds, and the choice among them."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from ...aliases import Array
from ...errors import InputError
from .headers import Header

Choice = str | int | None

MAX_NSIDE = 8192

_TEMPERATURE = {"t", "i", "temp", "temperature", "intensity", "i_stokes", "signal"}
_POLARIZATION = re.compile(r"[qu]([-_ ].*)?", re.IGNORECASE)
_LISTED = 20  # columns in a message


@dataclasses.dataclass(frozen=True)
class Column:
    """A real map with NaN or UNSEEN where it has no data, or a complex row in healpy's order."""

    name: str
    read: Callable[[], Array]
    is_map: bool
    unit: str | None = None
    header: Header = dataclasses.field(default_factory=Header)
    nside: int = 0  # of a map, which is known before it is read

    def read_within_limit(self, option: str) -> Array:
        """The values of a mask or of a map of variances, unless it is too large."""
        if self.nside > MAX_NSIDE:
            raise InputError(f"{option}: nside must be at most {MAX_NSIDE}, not {self.nside}")
        return self.read()


def floating(values: Array) -> Array:
    """Real values in the machine's own floats, with no more precision than they have."""
    return values.astype(np.float64 if values.dtype.itemsize > 4 else np.float32, order="C", copy=False)


def listing(columns: Sequence[Column]) -> str:
    """The columns' numbers and names, for a message."""
    entries = [f"{number} {column.name}".strip() for number, column in enumerate(columns)]
    if len(entries) > _LISTED:
        entries[_LISTED - 1 : -1] = ["…"]
    return ", ".join(entries)


def place_of(choice: str | int, columns: Sequence[Column], option: str, name: str) -> int:
    """The place of the column chosen by its name, or by its number from 0 as in healpy."""
    typed = str(choice).strip().casefold()
    places = [number for number, column in enumerate(columns) if typed and column.name.casefold() == typed]
    places = places or [number for number in range(len(columns)) if str(number) == typed]
    if len(places) != 1:
        fault = "several columns named" if places else "no column"
        raise InputError(f"{option}: {name} has {fault} {choice!r:.60}; choose from {listing(columns)}")
    return places[0]


def of_sky(columns: Sequence[Column], choice: Choice, name: str, *, polarized: bool) -> Sequence[Column]:
    """The temperature, and if `polarized` the Q and U, or the E, that follow it."""
    if choice is not None:
        first = place_of(choice, columns, "column", name)
    elif _starts_with_temperature(columns) or (polarized and _has_polarization(columns, 0)):
        first = 0
    else:
        raise InputError(
            f"{name} does not say which column is the temperature;"
            f" choose it with column= (--column) from {listing(columns)}"
        )
    if not polarized:
        return columns[first : first + 1]
    if not _has_polarization(columns, first):
        wanted = "Q and U" if columns[first].is_map else "E modes"
        raise InputError(
            f"{name} has no {wanted} after column {first}, so fields must be 'T'; it has {listing(columns)}"
        )
    return columns[first : first + (3 if columns[first].is_map else 2)]


def _starts_with_temperature(columns: Sequence[Column]) -> bool:
    first = columns[0]
    if _POLARIZATION.fullmatch(first.name):
        return False
    return len(columns) == 1 or first.name.casefold() in _TEMPERATURE or _is_named_stokes(columns, 0)


def _is_named_stokes(columns: Sequence[Column], first: int) -> bool:
    """Whether the file says that Q and U follow the column `first`."""
    initials = [column.name[:1].casefold() for column in columns[first + 1 : first + 3]]
    return initials == ["q", "u"] or (first == 0 and len(initials) == 2 and columns[0].header.polarized)


def _has_polarization(columns: Sequence[Column], first: int) -> bool:
    following = [column.name.casefold() for column in columns[first + 1 : first + 3]]
    if not columns[first].is_map:
        return following[:1] in (["e"], [""])
    # Hits and a mask must not pass for polarization. COLUMN_2 and COLUMN_3 are healpy's for unnamed maps.
    return _is_named_stokes(columns, first) or following in (["", ""], ["column_2", "column_3"])
