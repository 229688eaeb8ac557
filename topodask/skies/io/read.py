"""A real sky, from a map or from its coefficients."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...aliases import Array
from ...cosmology.transfer import MAX_LMAX
from ...errors import InputError, whole_number
from ...sphere import harmonics, pixels
from ...sphere.fields import checked_fields, is_polarized
from ..instrument import response
from ..instrument.instrument import Instrument
from ..instrument.response import Response
from . import beams, ordering, sources, units
from .arrays import coefficient_rows, own_skies, refuse_fields_as_skies
from .columns import Choice
from .masks import read_mask
from .sources import Content

MAP_LMAX = 30
_MOST_ZEROS = 0.02  # the share of a map's pixels that may be exactly 0


def read_sky(
    path: sources.Source,
    *,
    lmax: int | None = None,
    unit: str | None = None,
    fwhm_arcmin: float | None = None,
    column: Choice = None,
    mask: sources.Source | None = None,
    mask_column: Choice = None,
    mask_nested: bool | None = None,
    noise_uk_arcmin: float | None = None,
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
        The file or the array. Real values are maps, and complex ones coefficients in healpy's order.
    lmax
        By default 30 for a map, and the file's own for coefficients.
    unit
        "K", "mK" or "uK". Required unless the file states it.
    fwhm_arcmin
        The Gaussian beam, or 0 for none. Required unless the file states it.
    column, mask_column
        The temperature and the mask among several, by name or by number from 0.
    mask
        A map of any resolution, with 1 where the sky is kept.
    noise_uk_arcmin
        White noise in temperature, or 0 for none. Required for a map's Q and U, unless `export` wrote it.
    fields
        "T", or "TE" to read the Q and U, or the E, that follow the temperature.
    nested, mask_nested
        The ordering of the map and of the mask. They overrule the headers.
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
    fields = checked_fields(fields)
    content = sources.load_sky(path, column=column, polarized=is_polarized(fields), nested=nested)
    name, header = content.name, content.header
    if mask is not None and not content.is_map:
        raise InputError(f"mask: {name} holds coefficients, and only a map can be masked")
    unit = units.settle(name, "antenna temperature" if header.antenna_temperature else content.unit, unit)
    stored = None if content.is_map else harmonics.lmax_of(np.atleast_1d(content.values).shape[-1])
    lmax = whole_number("lmax", (stored or MAP_LMAX) if lmax is None else lmax, harmonics.LMIN, MAX_LMAX)
    instrument = Instrument(
        fwhm_arcmin=beams.settle(name, header, fwhm_arcmin, lmax, fields),
        noise_uk_arcmin=_noise(content, noise_uk_arcmin, fields),
        mask=read_mask(mask, mask_column, mask_nested, map_is_nested=content.nested),
    )
    pixel_window = header.pixel_window if pixel_window is None else pixel_window
    if content.is_map:
        alm, seen = _from_map(content, instrument, lmax, fields, pixel_window)
    else:
        pixel_window = pixel_window and header.nside is not None
        alm, seen = _from_coefficients(content, instrument, lmax, fields, pixel_window)
    rows = coefficient_rows(alm * units.microkelvin_per(unit), fields)
    units.check_power(rows, name, unit, content.unit, seen.weights.mean() if seen and seen.mask else 1.0)

    file = Path(name).name
    recipe: dict[str, Any] = {
        "method": "read",
        "file": file,
        "unit": unit,
        "frame": header.frame or instrument.frame,
        "file_lmax": stored,
        "nside": content.nside if content.is_map else header.nside,
        "fwhm_arcmin": instrument.fwhm_arcmin,
        "pixel_window": pixel_window,
        "lmax": lmax,
        "fields": fields,
    }
    if column is not None:
        recipe["column"] = content.column
    if seen:
        recipe["instrument"] = seen.to_dict()
    return own_skies(rows, label or file.partition(".")[0] or None, recipe)


def _noise(content: Content, given: float | None, fields: str) -> float:
    """At these scales a real map's temperature is far above its noise, and its polarization is not.

    Coefficients are most often simulated. If they hide noise, the test of fit shows it.
    """
    if given is None and is_polarized(fields) and content.is_map and not content.header.ideal:
        raise InputError(
            f"{content.name} does not state its noise, which polarization cannot be judged without;"
            " give noise_uk_arcmin= (--noise) in µK·arcmin of temperature, or 0 if it has none"
        )
    return 0.0 if given is None else given


def _sharpened(alm: Array, instrument: Instrument, fields: str, nside: int | None) -> Array:
    lmax = harmonics.lmax_of(alm.shape[-1])
    return (
        alm / response.smoothing(lmax, fields, instrument.fwhm_arcmin, nside)[:, harmonics.healpy_lm(lmax)[0]]
    )


def _from_coefficients(
    content: Content, instrument: Instrument, lmax: int, fields: str, pixel_window: bool
) -> tuple[Array, Response | None]:
    """The coefficients (sample, field, lm) in the file's unit, and the response they were seen through."""
    stored = harmonics.lmax_of(content.values.shape[-1])
    if lmax > stored:
        raise InputError(f"lmax must be at most {stored}, up to which {content.name} has every m, not {lmax}")
    rows = coefficient_rows(
        content.values[..., harmonics.ordering_index(lmax, "ml", stored_lmax=stored)], fields
    )
    if content.values.ndim == 2:
        refuse_fields_as_skies(rows, content.name)
    nside = content.header.nside if pixel_window else None
    seen = instrument.for_map(lmax, nside, None, pixel_window=pixel_window)
    return _sharpened(rows.reshape(len(rows), len(fields), -1), instrument, fields, nside), seen


