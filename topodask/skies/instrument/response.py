"""What a mask, a beam and white noise make of a sky's coefficients.

A masked map is averaged over the pixels of a working grid, each of which counts with its unmasked fraction.
Its monopole and dipole are fitted on those weights and removed. Its coefficients are the weighted sums
against the harmonics, divided by the beam and the pixel window. They are linear in the sky's real vector x:

    d = R x + n,

where R couples multipoles, and n is Gaussian: the noise, and the sky beyond ℓmax, which the mask lets in.
"""

import base64
import bz2
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import scipy.linalg

from ...aliases import Array, Singles
from ...cache import cached_arrays
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import MAX_LMAX, transfer_functions
from ...errors import InputError
from ...sphere import harmonics, pixels
from ...sphere.fields import FIELDS

MAX_MASKED_SIZE = 10_200  # coefficients of all fields together: ℓmax = 100 for one field, and 70 for two
MIN_BEAM = 0.01  # dividing by less would lift rounding and foregrounds above the sky
FULL_WEIGHT = 255

_ARCMIN = math.pi / (180 * 60)

Matrices = tuple[Singles | None, Singles]


def working_nside(lmax: int) -> int:
    """The resolution at which a mask is applied, unless the map itself is coarser."""
    return max(32, 2 ** math.ceil(math.log2(1.25 * lmax)))


def smoothing(lmax: int, fields: str, fwhm_arcmin: float, pixel_nside: int | None) -> Array:
    """A Gaussian beam times the window of the pixels, if any, as (field, ℓ from 0)."""
    ell, spin = np.arange(lmax + 1), np.array([[FIELDS[name].spin] for name in fields])
    beam = np.exp(
        -(ell * (ell + 1) - spin**2).clip(min=0) * (fwhm_arcmin * _ARCMIN) ** 2 / (16 * math.log(2))
    )
    return beam * pixels.pixel_window(pixel_nside, lmax) if pixel_nside else beam


def require_resolved(lmax: int, fwhm_arcmin: float, nside: int | None) -> None:
    """Refuse an ℓmax that pixels or a beam of this size cannot support."""
    if nside and lmax > 2 * nside:
        raise InputError(f"lmax must be at most {2 * nside} for a map of nside {nside}, not {lmax}")
    beam = smoothing(lmax, "T", fwhm_arcmin, None)[0]
    if beam[-1] < MIN_BEAM:
        raise InputError(
            f"lmax must be at most {np.count_nonzero(beam >= MIN_BEAM) - 1} for a beam of {fwhm_arcmin:g}′,"
            f" which leaves under {MIN_BEAM:.0%} of the sky beyond, not {lmax}"
        )


