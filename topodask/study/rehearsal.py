"""Meeting every refusal of a study's stages before any work.

The stages' own functions are called on lazy skies, and nothing is computed from those.
"""

import importlib.util
from collections.abc import Collection

import xarray as xr

from ..inference.scoring import likelihood_for
from ..learn.networks.loading import require_keras
from ..learn.networks.weights import require_weights
from ..learn.scikit import as_bytes
from ..learn.training.checks import require_trainable
from ..learn.training.classify import prepare
from ..learn.training.kinds import KINDS, check_options
from ..learn.training.own import SCIKIT
from ..resources import Capacity
from ..sections import within
from ..theory.covariance import require_affordable
from . import limit, views, workflow
from .experiment_spec import Experiment
from .folder import StudyFolder
from .spec import Study


def rehearse(study: Study, folder: StudyFolder, keys: Collection[str], capacity: Capacity) -> None:
    """Raise what the stages with these keys would. Stages with one key are tried once."""
    waiting = set(keys)

    def is_due(key: str) -> bool:
        due = key in waiting
        waiting.discard(key)
        return due

    with within("cosmology"):
        _ = study.cosmology.lss_diameter
    for name in study.datasets:
        if is_due(workflow.dataset_stage(study, folder, name).key):
            with within(f"datasets.{name}"):
                _rehearse_dataset(study, name)
    rotations = {stage.output: stage.key for stage in workflow.rotation_stages(study, folder)}
    for name, experiment in study.experiments.items():
        models = [m for m in experiment.models if is_due(workflow.model_stage(study, folder, name, m).key)]
        rotates = experiment.rotation != "none" and is_due(
            rotations[folder.path / workflow.rotation_name(experiment)]
        )
        with within(f"experiments.{name}"):
            if models or rotates:
                dataset = study.datasets[experiment.dataset]
                aligned = views.simulated(study, experiment.dataset, experiment.counts(dataset))
                skies = views.viewed(aligned, experiment, dataset.seed)
            for model in models:
                with within(f"models.{model}"):
                    _rehearse_model(skies, experiment, model, capacity)
            if experiment.bayes_limit and is_due(workflow.limit_stage(study, folder, name).key):
                with within("bayes_limit"):
                    _rehearse_limit(study, experiment, experiment.bayes_limit.lmax)


def _rehearse_dataset(study: Study, name: str) -> None:
    views.simulated(study, name)
    for label, count in study.datasets[name].counts.items():
        recipe = views.recipe(study, name, label)
        if recipe.method == "cholesky":
            with within(f"classes.{label}"):
                for manifold in recipe.manifolds[:count]:
                    require_affordable(manifold, recipe.cosmology, recipe.lmax, recipe.fields)


def _rehearse_model(skies: xr.Dataset, experiment: Experiment, model: str, capacity: Capacity) -> None:
    options = check_options(experiment.models[model]["kind"], **experiment.train_options(model))
    job = prepare(skies, options)
    require_trainable(job, options.backend, has_cluster=capacity.is_cluster)
    if options.own and options.kind == SCIKIT:
        as_bytes(options.own.model)
    if KINDS[options.kind].validates and capacity.is_here and not capacity.gpu:
        require_keras()
    if options.settings.get("weights") and importlib.util.find_spec("keras"):
        require_weights(job.design)


def _rehearse_limit(study: Study, experiment: Experiment, lmax: int) -> None:
    dataset = study.datasets[experiment.dataset]
    one_sky = views.simulated(study, experiment.dataset, {experiment.classes[0]: 1})
    manifolds = [member for label in experiment.classes for member in dataset.classes[label].manifolds]
    known = experiment.rotation != "random"
    likelihood_for(
        limit.as_seen(one_sky, experiment, lmax, dataset.seed),
        manifolds,
        study.cosmology,
        orientation_known=known,
    )
