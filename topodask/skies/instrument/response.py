"""What a mask, a beam and noise make of a sky's coefficients.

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

from ...aliases import Array, Floats, Singles
from ...cache import cached_arrays
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import MAX_LMAX, transfer_functions
from ...errors import InputError
from ...sphere import harmonics, pixels
from ...sphere.fields import FIELDS, stokes_of
from .beam import ARCMIN, Beam, Rows, continued

MAX_MASKED_SIZE = 10_200  # coefficients of all fields together: ℓmax = 100 for one field, and 70 for two
FULL_WEIGHT = 255
_LEVELS_AN_E_FOLD = 100  # so a pixel's variance is kept to 0.5%

Matrices = tuple[Singles | None, Singles]


def working_nside(lmax: int) -> int:
    """The resolution at which a mask is applied, unless the map itself is coarser."""
    return max(32, 2 ** math.ceil(math.log2(1.25 * lmax)))


def tail_lmax(nside: int) -> int:
    """How far the sky and the noise beyond ℓmax are followed on a working grid."""
    return min(3 * nside, MAX_LMAX)


def packed_weights(weights: Array) -> bytes:
    return np.rint(weights * FULL_WEIGHT).astype(np.uint8).tobytes()


def packed_levels(power: Array) -> bytes:
    """Positive powers of noise, as two bytes each."""
    return np.rint(np.log(power) * _LEVELS_AN_E_FOLD).astype("<i2").tobytes()


def _as_text(data: bytes) -> str:
    return base64.b64encode(bz2.compress(data)).decode()


def _as_bytes(text: str) -> bytes:
    return bz2.decompress(base64.b64decode(text))


@dataclasses.dataclass(frozen=True)
class Response:
    """An instrument, worked out for one ℓmax. `mask` holds a byte of weight for each RING pixel, if any.

    Noise that varies over the sky breaks isotropy as a mask does, so it always comes with one.
    """

    lmax: int
    fwhm_arcmin: float
    noise_uk_arcmin: float  # of temperature; Q and U have √2 times as much
    pixel_nside: int | None  # whose window smooths the sky
    mask: bytes | None = dataclasses.field(repr=False)
    beam_table: Rows | None = dataclasses.field(default=None, repr=False)
    noise_spectrum: Rows | None = dataclasses.field(default=None, repr=False)  # µK², on the working grid
    noise_levels: bytes | None = dataclasses.field(default=None, repr=False)  # of (Stokes, pixel)
    polarization_mask: bytes | None = dataclasses.field(default=None, repr=False)  # where it differs

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the cached maps, which are far larger.
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def to_dict(self) -> dict[str, Any]:
        """All of it, for JSON. The parts that most instruments lack stand there only if it has them."""
        parts = {
            "beam_table": self.beam_table and list(map(list, self.beam_table)),
            "noise_spectrum": self.noise_spectrum and list(map(list, self.noise_spectrum)),
            "noise_levels": self.noise_levels and _as_text(self.noise_levels),
            "polarization_mask": self.polarization_mask and _mask_record(self.polarization_mask),
        }
        return {
            "lmax": self.lmax,
            "fwhm_arcmin": self.fwhm_arcmin,
            "noise_uk_arcmin": self.noise_uk_arcmin,
            "pixel_nside": self.pixel_nside,
            "mask": self.mask and _mask_record(self.mask),
        } | {name: part for name, part in parts.items() if part}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        values = dict(record)
        for name, value in record.items():
            if name in ("mask", "polarization_mask"):
                values[name] = value and _as_bytes(value["weights"])
            elif name in ("beam_table", "noise_spectrum"):
                values[name] = tuple(map(tuple, value))
            elif name == "noise_levels":
                values[name] = _as_bytes(value)
        return cls(**values)

    @property
    def beam(self) -> Beam:
        return Beam(self.fwhm_arcmin, self.beam_table)

    @functools.cached_property
    def weights(self) -> Array:
        """The unmasked fraction of each pixel of the working grid, in temperature."""
        return _weights(self.mask or b"")

    @functools.cached_property
    def stokes_weights(self) -> Array:
        """The same for I, Q and U."""
        polarized = _weights(self.polarization_mask) if self.polarization_mask else self.weights
        return np.stack([self.weights, polarized, polarized])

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
        weighted = maps * self.stokes_weights[: len(maps)]
        weighted[0] -= (fit @ maps[0]) @ shapes * self.weights
        return weighted

    def smoothing(self, fields: str, lmax: int | None = None) -> Array:
        """The beam times the pixel window, as (field, ℓ from 0)."""
        return self.beam.window(lmax or self.lmax, fields, self.pixel_nside)

    def even_noise(self, fields: str, lmax: int) -> Floats:
        """N_ℓ in µK² of the noise that is even over the sky, as (field, ℓ from 0). The beam is left in."""
        white = (self.noise_uk_arcmin * ARCMIN) ** 2 * np.array([FIELDS[name].noise_power for name in fields])
        coloured = continued(self.noise_spectrum or ((0.0,),), lmax)[: len(fields)]
        return white[:, None] + coloured

    def uneven_noise(self, fields: str) -> Floats:
        """The rest, which is white: each pixel's variance times its area, as (Stokes, pixel)."""
        if self.noise_levels is None:
            return np.zeros((len(stokes_of(fields)), len(self.weights)))
        levels = np.frombuffer(self.noise_levels, "<i2").reshape(-1, len(self.weights))
        return np.exp(levels[: len(stokes_of(fields))] / _LEVELS_AN_E_FOLD)

    def pixel_noise(self, fields: str) -> Floats:
        """All white noise, in the same form. A partly masked pixel averages less of it."""
        weights = self.stokes_weights[: len(stokes_of(fields))]
        white = self.even_noise(fields, tail_lmax(pixels.nside_of(len(self.weights)))).min(
            axis=1, keepdims=True
        )
        exposure = np.divide(1, weights, out=np.zeros_like(weights), where=weights > 0)
        return (white[_field_of_each_map(fields)] + self.uneven_noise(fields)) * exposure

    def smooth_spectra(self, sky_spectra: Floats, fields: str) -> tuple[Floats, Floats]:
        """Of what is smooth over a pixel: a sky through the beam, and the noise above its lowest level.

        The second is that noise's B, as (1 or 0, ℓ). It has as much B as E, and a mask turns some into E.
        """
        reach = sky_spectra.shape[-1] - 1
        smooth, even = self.smoothing(fields, reach), self.even_noise(fields, reach)
        coloured = even - even.min(axis=1, keepdims=True)
        smoothed = sky_spectra * smooth * smooth[:, None]
        return smoothed + np.eye(len(fields))[..., None] * coloured, coloured[1:]

    def noise_spectra(self, fields: str, lmax: int) -> Array:
        """N_ℓ on the full sky with the beam divided out, as (field, field, ℓ from 0).

        Uneven noise counts with its quietest pixel, so that the real data are nowhere better than these.
        """
        power = self.even_noise(fields, lmax)
        if self.noise_levels:
            uneven = self.uneven_noise(fields)
            quietest = uneven.min(axis=1, where=self.stokes_weights[: len(uneven)] > 0, initial=np.inf)
            power += [[quietest[_field_of_each_map(fields) == place].min()] for place in range(len(fields))]
        return np.eye(len(fields))[..., None] * (power / self.smoothing(fields)[:, : lmax + 1] ** 2)

    def has_matrices(self, fields: str) -> bool:
        """Whether they are small enough to be built."""
        return not self.mask or self.lmax <= _most_masked_lmax(fields)

    def check(self, fields: str) -> None:
        """Refuse a mask whose matrices would be too large."""
        if not self.has_matrices(fields):
            raise InputError(
                f"lmax must be at most {_most_masked_lmax(fields)} with a mask and fields={fields!r},"
                f" not {self.lmax}"
            )

    def require_uncut(self, lmax: int) -> None:
        """Refuse masked skies that were cut to `lmax`, since a mask mixes the multipoles."""
        if self.mask and self.lmax != lmax:
            raise InputError(f"these skies were cut from lmax={self.lmax}; read them with lmax={lmax}")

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
        self.check(fields)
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


