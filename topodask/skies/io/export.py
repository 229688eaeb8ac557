"""Skies in the formats of other programs: HEALPix maps, a_lm FITS and NumPy arrays."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ...errors import InputError, one_of, whole_number
from ...files import csv_text, scratch_folder
from ...resources import own_capacity, require_disk
from ...sphere import pixels
from ...sphere.fields import is_polarized, stokes_of
from .. import schema
from ..instrument.beam import Beam
from ..store.merge import slug
from .columns import MAX_NSIDE

FORMATS = ("map", "alm", "npy")
_UNIT = "uK_CMB"
_CHUNKS_AT_ONCE = 8


def export(
    skies: xr.Dataset, path: str | os.PathLike[str], *, format: str | None = None, nside: int | None = None
) -> Path:
    """Write skies, in µK, for other programs. Nothing that exists is overwritten.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK.
    path
        One that ends in .npy takes the array `alm`, and one in .fits a single sky. Any other is a new folder
        with a file for each sky, or with alm.npy, and skies.csv for the coordinates.
    format
        "map" for RING HEALPix maps, sampled at the pixels' centres with no beam; "alm" for a_lm FITS tables;
        or "npy". By default "npy" for an .npy file, and otherwise "map".
    nside
        Of the maps; by default the least power of 2 that is not below ℓmax.

    Returns
    -------
    pathlib.Path
        The file or the folder.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> sorted(file.name for file in td.export(skies, "maps").iterdir())
    ['0000000-torus.fits', '0000001-torus.fits', 'skies.csv']
    """
    skies, path = schema.validate(skies), Path(path).expanduser()
    suffix, count, lmax = path.suffix.casefold(), skies.sizes["sample"], schema.lmax_of(skies)
    format = one_of("format", format or ("npy" if suffix == ".npy" else "map"), FORMATS)
    single = suffix in (".npy", ".fits")
    if single and (suffix == ".npy") != (format == "npy"):
        raise InputError(f"format {format!r} does not fit a file named {path.name}")
    if suffix == ".fits" and count > 1:
        raise InputError(f"a FITS file takes one sky, not {count:,}; select one, or name a folder")
    _require_free(path, single)
    size = skies.alm.nbytes * (1 if format == "npy" else 3)
    if format == "map":
        nside = whole_number("nside", 2 ** (lmax - 1).bit_length() if nside is None else nside, 1, MAX_NSIDE)
        Beam().require_resolved(lmax, nside)
        size = count * (map_bytes := 48 * nside**2 * len(stokes_of(schema.fields_of(skies))))
        own_capacity().require(f"a map of nside {nside}", 4 * map_bytes)
    elif nside is not None:
        raise InputError(f"nside is for maps, not for the format {format!r}")
    require_disk("the export", path, size)

    # Folders on the way to `path` are made last, so that a killed export leaves none.
    with scratch_folder(next(place for place in path.absolute().parents if place.exists())) as scratch:
        folder = scratch / "skies"
        folder.mkdir()
        files = _write_array(skies, folder) if format == "npy" else _write_fits(skies, folder, nside)
        if not single:
            columns = {
                name: values.values for name, values in skies.coords.items() if values.dims == ("sample",)
            }
            del columns["provenance"]
            table = pd.DataFrame({"file": files, **columns})
            (folder / "skies.csv").write_text(csv_text(table, index=False), encoding="utf-8")
        _require_free(path, single)  # it may have been taken in the meantime
        path.parent.mkdir(parents=True, exist_ok=True)
        (folder / files[0] if single else folder).replace(path)
    return path


def _require_free(path: Path, single: bool) -> None:
    if path.exists() and (single or not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists already; choose another name")


def _blocks(skies: xr.Dataset) -> Iterator[NDArray[np.complex64]]:
    alm = schema.lazy_alm(skies)
    for first in range(0, alm.numblocks[0], _CHUNKS_AT_ONCE):
        yield alm.blocks[first : first + _CHUNKS_AT_ONCE].compute()


def _write_array(skies: xr.Dataset, folder: Path) -> list[str]:
    header = {"descr": np.dtype(np.complex64).str, "fortran_order": False, "shape": skies.alm.shape}
    with (folder / "alm.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in _blocks(skies):
            file.write(np.ascontiguousarray(block).data)
    return ["alm.npy"] * skies.sizes["sample"]


def _write_fits(skies: xr.Dataset, folder: Path, nside: int | None) -> list[str]:
    import healpy
    from astropy.io import fits

    cards: list[tuple[str, Any, str]] = [("IDEALSKY", schema.is_ideal(skies), "full and free of noise")]
    files = [f"{number:07d}-{slug(label)}.fits" for number, label in enumerate(skies["label"].values)]
    rows = (np.atleast_2d(row).astype(complex) for block in _blocks(skies) for row in block)
    for file, alm in zip(files, rows, strict=True):
        if nside:
            maps = pixels.synthesize(alm, nside)
            extra = [
                *cards,
                ("PIXWIN", False, "sampled at the centres"),
                ("POLCCONV", "COSMO", "HEALPix's sign of U"),
            ]
            healpy.write_map(folder / file, maps, dtype=np.float32, column_units=_UNIT, extra_header=extra)
            continue
        # HEALPix programs expect T alone, or T, E and B.
        healpy.write_alm(
            folder / file,
            [*alm, 0 * alm[0]] if is_polarized(schema.fields_of(skies)) else alm[0],
            out_dtype=np.float32,
        )
        with fits.open(folder / file, "update") as written:
            for table in written[1:]:
                table.header.extend(cards)
                table.columns[1].unit = table.columns[2].unit = _UNIT
    return files
