"""Noise beyond one white level: a spectrum, or a map of variances."""

import dataclasses
import math

import numpy as np

from ...aliases import Array, Floats
from ...errors import InputError
from ...sphere import pixels
from ...sphere.fields import FIELDS
from ..instrument.beam import ARCMIN
from . import columns, ordering, sources, units
from .columns import Column
from .multipole_tables import read_table

_PLANCK_COLUMNS = ("II_COV", "QQ_COV", "UU_COV")
_LEAST_UK_ARCMIN = 0.4  # below the deepest planned survey's, and above WMAP's if its mK² were taken for µK²
_POLARIZED = FIELDS["E"].noise_power


@dataclasses.dataclass(frozen=True, eq=False)
class NoiseMap:
    """Each pixel's variance times its area in µK² sr, as NESTED (1 or 3, pixel). It is NaN without data."""

    power: Array
    frame: str | None

    @property
    def nside(self) -> int:
        return pixels.nside_of(self.power.shape[1])

    def of(self, stokes: int) -> Array:
        """The map of I, Q or U, by its place."""
        return self.power[stokes] if stokes < len(self.power) else _POLARIZED * self.power[0]


def read_spectrum(source: sources.Source | None) -> Floats | None:
    """N_ℓ of T and of E in µK², as (field, ℓ from 0)."""
    if source is None:
        return None
    table, unit = read_table(source, "noise_spectrum")
    spectra = table[:2] * units.squared_microkelvin_per("noise_spectrum", unit)
    if (spectra < 0).any():
        raise InputError("noise_spectrum must not be negative; its columns are T and then E")
    _require_plausible("noise_spectrum", spectra[0].max() or spectra.max())
    return spectra if len(spectra) > 1 else spectra * [[1], [_POLARIZED]]


def read_variance(
    source: sources.Source | NoiseMap | None, *, map_is_nested: bool = False
) -> NoiseMap | None:
    """Read a map of variances, if there is one: of I alone, or of I, Q and U."""
    if source is None or isinstance(source, NoiseMap):
        return source
    with sources.opened(source, "noise_variance") as (name, found):
        chosen = _variances(name, sources.rows_of(name, found) if isinstance(found, np.ndarray) else found)
        area = pixels.pixel_area(chosen[0].nside)
        power = np.stack(
            [each.read_within_limit("noise_variance").astype(np.float32, copy=False) for each in chosen]
        )
    sources.require_nestable(name, chosen[0].nside)
    power[~pixels.is_seen(power) | (power == 0)] = np.nan  # a pixel without hits
    if (power < 0).any() or np.isnan(power).all(axis=1).any():
        raise InputError(f"noise_variance: {name} must hold positive variances")
    for row, column in zip(power, chosen, strict=True):
        row *= area * units.squared_microkelvin_per(f"noise_variance: {name}", column.unit)
    _require_plausible("noise_variance", np.nanmean(power[0], dtype=float))

    stated, seems = chosen[0].header.is_nested(name), ordering.of_map(power[0])
    if None not in (stated, seems) and stated != seems:
        raise InputError(f"noise_variance: {name} looks {ordering.word(not stated)}; correct its header")
    is_nested = next(each for each in (stated, seems, map_is_nested) if each is not None)
    return NoiseMap(power if is_nested else pixels.reorder(power, to_nested=True), chosen[0].header.frame)


def _variances(name: str, found: list[Column]) -> list[Column]:
    by_name = {column.name.upper(): column for column in found}
    chosen = [by_name[title] for title in _PLANCK_COLUMNS if title in by_name] or found
    if len(chosen) not in (1, 3) or not all(each.is_map and each.nside == chosen[0].nside for each in chosen):
        raise InputError(
            f"noise_variance: {name} must be one map, or those of I, Q and U, or have Planck's II_COV;"
            f" it has {columns.listing(found)}"
        )
    return chosen


def _require_plausible(option: str, power: float) -> None:
    if (level := math.sqrt(power) / ARCMIN) < _LEAST_UK_ARCMIN:
        raise InputError(
            f"{option} is in µK² unless its file states a unit, and then it is only {level:.1g} µK·arcmin;"
            " convert it, or for no noise give noise_uk_arcmin=0 instead"
        )
