"""Which training skies make each template, and which are scanned against the templates.

A template fits the skies that made it too well, so whatever learned from their scans would be overconfident
on new skies.
"""

import json
from typing import NamedTuple

import numpy as np

from ...aliases import Floats, Integers
from ...errors import InputError
from ...skies import schema
from ...skies.keys import factorize
from ...skies.origins import origins_of
from ...sphere.rotation import rotate_real
from ..splits import shuffled_ranks
from ..templates import FOLDS, require_enough_parents
from .job import Job

_MOST_TEMPLATES = 16  # a class
# The share of each class's parents that is scanned, and the most: to calibrate, and to train trees.
_SCANNED_TO_CALIBRATE = 0.2, 500
_SCANNED_FOR_TREES = 0.5, 2000
_ANGLES_TESTED, _RARE_CHI_SQUARE = 2000, 100  # uniform angles pass it but for a chance of 6e-11


class TemplateRows(NamedTuple):
    """Rows of the job's skies."""

    templates: list[Integers]
    template_class: Integers
    scanned: Integers
    notes: list[str]


def can_be_turned_back(job: Job) -> bool:
    """Whether aligned skies show the manifold alone. A mask must then lie every way equally often."""
    if not schema.is_masked(job.skies):
        return True
    angles = schema.angles_of(job.skies)
    return all(_are_uniform(angles[job.truth == index]) for index in range(len(job.classes)))


def _are_uniform(angles: Floats) -> bool:
    """If they are, the mean of n of Wigner's matrices D² has 5n |mean|² ~ χ² with 25 degrees of freedom."""
    sample = np.random.default_rng(0).permutation(angles)[:_ANGLES_TESTED]
    mean = rotate_real(np.tile(np.eye(5), (len(sample), 1, 1)), sample).mean(axis=0)
    return bool(5 * len(sample) * np.sum(mean**2) < _RARE_CHI_SQUARE)


def template_rows(job: Job) -> TemplateRows:
    """Keep some of each class's parents for scanning, and deal the rest out by manifold."""
    design, parents = job.design, job.skies["parent"].values
    share, most = _SCANNED_TO_CALIBRATE if job.kind == "invariant" else _SCANNED_FOR_TREES
    rows = _one_copy_a_parent(job)
    ranks, sizes = shuffled_ranks(job.truth[rows], parents[rows], design.seed)
    wanted = design.settings["scanned"] or np.minimum(np.ceil(share * sizes), most)
    if np.any(wanted >= sizes):
        raise InputError(f"scanned must be below the {sizes.min()} training parents of the smallest class")
    scanned, rest = rows[ranks < wanted], rows[ranks >= wanted]

    manifolds, limit = _manifold_numbers(job), design.settings["templates"] or _MOST_TEMPLATES
    templates, template_class, notes = [], [], []
    for index, name in enumerate(job.classes):
        own = rest[job.truth[rest] == index]
        numbers, counts = np.unique(manifolds[own], return_counts=True)
        if len(numbers) > limit:
            notes.append(
                f"only {limit} of the {len(numbers)} manifolds of {name!r} have a template (templates=)"
            )
        for number in numbers[np.argsort(-counts, kind="stable")[:limit]]:
            templates.append(own[manifolds[own] == number])
            template_class.append(index)
    for template in templates:
        require_enough_parents(np.bincount(parents[template] % FOLDS, minlength=FOLDS))
    return TemplateRows(templates, np.array(template_class), scanned, notes)


def _one_copy_a_parent(job: Job) -> Integers:
    """Training rows. Further copies of a parent hold nothing new."""
    (rows,) = np.nonzero(job.trained)
    pairs = np.stack([job.truth[rows], job.skies["parent"].values[rows].astype(np.int64)])
    return np.sort(rows[np.unique(pairs, axis=1, return_index=True)[1]])


def _manifold_numbers(job: Job) -> Integers:
    """A number for each sky's manifold. `manifold` alone repeats in a class joined from several sources."""
    if job.pooled:
        return job.truth
    origins, codes = origins_of(job.skies)
    return factorize(np.array([json.dumps(origin.arguments or origin.place) for origin in origins]))[1][codes]
