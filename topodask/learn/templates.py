"""Templates learned from aligned skies alone: an estimate of their covariance, scanned over rotations.

A covariance at ℓmax = 30 has half a million entries, so the estimate leans on two things that the skies
themselves decide: which rotations and reflections leave it unchanged, and how far to shrink its eigenvalues.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..aliases import Array, Arrays, Floats, Integers
from ..errors import InputError
from ..inference.filtering import Completion, inverted
from ..inference.masked import MaskedRatio, TurnedRatio
from ..inference.masked_average import MaskedTemplate, lost_coefficients
from ..inference.so3.orientations import Orientations, Template, average_over_orientations
from ..sphere.blocks import BlockMatrix, QuadraticForm
from ..sphere.harmonics import LMIN, lmax_of, real_lm, real_size, to_real
from ..sphere.rotation import euler_to_matrix
from ..sphere.spectra import mean_over_m
from ..sphere.symmetry import AxialSymmetry, turn_by
from ..sphere.turns import turn_about_z
from ..theory.divergence import gaussian_ratio, mix_fields, whitening_weights
from .unmasking import isotropic_matrix, spectra_of, unmasked, unpack

FOLDS = 4

_TOLERANCE, _DECISIVE = 0.5, 20  # in a masked sky's ln B
_THIRD_TURN = np.roll(np.eye(3), 1, axis=0)  # about the diagonal (1, 1, 1)
_NO_SYMMETRY_AXIS = (0.5, 1.1, 2.3)
_FLOOR = 1e-7  # of a whitened eigenvalue: sums in single precision resolve no less


class Moments(NamedTuple):
    """Σ x xᵀ over aligned skies and their number, for each fold."""

    sums: Array
    counts: Integers

    def plus(self, other: Moments) -> Moments:
        return Moments(np.add(self.sums, other.sums, dtype=np.float64), self.counts + other.counts)


def moments(alm: Array, parents: Integers) -> Moments:
    """The moments of aligned skies (n, field, lm). A sky's fold follows from its parent."""
    real, folds = (
        to_real(alm).reshape(len(alm), alm.shape[1] * real_size(lmax_of(alm.shape[2]))),
        parents % FOLDS,
    )
    parts = [real[folds == fold] for fold in range(FOLDS)]
    return Moments(np.stack([part.T @ part for part in parts]), np.bincount(folds, minlength=FOLDS))


def require_enough_parents(counts: Integers) -> None:
    """Refuse a template whose folds hold only so many parents."""
    if counts.min() < 2:
        raise InputError(
            f"a template needs about 30 parents of each manifold or more, not {counts.sum()}; raise n"
        )


def fit_template(found: Moments, lmax: int, completion: Completion | None = None) -> Arrays:
    """One manifold's `spectra` (field, field, ℓ), and its whitened covariance as `labels` and `blocks`.

    Those of skies that a `completion` has passed come with the full sky's: `full_spectra` and `full_blocks`.
    """
    require_enough_parents(found.counts)
    size, (ell, m) = real_size(lmax), real_lm(lmax)
    fields = found.sums.shape[-1] // size
    products = np.einsum(
        "nfigi->fgi", found.sums.reshape(FOLDS, fields, size, fields, size), dtype=np.float64
    )
    spectra = mean_over_m(products) / found.counts.sum()
    if (np.linalg.eigvalsh(spectra[..., LMIN:].T) <= 0).any():
        raise InputError("these skies have no power at some multipole; lower lmax")
    everything = [np.arange(fields * size)]
    sums = [
        mix_fields(BlockMatrix(fields * size, everything, [part]), whitening_weights(spectra)).blocks[0]
        for part in found.sums
    ]
    is_symmetry = _symmetry_test(sums, found.counts, lmax)
    if is_symmetry(euler_to_matrix(_NO_SYMMETRY_AXIS)) and is_symmetry(turn_about_z(90)):
        if completion is None:
            return {"spectra": spectra}
        full = unmasked(
            isotropic_matrix(spectra), completion, lmax, lambda each: isotropic_matrix(spectra_of(each, lmax))
        )
        return {"spectra": spectra, "full_spectra": spectra_of(full, lmax)}
    axial = AxialSymmetry.found_by(is_symmetry)
    labels = np.tile(axial.labels(ell, m), fields)
    # With the three half turns about the axes, a third turn about the diagonal completes a group.
    cubic = axial.order in (2, 4) and is_symmetry(np.diag([1.0, -1, -1])) and is_symmetry(_THIRD_TURN)
    symmetrized = functools.partial(_symmetrized, lmax=lmax, labels=labels, order=axial.order, cubic=cubic)
    sums, covariance = [symmetrized(part) for part in sums], np.zeros((len(labels), len(labels)))
    cells = [np.ix_(*[labels == label] * 2) for label in np.unique(labels)]
    for cell in cells:
        covariance[cell] = _shrunk([part[cell] for part in sums], found.counts)
    covariance = symmetrized(covariance)
    fit = {"spectra": spectra, "labels": labels, "one_hand": np.array(True)}
    fit["blocks"] = np.concatenate([covariance[cell].ravel() for cell in cells])
    if completion is not None:
        seen = mix_fields(
            BlockMatrix(len(labels), everything, [covariance]), inverted(whitening_weights(spectra))
        )
        full = unmasked(seen.blocks[0], completion, lmax, symmetrized)
        fit["full_spectra"] = spectra_of(full, lmax)
        fit["full_blocks"] = np.concatenate([full[cell].ravel() for cell in cells])
    return fit


