"""One shard of a stored dataset: a netCDF4 file with a block of one class's skies."""

import contextlib
import dataclasses
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import netCDF4
import numpy as np
from numpy.typing import NDArray

from ...aliases import Array
from ...errors import TopodaskError
from ...files import checksum
from ...files import replacing as atomic_path
from ...sphere import harmonics
from ...sphere.fields import dimensions, fields_in
from ...xarray_internals import NETCDF_LOCK
from .. import schema
from ..keys import PackedKeys

HEADER_BYTES = 32_768  # more than a shard needs beside its arrays

_COORDINATES = ("manifold", "parent", "copy", *schema.ANGLES)


class StoreError(TopodaskError, OSError):
    """A stored dataset is unfinished or damaged, or cannot be written."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """A shard's entry in the manifest. The last three fields are None until it is written."""

    file: str
    count: int
    edited: str | None = None  # names the array that it came from, unless that is surely as described
    size: int | None = None
    crc32: int | None = None
    mtime_ns: int | None = None

    @property
    def written(self) -> bool:
        return self.crc32 is not None


def fault(folder: Path, shard: Shard, *, thorough: bool) -> str | None:
    """What is wrong with a shard, in a word. Only a `thorough` check reads it."""
    if not shard.written:
        return "unfinished"
    try:
        size = (folder / shard.file).stat().st_size
    except FileNotFoundError:
        return "missing"
    if size < (shard.size or 0):
        return "truncated"
    if size != shard.size or (thorough and checksum(folder / shard.file) != shard.crc32):
        return "altered"
    return None


def refuse(folder: Path, faults: dict[str, str]) -> StoreError:
    """The error that names the shards with a fault."""
    named = [f"{file} ({problem})" for file, problem in list(faults.items())[:20]]
    more = f" and {len(faults) - len(named)} more" if len(faults) > len(named) else ""
    state = "unfinished" if set(faults.values()) == {"unfinished"} else "damaged"
    return StoreError(f"{folder} is {state}: {', '.join(named)}{more}; saving the same skies again mends it")


def with_receipt(folder: Path, shard: Shard) -> Shard:
    """The shard as its worker left it. A receipt outlives a driver that died before noting the shard."""
    if not shard.written and (folder / shard.file).exists():
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):  # none, or a damaged one
            left = Shard(**json.loads(receipt_path(folder, shard).read_bytes()))
            if (left.file, left.count, left.edited) == (shard.file, shard.count, shard.edited):
                return left
    return shard


def receipt_path(folder: Path, shard: Shard) -> Path:
    return folder / f".{shard.file}.receipt"


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a failure of the disk, such as a full one, into one line."""
    try:
        yield
    except StoreError:
        raise
    except OSError as error:
        cause = error.strerror or error
        raise StoreError(f"cannot write to {folder}: {cause}; saving again resumes from here") from error


def write(
    alm: NDArray[np.complex64],
    folder: Path,
    shard: Shard,
    index: str,
    rows: PackedKeys,
    label: str,
    record: str,
) -> NDArray[np.bool_]:
    """Write a shard, whose coordinates are `rows` of the folder's index, and leave its receipt."""
    if with_receipt(folder, shard).written:  # a task that runs again after the loss of its worker
        return np.ones(1, bool)
    if not (folder / index).exists():
        raise StoreError(
            f"a worker cannot see {folder / index}; save to a file system that all workers share"
        )
    if not np.isfinite(alm.view(np.float32) if alm.flags.c_contiguous else alm).all():
        raise StoreError(f"the skies for {shard.file} hold NaN or infinity, so they were not saved")
    table = np.load(folder / index, mmap_mode="r")[rows.unpack()]
    with writing(folder), atomic_path(folder / shard.file) as temporary:
        try:
            _write_netcdf(temporary, alm, table, label, record)
        except (RuntimeError, OSError) as error:
            _raise_the_cause(temporary, alm.nbytes + HEADER_BYTES)
            raise OSError(str(error)) from error
        status = temporary.stat()
        done = dataclasses.replace(
            shard, size=status.st_size, crc32=checksum(temporary), mtime_ns=status.st_mtime_ns
        )
        # The receipt comes first, so that every shard under its final name has one.
        with atomic_path(receipt_path(folder, shard)) as receipt:
            receipt.write_text(json.dumps(dataclasses.asdict(done)))
    return np.ones(1, bool)


def _raise_the_cause(path: Path, size: int) -> None:
    """netCDF calls every failure an "HDF error". Writing as much by hand brings out the system's own."""
    with path.open("ab", buffering=0) as file:
        try:
            for _ in range(2):  # the first may be a short write, which is no error
                file.write(bytes(size))
        finally:
            os.truncate(path, 0)  # HDF5 may keep the file open, and its space with it


def _write_netcdf(path: Path, alm: NDArray[np.complex64], table: Array, label: str, record: str) -> None:
    parts = np.ascontiguousarray(alm).view(np.float32).reshape(*alm.shape, 2)
    ell, m = harmonics.healpy_lm(harmonics.lmax_of(alm.shape[-1]))
    dims = (*dimensions(fields_in(alm)), "complex")
    coordinates = {
        name: ("sample", table[name]) for name in _COORDINATES if name in (table.dtype.names or ())
    }
    coordinates |= {"label": ("sample", np.array([label] * len(alm), object))}
    coordinates |= {"ell": ("lm", ell.astype(np.int16)), "m": ("lm", m.astype(np.int16))}
    if "field" in dims:
        coordinates["field"] = ("field", np.array(list(fields_in(alm)), object))
    with NETCDF_LOCK, netCDF4.Dataset(path, "w") as file:
        file.set_fill_off()
        file.setncatts({"format_version": schema.FORMAT_VERSION, "provenance": record})
        for dim, size in zip(dims, parts.shape, strict=True):
            file.createDimension(dim, size)
        for name, (dim, values) in coordinates.items():
            file.createVariable(name, str if values.dtype == object else values.dtype, (dim,))[:] = values
        variable = file.createVariable("alm", np.float32, dims, contiguous=True)
        variable.setncatts({"units": "uK", "coordinates": " ".join(coordinates)})
        variable[:] = parts


def read(folder: Path, shard: Shard) -> NDArray[np.complex64]:
    """A shard's coefficients. The checksum is tested before HDF5 sees a byte."""
    try:
        content = (folder / shard.file).read_bytes()
    except FileNotFoundError:
        raise refuse(folder, {shard.file: "missing"}) from None
    if len(content) != shard.size or zlib.crc32(content) != shard.crc32:
        raise refuse(folder, {shard.file: fault(folder, shard, thorough=False) or "altered"})
    with NETCDF_LOCK, netCDF4.Dataset("shard", memory=content) as file:
        file.set_auto_maskandscale(False)
        parts = file["alm"][:]
    return parts.view(np.complex64)[..., 0]
