"""An instrument as a user describes it: a mask, a beam and noise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...aliases import Array
from ...cosmology.transfer import MAX_LMAX
from ...errors import InputError, real_number, whole_number
from ...sphere import harmonics, pixels
from ...sphere.fields import is_polarized, stokes_of
from ..io import beams, noise, sources
from ..io.columns import MAX_NSIDE, Choice
from ..io.masks import Mask, read_masks
from . import response
from .beam import Beam, Rows, as_rows, continued
from .response import Response

MIN_SKY_FRACTION = 0.05

Kept = Sequence[NDArray[np.bool_]]
"""The NESTED pixels that are used, of I, or of I, Q and U."""


class Instrument:
    """A mask, a beam and noise. The kinds of noise add.

    Parameters
    ----------
    mask, polarization_mask
        HEALPix files or arrays of 12 nside² pixels, with 1 where the sky is kept. Without the second, the
        first serves Q and U too.
    mask_column, polarization_mask_column
        Which of several masks in a file, by name or by number from 0.
    mask_nested
        The masks' ordering. It overrules the header; with neither, a mask is RING.
    fwhm_arcmin
        A Gaussian beam's full width at half maximum.
    beam
        Or b_ℓ of T, and maybe of E, without the pixel window: an array, a table's file, or Planck's map.
    noise_uk_arcmin
        White noise of temperature in µK·arcmin. Q and U have √2 times as much.
    noise_spectrum
        N_ℓ of the map in µK², with the beam left in: a table of T, and maybe of E.
    noise_variance
        Each pixel's variance in µK²: one map, those of I, Q and U, or Planck's file with II_COV.
    nside
        The resolution of the real map that the skies are to resemble. It matters only if that is coarse, or
        coarser than the mask.

    Examples
    --------
    >>> td.Instrument(fwhm_arcmin=30, noise_uk_arcmin=2)
    <Instrument: no mask, beam 30′, noise 2 µK′>
    """

    def __init__(
        self,
        *,
        mask: sources.Source | Mask | None = None,
        mask_column: Choice = None,
        mask_nested: bool | None = None,
        polarization_mask: sources.Source | Mask | None = None,
        polarization_mask_column: Choice = None,
        fwhm_arcmin: float | None = None,
        beam: sources.Source | Beam | None = None,
        noise_uk_arcmin: float = 0.0,
        noise_spectrum: sources.Source | None = None,
        noise_variance: sources.Source | noise.NoiseMap | None = None,
        nside: int | None = None,
    ) -> None:
        self.beam = beams.given_beam(fwhm_arcmin, beam) or Beam()
        self.fwhm_arcmin = self.beam.fwhm_arcmin
        self.noise_uk_arcmin = real_number("noise_uk_arcmin", noise_uk_arcmin, low=0)
        self.nside = None if nside is None else whole_number("nside", nside, 1, MAX_NSIDE)
        self._spectrum, self._variance = (
            noise.read_spectrum(noise_spectrum),
            noise.read_variance(noise_variance),
        )
        self._mask, self._polarization_mask = read_masks(
            mask, mask_column, polarization_mask, polarization_mask_column, mask_nested
        )
        maps = self._mask, self._polarization_mask, self._variance
        frames = sorted({each.frame for each in maps if each and each.frame})
        if len(frames) > 1:
            raise InputError(f"the masks and the variances must have one frame, not {' and '.join(frames)}")
        self.frame = frames[0] if frames else None
        self._finest = max((each.nside for each in maps if each), default=0)

    def __repr__(self) -> str:
        masks = {"mask": self._mask, "polarization mask": self._polarization_mask}
        named = [f"{kind} {each.name} keeping {each.kept.mean():.1%}" for kind, each in masks.items() if each]
        noises = [f"{self.noise_uk_arcmin:g} µK′"]
        if self._spectrum is not None:
            noises.append("a spectrum")
        if self._variance:
            noises.append("a map of variances")
        return f"<Instrument: {', '.join(named) or 'no mask'}, beam {self.beam}, noise {' + '.join(noises)}>"

    def kept(self, nside: int, fields: str, valid: Kept | None = None) -> Kept | None:
        """The pixels of this resolution that are `valid` and that no mask touches. None if isotropy holds."""
        count = len(stokes_of(fields))
        polarized = self._polarization_mask or self._mask
        limits = [[mask.kept] if mask else [] for mask in (self._mask, polarized, polarized)[:count]]
        for stokes, own in enumerate(limits):
            own += [valid[stokes]] if valid else []
            own += [~np.isnan(self._variance.of(stokes))] if self._variance else []
        if not self._variance and all(each.all() for own in limits for each in own):
            return None
        if nside.bit_count() > 1:
            raise InputError(f"nside must be a power of 2 for a map with a mask, not {nside}")
        if count == 1 or self._polarization_mask is None:
            return [_within_all([each for own in limits for each in own], nside)] * count
        return [_within_all(limits[0], nside), *[_within_all(limits[1] + limits[2], nside)] * 2]

    def response(self, lmax: int, fields: str = "T") -> Response | None:
        """The instrument worked out for such skies. None if it is only a beam, which is divided out again."""
        lmax = whole_number("lmax", lmax, harmonics.LMIN, MAX_LMAX)
        finest = max(self._finest, response.working_nside(lmax))
        kept = self.kept(min(self.nside or finest, finest), fields)
        return self.for_map(lmax, fields, self.nside, kept, pixel_window=True)

    def for_map(
        self, lmax: int, fields: str, nside: int | None, kept: Kept | None, *, pixel_window: bool
    ) -> Response | None:
        """The same for a map of `nside`, of which the pixels `kept` are used."""
        self.beam.require_resolved(lmax, nside, fields)
        if self._spectrum is not None and (last := self._spectrum.shape[1] - 1) < lmax:
            raise InputError(f"noise_spectrum must reach lmax = {lmax}, and ends at ℓ = {last}")
        if kept is None:
            if not self.noise_uk_arcmin and self._spectrum is None:
                return None
            # Finer pixels change the noise's share by less than 1%.
            coarse = nside if pixel_window and nside and nside < 4 * lmax else None
            tables = self._tables(lmax, fields, smoothing=1.0)
            return Response(lmax, self.fwhm_arcmin, self.noise_uk_arcmin, coarse, None, *tables)

        if (fraction := min(each.mean() for each in kept[:2])) < MIN_SKY_FRACTION:
            raise InputError(
                f"mask: at least {MIN_SKY_FRACTION:.0%} of the sky must be kept, not {fraction:.1%}"
            )
        grid = min(response.working_nside(lmax), nside or MAX_NSIDE)
        reach = response.tail_lmax(grid)
        self.beam.require_reach(reach - 1, "since a mask lets in the sky up to there")
        averaging = pixels.pixel_window(grid, reach) / (pixels.pixel_window(nside, reach) if nside else 1)
        mask, *polarized = (response.packed_weights(_on_grid(each, grid)) for each in kept[:2])
        return Response(
            lmax,
            self.fwhm_arcmin,
            self.noise_uk_arcmin,
            grid if pixel_window or grid != nside else None,
            mask,
            *self._tables(reach, fields, averaging),
            noise_levels=self._noise_levels(kept, grid),
            polarization_mask=polarized[0] if is_polarized(fields) and polarized[0] != mask else None,
        )

    def _tables(self, lmax: int, fields: str, smoothing: Array | float) -> tuple[Rows | None, Rows | None]:
        """b_ℓ and N_ℓ. The `smoothing` by larger pixels acts on all noise but white, which stays as it is."""
        beam = as_rows(self.beam.window(lmax, fields)) if self.beam.table else None
        if self._spectrum is None:
            return beam, None
        spectrum = continued(self._spectrum[: len(fields)], lmax)
        white = spectrum.min(axis=1, keepdims=True)
        return beam, as_rows(white + (spectrum - white) * smoothing**2)

    def _noise_levels(self, kept: Kept, grid: int) -> bytes | None:
        """The mean power of the kept pixels within each of the `grid`'s. A masked one has 1, as a filler."""
        if self._variance is None:
            return None
        powers = (
            pixels.regrade(self._variance.of(stokes), pixels.nside_of(len(kept[0]))) for stokes in range(3)
        )
        means = [mean_on_grid(power, used, grid) for used, power in zip(kept, powers, strict=False)]
        return response.packed_levels(np.where(np.greater(means, 0), means, 1))


def mean_on_grid(values: Array, kept: NDArray[np.bool_], grid: int) -> Array:
    """The mean of the `kept` NESTED values in each RING pixel of the `grid`, and 0 where there is none."""
    return _on_grid(np.where(kept, values, 0), grid) / np.maximum(_on_grid(kept, grid), np.finfo(float).tiny)


def _on_grid(values: Array, grid: int) -> Array:
    return pixels.reorder(pixels.degrade(values, grid), to_nested=False)


def _within_all(masks: Kept, nside: int) -> NDArray[np.bool_]:
    kept = np.ones(12 * nside**2, bool)
    for mask in masks:
        kept &= pixels.regrade(mask, nside) == 1
    return kept
