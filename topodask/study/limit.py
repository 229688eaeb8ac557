"""The Bayes limit: the accuracy of the exact likelihood, which no classifier beats without a leak."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from ..cosmology.parameters import Cosmology
from ..geometry.manifolds import Manifold
from ..inference.evidence import evidence
from ..learn.scores import Scores, class_indices, score
from ..theory.covariance import covariance_bytes
from .stages import Cost

Classes = dict[str, list[Manifold]]


def sample_sizes(used: dict[str, int], stored: dict[str, int], most: int) -> dict[str, int]:
    """Skies of each class in the proportions `used`, as many as are `stored`, and at `most` of any."""
    scale = min(min(most, stored[label]) / count for label, count in used.items())
    return {label: max(1, round(scale * count)) for label, count in used.items()}


def bayes_scores(skies: xr.Dataset, classes: Classes, orientation: str) -> Scores:
    """The scores of the exact posterior, with each class's share of the skies as its prior."""
    # A study's skies are rotated and never mirrored, so a classifier can learn their hand.
    factors = evidence(skies, classes, orientation=orientation, mirror_images=False)["log_bayes_factor"]
    truth = class_indices(skies["label"].values, list(classes))
    posterior = softmax(factors.transpose("sample", "model").values + np.log(np.bincount(truth)), axis=1)
    return score(truth, posterior, skies["parent"].values, list(classes))


def estimate_cost(
    classes: Classes, rows: int, lmax: int, fields: str, cosmology: Cosmology, orientation: str
) -> Cost:
    """Roughly what `bayes_scores` takes."""
    manifolds = [manifold for members in classes.values() for manifold in members if not manifold.is_cover]
    each = (0.01 if orientation == "unknown" else 1e-5) * (lmax / 30) ** 4 * len(fields) ** 2
    memory = max((covariance_bytes(manifold, cosmology, lmax, fields) for manifold in manifolds), default=0)
    return Cost(len(manifolds) * (0.3 + rows * each), memory)


def is_above(model: dict[str, Any], limit: dict[str, Any]) -> bool:
    """Whether a model's interval lies wholly above that of a limit which binds it.

    The limit binds no model that reads higher multipoles, or that is scored on a few of a class's manifolds.
    """
    binds = model["lmax"] <= limit["lmax"] and model["split"] != "manifold"
    return binds and model["scores"]["interval"][0] > limit["scores"]["interval"][1]
