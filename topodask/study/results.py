"""A finished study's records, gathered into the plain results that the report and results.json hold."""

import importlib.metadata
import math

import numpy as np

from ..aliases import Record
from ..files import slug
from . import views, workflow
from .folder import FORMAT_VERSION, StudyFolder
from .limit import is_above
from .load import dump_study
from .spec import Study
from .stages import Stage

_LIBRARIES = ("topodask", "numpy", "camb", "dask", "xarray", "scikit-learn")


def collect(study: Study, folder: StudyFolder, stages: list[Stage]) -> Record:
    """The results of a study whose stages have all finished."""
    experiments = {name: _experiment(study, folder, name) for name in study.experiments}
    for experiment in experiments.values():
        if experiment["baseline"] is not None:
            _compare(experiment["models"], experiments[experiment["baseline"]]["models"])
    return {
        "format_version": FORMAT_VERSION,
        "name": study.name,
        "description": study.description,
        "experiments": list(experiments.values()),
        "datasets": [_dataset(study, folder, name) for name in study.datasets],
        "stages": [
            {"name": stage.name, "seconds": folder.finished(stage.key)["seconds"]} for stage in stages
        ],
        "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "study": dump_study(study),
    }


def without_arrays(results: Record) -> Record:
    """The results without the arrays that only the figures need."""
    datasets = [
        {key: value for key, value in entry.items() if key != "arrays"} for entry in results["datasets"]
    ]
    return results | {"datasets": datasets}


def _dataset(study: Study, folder: StudyFolder, name: str) -> Record:
    dataset = study.datasets[name]
    classes, summaries = [], []
    for label, sky_class in dataset.classes.items():
        record = folder.finished(workflow.summary_stage(study, folder, name, label).key)
        manifolds = [str(manifold) for manifold in sky_class.manifolds]
        classes.append(
            {
                "name": label,
                **sky_class.model_dump(include={"n", "power_fraction"}),
                "manifolds": manifolds,
                **record["result"],
            }
        )
        with np.load(folder.path / record["output"]) as arrays:
            summaries.append(dict(arrays))
    arrays = {key: np.stack([summary[key] for summary in summaries]) for key in summaries[0]}
    return {
        "name": name,
        "slug": slug(name),
        "path": folder.dataset_path(name).relative_to(folder.path).as_posix(),
        **dataset.model_dump(include={"lmax", "fields", "seed"}),
        "classes": classes,
        "arrays": arrays | {"cl_cover": arrays["cl_cover"][0]},
    }


def _experiment(study: Study, folder: StudyFolder, name: str) -> Record:
    experiment = study.experiments[name]
    parents = sum(experiment.counts(study.datasets[experiment.dataset]).values())
    swept = experiment.swept or {}
    models = [_model(study, folder, name, model) for model in experiment.models]
    limit = None
    if experiment.bayes_limit:
        record = folder.finished(workflow.limit_stage(study, folder, name).key)
        limit = {"seconds": record["seconds"], **record["result"]}
        for model in models:
            model["above_limit"] = is_above(model, limit)
    return {
        "name": name,
        "slug": slug(name),
        "group": swept.get("group", name),
        "sweep": swept.get("values", {}),
        **experiment.model_dump(
            include={"dataset", "classes", "lmax", "rotation", "copies", "split", "test", "baseline"}
        ),
        "instrument": experiment.instrument and experiment.instrument.model_dump(exclude_defaults=True),
        "parents": parents,
        "rows": parents * experiment.copies,
        "rotated_path": None if experiment.rotation == "none" else workflow.rotation_name(experiment),
        "leaks": views.leaks(study, experiment),
        "bayes_limit": limit,
        "models": models,
    }


def _model(study: Study, folder: StudyFolder, name: str, model: str) -> Record:
    record = folder.finished(workflow.model_stage(study, folder, name, model).key)
    entry = {"name": model, "path": record["output"], "seconds": record["seconds"], **record["result"]}
    entry["leaky"] = bool(views.leaks(study, study.experiments[name]))
    if study.experiments[name].test is not None:
        scored = folder.finished(workflow.scoring_stage(study, folder, name, model).key)
        entry["test_scores"] = scored["result"]["scores"]
    if published := study.published.get(name, {}).get(model):
        entry["published"] = published.model_dump()
    return entry


def _compare(models: list[Record], baselines: list[Record]) -> None:
    """Give each model its gain in accuracy over the baseline's model of the same name."""
    earlier = {model["name"]: model["scores"] for model in baselines}
    for model in models:
        if base := earlier.get(model["name"]):
            model["gain"] = difference(model["scores"], base)


def difference(scores: Record, base: Record) -> Record:
    """The difference of two accuracies, with Newcombe's interval, which takes them as independent."""
    (low, high), (base_low, base_high) = scores["interval"], base["interval"]
    value = scores["accuracy"] - base["accuracy"]
    below = math.hypot(scores["accuracy"] - low, base_high - base["accuracy"])
    above = math.hypot(high - scores["accuracy"], base["accuracy"] - base_low)
    return {"accuracy": value, "interval": [value - below, value + above]}
