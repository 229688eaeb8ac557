"""The stages that a study consists of: what each does, what it needs, and what it roughly costs."""

import contextlib
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from ..cost import Cost
from ..files import slug
from ..inference.likelihood import TOLERANCE_FOR_RATES, SkyLikelihood
from ..learn.networks.plans import file_digests
from ..learn.training.kinds import check_options
from ..learn.training.own import identity, is_own
from ..skies import schema
from ..skies.store.store import save
from ..sphere.harmonics import alm_size
from . import limit, summary, views
from .experiment_spec import Experiment
from .folder import StudyFolder
from .spec import Study
from .stages import Stage, stage_key

# Rough CPU seconds for a byte of coefficients: written, checked and synced; read, rotated or summed.
_WRITE_SECONDS, _PASS_SECONDS = 4e-9, 4e-9
_COORDINATE_BYTES = 64  # a sky's parent, copy, manifold and angles
_THEORY_SECONDS = 0.5
_COPIES_OF_A_MODEL = 2  # in the driver, while it sends one to the workers
_SCORING_SHARE = 0.05  # of the time to train on as many skies

# Raise a number when that way of training gives other models, and exactly those are trained again.
_INVARIANT_REVISION = 2  # of the kind "invariant", and of any model with features="invariant"
_MANIFOLD_SPLIT_REVISION = 2


def stages_of(study: Study, folder: StudyFolder) -> list[Stage]:
    """Every stage, each after those that it needs. Stages with the same inputs are one."""
    stages = [dataset_stage(study, folder, name) for name in study.datasets]
    for name, experiment in study.experiments.items():
        stages += [model_stage(study, folder, name, model) for model in experiment.models]
        stages += [
            scoring_stage(study, folder, name, model) for model in experiment.models if experiment.test
        ]
        stages += [limit_stage(study, folder, name)] if experiment.bayes_limit else []
    stages += rotation_stages(study, folder)
    for name, dataset in study.datasets.items():
        stages += [summary_stage(study, folder, name, label) for label in dataset.classes]
    distinct: dict[str, Stage] = {}
    for stage in stages:
        distinct.setdefault(stage.key, stage)
    return list(distinct.values())


def _dataset_key(study: Study, name: str) -> str:
    return stage_key("dataset", name, views.identity(study, name, study.datasets[name].counts))


def _sky_bytes(study: Study, name: str) -> int:
    return 8 * len(study.datasets[name].fields) * alm_size(study.datasets[name].lmax)


def _block_bytes(study: Study, name: str) -> int:
    """The memory of a task that handles one block of skies, with its temporaries."""
    dataset = study.datasets[name]
    return 4 * schema.block_size(dataset.lmax, dataset.fields) * _sky_bytes(study, name)


def dataset_stage(study: Study, folder: StudyFolder, name: str) -> Stage:
    """Simulate a dataset's classes side by side and save them."""
    dataset, path = study.datasets[name], folder.dataset_path(name)
    rows = sum(dataset.counts.values())

    def work() -> dict[str, Any]:
        save(views.simulated(study, name), path)
        return {}

    def cost() -> Cost:
        disk = rows * (_sky_bytes(study, name) + _COORDINATE_BYTES)
        total = Cost(disk * _WRITE_SECONDS, disk=disk)
        for label in dataset.classes:
            total += views.recipe(study, name, label).cost(dataset.counts[label])
        return total

    return Stage(f"simulate {name}", _dataset_key(study, name), work, cost, rows, output=path, is_store=True)


def rotation_stages(study: Study, folder: StudyFolder) -> Iterator[Stage]:
    """One store for each way in which a dataset is rotated, with all the skies that its experiments use."""
    uses: dict[str, tuple[Experiment, dict[str, int]]] = {}
    for experiment in study.experiments.values():
        if experiment.rotation != "none":
            _, counts = uses.setdefault(rotation_name(experiment), (experiment, {}))
            for label, count in experiment.counts(study.datasets[experiment.dataset]).items():
                counts[label] = max(count, counts.get(label, 0))
    for experiment, counts in uses.values():
        yield _rotation_stage(study, folder, experiment, counts)


