"""Meeting every refusal of a study's stages before any work.

The stages' own functions are called on lazy skies, and nothing is computed from those.
"""

import importlib.util
from collections.abc import Collection
from typing import NamedTuple

import xarray as xr

from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..geometry.manifolds import Manifold
from ..inference.evidence import evidence
from ..learn.networks.network import require_keras
from ..learn.networks.weights import require_weights
from ..learn.training.checks import require_trainable
from ..learn.training.kinds import KINDS, check_options
from ..learn.training.train import prepare
from ..skies.recipes import choose_method
from ..theory.covariance import ewald_splits
from . import views, workflow
from .experiment_spec import Experiment
from .folder import StudyFolder
from .sections import within
from .spec import Study

# The nearest clone, in L_LSS, below which a covariance may be out of reach. Above it CAMB need not be run.
_NARROW = 0.05


class Workers(NamedTuple):
    """What the refusals depend on, of where a study is to run."""

    are_a_cluster: bool
    train_networks_here: bool


def rehearse(study: Study, folder: StudyFolder, keys: Collection[str], workers: Workers) -> None:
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
                skies = _seen(study, experiment)
            for model in models:
                with within(f"models.{model}"):
                    _rehearse_model(skies, experiment, model, workers)
            if experiment.bayes_limit and is_due(workflow.limit_stage(study, folder, name).key):
                with within("bayes_limit"):
                    _rehearse_limit(study, experiment, experiment.bayes_limit.lmax)


def _rehearse_dataset(study: Study, name: str) -> None:
    views.simulated(study, name)
    dataset = study.datasets[name]
    for label, sky_class in dataset.classes.items():
        wishes = sky_class.model_dump(include={"method", "power_fraction"})
        if choose_method(sky_class.manifolds, lmax=dataset.lmax, **wishes) == "cholesky":
            with within(f"classes.{label}"):
                for manifold in sky_class.manifolds[: sky_class.n]:
                    _require_exact_covariance(manifold, study.cosmology, dataset.lmax, dataset.fields)


def _require_exact_covariance(manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str) -> None:
    group = manifold.group(cosmology)
    if group.nearest_clone() < _NARROW * cosmology.lss_diameter:
        ewald_splits(group, transfer_functions(cosmology, lmax, fields), cosmology.horizon_diameter)


def _seen(study: Study, experiment: Experiment) -> xr.Dataset:
    """`views.seen`, from the generators in place of the folder."""
    dataset = study.datasets[experiment.dataset]
    skies = views.simulated(study, experiment.dataset, experiment.counts(dataset))
    return views.viewed(skies, experiment, dataset.seed)


def _rehearse_model(skies: xr.Dataset, experiment: Experiment, model: str, workers: Workers) -> None:
    options = check_options(experiment.models[model]["kind"], **experiment.train_options(model))
    job = prepare(skies, options)
    require_trainable(job, options.backend, has_cluster=workers.are_a_cluster)
    if KINDS[options.kind].validates and workers.train_networks_here:
        require_keras()
    if options.settings.get("weights") and importlib.util.find_spec("keras"):
        require_weights(job.design)


def _rehearse_limit(study: Study, experiment: Experiment, lmax: int) -> None:
    dataset = study.datasets[experiment.dataset]
    one_sky = views.simulated(study, experiment.dataset, {experiment.classes[0]: 1})
    classes = {label: dataset.classes[label].manifolds for label in experiment.classes}
    orientation = "unknown" if experiment.rotation == "random" else "known"
    evidence(one_sky, classes, orientation=orientation, lmax=lmax, check_fit=False)
