"""The Bayes limit: the accuracy of the exact likelihood, which no classifier beats without a leak."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from ..geometry.manifolds import Manifold
from ..inference.evidence import evidence
from ..inference.likelihood import TOLERANCE_FOR_RATES
from ..learn.scores import Scores, class_indices, score
from ..skies import schema
from ..skies.instrument.observe import observe
from ..skies.rotate import rotate
from .experiment_spec import Experiment

Classes = dict[str, list[Manifold]]


def sample_sizes(used: dict[str, int], stored: dict[str, int], most: int) -> dict[str, int]:
    """Skies of each class in the proportions `used`, as many as are `stored`, and at `most` of any."""
    scale = min(min(most, stored[label]) / count for label, count in used.items())
    return {label: max(1, round(scale * count)) for label, count in used.items()}


def as_seen(skies: xr.Dataset, experiment: Experiment, lmax: int, seed: int) -> xr.Dataset:
    """Aligned skies as the limit sees them: as the models do, but to its own `lmax` and one copy of each."""
    skies, response = schema.truncate(skies, lmax), experiment.response_to(lmax)
    if experiment.rotation == "random":
        skies = rotate(skies, seed=seed)
    elif not isinstance(angles := orientation_of(experiment), str):
        skies = rotate(skies, angles=angles)
    return observe(skies, response, seed=seed) if response else skies


def orientation_of(experiment: Experiment) -> Any:
    """What the limit knows of it. A fixed rotation matters only beside an instrument's mask."""
    if isinstance(experiment.rotation, list) and experiment.instrument:
        return tuple(experiment.rotation)
    return "unknown" if experiment.rotation == "random" else "known"


def bayes_scores(skies: xr.Dataset, classes: Classes, orientation: Any) -> Scores:
    """The scores of the exact posterior, with each class's share of the skies as its prior."""
    # A study's skies are rotated and never mirrored, so a classifier can learn their hand.
    found = evidence(
        skies, classes, orientation=orientation, mirror_images=False, tolerance=TOLERANCE_FOR_RATES
    )
    factors = found["log_bayes_factor"]
    truth = class_indices(skies["label"].values, list(classes))
    posterior = softmax(factors.transpose("sample", "model").values + np.log(np.bincount(truth)), axis=1)
    return score(truth, posterior, skies["parent"].values, list(classes))


def is_above(model: dict[str, Any], limit: dict[str, Any]) -> bool:
    """Whether a model's interval lies wholly above that of a limit which binds it.

    The limit binds no model that reads higher multipoles, or that is scored on a few of a class's manifolds.
    """
    binds = model["lmax"] <= limit["lmax"] and model["split"] != "manifold"
    return binds and model["scores"]["interval"][0] > limit["scores"]["interval"][1]
