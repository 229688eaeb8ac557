"""Learning templates on Dask, and the backend of the rotation-invariant classifier.

The training parents are split once more. Most are turned back to their aligned frame and make the templates.
The rest are scanned against those, to calibrate the classifier or to train trees: a template fits the skies
that made it too well, so whatever learned from their scans would be overconfident on new skies.
"""

import functools
import json
from typing import Any, NamedTuple

import dask
import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...learn import costs, invariant
from ...learn.classifier import SCANS_A_TASK, Arrays
from ...learn.splits import shuffled_ranks
from ...learn.templates import LearnedTemplates, Moments, fit_template, moments
from ...physics.rotation import rotate_alm
from ...skies import schema
from ...skies.keys import factorize
from ...skies.origins import origins_of
from .job import Fit, Job
from .rows import Rows, rows_of
from .workers import compute_with_model, require_worker_memory, task

_MOST_TEMPLATES = 16  # a class
_SKIES_A_SUM = 4096
_SUMS_A_TASK = 4


class Learned(NamedTuple):
    arrays: Arrays  # of `LearnedTemplates`
    template_class: NDArray[np.int64]
    scanned: Rows  # training skies that no template saw
    notes: list[str]


def _one_copy_a_parent(job: Job) -> NDArray[np.int64]:
    """Training rows. Further copies of a parent hold nothing new."""
    (rows,) = np.nonzero(job.trained)
    pairs = np.stack([job.truth[rows], job.skies["parent"].values[rows].astype(np.int64)])
    return np.sort(rows[np.unique(pairs, axis=1, return_index=True)[1]])


def _manifold_numbers(job: Job) -> NDArray[np.int64]:
    """A number for each sky's manifold. `manifold` alone repeats in a class joined from several sources."""
    origins, codes = origins_of(job.skies)
    return factorize(np.array([json.dumps(origin.arguments or origin.place) for origin in origins]))[1][codes]


def _select(job: Job, rows: NDArray[np.int64]) -> Rows:
    keep = np.zeros(len(job.truth), bool)
    keep[rows] = True
    return rows_of(job.skies, job.truth, job.design.lmax, keep)


def _aligned_moments(alm: NDArray[Any], angles: NDArray[Any], parents: NDArray[Any]) -> Moments:
    return moments(rotate_alm(alm, -angles[:, ::-1]) if angles.any() else alm, parents)


def _add(*parts: Moments) -> Moments:
    return functools.reduce(Moments.plus, parts)


def _template(rows: Rows, lmax: int) -> Any:
    """The delayed template of one manifold. Its sums are over fixed runs of skies, whatever the chunks."""
    blocks = rows.alm.rechunk({0: _SKIES_A_SUM}).to_delayed(optimize_graph=False).ravel()
    runs = [slice(start, start + _SKIES_A_SUM) for start in range(0, len(rows), _SKIES_A_SUM)]
    sums = [
        task("sum-moments", _aligned_moments, block, rows.angles[run], rows.parents[run])
        for block, run in zip(blocks, runs, strict=True)
    ]
    while len(sums) > 1:
        groups = [sums[start : start + _SUMS_A_TASK] for start in range(0, len(sums), _SUMS_A_TASK)]
        sums = [task("add-moments", _add, *group) for group in groups]
    return task("fit-template", fit_template, sums[0], lmax)


def learn_templates(job: Job, *, share: float, most: int) -> Learned:
    """Keep `share` of each class's parents for scanning, but at most `most`, and learn from the rest."""
    design, notes = job.design, []
    require_worker_memory("a template", costs.template_bytes(design), "lower lmax")
    rows = _one_copy_a_parent(job)
    ranks, sizes = shuffled_ranks(job.truth[rows], job.skies["parent"].values[rows], design.seed)
    wanted = design.settings["scanned"] or np.minimum(np.ceil(share * sizes), most)
    if np.any(wanted >= sizes):
        raise InputError(f"scanned must be below the {sizes.min()} training parents of the smallest class")
    scanned, rest = rows[ranks < wanted], rows[ranks >= wanted]
    manifolds, limit = _manifold_numbers(job), design.settings["templates"] or _MOST_TEMPLATES
    fits, template_class = [], []
    for index, name in enumerate(job.classes):
        own = rest[job.truth[rest] == index]
        numbers, counts = np.unique(manifolds[own], return_counts=True)
        if len(numbers) > limit:
            notes.append(
                f"only {limit} of the {len(numbers)} manifolds of {name!r} have a template (templates=)"
            )
        for number in numbers[np.argsort(-counts, kind="stable")[:limit]]:
            fits.append(_template(_select(job, own[manifolds[own] == number]), design.lmax))
            template_class.append(index)
    found = compute_with_model(dask.delayed(fits))
    if not any("blocks" in fit for fit in found):
        notes.append(
            "no class showed a preferred orientation: the skies may be too few, or lack their angles"
        )
    return Learned(LearnedTemplates.pack(found), np.array(template_class), _select(job, scanned), notes)


def calibrated(job: Job) -> Fit:
    if not schema.is_ideal(job.skies):
        raise InputError(
            "the invariant classifier needs full skies without noise; use trees with features='invariant'"
        )
    arrays, template_class, scanned, notes = learn_templates(job, share=0.2, most=500)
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