def _from_map(
    content: Content, instrument: Instrument, lmax: int, fields: str, pixel_window: bool
) -> tuple[Array, Response | None]:
    """The coefficients (field, lm) in the map's unit, and the response that they were seen through."""
    frame = content.header.frame
    if frame and instrument.frame and frame != instrument.frame:
        raise InputError(f"mask: its frame is {instrument.frame}, but that of {content.name} is {frame}")
    _refuse_wrong_ordering(content)
    nside, kept = content.nside, instrument.kept(content.nside)
    if not (valid := np.logical_and.reduce(pixels.is_seen(content.values))).all():
        valid = content.ordered(valid, nested=True)
        kept = valid if kept is None else kept & valid
    seen = instrument.for_map(lmax, nside, kept, pixel_window=pixel_window)
    _refuse_hidden_mask(content, kept)
    if kept is None or seen is None:
        maps = content.ordered(content.values, nested=False)
        # A monopole of 2.7 K would swamp the transform's rounding.
        offsets = np.zeros((len(maps), 1), maps.dtype)
        offsets[0] = maps[0].mean(dtype=np.float64)
        alm = pixels.analyze(maps - offsets, lmax)
        return _sharpened(alm, instrument, fields, nside if pixel_window else None), seen

    seen.check(fields)
    grid = pixels.nside_of(len(seen.weights))
    sums = np.stack(
        [pixels.degrade(np.where(kept, content.ordered(row, nested=True), 0), grid) for row in content.values]
    )
    means = sums / np.maximum(pixels.degrade(kept, grid), np.finfo(float).tiny)
    alm = pixels.project(seen.weigh(pixels.reorder(means, to_nested=False)), lmax)
    if not pixel_window and seen.pixel_nside:  # the averaging has added only part of the grid's window
        alm *= pixels.pixel_window(nside, lmax)[harmonics.healpy_lm(lmax)[0]]
    return _sharpened(alm, instrument, fields, seen.pixel_nside), seen


def _refuse_wrong_ordering(content: Content) -> None:
    seems = ordering.of_map(content.values[0])
    if seems is not None and seems != content.nested:
        raise InputError(
            f"{content.name} looks {ordering.word(seems)}, not {ordering.word(content.nested)};"
            f" read it with nested={seems} (--{ordering.word(seems).lower()})"
        )


def _refuse_hidden_mask(content: Content, kept: NDArray[np.bool_] | None) -> None:
    """A map that was multiplied by its mask has no UNSEEN pixel to show it."""
    is_zero = content.values[0] == 0
    if kept is not None and is_zero.any():
        is_zero = content.ordered(is_zero, nested=True)[kept]
    share = np.count_nonzero(is_zero) / len(is_zero)
    if _MOST_ZEROS < share < 1:
        raise InputError(
            f"{share:.0%} of the unmasked pixels of {content.name} are exactly 0, as if masked;"
            " give that mask"
        )
