"""An instrument (mask, beam, noise), and simulated skies as it would see them."""

import functools
import itertools
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray

from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import MAX_LMAX
from ...errors import InputError, real_number, whole_number
from ...files import digest
from ...sphere import harmonics, pixels
from .. import schema
from ..io import beams, sources
from ..io.columns import Choice
from ..io.masks import Mask, read_mask
from ..keys import PackedKeys, scramble
from . import response as telescope
from .response import Response, Telescope

MAX_NSIDE = 8192
MIN_SKY_FRACTION = 0.05


class Instrument:
    """A mask, a Gaussian beam and white noise.

    `mask` is a HEALPix file or an array, with 1 where the sky is kept. `mask_column` chooses among several,
    by name or by number from 0. `mask_nested` overrules the mask's header; with neither, it is RING. The
    noise is that of temperature; Q and U have √2 times as much. `nside` is the resolution of the real map
    that the skies are to resemble, which matters only if that is coarse, or coarser than the mask.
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

    def telescope(self, lmax: int) -> Telescope | None:
        """The instrument worked out for `lmax`; None if, with the beam divided out, it changes nothing."""
        lmax = whole_number("lmax", lmax, harmonics.LMIN, MAX_LMAX)
        own = pixels.nside_of(len(self._mask.kept)) if self._mask else 0
        finest = max(own, telescope.working_nside(lmax))
        return self.for_map(lmax, self.nside, self.kept(min(self.nside or finest, finest)), pixel_window=True)

    def for_map(
        self, lmax: int, nside: int | None, kept: NDArray[np.bool_] | None, *, pixel_window: bool
    ) -> Telescope | None:
        """The same for a map of `nside`, of which the NESTED pixels `kept` are used."""
        telescope.require_resolved(lmax, self.fwhm_arcmin, nside)
        if kept is None:
            # Finer pixels change the noise's share by less than 1%.
            coarse = nside if pixel_window and nside and nside < 4 * lmax else None
            noisy = Telescope(lmax, self.fwhm_arcmin, self.noise_uk_arcmin, coarse, None)
            return noisy if self.noise_uk_arcmin else None
        if (fraction := kept.mean()) < MIN_SKY_FRACTION:
            raise InputError(
                f"mask: at least {MIN_SKY_FRACTION:.0%} of the sky must be kept, not {fraction:.1%}"
            )
        grid = min(telescope.working_nside(lmax), nside or MAX_NSIDE)
        weights = pixels.reorder(pixels.degrade(kept, grid), to_nested=False)
        mask = np.rint(weights * telescope.FULL_WEIGHT).astype(np.uint8).tobytes()
        return Telescope(
            lmax,
            self.fwhm_arcmin,
            self.noise_uk_arcmin,
            grid if pixel_window or grid != nside else None,
            mask,
        )

    def record(self, lmax: int) -> dict[str, Any] | None:
        """What skies seen through this instrument say of it in their provenance."""
        found = self.telescope(lmax)
        return found.to_dict() if found else None


def observe(
    skies: xr.Dataset, instrument: Instrument | Telescope, *, seed: int, cosmology: Cosmology | None = None
) -> xr.Dataset:
    """Pass ideal skies lazily through an instrument, as `read_sky` would give them from its maps.

    The beam is divided out again, as it is for a real map, so it acts by raising the noise and by limiting
    what the mask lets in from beyond ℓmax. That part of the sky is drawn for `cosmology`, by default the
    skies' own. Each rotated copy has its own noise, which depends only on `seed`, the parent and the copy.
    """
    skies, seed = schema.validate(skies), whole_number("seed", seed, 0)
    if not isinstance(instrument, Instrument | Telescope):
        raise InputError(f"instrument must be an Instrument, not {instrument!r:.60}")
    if not schema.is_ideal(skies):
        raise InputError("these skies were seen through an instrument already; observe ideal ones")
    lmax, fields = schema.lmax_of(skies), schema.fields_of(skies)
    seen = instrument.telescope(lmax) if isinstance(instrument, Instrument) else instrument
    if seen is None:
        return skies
    seen.check(fields)
    cosmology = cosmology or schema.cosmology_of(skies) or Cosmology()
    entries = {"instrument": seen.to_dict(), "observation": {"seed": seed, "cosmology": cosmology.to_dict()}}

    alm, keys = schema.lazy_alm(skies), schema.sky_keys(skies, ["noise", seed])
    name, trailing = f"{schema.OBSERVE_TASK}-{tokenize(alm, keys, digest(entries))}", (0,) * (alm.ndim - 1)
    shared = response_task(seen, cosmology, fields)
    tasks: dict[Any, Any] = {shared.key: shared}
    for number, (first, last) in enumerate(itertools.pairwise(np.cumsum((0, *alm.chunks[0])))):
        key, block = (name, number, *trailing), TaskRef((alm.name, number, *trailing))
        tasks[key] = Task(key, _observe_block, block, shared.ref(), PackedKeys.pack(keys[first:last]))
    graph = schema.layered(name, tasks, alm)
    observed = da.Array(graph, name, alm.chunks, meta=alm._meta)
    provenance = schema.along_sample(schema.amend_provenance(skies, lambda _: entries))
    result = skies.assign(alm=(skies.alm.dims, observed, skies.alm.attrs)).assign_coords(
        provenance=provenance
    )
    return schema.vouched(result, schema.as_described(skies))


def response_task(seen: Telescope, cosmology: Cosmology, fields: str) -> Task:
    """The task that works out a telescope's response. All graphs that need it share its name."""
    key = f"instrument-response-{digest([seen.to_dict(), cosmology.to_dict(), fields])[:32]}"
    return Task(key, functools.partial(telescope.response, seen, cosmology, fields))


def _observe_block(alm: NDArray[Any], response: Response, keys: PackedKeys) -> NDArray[np.complex64]:
    real = harmonics.to_real(alm)
    normals = np.empty((len(real), real[0].size), np.float32)
    for row, key in zip(normals, scramble(keys.unpack()), strict=True):
        np.random.Generator(np.random.Philox(key=key)).standard_normal(out=row, dtype=np.float32)
    return harmonics.from_real(response.apply(real.reshape(normals.shape), normals).reshape(real.shape))
