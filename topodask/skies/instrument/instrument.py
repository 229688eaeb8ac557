"""An instrument as a user describes it: a mask, a beam and noise."""

import numpy as np
from numpy.typing import NDArray

from ...cosmology.transfer import MAX_LMAX
from ...errors import InputError, real_number, whole_number
from ...sphere import harmonics, pixels
from ..io import beams, sources
from ..io.columns import Choice
from ..io.masks import Mask, read_mask
from . import response
from .response import Response

MAX_NSIDE = 8192
MIN_SKY_FRACTION = 0.05


class Instrument:
    """A mask, a Gaussian beam and white noise.

    Parameters
    ----------
    mask
        A HEALPix file or an array of 12 nside² pixels, with 1 where the sky is kept.
    mask_column
        Which of several masks in a file, by name or by number from 0.
    mask_nested
        The mask's ordering. It overrules the header; with neither, the mask is RING.
    fwhm_arcmin
        The beam's full width at half maximum.
    noise_uk_arcmin
        The noise of temperature in µK·arcmin. Q and U have √2 times as much.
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
        fwhm_arcmin: float = 0.0,
        noise_uk_arcmin: float = 0.0,
        nside: int | None = None,
    ) -> None:
        self.fwhm_arcmin = beams.checked_width(fwhm_arcmin)
        self.noise_uk_arcmin = real_number("noise_uk_arcmin", noise_uk_arcmin, low=0)
        self.nside = None if nside is None else whole_number("nside", nside, 1, MAX_NSIDE)
        self._mask = mask if isinstance(mask, Mask) else read_mask(mask, mask_column, mask_nested)
        self.frame = self._mask.frame if self._mask else None

    def __repr__(self) -> str:
        mask = f"mask {self._mask.name} keeping {self._mask.kept.mean():.1%}" if self._mask else "no mask"
        return f"<Instrument: {mask}, beam {self.fwhm_arcmin:g}′, noise {self.noise_uk_arcmin:g} µK′>"

    def kept(self, nside: int) -> NDArray[np.bool_] | None:
        """The NESTED pixels of this resolution that the mask does not touch; None if that is all."""
        if self._mask is None or self._mask.kept.all():
            return None
        if nside.bit_count() > 1:
            raise InputError(f"nside must be a power of 2 for a map with a mask, not {nside}")
        kept = self._mask.kept
        if (size := 12 * nside**2) >= len(kept):
            return np.repeat(kept, size // len(kept))
        return pixels.degrade(kept, nside) == 1

    def response(self, lmax: int) -> Response | None:
        """The instrument worked out for `lmax`; None if, with the beam divided out, it changes nothing."""
        lmax = whole_number("lmax", lmax, harmonics.LMIN, MAX_LMAX)
        own = pixels.nside_of(len(self._mask.kept)) if self._mask else 0
        finest = max(own, response.working_nside(lmax))
        return self.for_map(lmax, self.nside, self.kept(min(self.nside or finest, finest)), pixel_window=True)

    def for_map(
        self, lmax: int, nside: int | None, kept: NDArray[np.bool_] | None, *, pixel_window: bool
    ) -> Response | None:
        """The same for a map of `nside`, of which the NESTED pixels `kept` are used."""
        response.require_resolved(lmax, self.fwhm_arcmin, nside)
        if kept is None:
            # Finer pixels change the noise's share by less than 1%.
            coarse = nside if pixel_window and nside and nside < 4 * lmax else None
            noisy = Response(lmax, self.fwhm_arcmin, self.noise_uk_arcmin, coarse, None)
            return noisy if self.noise_uk_arcmin else None
        if (fraction := kept.mean()) < MIN_SKY_FRACTION:
            raise InputError(
                f"mask: at least {MIN_SKY_FRACTION:.0%} of the sky must be kept, not {fraction:.1%}"
            )
        grid = min(response.working_nside(lmax), nside or MAX_NSIDE)
        weights = pixels.reorder(pixels.degrade(kept, grid), to_nested=False)
        mask = np.rint(weights * response.FULL_WEIGHT).astype(np.uint8).tobytes()
        return Response(
            lmax,
            self.fwhm_arcmin,
            self.noise_uk_arcmin,
            grid if pixel_window or grid != nside else None,
            mask,
        )
