"""What skies and masks come in: HEALPix FITS files, .npy files and arrays."""

import contextlib
import dataclasses
import functools
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from ...aliases import Array
from ...errors import InputError
from ...sphere import harmonics, pixels
from . import columns, units
from .columns import Choice, Column
from .headers import Header

Source = str | os.PathLike[str] | ArrayLike


@dataclasses.dataclass(frozen=True)
class Content:
    """Real maps (1 or 3, pixel), or complex coefficients, with what their file says of them."""

    name: str
    values: Array
    column: str = ""
    unit: str | None = None
    nested: bool = False
    header: Header = dataclasses.field(default_factory=Header)

    @property
    def is_map(self) -> bool:
        return self.values.dtype.kind != "c"

    @property
    def nside(self) -> int:
        return pixels.nside_of(self.values.shape[-1])

    def ordered(self, values: Array, *, nested: bool) -> Array:
        """`values`, which are ordered as these maps, in the ordering wanted."""
        if nested == self.nested:
            return values
        require_nestable(self.name, self.nside)
        return pixels.reorder(values, to_nested=nested)


def require_nestable(name: str, nside: int) -> None:
    """Refuse a resolution that has no NESTED ordering."""
    if nside.bit_count() > 1:
        raise InputError(f"{name}: nside must be a power of 2 for masks and NESTED, not {nside}")


def load_sky(source: Source, *, column: Choice, polarized: bool, nested: bool | None) -> Content:
    """Read a file, or take an array. `nested` overrules the header; a map with neither is RING."""
    with opened(source, "sky") as (name, found):
        if isinstance(found, np.ndarray):
            if found.dtype.kind == "c" and column is None:
                return Content(name, found)
            found = rows_of(name, found)
        chosen = columns.of_sky(found, column, name, polarized=polarized)
        rows = [each.read() for each in chosen]
    first = chosen[0]
    if first.is_map:
        values = _stokes(name, rows, first.header)
        nested = first.header.is_nested(name) if nested is None else nested
    else:
        values = _common_multipoles(rows)[None]
    for field, each in enumerate(chosen[1:], start=1):
        if units.unit_name(each.unit) and units.unit_name(first.unit):
            values[..., field, :] *= units.microkelvin_per(each.unit) / units.microkelvin_per(first.unit)
    return Content(name, values, first.name or str(column or 0), first.unit, bool(nested), first.header)


def _stokes(name: str, rows: Sequence[Array], header: Header) -> Array:
    """I alone, or I, Q and U with HEALPix's sign of U."""
    if len(rows) == 1:
        return rows[0][None]
    if len({len(row) for row in rows}) > 1:
        raise InputError(f"{name}: I, Q and U must have the same nside")
    if header.u_convention not in ("", "COSMO", "IAU"):
        raise InputError(f"{name}: POLCCONV must be COSMO or IAU, not {header.u_convention!r}")
    maps = np.stack(rows)
    if header.u_convention == "IAU":
        maps[2] *= -1
    return maps


def _common_multipoles(rows: Sequence[Array]) -> Array:
    stored = [harmonics.lmax_of(len(row)) for row in rows]
    cuts = [harmonics.ordering_index(min(stored), "ml", stored_lmax=lmax) for lmax in stored]
    return np.stack([row[cut] for row, cut in zip(rows, cuts, strict=True)])


@contextlib.contextmanager
def opened(source: Source, what: str) -> Iterator[tuple[str, list[Column] | Array]]:
    """The name of a source for messages, and the columns of a FITS file or else the array."""
    if not is_file(source):
        yield what, _filled(what, source)
        return
    path = Path(source).expanduser()
    with readable(path, what):
        if path.suffix.casefold() == ".npy":
            yield str(path), _filled(str(path), np.load(path, allow_pickle=False))
        else:
            from . import fits_files

            with fits_files.opened(path) as found:
                yield str(path), found


@contextlib.contextmanager
def readable(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a missing or damaged FITS or .npy file raises into a refusal."""
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, TypeError, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or f"it is no whole HEALPix FITS or .npy file ({error})"
        raise InputError(f"cannot read the {what} {path}: {' '.join(cause.split())}") from error


def is_file(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def _filled(name: str, source: Any) -> Array:
    """An array, or a list of arrays, with NaN for what a masked array hides."""
    try:
        values = np.ma.asarray(source, order="K")
    except ValueError as error:
        raise InputError(f"{name} must be a file, or an array whose rows have one length") from error
    if values.dtype.kind not in "fiubc":
        raise InputError(f"{name} must be one file, or an array of numbers, not of {values.dtype}")
    if np.ma.is_masked(values):
        return np.where(values.mask, np.nan, values.data)
    return np.asarray(values)


def rows_of(name: str, array: Array) -> list[Column]:
    """The rows of an array as columns. As in healpy, three maps are I, Q and U."""
    is_map = array.dtype.kind != "c"
    if array.ndim not in (1, 2) or not array.size or (is_map and not pixels.nside_of(array.shape[-1])):
        raise InputError(
            f"{name} must be rows of complex coefficients, or of maps with 12 nside² pixels each,"
            f" not {array.dtype} of shape {array.shape}"
        )
    rows = np.atleast_2d(array)
    read: Callable[[Array], Array] = columns.floating if is_map else np.asarray
    header = Header(polarized=is_map and len(rows) == 3)
    nside = pixels.nside_of(rows.shape[-1]) if is_map else 0
    return [Column("", functools.partial(read, row), is_map, header=header, nside=nside) for row in rows]
