"""Training a posterior over parameters."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ...aliases import Floats, Record
from ...errors import InputError, one_of, whole_number
from ...skies import schema
from ...skies.origins import RANDOM_AXES, origins_of, shape_keys
from ..density import Density, boxes_of
from ..posterior_scores import score_posterior
from ..splits import SPLITS, assign
from .classify import fitted, prepare
from .kinds import KINDS, check_options, resolved
from .parameter_model import ParameterModel, targets_of

_PARENTS_A_BOX, _BOXES_A_PARAMETER, _MOST_BOXES = 500, 20, 256
_LEAST_VALUES, _VALUES_A_BOX = 50, 4  # fewer leave too few to calibrate on


def _count_distinct(names: Sequence[str], values: Floats) -> int:
    """The distinct rows, if they are enough for a density between them."""
    for name, own in zip(names, map(np.unique, values.T), strict=True):
        if len(own) == 1:
            raise InputError(f"target: {name} is the same for all these skies")
        if len(own) == 2:
            raise InputError(f"target: {name} has only two values; make them classes, and give no target")
    if (count := len(np.unique(values, axis=0))) < _LEAST_VALUES:
        raise InputError(
            f"target: a posterior needs skies of at least {_LEAST_VALUES} different values, not {count};"
            " draw more manifolds, or make these classes and give no target"
        )
    return count


def train_posterior(
    skies: xr.Dataset, kind: Any, target: str | Sequence[str], general: Record, settings: Record
) -> ParameterModel:
    """A classifier of boxes of the parameters. Half of what is held out calibrates the posterior."""
    names, values = targets_of(skies, target)
    distinct, parents = _count_distinct(names, values), skies["parent"].values
    if one_of("split", general["split"], SPLITS) == "row":
        raise InputError("split: a posterior that is calibrated on leaked skies would be too narrow")
    most = min(_BOXES_A_PARAMETER * min(len(names), 2) ** 2, distinct // _VALUES_A_BOX)
    usual = np.clip(len(np.unique(parents)) // _PARENTS_A_BOX, 2, most)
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
    manifolds = shape_keys(skies)
    fewest = min(len(np.unique(manifolds[boxes == box])) for box in range(boxes.max() + 1))
    if options.split == "manifold" and fewest <= len(options.fractions):
        raise InputError(
            "boxes: one has too few manifolds to hold some out and train on the rest; take fewer"
        )
    job = dataclasses.replace(prepare(skies, options), pooled=True)
    model, found = fitted(job, options)

    held = np.flatnonzero(job.tested)
    units = (manifolds if options.split == "manifold" else parents)[held]
    calibrates = assign(np.zeros(len(held), int), units, [0.5], options.seed + 1) == 0
    if calibrates.all():
        raise InputError("target: these skies have too few parents to calibrate a posterior and to score it")
    first, second = held[calibrates], held[~calibrates]
    density = Density.of_training(values, job.truth, job.trained).calibrated(found[calibrates], values[first])
    scores = score_posterior(density, found[~calibrates], values[second], parents[second], names)
    sides: Record = {
        "seen_parents": np.union1d(model.seen_parents, parents[first]),
        "test_parents": np.unique(parents[second]),
    }
    return ParameterModel(names, scores, dataclasses.replace(model, **sides), density)
