"""Learning templates on Dask, and the backend of the rotation-invariant classifier.

The training parents are split once more. Most are turned back to their aligned frame and make the templates.
The rest are scanned against those, to calibrate the classifier or to train trees.
"""

import functools
from typing import Any, NamedTuple

import dask
import numpy as np

from ...aliases import Array, Arrays, Integers
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import transfer_functions
from ...inference.filtering import Completion, completion, cut
from ...inference.likelihood import SkyLikelihood
from ...resources import current_capacity
from ...skies.instrument.observe import response_matrices, response_of
from ...skies.instrument.response import Response
from ...sphere.harmonics import real_size
from ...sphere.rotation import rotate_alm
from .. import costs, invariant, unmasking
from ..classifier import SCANS_A_TASK
from ..templates import (
    LearnedTemplates,
    Moments,
    fit_template,
    moments,
)
from .job import Fit, Job
from .rows import Rows, rows_of
from .template_rows import template_rows
from .workers import compute_with_model, task

_SKIES_A_SUM = 4096
_SUMS_A_TASK = 4


class Learned(NamedTuple):
    arrays: Arrays  # of `LearnedTemplates`
    template_class: Integers
    scanned: Rows  # training skies that no template saw
    notes: list[str]


def _select(job: Job, rows: Integers) -> Rows:
    keep = np.zeros(len(job.truth), bool)
    keep[rows] = True
    return rows_of(job.skies, job.truth, job.design.lmax, keep)


def _completion(response: Response | None, cosmology: Cosmology, lmax: int, fields: str) -> Completion | None:
    if response is None or response.mask is None:
        return None
    whole, transfer = (transfer_functions(cosmology, each, fields) for each in (response.lmax, lmax))
    matrices = cut(response_matrices(response, cosmology, fields), whole, lmax)
    gain = SkyLikelihood(cosmology, response.lmax, fields, response).unmasked_gain
    return completion(matrices, transfer, gain[..., : real_size(lmax)])


def _aligned_moments(alm: Array, angles: Array, parents: Array, mask: Completion | None) -> Moments:
    alm = unmasking.completed(alm, mask)
    return moments(rotate_alm(alm, -angles[:, ::-1]) if angles.any() else alm, parents)


def _add(*parts: Moments) -> Moments:
    return functools.reduce(Moments.plus, parts)


def _template(rows: Rows, lmax: int, mask: Any) -> Any:
    """The delayed template of one manifold. Its sums are over fixed runs of skies, whatever the chunks."""
    blocks = rows.alm.rechunk({0: _SKIES_A_SUM}).to_delayed(optimize_graph=False).ravel()
    runs = [slice(start, start + _SKIES_A_SUM) for start in range(0, len(rows), _SKIES_A_SUM)]
    sums = [
        task("sum-moments", _aligned_moments, block, rows.angles[run], rows.parents[run], mask)
        for block, run in zip(blocks, runs, strict=True)
    ]
    while len(sums) > 1:
        groups = [sums[start : start + _SUMS_A_TASK] for start in range(0, len(sums), _SUMS_A_TASK)]
        sums = [task("add-moments", _add, *group) for group in groups]
    return task("fit-template", fit_template, sums[0], lmax, mask)


def learn_templates(job: Job) -> Learned:
    """Fit a template to the skies of each manifold, and leave the rest to be scanned."""
    current_capacity().require("a template", costs.template_bytes(job.design), "lower lmax")
    templates, template_class, scanned, notes = template_rows(job)
    settings = response_of(job.skies), job.cosmology, job.design.lmax, job.design.fields
    mask = task("complete-mask", functools.partial(_completion, *settings))
    fits = [_template(_select(job, rows), job.design.lmax, mask) for rows in templates]
    found, mask = compute_with_model(dask.delayed([fits, mask]))
    if not any("blocks" in fit for fit in found):
        notes.append(
            "no class showed a preferred orientation: the skies may be too few, or lack their angles"
        )
    return Learned(
        LearnedTemplates.pack(found) | (unmasking.pack(mask) if mask else {}),
        template_class,
        _select(job, scanned),
        notes,
    )


def calibrated(job: Job) -> Fit:
    arrays, template_class, scanned, notes = learn_templates(job)
    templates = dask.delayed(LearnedTemplates(arrays, job.design.lmax), traverse=False)
    blocks = job.hold(scanned.alm.rechunk({0: SCANS_A_TASK})).to_delayed().ravel()
    parts = compute_with_model(
        dask.delayed([task("scan-skies", invariant.scores, templates, b) for b in blocks])
    )
    counts = np.bincount(job.truth[job.trained])
    calibration = invariant.calibrate(
        np.concatenate(parts), scanned.truth, template_class, counts / counts.sum()
    )
    return Fit(arrays | {"template_class": template_class, "calibration": calibration}, notes=notes)
