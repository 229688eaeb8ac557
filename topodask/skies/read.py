"""A real sky, from a map or from its coefficients."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..errors import InputError, one_of, whole_number
from ..physics import harmonics, pixels, telescope
from ..physics.telescope import Telescope
from ..physics.transfer import MAX_LMAX
from . import sources, units
from .arrays import coefficient_rows, own_skies
from .instrument import Instrument
from .sources import Content

MAP_LMAX = 30
_PLAUSIBLE_POWER = (3.0, 1e5)  # D_ℓ in µK², from a small torus under a mask to a map with its foregrounds


def read_sky(
    path: sources.Source,
    *,
    lmax: int | None = None,
    unit: str | None = None,
    fwhm_arcmin: float = 0.0,
    mask: sources.Source | None = None,
    noise_uk_arcmin: float = 0.0,
    fields: str = "T",
    nested: bool | None = None,
    pixel_window: bool | None = None,
    label: str | None = None,
) -> xr.Dataset:
    """Read a HEALPix map (FITS, .npy or an array), or coefficients (FITS or .npy), as a dataset of skies.

    The monopole and dipole are removed, and the Gaussian beam of `fwhm_arcmin` and a map's pixel window are
    divided out. `unit` is "K", "mK" or "uK", and is needed unless the header states it. `fields="TE"` reads
    I, Q and U. `nested` overrules the map's header; a map or a mask with none is RING. `pixel_window=False`
    is for a map that was sampled at the pixels' centres, not averaged over them.

    `lmax` is by default 30 for a map, and the file's own for coefficients.
    With a `mask`, UNSEEN or NaN pixels, or noise, the sky carries its instrument and is no ideal full sky.
    """
    fields = one_of("fields", fields, harmonics.FIELDS)
    instrument = Instrument(mask=mask, fwhm_arcmin=fwhm_arcmin, noise_uk_arcmin=noise_uk_arcmin)
    content = sources.load(path, "sky", polarized=fields == "TE", nested=nested)
    unit = _unit(content, unit)
    stored = None if content.is_map else harmonics.lmax_of(np.atleast_1d(content.values).shape[-1])
    lmax = whole_number("lmax", (stored or MAP_LMAX) if lmax is None else lmax, harmonics.LMIN, MAX_LMAX)
    if content.is_map:
        if pixel_window is not None:
            content = dataclasses.replace(content, pixel_window=pixel_window)
        alm, seen = _from_map(content, instrument, lmax, fields)
    elif mask is not None:
        raise InputError(f"mask: {content.name} holds coefficients, and only a map can be masked")
    else:
        alm = _from_coefficients(content, lmax, fields)
        seen = instrument.for_map(lmax, None, None, pixel_window=False)
        alm = _sharpened(alm, instrument, fields, None)
    rows = coefficient_rows((alm if fields == "TE" else alm[..., 0, :]) * units.microkelvin_per(unit), fields)
    units.check_power(rows, content.name, unit, _PLAUSIBLE_POWER, blank=False)
    if not instrument.noise_uk_arcmin:
        _check_beam(rows, content.name, instrument.fwhm_arcmin)

    file = Path(content.name).name
    recipe: dict[str, Any] = {
        "method": "read",
        "file": file,
        "unit": unit,
        "frame": content.frame or instrument.frame,
        "file_lmax": stored,
        "nside": content.nside if content.is_map else None,
        "fwhm_arcmin": instrument.fwhm_arcmin,
        "pixel_window": content.is_map and content.pixel_window,
        "lmax": lmax,
        "fields": fields,
    }
    if seen:
        recipe["instrument"] = seen.to_dict()
    return own_skies(rows, label or file.partition(".")[0] or None, recipe)


def _unit(content: Content, given: str | None) -> str:
    if given is not None:
        units.microkelvin_per(given)
    if (name := units.unit_name(content.unit if given is None else given)) is None:
        stated = (
            f"states the unit {content.unit!r}, which is no thermodynamic K"
            if content.unit
            else "states no unit"
        )
        raise InputError(f"{content.name} {stated}; give unit= (--unit) as K, mK or uK")
    return name


def _sharpened(alm: NDArray[Any], instrument: Instrument, fields: str, nside: int | None) -> NDArray[Any]:
    lmax = harmonics.lmax_of(alm.shape[-1])
    return (
        alm
        / telescope.smoothing(lmax, fields, instrument.fwhm_arcmin, nside)[:, harmonics.healpy_lm(lmax)[0]]
    )


def _from_coefficients(content: Content, lmax: int, fields: str) -> NDArray[Any]:
    """The coefficients up to `lmax`, as (sample, field, lm)."""
    stored = harmonics.lmax_of(content.values.shape[-1])
    if lmax > stored:
        raise InputError(f"lmax must be at most {stored}, where {content.name} ends, not {lmax}")
    values = content.values[..., harmonics.ordering_index(lmax, "ml", stored_lmax=stored)]
    if fields == "T" and values.ndim == 3:
        values = values[:, 0]
    return coefficient_rows(values, fields).reshape(-1, len(fields), values.shape[-1])


def _from_map(
    content: Content, instrument: Instrument, lmax: int, fields: str
) -> tuple[NDArray[Any], Telescope | None]:
    """The coefficients (field, lm) in the map's unit, and the telescope that they were seen through."""
    if content.frame and instrument.frame and content.frame != instrument.frame:
        raise InputError(
            f"mask: its frame is {instrument.frame}, but that of {content.name} is {content.frame}"
        )
    sources.check_ordering(content)
    nside, kept = content.nside, instrument.kept(content.nside)
    if not (valid := np.logical_and.reduce(sources.is_seen(content.values))).all():
        valid = content.ordered(valid, nested=True)
        kept = valid if kept is None else kept & valid
    seen = instrument.for_map(lmax, nside, kept, pixel_window=content.pixel_window)
    if kept is None or seen is None:
        _refuse_hidden_mask(content)
        maps = content.ordered(content.values, nested=False)
        # A monopole of 2.7 K would swamp the transform's rounding.
        offsets = np.zeros((len(maps), 1), maps.dtype)
        offsets[0] = maps[0].mean(dtype=np.float64)
        alm = pixels.analyze(maps - offsets, lmax)
        return _sharpened(alm, instrument, fields, nside if content.pixel_window else None), seen

    seen.check(fields)
    grid = pixels.nside_of(len(seen.weights))
    sums = np.stack(
        [pixels.degrade(np.where(kept, content.ordered(row, nested=True), 0), grid) for row in content.values]
    )
    means = sums / np.maximum(pixels.degrade(kept, grid), np.finfo(float).tiny)
    alm = pixels.project(seen.weigh(pixels.reorder(means, to_nested=False)), lmax)
    if (
        not content.pixel_window and seen.pixel_nside
    ):  # the averaging has added only part of the grid's window
        alm *= pixels.pixel_window(nside, lmax)[harmonics.healpy_lm(lmax)[0]]
    return _sharpened(alm, instrument, fields, seen.pixel_nside), seen


def _refuse_hidden_mask(content: Content) -> None:
    """A map that was multiplied by its mask has no UNSEEN pixel to show it."""
    zeros = np.count_nonzero(content.values[0] == 0) / content.values.shape[1]
    if 0.02 < zeros < 1:
        raise InputError(
            f"{zeros:.0%} of the pixels of {content.name} are exactly 0, as if masked; give that mask"
        )


def _check_beam(rows: NDArray[np.complex64], name: str, fwhm_arcmin: float) -> None:
    power = units.band_powers(rows, harmonics.lmax_of(rows.shape[-1]))
    if len(power) < 14:  # too few multipoles to tell
        return
    slope = power[-len(power) // 5 :].mean() / np.median(power[: len(power) // 2])
    if not 0.03 < slope < 100:
        raise InputError(
            f"{name}: with a beam of {fwhm_arcmin:g}′ divided out, the power near lmax is {slope:.2g} times"
            " that at low ℓ, where the CMB's is about the same; fwhm_arcmin is the likely cause"
        )