def rotation_name(experiment: Experiment) -> str:
    """The folder, inside the study's, that holds a rotated experiment's angles or coefficients."""
    how = f"x{experiment.copies}" if experiment.rotation == "random" else stage_key(experiment.rotation)[:8]
    return f"rotations/{slug(experiment.dataset)}-{how}-{'alm' if experiment.save else 'angles'}"


def _rotation_stage(
    study: Study, folder: StudyFolder, experiment: Experiment, counts: dict[str, int]
) -> Stage:
    name, path = experiment.dataset, folder.path / rotation_name(experiment)
    rows = sum(counts.values()) * experiment.copies

    def work() -> dict[str, Any]:
        skies = views.turned(views.stored(study, folder, name, counts), experiment, study.datasets[name].seed)
        save(skies, path, parents=None if experiment.save else folder.dataset_path(name))
        return {}

    def cost() -> Cost:
        disk = rows * (_sky_bytes(study, name) * experiment.save + _COORDINATE_BYTES)
        return Cost(disk * (_WRITE_SECONDS + _PASS_SECONDS), _block_bytes(study, name), disk)

    how = f"x{experiment.copies}" if experiment.rotation == "random" else f"by {experiment.rotation}"
    return Stage(
        f"rotate {name} {how} ({'coefficients' if experiment.save else 'angles'})",
        stage_key("rotation", rotation_name(experiment), views.identity(study, name, counts)),
        work,
        cost,
        rows,
        needs=(_dataset_key(study, name),),
        output=path,
        is_store=True,
    )


def summary_stage(study: Study, folder: StudyFolder, name: str, label: str) -> Stage:
    """The moments and the theory of one class, for the report."""
    dataset = study.datasets[name]
    counts = {label: min(dataset.counts[label], summary.MAX_SKIES)}
    key = stage_key("summary", views.identity(study, name, counts))
    path = folder.path / "summaries" / f"{key}.npz"

    def work() -> dict[str, Any]:
        skies = views.stored(study, folder, name, counts)
        return summary.summarize(skies, dataset.classes[label].manifolds, study.cosmology, path)

    def cost() -> Cost:
        seconds = _THEORY_SECONDS + counts[label] * _sky_bytes(study, name) * _PASS_SECONDS
        return Cost(seconds, _block_bytes(study, name))

    needs = (_dataset_key(study, name),)
    return Stage(f"summarize {name}: {label}", key, work, cost, counts[label], needs, path)


def _revisions(kind: str, options: dict[str, Any], *, is_observed: bool) -> list[str]:
    """What a model's key holds of the revisions that apply to it."""
    revisions = []
    if kind == "invariant" or options.get("features") == "invariant":
        revisions.append(f"invariant {_INVARIANT_REVISION}" + " with templates" * is_observed)
    if options["split"] == "manifold":
        revisions.append(f"manifold split {_MANIFOLD_SPLIT_REVISION}")
    return revisions


def model_stage(study: Study, folder: StudyFolder, name: str, model: str) -> Stage:
    """Train one model of an experiment, score it, and save it."""
    experiment = study.experiments[name]
    dataset, options = study.datasets[experiment.dataset], experiment.train_options(model)
    kind, counts = experiment.models[model]["kind"], experiment.counts(dataset)
    rows = sum(counts.values()) * experiment.copies
    seen = views.identity_seen(study, experiment, experiment.dataset, counts)
    revisions = _revisions(kind, options, is_observed=experiment.instrument is not None)
    key = stage_key("model", seen, *identity(kind), options, *file_digests(options), *revisions)
    # The key is in the file's name, so that new settings never overwrite a trained model.
    path = folder.path / "models" / slug(name) / f"{slug(model)}-{key[:8]}.model"

    def work() -> dict[str, Any]:
        from ..learn.training.train import train

        checkpoint = folder.path / "checkpoints" / key if check_options(kind, **options).resumes else None
        skies = views.seen(study, folder, experiment, experiment.dataset, counts)
        trained = train(skies, kind, checkpoint=checkpoint, **options)
        path.parent.mkdir(parents=True, exist_ok=True)
        trained.save(path)
        if checkpoint is not None:
            with contextlib.suppress(OSError):  # the training has removed its own files
                checkpoint.rmdir()
        return dict(trained.to_dict())

    def cost() -> Cost:
        checked = check_options(kind, **options)
        design, response = checked.design(len(counts), experiment.lmax, dataset.fields), experiment.response
        training = checked.cost(design, rows)
        if design.scans and response and response.mask:
            likelihood = SkyLikelihood(study.cosmology, experiment.lmax, dataset.fields, response)
            manifolds = [member for label in counts for member in dataset.classes[label].manifolds[:1]]
            scanned = round(2 * checked.test_fraction * rows)
            training += likelihood.cost(
                manifolds, scanned, orientation_known=False, tolerance=TOLERANCE_FOR_RATES
            )
        return training + Cost(memory=response.matrix_bytes(dataset.fields) if response else 0)

    needs = (_dataset_key(study, experiment.dataset),)
    return Stage(
        f"train {name}: {model}",
        key,
        work,
        cost,
        rows,
        needs,
        path,
        remark=partial(_accuracy, views.leaks(study, experiment)),
        driver_bytes=cache(lambda: _COPIES_OF_A_MODEL * cost().disk),
    )


