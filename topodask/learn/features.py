"""The columns that trees read: Re a_ℓm, then Im a_ℓm, for each field, and then ‖a‖² (section 3.1)."""

import functools
from typing import Protocol

import numpy as np

from ..aliases import Array, Arrays, Floats, Singles
from ..sphere.harmonics import LMIN, alm_size, healpy_lm, lmax_of, ordering_index
from .classifier import Classifier, Design, Importance


def norm_weights(lmax: int) -> Singles:
    """How often each stored coefficient counts in ‖a‖². With m > 0 counted once, rotation would change it."""
    ell, m = healpy_lm(lmax)
    return (np.where(m > 0, 2, 1) * (ell >= LMIN)).astype(np.float32)


def squared_norm(alm: Array) -> Floats:
    """Σ |a_ℓm|² over ℓ ≥ 2 and −ℓ ≤ m ≤ ℓ, along the last axis."""
    # No BLAS here: its rounding would depend on the number of rows in a block.
    power = (alm.real**2 + alm.imag**2) * norm_weights(lmax_of(alm.shape[-1]))
    return power.sum(axis=-1, dtype=np.float64)


def norm_names(fields: str) -> list[str]:
    return ["norm"] if len(fields) == 1 else [f"norm {field}" for field in fields]


class FeatureMap(Protocol):
    count: int

    def __call__(self, alm: Array) -> Singles:
        """(n, feature) for skies (n, field, lm)."""

    def explain(self, shares: Array) -> Importance:
        """Name the share of each column."""


class CoefficientFeatures:
    """The paper's features."""

    def __init__(self, design: Design) -> None:
        self.fields, self.lmax, self.norm = design.fields, design.lmax, design.settings["norm"]
        self.index = ordering_index(design.lmax, design.settings["ordering"], lmin=LMIN)
        self.count = len(self.fields) * (2 * len(self.index) + self.norm)

    def __call__(self, alm: Array) -> Singles:
        chosen = np.take(alm, self.index, axis=-1)
        columns = [part[:, field] for field in range(len(self.fields)) for part in (chosen.real, chosen.imag)]
        if self.norm:
            columns.append(squared_norm(alm))
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def explain(self, shares: Array) -> Importance:
        coefficients = np.zeros((len(self.fields), 2, alm_size(self.lmax)))
        of_coefficients, of_norms = np.split(shares, [2 * len(self.fields) * len(self.index)])
        coefficients[..., self.index] = of_coefficients.reshape(len(self.fields), 2, -1)
        return Importance(coefficients, dict(zip(norm_names(self.fields), of_norms.tolist(), strict=False)))


def feature_map(design: Design, arrays: Arrays) -> FeatureMap:
    """The design's features, given the arrays that were fitted for them."""
    if design.scans:
        from .invariant_features import InvariantFeatures

        return InvariantFeatures(design, arrays)
    return CoefficientFeatures(design)


class OnFeatures(Classifier):
    """A classifier that reads these columns."""

    @functools.cached_property
    def features(self) -> FeatureMap:
        return feature_map(self.design, self.arrays)
