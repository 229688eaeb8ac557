"""`read_sky`: real skies from files or arrays."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeGuard

import dask
import numpy as np
import xarray as xr

from ...errors import InputError
from ...resources import current_capacity
from ...sphere.fields import checked_fields
from . import sources
from .arrays import own_skies
from .columns import Choice
from .reader import Reader, Reading

_TASKS_A_WORKER = 4  # each reads the masks again
_MOST_FILES_A_TASK = 50


def read_sky(
    path: sources.Source | Sequence[sources.Source],
    *,
    lmax: int | None = None,
    unit: str | None = None,
    fwhm_arcmin: float | None = None,
    beam: sources.Source | None = None,
    column: Choice = None,
    mask: sources.Source | None = None,
    mask_column: Choice = None,
    mask_nested: bool | None = None,
    polarization_mask: sources.Source | None = None,
    polarization_mask_column: Choice = None,
    noise_uk_arcmin: float | None = None,
    noise_spectrum: sources.Source | None = None,
    noise_variance: sources.Source | None = None,
    fields: str = "T",
    nested: bool | None = None,
    pixel_window: bool | None = None,
    label: str | None = None,
) -> xr.Dataset:
    """Read a HEALPix map or its coefficients, from FITS, .npy or an array, as a dataset of skies.

    The monopole and dipole are removed, and the beam and the pixel window are divided out. With a mask,
    UNSEEN or NaN pixels, or noise, the sky carries its instrument and is no ideal full sky.

    Parameters
    ----------
    path
        The file or the array. Real values are maps, and complex ones coefficients in healpy's order. A list
        of files, such as simulations of one instrument, is read in parallel.
    lmax
        By default 30 for a map, and the file's own for coefficients.
    unit
        "K", "mK" or "uK". Required unless the file states it.
    fwhm_arcmin, beam
        A Gaussian beam, or 0 for none; or a table of b_ℓ. One is required unless the file states it.
    column, mask_column, polarization_mask_column
        The temperature and the masks among several, by name or by number from 0.
    mask, polarization_mask
        Maps of any resolution, with 1 where the sky is kept. By default the first serves Q and U too.
    noise_uk_arcmin, noise_spectrum, noise_variance
        As in `Instrument`. A map's Q and U require one of them, or 0 for none, unless `export` wrote it.
    fields
        "T", or "TE" to read the Q and U, or the E, that follow the temperature.
    nested, mask_nested
        The ordering of the map and of the masks. They overrule the headers.
    pixel_window
        False for a map that was sampled at the pixels' centres, not averaged over them.
    label
        The sky's class; by default the file's name.

    Returns
    -------
    xarray.Dataset
        `alm(sample, [field,] lm)` in µK: one sky for a map.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> path = td.export(skies.isel(sample=0), "map.fits", nside=16)
    >>> td.read_sky(path, lmax=8).alm.shape
    (1, 45)
    """
    reader = Reader(
        lmax=lmax,
        unit=unit,
        fields=checked_fields(fields),
        column=column,
        nested=nested,
        pixel_window=pixel_window,
        fwhm_arcmin=fwhm_arcmin,
        beam=beam,
        mask=mask,
        mask_column=mask_column,
        mask_nested=mask_nested,
        polarization_mask=polarization_mask,
        polarization_mask_column=polarization_mask_column,
        noise_uk_arcmin=noise_uk_arcmin,
        noise_spectrum=noise_spectrum,
        noise_variance=noise_variance,
    )
    rows, recipe = _read_files(reader, path) if _is_list_of_files(path) else reader.read(path)
    return own_skies(rows, label or recipe["file"].partition(".")[0] or None, recipe)


def _is_list_of_files(path: Any) -> TypeGuard[Sequence[str]]:
    return isinstance(path, list | tuple) and bool(path) and all(map(sources.is_file, path))


def _read_files(reader: Reader, files: Sequence[str]) -> Reading:
    """All their skies, with the first one's recipe. Workers need not share this process's folder."""
    paths = [Path(file).expanduser().absolute() for file in files]
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f"there is no file {missing[0]}")
    options = ("beam", "mask", "polarization_mask", "noise_spectrum", "noise_variance")
    named = {option: source for option in options if sources.is_file(source := getattr(reader, option))}
    absolute: dict[str, Any] = {option: Path(file).expanduser().absolute() for option, file in named.items()}
    shared = dask.delayed(dataclasses.replace(reader, **absolute), traverse=False)
    step = min(math.ceil(len(paths) / current_capacity().workers / _TASKS_A_WORKER), _MOST_FILES_A_TASK)
    read = dask.delayed(_read_batch, name="read-skies")
    batches = dask.compute(
        *(read(shared, paths[start : start + step]) for start in range(0, len(paths), step))
    )
    rows, recipe = _joined(batches)
    return Reading(rows, recipe | {"files": len(paths)})


def _read_batch(reader: Reader, paths: Sequence[Path]) -> Reading:
    own = dataclasses.replace(reader)  # with masks of its own, which go when it ends
    return _joined([own.read(path) for path in paths])


def _joined(readings: Sequence[Reading]) -> Reading:
    first = readings[0].recipe
    for _, recipe in readings:
        for entry in ("lmax", "frame", "instrument"):
            if recipe.get(entry) != first.get(entry):
                raise InputError(
                    f"{recipe['file']} and {first['file']} differ in their {entry};"
                    " files that are read together must have the same resolution, beam and bad pixels"
                )
    return Reading(np.concatenate([rows for rows, _ in readings]), first)
