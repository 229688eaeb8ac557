"""`evaluate`: a trained model's scores on other skies."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from ...errors import InputError
from ...skies.origins import origins_of
from ..posterior_scores import PosteriorScores, score_posterior
from ..scores import Scores, class_indices, score
from .domain import allowed
from .model import Model
from .parameter_model import ParameterModel, targets_of


def evaluate(
    model: Model | ParameterModel, skies: xr.Dataset, *, allow: str | Iterable[str] = ()
) -> Scores | PosteriorScores:
    """Score a model on labelled skies. Its training skies, and rotated copies of them, are refused.

    Parameters
    ----------
    model
        What `train` or `load_model` returns.
    skies
        A dataset with `alm(sample, [field,] lm)` in µK. Their labels must be classes of a `Model`.
    allow
        As in `Model.predict_proba`. Simulated skies may have any orientation, since their score is the very
        test of what a rotation costs.

    Returns
    -------
    Scores or PosteriorScores
        The accuracy with its interval, or a posterior's coverage, and the rest.

    Examples
    --------
    >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
    >>> model = td.train(skies, "forest", n_estimators=10)
    >>> td.evaluate(model, td.simulate(classes, n=20, lmax=6, seed=2)).accuracy > 0.9
    True
    """
    if not isinstance(model, Model | ParameterModel):
        raise InputError(f"model must come from train or load_model, not be a {type(model).__name__}")
    inner = model if isinstance(model, Model) else model.classifier
    skies = inner.accepted(skies)
    parents, waived = skies["parent"].values, allowed(allow)
    if seen := int(np.isin(parents, inner.seen_parents).sum()):
        raise InputError(
            f"the model was trained on {seen:,} of these {len(parents):,} skies or on rotated copies of them;"
            " simulate with another seed, or take model.held_out(skies)"
        )
    if all(origin.arguments for origin in origins_of(skies)[0]):
        waived.add("orientation")
    if isinstance(model, Model):
        truth = class_indices(skies["label"].values, model.classes)
        return score(truth, model.predict_proba(skies, allow=waived).values, parents, model.classes)
    names, values = targets_of(skies, model.targets)
    return score_posterior(
        model.density, inner.predict_proba(skies, allow=waived).values, values, parents, names
    )