def scoring_stage(study: Study, folder: StudyFolder, name: str, model: str) -> Stage:
    """Score a trained model on the experiment's `test` dataset."""
    experiment, training = study.experiments[name], model_stage(study, folder, name, model)
    test = experiment.test
    assert test is not None
    counts = {label: study.datasets[test].counts[label] for label in experiment.classes}
    rows = sum(counts.values()) * experiment.copies

    def work() -> dict[str, Any]:
        from ..learn.training.evaluate import evaluate
        from ..learn.training.load import read_model

        trusted = None if is_own(experiment.models[model]["kind"]) else ()
        trained = read_model(folder.path / folder.finished(training.key)["output"], trusted)
        return {"scores": evaluate(trained, views.seen(study, folder, experiment, test, counts)).to_dict()}

    def cost() -> Cost:
        return Cost(
            _SCORING_SHARE * training.cost().seconds * rows / training.rows, _block_bytes(study, test)
        )

    return Stage(
        f"test {name}: {model} on {test}",
        stage_key("test", training.key, views.identity_seen(study, experiment, test, counts)),
        work,
        cost,
        rows,
        needs=(training.key, _dataset_key(study, test)),
        remark=partial(_accuracy, views.leaks(study, experiment)),
    )


def limit_stage(study: Study, folder: StudyFolder, name: str) -> Stage:
    """The Bayes limit of an experiment. Experiments that differ only in size or models share it."""
    experiment = study.experiments[name]
    dataset, settings = study.datasets[experiment.dataset], experiment.bayes_limit
    assert settings is not None
    counts = limit.sample_sizes(experiment.counts(dataset), dataset.counts, settings.n)
    classes = {label: dataset.classes[label].manifolds for label in counts}
    orientation, response = limit.orientation_of(experiment), experiment.response_to(settings.lmax)

    def work() -> dict[str, Any]:
        stored = views.stored(study, folder, experiment.dataset, counts)
        skies = limit.as_seen(stored, experiment, settings.lmax, dataset.seed)
        return {"scores": limit.bayes_scores(skies, classes, orientation).to_dict(), "lmax": settings.lmax}

    def cost() -> Cost:
        likelihood = SkyLikelihood(study.cosmology, settings.lmax, dataset.fields, response)
        manifolds = [member for members in classes.values() for member in members]
        return likelihood.cost(
            manifolds,
            sum(counts.values()),
            orientation_known=orientation != "unknown",
            tolerance=TOLERANCE_FOR_RATES,
        )

    return Stage(
        f"Bayes limit of {name}",
        stage_key(
            "limit",
            views.identity(study, experiment.dataset, counts),
            settings.lmax,
            orientation,
            *[response.to_dict()] if response else [],
        ),
        work,
        cost,
        sum(counts.values()),
        needs=(_dataset_key(study, experiment.dataset),),
        remark=partial(_accuracy, []),
    )


def _accuracy(leaks: list[str], result: dict[str, Any]) -> str:
    low, high = result["scores"]["interval"]
    warning = f"; LEAKY: {', '.join(leaks)}" if leaks else ""
    return f": {result['scores']['accuracy']:.1%} [{low:.1%}, {high:.1%}]{warning}"
