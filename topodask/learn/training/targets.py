"""Training a posterior over parameters."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ...aliases import Record
from ...errors import InputError, whole_number
from ...skies import schema
from ...skies.origins import RANDOM_AXES, origins_of, shape_keys
from ..density import Density, boxes_of
from ..posterior_scores import score_posterior
from ..splits import assign
from .classify import fitted, prepare
from .kinds import KINDS, check_options, resolved
from .parameter_model import ParameterModel, targets_of

_PARENTS_A_BOX, _BOXES_A_PARAMETER, _MOST_BOXES = 500, 20, 256


def train_posterior(
    skies: xr.Dataset, kind: Any, target: str | Sequence[str], general: Record, settings: Record
) -> ParameterModel:
    """A classifier of boxes of the parameters. Half of its held-out parents calibrate the posterior."""
    names, values = targets_of(skies, target)
    if not np.ptp(values, axis=0).all():
        raise InputError(f"target: {names[np.ptp(values, axis=0).argmin()]} is the same for all these skies")
    if general["split"] == "row":
        raise InputError(
            "split: a posterior that is calibrated on leaked skies would be too narrow; use 'parent'"
        )
    parents = skies["parent"].values
    usual = np.clip(
        len(np.unique(parents)) // _PARENTS_A_BOX, 2, _BOXES_A_PARAMETER * min(len(names), 2) ** 2
    )
    boxes = boxes_of(values, whole_number("boxes", settings.pop("boxes", usual), 2, _MOST_BOXES))
    labels = np.array([f"box {number}" for number in range(boxes.max() + 1)], object)[boxes]
    skies = skies.assign_coords(label=schema.along_sample(labels))

    key = resolved(kind, settings.get("arguments"))[0]
    defaults = dict(KINDS[key].for_posteriors)
    if "features" in KINDS[key].settings.model_fields and any(
        each.axes == RANDOM_AXES for each in origins_of(skies)[0]
    ):
        defaults["features"] = "invariant"
    given = {name.lower() for name in settings}
    options = check_options(
        kind, **general, **settings, **{name: defaults[name] for name in defaults.keys() - given}
    )
    job = dataclasses.replace(prepare(skies, options), pooled=True)
    model, found = fitted(job, options)

    held = np.flatnonzero(job.tested)
    units = (shape_keys(skies) if options.split == "manifold" else parents)[held]
    calibrates = assign(np.zeros(len(held), int), units, [0.5], options.seed + 1) == 0
    if calibrates.all():
        raise InputError("target: these skies have too few parents to calibrate a posterior and to score it")
    first, second = held[calibrates], held[~calibrates]
    known = np.delete(np.arange(len(values)), second)
    density = Density.of_training(values[known], job.truth[known]).calibrated(
        found[calibrates], values[first]
    )
    scores = score_posterior(density, found[~calibrates], values[second], parents[second], names)
    sides: Record = {
        "seen_parents": np.union1d(model.seen_parents, parents[first]),
        "test_parents": np.unique(parents[second]),
    }
    return ParameterModel(names, scores, dataclasses.replace(model, **sides), density)