@dataclasses.dataclass(frozen=True)
class Response:
    """An instrument, worked out for one ℓmax. `mask` holds a byte of weight for each RING pixel, if any."""

    lmax: int
    fwhm_arcmin: float
    noise_uk_arcmin: float  # of temperature; Q and U have √2 times as much
    pixel_nside: int | None  # whose window smooths the sky
    mask: bytes | None = dataclasses.field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), dataclasses.astuple(self)  # without the cached maps, which are far larger

    def to_dict(self) -> dict[str, Any]:
        """All of it, for JSON."""
        mask = self.mask and {
            "nside": pixels.nside_of(len(self.mask)),
            "sky_fraction": round(float(self.weights.mean()), 4),
            "weights": base64.b64encode(bz2.compress(self.mask)).decode(),
        }
        return dataclasses.asdict(self) | {"mask": mask}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        mask = record["mask"] and bz2.decompress(base64.b64decode(record["mask"]["weights"]))
        return cls(**{**record, "mask": mask})

    @functools.cached_property
    def weights(self) -> Array:
        """The unmasked fraction of each pixel of the working grid."""
        return np.frombuffer(self.mask or b"", np.uint8) / FULL_WEIGHT

    @functools.cached_property
    def _templates(self) -> tuple[Array, Array]:
        """The monopole and dipoles (4, pixel), and the matrix that fits their amplitudes to a map."""
        shapes = np.vstack(
            [np.ones(len(self.weights)), pixels.directions(pixels.nside_of(len(self.weights))).T]
        )
        return shapes, np.linalg.solve((shapes * self.weights) @ shapes.T, shapes * self.weights)

    def weigh(self, maps: Array) -> Array:
        """Maps on the working grid, less monopole and dipole, times the weights: a symmetric operator."""
        shapes, fit = self._templates
        weighted = maps * self.weights
        weighted[0] -= (fit @ maps[0]) @ shapes * self.weights
        return weighted

    def smoothing(self, fields: str, lmax: int | None = None) -> Array:
        """The beam times the pixel window, as (field, ℓ from 0)."""
        return smoothing(lmax or self.lmax, fields, self.fwhm_arcmin, self.pixel_nside)

    def noise_power(self, fields: str) -> Array:
        """N_ℓ of each field in µK², before the beam is divided out."""
        return (self.noise_uk_arcmin * _ARCMIN) ** 2 * np.array([FIELDS[name].noise_power for name in fields])

    def noise_spectra(self, fields: str, lmax: int) -> Array:
        """N_ℓ on the full sky with the beam divided out, as (field, field, ℓ from 0)."""
        by_field = self.noise_power(fields)[:, None] / self.smoothing(fields)[:, : lmax + 1] ** 2
        return np.eye(len(fields))[..., None] * by_field

    def check(self, fields: str) -> None:
        """Refuse a mask whose matrices would be too large."""
        limit = math.isqrt(MAX_MASKED_SIZE // len(fields) + harmonics.LMIN**2) - 1
        if self.mask and self.lmax > limit:
            raise InputError(
                f"lmax must be at most {limit} with a mask and fields={fields!r}, not {self.lmax}"
            )

    def matrix_bytes(self, fields: str) -> int:
        """The most memory that `matrices` takes: R in single precision, and the noise's covariance twice."""
        return 24 * (len(fields) * harmonics.real_size(self.lmax)) ** 2 if self.mask else 0

    def matrices(self, cosmology: Cosmology, fields: str) -> Matrices:
        """R, and F with n = F z for unit normals z. Beyond ℓmax the sky is taken as the covering space's.

        Without a mask R is None, for 1, and F is its diagonal.
        """
        if self.mask is None:
            deviation = np.sqrt(np.einsum("ffl->fl", self.noise_spectra(fields, self.lmax)))
            return None, deviation[:, harmonics.real_lm(self.lmax)[0]].ravel().astype(np.float32)
        key = [self.to_dict(), cosmology.to_dict(), fields]
        stored = cached_arrays("response", key, lambda: _masked_response(self, cosmology, fields))
        return stored["coupling"], stored["noise_factor"]

    @staticmethod
    def apply(matrices: Matrices, real: Array, normals: Array) -> Array:
        """d = R x + F z for each row x of `real` and z of `normals`."""
        coupling, noise_factor = matrices
        if coupling is None:
            return real + normals * noise_factor
        return real @ coupling.T + normals @ noise_factor.T


def describe(response: Response | None) -> str:
    """An instrument in words."""
    if response is None:
        return "no mask and no noise"
    masked = "no mask"
    if response.mask:
        share, nside = response.weights.mean(), pixels.nside_of(len(response.mask))
        masked = f"a mask that keeps {share:.1%} at nside {nside}"
    return f"{masked}, a beam of {response.fwhm_arcmin:g}′ and noise of {response.noise_uk_arcmin:g} µK′"


def _masked_response(response: Response, cosmology: Cosmology, fields: str) -> dict[str, Array]:
    lmax, nside = response.lmax, pixels.nside_of(len(response.weights))
    smooth = response.smoothing(fields)[:, harmonics.real_lm(lmax)[0]]
    scatter = _pixel_covariance(response, cosmology, fields)
    coupling, covariance = np.empty((smooth.size, smooth.size), np.float32), np.empty((smooth.size,) * 2)

    def measured(weighted: Array) -> Array:
        return (harmonics.to_real(pixels.project(weighted, lmax)) / smooth).ravel()

    # Column by column, which needs no table of harmonics.
    for column, scale in enumerate(smooth.ravel()):
        unit = harmonics.from_real(np.eye(1, smooth.size, column).reshape(smooth.shape))
        weighted = response.weigh(pixels.synthesize(unit, nside))
        coupling[:, column] = measured(weighted) * scale
        covariance[column] = measured(response.weigh(scatter(weighted))) / scale
    # Modes that lie wholly under the mask leave the covariance singular. Noise of a thousandth of its own
    # amplitude in each coefficient makes the factor unique, and so the same on every machine.
    covariance[np.diag_indices(smooth.size)] *= 1 + 1e-6
    covariance[np.diag_indices(smooth.size)] += 1e-20
    factor = scipy.linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    return {"coupling": coupling, "noise_factor": factor.astype(np.float32)}


def _pixel_covariance(response: Response, cosmology: Cosmology, fields: str) -> Callable[[Array], Array]:
    """m → Ω_pixel V m, where V is the covariance between pixels of the noise and the sky beyond ℓmax."""
    nside = pixels.nside_of(len(response.weights))
    tail_lmax = min(3 * nside, MAX_LMAX)
    smooth = response.smoothing(fields, tail_lmax)
    spectra = transfer_functions(cosmology, tail_lmax, fields).spectra() * smooth * smooth[:, None]
    spectra[..., : response.lmax + 1] = 0
    tail = spectra[..., harmonics.healpy_lm(tail_lmax)[0]]
    # A partly masked pixel averages less of the noise.
    exposure = np.divide(1, response.weights, out=np.zeros_like(response.weights), where=response.weights > 0)
    maps_of_a_field = [len(FIELDS[name].stokes) for name in fields]
    noise = np.repeat(response.noise_power(fields), maps_of_a_field)[:, None] * exposure

    def scatter(maps: Array) -> Array:
        return pixels.synthesize((tail * pixels.project(maps, tail_lmax)).sum(axis=1), nside) + noise * maps

    return scatter