def _conjugated(matrix: Floats, turn: Floats, lmax: int) -> Floats:
    """The covariance of skies after an orthogonal map."""
    for _ in range(2):
        matrix = turn_by(matrix.reshape(len(matrix), -1, real_size(lmax)), turn).reshape(matrix.shape).T
    return matrix


def _symmetry_test(sums: list[Floats], counts: Integers, lmax: int) -> Any:
    """A map is a symmetry unless the changes that it makes to two independent estimates agree, at 5σ."""
    halves = [(sums[half] + sums[half + 2]) / (counts[half] + counts[half + 2]) for half in (0, 1)]
    halves = [half.astype(np.float32) for half in halves]
    effective_rank = len(halves[0]) ** 2 / np.vdot(*halves)

    def is_symmetry(turn: Floats) -> bool:
        if np.allclose(turn, np.eye(3)):
            return True
        first, second = (half - _conjugated(half, turn, lmax) for half in halves)
        return bool(
            np.vdot(first, second) <= 10 / effective_rank * np.linalg.norm(first) * np.linalg.norm(second)
        )

    return is_symmetry


def _symmetrized(matrix: Floats, *, lmax: int, labels: Integers, order: int, cubic: bool) -> Floats:
    """The mean over the symmetry group."""
    matrix = matrix * (labels[:, None] == labels)
    # The labels already hold the half turn, so the other turns come in factors of 2 and 3.
    turns = [[turn_about_z(90)]] * (order % 4 == 0) + [[turn_about_z(120), turn_about_z(240)]] * (
        order % 3 == 0
    )
    for others in turns + [[_THIRD_TURN, _THIRD_TURN.T]] * cubic:
        matrix = (matrix + sum(_conjugated(matrix, turn, lmax) for turn in others)) / (1 + len(others))
    return matrix


def _shrunk(sums: list[Floats], counts: Integers) -> Floats:
    """Eigenvectors from all folds but one, with the variance that the last fold has along them (Lam 2016)."""
    from scipy.optimize import isotonic_regression

    total, estimate = np.sum(sums, axis=0), np.zeros_like(sums[0])
    for part, count in zip(sums, counts, strict=True):
        values, vectors = np.linalg.eigh(total - part)
        variances = np.einsum("ij,ij->j", vectors, part @ vectors) / count
        # Within a repeated eigenvalue the vectors are rounding's choice, so they must share one variance.
        level = np.cumsum(np.diff(values, prepend=values[0]) > _FLOOR * values[-1])
        sizes = np.bincount(level)
        smooth = isotonic_regression(np.bincount(level, variances) / sizes, weights=sizes).x[level]
        estimate += (vectors * np.maximum(smooth, _FLOOR)) @ vectors.T * (count / counts.sum())
    return estimate


