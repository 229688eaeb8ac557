"""What a training refuses once its skies are split. None of it computes a sky, so `plan` asks it too."""

import math

import numpy as np

from ...aliases import Array
from ...errors import InputError
from ...skies import schema
from .. import costs
from ..classifier import Design
from .job import Job
from .template_rows import can_be_turned_back, template_rows


def require_trainable(job: Job, backend: str, *, has_cluster: bool) -> None:
    """Refuse settings that these skies, or this backend, cannot meet."""
    is_ideal = schema.is_ideal(job.skies)
    if job.kind == "invariant" and not can_be_turned_back(job):
        raise InputError(
            "the invariant classifier would learn the mask; rotate the skies at random before observing"
        )
    if job.design.settings.get("fresh_rotations") and not is_ideal:
        raise InputError(
            "fresh_rotations would turn the mask with the sky; rotate the skies before observing"
        )
    if backend == "xgboost.dask" and not has_cluster:
        raise InputError("backend 'xgboost.dask' needs a cluster: train inside `with td.connect():`")
    # With templates, trees train only on the skies that were scanned.
    rows = (
        template_rows(job).scanned
        if job.design.scans and can_be_turned_back(job)
        else np.flatnonzero(job.trained)
    )
    if backend == "blockwise":
        count_blocks(job.design, job.truth[rows])


def count_blocks(design: Design, truth: Array) -> int:
    """Into how many blocks the blockwise forest deals skies of the classes `truth`."""
    most = min(design.settings["n_estimators"], np.bincount(truth).min())
    needed = math.ceil(costs.matrix_bytes(design, len(truth)) / costs.BLOCK_BYTES)
    if (blocks := design.settings["blocks"] or needed) > most:
        raise InputError(
            f"blocks must be at most {most}, not {blocks}: each needs a tree and a sky of every class"
        )
    return int(blocks)
