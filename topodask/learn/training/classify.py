"""Splitting skies, fitting a classifier on Dask, and scoring it on what it has not seen."""

import numpy as np
import xarray as xr

from ...aliases import Floats
from ...errors import InputError
from ...inference.fit import lazy_spectra
from ...resources import current_client
from ...skies import schema
from ...skies.instrument.observe import response_of
from ...skies.origins import origins_of, shape_keys
from ..scores import score
from ..splits import shuffled_ranks, split_rows
from .checks import require_trainable
from .domain import Domain
from .job import Job
from .kinds import KINDS, Options, load
from .model import Model, probabilities
from .workers import reporting_lost_workers

# The accuracy on the training skies is measured on about this many of them.
_TRAINING_ROWS_SCORED = 2000
_TRAINING_ROWS_SCANNED = 200
_LEAK_NOTE = "LEAKY: split by row, so rotated copies of a sky lie on both sides and the scores are too high"


def prepare(skies: xr.Dataset, options: Options) -> Job:
    """Split valid `skies`, without computing any."""
    classes, truth = schema.classes_of(skies)
    if len(classes) < 2:
        raise InputError(f"training needs skies of at least two classes, and these are all {classes[0]!r}")
    _require_one_physics(skies)
    design = options.design(len(classes), schema.lmax_of(skies), schema.fields_of(skies))
    parents, fractions = skies["parent"].values, options.fractions
    parts = split_rows(
        truth,
        parents,
        shape_keys(skies) if options.split == "manifold" else parents,
        classes=classes,
        by=options.split,
        fractions=fractions,
        seed=options.seed,
    )
    tested, trained = parts == 0, parts == len(fractions)
    ranks, sizes = shuffled_ranks(truth[trained], np.flatnonzero(trained), options.seed)
    scored = tested.copy()
    scored[trained] = (
        ranks < sizes * (_TRAINING_ROWS_SCANNED if design.scans else _TRAINING_ROWS_SCORED) / trained.sum()
    )
    classes = [schema.class_name(name) for name in classes]
    return Job(
        options.kind,
        design,
        skies,
        classes,
        truth,
        trained,
        tested,
        scored,
        options.checkpoint,
        options.own.pickled() if options.own else b"",
    )


def _require_one_physics(skies: xr.Dataset) -> None:
    versions = {min(schema.physics_of(each.record)) for each in origins_of(skies)[0] if each.arguments}
    if len(versions) > 1:
        raise InputError(
            f"these skies were simulated with versions {sorted(versions)} of topodask's physics, whose"
            " difference a model could learn; simulate the earlier ones again"
        )


def fitted(job: Job, options: Options) -> tuple[Model, Floats]:
    """The model, and its probabilities for the tested skies."""
    require_trainable(job, options.backend, has_cluster=current_client() is not None)
    skies, response = job.skies, response_of(job.skies)
    classes, truth, tested, scored = job.classes, job.truth, job.tested, job.scored
    entry, parents, leaky = KINDS[options.kind], skies["parent"].values, options.split == "row"
    with reporting_lost_workers(f"training {options.kind}"):
        fit = load(entry.backends[options.backend])(job)
        job.let_go()
        classifier = load(entry.classifier)(job.design, fit.arrays)
        classifier.adopt(fit.estimator)
        found = probabilities(classifier, job.scored_alm) if fit.probabilities is None else fit.probabilities
        spectra = lazy_spectra(job.scored_alm).compute() if fit.spectra is None else fit.spectra
    test_scores, training_scores = (
        score(truth[rows], found[rows[scored]], parents[rows], classes, leaky=leaky)
        for rows in (tested, scored & ~tested)
    )
    model = Model(
        kind=options.kind,
        backend=options.backend,
        split=options.split,
        classes=tuple(classes),
        stored_lmax=schema.lmax_of(skies),
        instrument=response.to_dict() if response else None,
        training_rows=int(job.trained.sum()),
        training_parents=len(np.unique(parents[job.trained])),
        history=fit.history or {},
        notes=[*fit.notes, *[_LEAK_NOTE] * leaky],
        scores=test_scores,
        training_scores=training_scores,
        classifier=classifier,
        domain=Domain.of_training(job, spectra),
        seen_parents=np.unique(parents[~tested]),
        test_parents=np.unique(parents[tested]),
    )
    return model, found[tested[scored]]
