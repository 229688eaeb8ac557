"""A `Response` that acts through maps, one sky at a time. It needs no matrix, so it serves any ℓmax."""

import numpy as np

from ...aliases import Array, Floats
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import transfer_functions
from ...sphere import harmonics, pixels
from ...theory.sampling import draw_isotropic
from .response import Response, tail_lmax

_LEAST_TAIL = 1.5  # times ℓmax


def cover_sky_seen(
    response: Response | None, cosmology: Cosmology, lmax: int, fields: str, rng: np.random.Generator
) -> Array:
    """A sky of the covering space as `read_sky` would give it, as healpy rows (field, lm)."""
    if response is None or response.mask is None:
        spectra = transfer_functions(cosmology, lmax, fields).spectra()
        return _isotropic(spectra + response.noise_spectra(fields, lmax) if response else spectra, rng)
    return seen_through_a_mask(None, response, cosmology, fields, lmax, rng)


def seen_through_a_mask(
    alm: Array | None,
    response: Response,
    cosmology: Cosmology,
    fields: str,
    lmax: int,
    rng: np.random.Generator,
) -> Array:
    """Healpy rows (field, lm). Beyond ℓmax the sky is the covering space's, and so is all of it for None."""
    nside = pixels.nside_of(len(response.weights))
    known = tail_lmax(nside)
    reach = max(known, min(3 * nside, round(_LEAST_TAIL * lmax)))
    # Beyond the transfer functions, ℓ² C_ℓ keeps its last value.
    ell = np.arange(reach + 1)
    spectra = (
        transfer_functions(cosmology, known, fields).spectra()[..., ell.clip(max=known)]
        * (known / ell.clip(min=known)) ** 2
    )
    spectra, curl = response.smooth_spectra(spectra if alm is None else spectra * (ell > lmax), fields)
    smooth = response.smoothing(fields, reach)[:, harmonics.healpy_lm(lmax)[0]]
    whole = _isotropic(spectra, rng)
    if alm is not None:
        whole[:, harmonics.ordering_index(lmax, "ml", stored_lmax=reach)] += alm * smooth
    maps = pixels.synthesize(whole, nside)
    if curl.any():
        normals = rng.standard_normal(maps[1:].shape) / np.sqrt(pixels.pixel_area(nside))
        maps[1:] += pixels.filter_b_modes(normals, np.sqrt(curl[0, harmonics.healpy_lm(reach)[0]]))
    if (power := response.pixel_noise(fields)).any():
        maps += np.sqrt(power / pixels.pixel_area(nside)) * rng.standard_normal(maps.shape)
    return pixels.project(response.weigh(maps), lmax) / smooth


def _isotropic(spectra: Floats, rng: np.random.Generator) -> Array:
    real = draw_isotropic(spectra, int(rng.integers(2**63)), range(1))
    return harmonics.from_real(real.reshape(len(spectra), -1).astype(float))
