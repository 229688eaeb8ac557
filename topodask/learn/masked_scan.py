"""A learned template's scan of skies that were masked and filtered: Eq. 35 of docs/methods.md.

A mask hides more of the template in some orientations than in others. So each orientation's likelihood needs
its own normalisation, which is a determinant. A few are computed, and the rest follow the scan's mean.
"""

import numpy as np

from ..aliases import Array, Floats, Singles
from ..inference.masked_average import bipolar_of_rows
from ..inference.so3.biposh import batches
from ..inference.so3.importance import orientations_at
from ..inference.so3.orientations import OFF_THE_POLE, Template, bipolar_coefficients
from ..inference.so3.peaks import log_mean_exp
from ..inference.so3.wigner import MARGIN
from ..sphere.harmonics import real_size
from ..sphere.rotation import rotate_real
from ..sphere.symmetry import unturn

_DETERMINANTS = 16


def mean_scan(template: Template, scatter: Array) -> Singles:
    """Over isotropic skies. Their covariance is Σ rowᵀrow over the rows of `scatter`."""
    return next(template.scans(bipolar_of_rows(scatter, template.lmax), template.grid())).copy()


def normalisation(template: Template, scatter: Array) -> Floats:
    """The slope and the intercept of ½ ln det(1 + KΣ), against the `mean_scan`."""
    form, mean = template.form, mean_scan(template, scatter)[None, MARGIN:-MARGIN]
    cells, exact = np.random.default_rng(0).integers(mean.shape, size=(_DETERMINANTS, 4)), []
    for orientation in zip(*orientations_at(cells, template.grid()), strict=True):
        rows = unturn(scatter.reshape(len(scatter), -1, real_size(template.lmax)), *orientation).reshape(
            scatter.shape
        )
        try:
            exact.append(
                np.log(
                    np.linalg.cholesky(np.eye(len(rows)) + form.matrix.times(rows) @ rows.T).diagonal()
                ).sum()
            )
        except np.linalg.LinAlgError:  # a template this strong is told from the others without it
            return np.array([0, form.offset])
    samples = mean[tuple(cells.T)].astype(float)
    slope = np.linalg.lstsq((samples - samples.mean())[:, None], exact - np.mean(exact))[0].item()
    return np.array([slope, np.mean(exact) - slope * samples.mean()])


def scan_masked(skies: Array, templates: list[Template], offsets: list[Singles]) -> Floats:
    """For skies (n, field, real), as (2, n, template): ln of the ratio's mean, and of its maximum."""
    found = np.empty((2, len(skies), len(templates)))
    parities = {parity for template in templates for parity in template.bipolar}
    for rows in batches(skies):
        turned = bipolar_coefficients(rotate_real(skies[rows], OFF_THE_POLE), templates[0].lmax, parities)
        for column, (template, offset) in enumerate(zip(templates, offsets, strict=True)):
            grid = template.grid()
            own = [log_mean_exp(values + offset, grid) for values in template.scans(turned, grid)]
            found[:, rows, column] = np.transpose([(each.log_mean, each.highest) for each in own])
    return found
