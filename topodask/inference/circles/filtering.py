"""The inverse-variance filter of a sky, z = C⁻¹a, through any mask: Eq. 27 of docs/methods.md.

Masked coefficients are d = Ra, where R multiplies a map by the mask. The sky beyond ℓmax, which the mask lets
in, is about as strong as the faintest within it. So each C_ℓ is taken as a white part c, which goes on for
ever, and a rest S_ℓ. Then z = (c + RS)⁻¹d, which conjugate gradients give in a few dozen transforms.
"""

import ducc0
import numpy as np
import scipy.fft
from scipy.sparse.linalg import LinearOperator, cg

from ...aliases import Array, Floats
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import transfer_functions
from ...skies.instrument.response import Response
from ...sphere import harmonics, pixels
from ...sphere.fields import FIELDS

_WHITE_SHARE = 0.9  # of the most that leaves S positive
_MOST_CONTRAST = 200  # of S to c. It bounds the steps, and the largest scales weigh little in z
_TOLERANCE = 3e-3


class InverseVariance:
    def __init__(self, cosmology: Cosmology, lmax: int, fields: str, response: Response | None) -> None:
        self._lmax, self._fields, self._ell = lmax, fields, harmonics.healpy_lm(lmax)[0]
        spectra = transfer_functions(cosmology, lmax, fields).spectra()
        if response:
            spectra = spectra + response.noise_spectra(fields, lmax)
        # The monopole and the dipole are removed, as if they were as uncertain as the quadrupole.
        ell = np.arange(lmax + 1).clip(min=harmonics.LMIN)
        self.spectra = spectra[..., ell]
        self._masks: list[Floats] = []
        if response is None or response.mask is None:
            return
        self._smooth = response.smoothing(fields)
        self._masks = [self._band_limited(weights) for weights in response.stokes_weights[: len(fields)]]
        smoothed = np.moveaxis(self.spectra * self._smooth * self._smooth[:, None], -1, 0)
        # With √c divided out of each field, c is 1.
        self._unit = np.sqrt(
            _WHITE_SHARE / len(fields) / np.einsum("lff->lf", np.linalg.inv(smoothed)).max(axis=0)
        )
        totals, axes = np.linalg.eigh(smoothed / np.outer(self._unit, self._unit))
        capped = np.minimum(totals - 1, _MOST_CONTRAST)

        def function(values: Floats) -> Floats:
            return np.einsum("lfi,li,lgi->fgl", axes, values, axes)[..., self._ell]

        self._root, self._uncapping = function(np.sqrt(capped)), function((1 + capped) / totals)
        self._preconditioner = function(1 / (1 + response.weights.mean() * capped))

    def __call__(self, alm: Array) -> Array:
        """z for healpy rows (field, lm)."""
        if not self._masks:
            inverse = np.moveaxis(np.linalg.inv(np.moveaxis(self.spectra, -1, 0)), 0, -1)
            return _mixed(inverse[..., self._ell], alm) * (self._ell >= harmonics.LMIN)
        scale = self._smooth[:, self._ell] / self._unit[:, None]
        data = np.where(self._ell >= harmonics.LMIN, alm * scale, 0)
        # (1 + √S R √S) u = √S d is symmetric if each m > 0 counts for −m too.
        both_signs = np.where(harmonics.healpy_lm(self._lmax)[1] > 0, np.sqrt(2), 1)

        def as_vector(rows: Array) -> Floats:
            return (rows * both_signs).astype(complex).view(float).ravel()

        def as_rows(vector: Floats) -> Array:
            return np.ascontiguousarray(vector).view(complex).reshape(data.shape) / both_signs

        def system(vector: Floats) -> Floats:
            return vector + as_vector(_mixed(self._root, self._masked(_mixed(self._root, as_rows(vector)))))

        def precondition(vector: Floats) -> Floats:
            return as_vector(_mixed(self._preconditioner, as_rows(vector)))

        shape = 2 * [2 * data.size]
        operators = [LinearOperator(shape, each, dtype=float) for each in (system, precondition)]
        solution, _ = cg(
            operators[0],
            as_vector(_mixed(self._root, data)),
            rtol=_TOLERANCE / _MOST_CONTRAST**0.5,
            M=operators[1],
        )
        filtered = data - self._masked(_mixed(self._root, as_rows(solution)))
        return _mixed(self._uncapping, filtered) * scale * (self._ell >= harmonics.LMIN)

    def _band_limited(self, weights: Floats) -> Floats:
        """The mask on a Gauss–Legendre grid. R needs it only to 2ℓmax, for which this grid is exact."""
        grid = {"ntheta": 2 * self._lmax + 1, "nphi": scipy.fft.next_fast_len(4 * self._lmax + 1, real=True)}
        alm = pixels.project(weights[None], 2 * self._lmax)
        mask = ducc0.sht.synthesis_2d(alm=alm, spin=0, lmax=2 * self._lmax, geometry="GL", **grid)[0]
        return (mask * ducc0.sht.get_gridweights("GL", grid["ntheta"])[:, None] / grid["nphi"]).astype(
            np.float32
        )

    def _masked(self, alm: Array) -> Array:
        """R a."""
        rows = []
        for row, mask, name in zip(alm.astype(np.complex64), self._masks, self._fields, strict=True):
            options = {"lmax": self._lmax, "geometry": "GL", **pixels.spin_options(FIELDS[name])}
            maps = ducc0.sht.synthesis_2d(alm=row[None], ntheta=len(mask), nphi=mask.shape[1], **options)
            rows.append(ducc0.sht.adjoint_synthesis_2d(map=maps * mask, **options)[0])
        return np.array(rows)


def _mixed(matrices: Array, alm: Array) -> Array:
    """Matrices (field, field, lm) times rows (field, lm)."""
    return (matrices * alm).sum(axis=1)
