"""From one map, or one file of coefficients, to a sky's coefficients and the instrument that saw them."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...aliases import Array, Record
from ...cosmology.transfer import MAX_LMAX
from ...errors import InputError, whole_number
from ...sphere import harmonics, pixels
from ...sphere.fields import is_polarized
from ..instrument.beam import Beam
from ..instrument.instrument import Instrument, mean_on_grid
from ..instrument.response import Response
from . import beams, noise, ordering, sources, units
from .arrays import coefficient_rows, refuse_fields_as_skies
from .columns import Choice
from .masks import read_masks
from .sources import Content, Source

MAP_LMAX = 30
_MOST_ZEROS = 0.02  # the share of a map's pixels that may be exactly 0


class Reading(NamedTuple):
    rows: NDArray[np.complex64]  # (sample, [field,] lm) in µK
    recipe: Record


@dataclasses.dataclass(eq=False)
class Reader:
    """The options of `read_sky`. It reads the masks and the variances once, for any number of maps."""

    lmax: int | None
    unit: str | None
    fields: str
    column: Choice
    nested: bool | None
    pixel_window: bool | None
    fwhm_arcmin: float | None
    beam: Source | None
    mask: Source | None
    mask_column: Choice
    mask_nested: bool | None
    polarization_mask: Source | None
    polarization_mask_column: Choice
    noise_uk_arcmin: float | None
    noise_spectrum: Source | None
    noise_variance: Source | None

    def __post_init__(self) -> None:
        self._maps: dict[bool, dict[str, Any]] = {}  # by whether the sky is NESTED
        if self.polarization_mask is not None and not is_polarized(self.fields):
            raise InputError("polarization_mask needs fields='TE' (--fields TE)")
        if self.lmax is not None:
            self.lmax = whole_number("lmax", self.lmax, harmonics.LMIN, MAX_LMAX)

    @property
    def _options_of_maps(self) -> list[str]:
        """Those that are given, among the options that only a map can have."""
        return [
            name
            for name in ("mask", "polarization_mask", "noise_variance")
            if getattr(self, name) is not None
        ]

    def read(self, source: Any) -> Reading:
        fields = self.fields
        content = sources.load_sky(
            source, column=self.column, polarized=is_polarized(fields), nested=self.nested
        )
        name, header = content.name, content.header
        if self._options_of_maps and not content.is_map:
            raise InputError(
                f"{self._options_of_maps[0]}: {name} holds coefficients, and only a map can be masked"
            )
        unit = units.settle(
            name, "antenna temperature" if header.antenna_temperature else content.unit, self.unit
        )
        stored = None if content.is_map else harmonics.lmax_of(np.atleast_1d(content.values).shape[-1])
        lmax = whole_number("lmax", self.lmax or stored or MAP_LMAX, harmonics.LMIN, MAX_LMAX)
        instrument = self._instrument(content, lmax)
        pixel_window = header.pixel_window if self.pixel_window is None else self.pixel_window
        if content.is_map:
            alm, seen = _from_map(content, instrument, lmax, fields, pixel_window)
        else:
            pixel_window = pixel_window and header.nside is not None
            alm, seen = _from_coefficients(content, instrument, lmax, fields, pixel_window)
        rows = coefficient_rows(alm * units.microkelvin_per(unit), fields)
        units.check_power(rows, name, unit, content.unit, seen.weights.mean() if seen and seen.mask else 1.0)

        recipe: Record = {
            "method": "read",
            "file": Path(name).name,
            "unit": unit,
            "frame": header.frame or instrument.frame,
            "file_lmax": stored,
            "nside": content.nside if content.is_map else header.nside,
            "fwhm_arcmin": instrument.fwhm_arcmin,
            "pixel_window": pixel_window,
            "lmax": lmax,
            "fields": fields,
        }
        if instrument.beam.table:
            recipe["beam_table"] = instrument.beam.window(lmax, fields).tolist()
        if self.column is not None:
            recipe["column"] = content.column
        if seen:
            recipe["instrument"] = seen.to_dict()
        return Reading(rows, recipe)

    def _instrument(self, content: Content, lmax: int) -> Instrument:
        given = beams.given_beam(self.fwhm_arcmin, self.beam)
        beam = beams.settle(content.name, content.header, given, lmax, self.fields)
        self._require_noise(content)
        if content.nested not in self._maps:
            self._maps[content.nested] = self._read_maps(content.nested)
        maps = self._maps[content.nested]
        if (variance := maps["noise_variance"]) and variance.nside != content.nside:
            raise InputError(
                f"noise_variance: a variance depends on the pixels' size, so its nside must be the map's,"
                f" {content.nside}, not {variance.nside}"
            )
        white = 0.0 if self.noise_uk_arcmin is None else self.noise_uk_arcmin
        return Instrument(beam=beam, noise_uk_arcmin=white, noise_spectrum=self.noise_spectrum, **maps)

    def _read_maps(self, map_is_nested: bool) -> dict[str, Any]:
        masks = self.mask, self.mask_column, self.polarization_mask, self.polarization_mask_column
        mask, polarization_mask = read_masks(*masks, self.mask_nested, map_is_nested=map_is_nested)
        variance = noise.read_variance(self.noise_variance, map_is_nested=map_is_nested)
        return {"mask": mask, "polarization_mask": polarization_mask, "noise_variance": variance}

    def _require_noise(self, content: Content) -> None:
        """At these scales a real map's temperature is far above its noise, and its polarization is not.

        Coefficients are most often simulated. If they hide noise, the test of fit shows it.
        """
        is_given = any(
            each is not None for each in (self.noise_uk_arcmin, self.noise_spectrum, self.noise_variance)
        )
        if not is_given and is_polarized(self.fields) and content.is_map and not content.header.ideal:
            raise InputError(
                f"{content.name} does not state its noise, which polarization cannot be judged without;"
                " give noise_uk_arcmin= (--noise) in µK·arcmin of temperature, or 0 if it has none,"
                " or noise_spectrum= or noise_variance="
            )


def _sharpened(alm: Array, beam: Beam, fields: str, nside: int | None) -> Array:
    lmax = harmonics.lmax_of(alm.shape[-1])
    return alm / beam.window(lmax, fields, nside)[:, harmonics.healpy_lm(lmax)[0]]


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
    seen = instrument.for_map(lmax, fields, nside, None, pixel_window=pixel_window)
    return _sharpened(rows.reshape(len(rows), len(fields), -1), instrument.beam, fields, nside), seen


def _from_map(
    content: Content, instrument: Instrument, lmax: int, fields: str, pixel_window: bool
) -> tuple[Array, Response | None]:
    """The coefficients (field, lm) in the map's unit, and the response that they were seen through."""
    frame = content.header.frame
    if frame and instrument.frame and frame != instrument.frame:
        raise InputError(f"mask: its frame is {instrument.frame}, but that of {content.name} is {frame}")
    _refuse_wrong_ordering(content)
    nside, valid = content.nside, pixels.is_seen(content.values)
    kept = instrument.kept(nside, fields, None if valid.all() else list(content.ordered(valid, nested=True)))
    seen = instrument.for_map(lmax, fields, nside, kept, pixel_window=pixel_window)
    _refuse_hidden_mask(content, kept[0] if kept else None)
    if kept is None or seen is None:
        maps = content.ordered(content.values, nested=False)
        # A monopole of 2.7 K would swamp the transform's rounding.
        offsets = np.zeros((len(maps), 1), maps.dtype)
        offsets[0] = maps[0].mean(dtype=np.float64)
        alm = pixels.analyze(maps - offsets, lmax)
        return _sharpened(alm, instrument.beam, fields, nside if pixel_window else None), seen

    grid = pixels.nside_of(len(seen.weights))
    pairs = zip(content.values, kept, strict=True)
    means = np.stack([mean_on_grid(content.ordered(row, nested=True), used, grid) for row, used in pairs])
    alm = pixels.project(seen.weigh(means), lmax)
    if not pixel_window and seen.pixel_nside:  # the averaging has added only part of the grid's window
        alm *= pixels.pixel_window(nside, lmax)[harmonics.healpy_lm(lmax)[0]]
    return _sharpened(alm, instrument.beam, fields, seen.pixel_nside), seen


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