class LearnedTemplates:
    """Several fitted templates, kept in one set of arrays under the names "template/<number>/<name>"."""

    def __init__(self, arrays: Arrays, lmax: int) -> None:
        self.lmax, self._completion = lmax, unpack(arrays)
        self.fits: list[Arrays] = []
        while f"template/{len(self.fits)}/spectra" in arrays:
            prefix = f"template/{len(self.fits)}/"
            self.fits.append(
                {key.removeprefix(prefix): value for key, value in arrays.items() if key.startswith(prefix)}
            )
        self.anisotropic = [number for number, fit in enumerate(self.fits) if "blocks" in fit]

    @staticmethod
    def pack(fits: list[Arrays]) -> Arrays:
        """The arrays that hold the results of `fit_template`."""
        return {
            f"template/{number}/{name}": value
            for number, fit in enumerate(fits)
            for name, value in fit.items()
        }

    @functools.cached_property
    def _templates(self) -> list[Template]:
        # A template has the hand of its skies. Those of format 1 were calibrated with their mirror images.
        fits = [self.fits[number] for number in self.anisotropic]
        return [Template(_form(fit), self.lmax, mirror_images="one_hand" not in fit) for fit in fits]

    @functools.cached_property
    def _masked_spectra(self) -> list[TurnedRatio]:
        assert self._completion is not None
        fulls = (isotropic_matrix(fit["full_spectra"]) for fit in self.fits)
        forms = (
            _ratio(BlockMatrix(len(full), [np.arange(len(full))], [full]), self._white) for full in fulls
        )
        return [MaskedRatio.whole(form, self._completion).at((0, 0, 0)) for form in forms]

    @functools.cached_property
    def _masked_templates(self) -> list[MaskedTemplate]:
        """The blurred template says where to look, and the full sky's is weighed there."""
        assert self._completion is not None
        lost = lost_coefficients(self._completion, self.lmax)
        forms = [
            _ratio(_blocks(self.fits[number], "full_blocks"), self._white) for number in self.anisotropic
        ]
        pairs = zip(self._templates, forms, strict=True)
        return [MaskedTemplate(template, form, self._completion, lost) for template, form in pairs]

    @property
    def _white(self) -> Floats:
        """The weights of skies that are white already."""
        fields = len(self.fits[0]["spectra"])
        return np.broadcast_to(np.eye(fields)[..., None], (fields, fields, real_size(self.lmax)))

    def isotropic(self, alm: Array) -> Floats:
        """(n, template): the log likelihood of skies (n, field, lm) under each template's spectra alone."""
        real, columns = to_real(alm).astype(np.float64), []
        if self._completion is not None:
            means = self._completion(real.reshape(len(real), -1))
            return np.column_stack([ratio(means) for ratio in self._masked_spectra])
        for fit in self.fits:
            weights = whitening_weights(fit["spectra"])
            squares = np.square(np.einsum("fgi,ngi->nfi", weights, real)).sum(axis=(1, 2))
            columns.append(np.log(np.einsum("ffi->fi", weights)).sum() - squares / 2)
        return np.column_stack(columns)

    def scan(self, alm: Array) -> tuple[Floats, Floats]:
        """(n, template) twice: what anisotropy adds, averaged over orientations and at the best one."""
        both = np.zeros((2, len(alm), len(self.fits)))
        if not self.anisotropic or not len(alm):
            return both[0], both[1]
        real = to_real(alm).reshape(len(alm), -1)
        # One at a time, since a product's rounding depends on its batch, and the draws would follow it.
        means = real if self._completion is None else np.array([self._completion(sky) for sky in real])
        found: Orientations = average_over_orientations(means, self._templates)
        both[..., self.anisotropic] = found.log_mean, found.log_max
        if self._completion is not None:
            self._weigh_close_rivals(means, self.isotropic(alm), both)
        return both[0], both[1]

    def _weigh_close_rivals(self, means: Floats, isotropic: Floats, both: Floats) -> None:
        """Put exact ratios in place of the blurred templates' scans, where that could change the answer."""
        totals = isotropic + both[0]
        is_close = totals > totals.max(axis=1, keepdims=True) - _DECISIVE
        is_open = is_close[:, self.anisotropic] & (is_close.sum(axis=1, keepdims=True) > 1)
        for sky, place in np.argwhere(is_open):
            exact = self._masked_templates[place].log_mean_and_max(means[sky], means[sky], _TOLERANCE)
            both[:, sky, self.anisotropic[place]] = exact - isotropic[sky, self.anisotropic[place]]


def _form(fit: Arrays) -> QuadraticForm:
    return _ratio(_blocks(fit, "blocks"), whitening_weights(fit["spectra"]))


def _blocks(fit: Arrays, name: str) -> BlockMatrix:
    indices = [np.flatnonzero(fit["labels"] == label) for label in np.unique(fit["labels"])]
    flat = np.split(fit[name], np.cumsum([len(index) ** 2 for index in indices])[:-1])
    blocks = [block.reshape(len(index), -1) for index, block in zip(indices, flat, strict=True)]
    return BlockMatrix(len(fit["labels"]), indices, blocks)


def _ratio(covariance: BlockMatrix, weights: Floats) -> QuadraticForm:
    if (form := gaussian_ratio(covariance, weights)) is None:
        raise InputError("these skies have a singular covariance, and so no likelihood; lower lmax")
    return form