def _most_masked_lmax(fields: str) -> int:
    return math.isqrt(MAX_MASKED_SIZE // len(fields) + harmonics.LMIN**2) - 1


def _weights(mask: bytes) -> Array:
    return np.frombuffer(mask, np.uint8) / FULL_WEIGHT


def _mask_record(mask: bytes) -> dict[str, Any]:
    share = round(float(_weights(mask).mean()), 4)
    return {"nside": pixels.nside_of(len(mask)), "sky_fraction": share, "weights": _as_text(mask)}


def _field_of_each_map(fields: str) -> Array:
    """The place among the `fields` of I, or of I, Q and U."""
    return np.repeat(range(len(fields)), [len(FIELDS[name].stokes) for name in fields])


def describe(response: Response | None) -> str:
    """An instrument in words."""
    if response is None:
        return "no mask and no noise"
    masked = "no mask"
    if response.mask:
        share, nside = response.weights.mean(), pixels.nside_of(len(response.mask))
        masked = f"a mask that keeps {share:.1%} at nside {nside}"
    if response.polarization_mask:
        masked += f" ({_weights(response.polarization_mask).mean():.1%} in polarization)"
    kinds = {
        f"{response.noise_uk_arcmin:g} µK′": response.noise_uk_arcmin,
        "a tabulated spectrum": response.noise_spectrum,
        "a map of variances": response.noise_levels,
    }
    noise = " plus ".join(kind for kind, is_there in kinds.items() if is_there) or "0 µK′"
    return f"{masked}, a beam of {response.beam} and noise of {noise}"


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
    reach = tail_lmax(nside)
    beyond = transfer_functions(cosmology, reach, fields).spectra() * (np.arange(reach + 1) > response.lmax)
    ell = harmonics.healpy_lm(reach)[0]
    correlated, curl = (each[..., ell] for each in response.smooth_spectra(beyond, fields))
    noise = response.pixel_noise(fields)

    def scatter(maps: Array) -> Array:
        scattered = pixels.synthesize((correlated * pixels.project(maps, reach)).sum(axis=1), nside)
        if curl.any():
            scattered[1:] += pixels.filter_b_modes(maps[1:], curl[0])
        return scattered + noise * maps

    return scatter
