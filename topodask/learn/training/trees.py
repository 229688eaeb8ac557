"""The features that trees train on."""

import operator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from ...aliases import Arrays
from ...resources import current_capacity
from ..classifier import SCANS_A_TASK
from ..features import feature_map
from .job import Fit, Job
from .kinds import DEFAULT_BACKEND, KINDS
from .rows import Rows
from .template_rows import can_be_turned_back


class Features(NamedTuple):
    values: da.Array  # (n, feature)
    rows: Rows  # the skies that the trees train on
    fitted: Arrays  # what the feature map learned
    notes: list[str]

    def fit(self, arrays: Arrays, *notes: str) -> Fit:
        return Fit(arrays | self.fitted, notes=[*self.notes, *notes])


def training_features(job: Job) -> Features:
    """Fit the feature map if it learns anything, and apply it lazily."""
    rows, fitted, notes = job.training, dict[str, Any](), list[str]()
    if job.design.scans and can_be_turned_back(job):
        from .invariant import learn_templates

        fitted, _, rows, notes = learn_templates(job)
    elif job.design.scans:
        notes = ["no templates were learned: masked skies must be rotated at random before they are observed"]
    make = feature_map(job.design, fitted)
    values = da.blockwise(
        operator.call,
        "nc",
        *(dask.delayed(make, traverse=False), None),
        *(rows.alm.rechunk({0: SCANS_A_TASK}) if job.design.scans else rows.alm, "nfl"),
        new_axes={"c": make.count},
        concatenate=True,
        token="make-columns",
        meta=np.empty((0, 0), np.float32),
    )
    return Features(values, rows, fitted, notes)


def require_room(job: Job, backend: str = DEFAULT_BACKEND) -> dict[str, int]:
    """Refuse features that one worker cannot hold. Return the resources that a single task must ask for."""
    kind, capacity = KINDS[job.kind], current_capacity()
    cost = kind.cost_of(backend)(job.design, len(job.training))
    what = f"{job.kind} on {len(job.training):,} skies"
    spread = f", or choose backend={kind.spread_backend!r}" if kind.spread_backend else ""
    return capacity.resources_for(what, cost, f"lower lmax or the number of skies{spread}")
