"""The files that skies and masks come in: HEALPix FITS maps, a_lm FITS tables and NumPy arrays."""

import contextlib
import dataclasses
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ducc0
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..physics import harmonics, pixels

Source = str | os.PathLike[str] | ArrayLike

UNSEEN = -1.6375e30
_FRAMES = {"G": "Galactic", "E": "ecliptic", "C": "equatorial", "Q": "equatorial"}


@dataclasses.dataclass(frozen=True)
class Content:
    """Real maps (1 or 3, pixel), or complex coefficients, with what their header says."""

    name: str
    values: NDArray[Any]
    nested: bool = False
    unit: str | None = None
    frame: str | None = None
    pixel_window: bool = True

    @property
    def is_map(self) -> bool:
        return self.values.dtype.kind != "c"

    @property
    def nside(self) -> int:
        return pixels.nside_of(self.values.shape[-1])

    def ordered(self, values: NDArray[Any], *, nested: bool) -> NDArray[Any]:
        """`values`, which are ordered as these maps, in the ordering wanted."""
        if nested == self.nested:
            return values
        if self.nside.bit_count() > 1:
            raise InputError(
                f"{self.name}: nside must be a power of 2 for masks and NESTED, not {self.nside}"
            )
        return pixels.reorder(values, to_nested=nested)


def is_seen(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Which pixels are neither UNSEEN nor NaN. A change of unit may have scaled UNSEEN."""
    return (values > UNSEEN * 1e-9) & (values < -UNSEEN * 1e-9)


def load(source: Source, what: str, *, polarized: bool = False, nested: bool | None = None) -> Content:
    """Read a file, or take an array. `nested` is the ordering of maps that state none; RING by default."""
    if not isinstance(source, str | os.PathLike):
        return _from_array(
            what, np.ma.filled(source, np.nan) if np.ma.is_masked(source) else source, polarized, nested
        )
    path = Path(source).expanduser()
    with _reading(path, what):
        if path.suffix.casefold() == ".npy":
            return _from_array(str(path), np.load(path, allow_pickle=False), polarized, nested)
        return _from_fits(path, polarized, nested)


@contextlib.contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "File may have been truncated")
            yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, TypeError, Warning, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or f"it is no whole HEALPix FITS or .npy file ({error})"
        raise InputError(f"cannot read the {what} {path}: {' '.join(cause.split())}") from error


def _from_array(name: str, array: Any, polarized: bool, nested: bool | None) -> Content:
    values = np.asarray(array)
    if values.dtype.kind == "c":
        return Content(name, values)
    rows = len(values) if values.ndim == 2 else 1
    if (
        values.dtype.kind not in "fiub"
        or values.ndim not in (1, 2)
        or rows not in (1, 3)
        or not pixels.nside_of(values.shape[-1])
    ):
        raise InputError(
            f"{name} must be complex coefficients, or one map or I, Q and U of 12 nside² pixels each,"
            f" not {values.dtype} of shape {values.shape}"
        )
    if polarized and rows < 3:
        raise InputError(f"{name} has no Q and U, so fields must be 'T'")
    return Content(name, _floating(np.atleast_2d(values)[: 3 if polarized else 1]), bool(nested))


def _floating(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.float64 if values.dtype.itemsize > 4 else np.float32, order="C", copy=False)


def _from_fits(path: Path, polarized: bool, nested: bool | None) -> Content:
    import healpy
    from astropy.io import fits

    with fits.open(path, memmap=False) as file:
        tables = [n for n, unit in enumerate(file) if isinstance(unit, fits.BinTableHDU | fits.TableHDU)]
        if not tables:
            raise InputError(f"{path} holds no table, so it is no HEALPix map or a_lm file")
        table = file[tables[0]]
        header, columns = table.header, [str(name).casefold() for name in table.columns.names]
        if header.get("IDEALSKY") is False:
            raise InputError(f"{path} was exported from masked or noisy skies; open their dataset instead")
        frame = str(header.get("COORDSYS", "")).strip().upper()
        frame = _FRAMES.get("Q" if frame.startswith("EQ") else frame[:1], "")
        if len(columns) >= 3 and columns[0].startswith("index") and columns[1].startswith("real"):
            if polarized and len(tables) < 2:
                raise InputError(f"{path} has no E modes, so fields must be 'T'")
            alm, mmax = healpy.read_alm(file, hdu=tuple(tables[: 1 + polarized]), return_mmax=True)
            if alm.shape[-1] != harmonics.alm_size(int(mmax)):
                raise InputError(f"{path} must hold every m up to its lmax, but it ends at m = {mmax}")
            return Content(str(path), alm, unit=table.columns[1].unit, frame=frame or None)

        first = int(header.get("OBJECT") == "PARTIAL" or header.get("INDXSCHM") == "EXPLICIT")
        if polarized and not (len(columns) >= first + 3 and _are_stokes(*columns[first + 1 : first + 3])):
            raise InputError(
                f"{path} has the columns {table.columns.names}, no Q and U, so fields must be 'T'"
            )
        fields = (0, 1, 2) if polarized else 0
        maps = _floating(np.atleast_2d(healpy.read_map(file, fields, hdu=tables[0], nest=None)))
    if polarized and str(header.get("POLCCONV", "")).strip().upper() == "IAU":
        maps[2] *= -1
    return Content(
        str(path),
        maps,
        _is_nested(path, header.get("ORDERING"), nested),
        header.get(f"TUNIT{first + 1}") or header.get("BUNIT"),
        frame or None,
        header.get("PIXWIN") is not False,
    )


def _are_stokes(second: str, third: str) -> bool:
    # Hits and a mask must not pass for polarization. The second pair is healpy's for unnamed maps.
    return (second[:1], third[:1]) == ("q", "u") or (second, third) == ("column_2", "column_3")


def _is_nested(path: Path, ordering: object, nested: bool | None) -> bool:
    stated = str(ordering or "").strip().upper()
    if nested is not None or not stated:
        return bool(nested)
    if stated not in ("RING", "NEST", "NESTED"):
        raise InputError(f"{path}: ORDERING must be RING or NESTED, not {ordering!r}")
    return stated != "RING"


def check_ordering(content: Content) -> None:
    """Refuse a map that is far smoother in the other ordering than in its own."""
    nside, temperature = content.nside, content.values[0]
    if nside < 4 or nside.bit_count() > 1:
        return
    sample = np.linspace(0, len(temperature) - 1, 3000).astype(np.int64)
    roughness = {}
    for ordering in ("RING", "NEST"):
        # Second differences along a diagonal ignore the dipole, and their median ignores the Galaxy.
        sides = ducc0.healpix.Healpix_Base(nside, ordering).neighbors(sample)[:, [0, 4]].T
        lines = temperature[np.vstack([sample, sides])].astype(np.float64)
        lines = lines[:, (is_seen(lines) & (lines != 0)).all(axis=0)]
        roughness[ordering == "NEST"] = np.median(np.abs([2, -1, -1] @ lines)) if lines.size else np.nan
    if roughness[not content.nested] < 0.7 * roughness[content.nested]:
        taken, other = ("NESTED", "RING") if content.nested else ("RING", "NESTED")
        raise InputError(
            f"{content.name} looks {other}, not {taken}; read it with nested={not content.nested}"
        )
