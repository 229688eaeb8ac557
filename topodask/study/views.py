"""The lazy skies that a study's datasets and experiments stand for, and what determines them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import TopodaskError
from ..skies import schema
from ..skies.instrument.observe import observe
from ..skies.recipes import Recipe, make_recipe
from ..skies.rotate import rotate
from ..skies.simulate import simulate
from ..skies.store.store import open_dataset
from .experiment_spec import Experiment
from .folder import StudyFolder
from .spec import Study


def simulated(study: Study, name: str, counts: dict[str, int] | None = None) -> xr.Dataset:
    """A dataset, or the first skies of some of its classes, as the generators make them."""
    dataset = study.datasets[name]
    counts = counts or dataset.counts
    classes = [(label, dataset.classes[label]) for label in counts]
    return simulate(
        {label: sky_class.manifolds for label, sky_class in classes},
        n=counts,
        lmax=dataset.lmax,
        seed=dataset.seed,
        cosmology=study.cosmology,
        fields=dataset.fields,
        method={label: sky_class.method for label, sky_class in classes},
        power_fraction={label: sky_class.power_fraction for label, sky_class in classes},
    )


def recipe(study: Study, name: str, label: str) -> Recipe:
    """How one class of a dataset is made."""
    dataset = study.datasets[name]
    sky_class = dataset.classes[label]
    return make_recipe(
        sky_class.manifolds,
        lmax=dataset.lmax,
        cosmology=study.cosmology,
        fields=dataset.fields,
        method=sky_class.method,
        power_fraction=sky_class.power_fraction,
    )


def stored(study: Study, folder: StudyFolder, name: str, counts: dict[str, int]) -> xr.Dataset:
    """The same skies as `simulated`, read from a folder that may hold more, and in another order."""
    skies = open_dataset(folder.dataset_path(name))
    rows = pd.Index(skies["parent"].values).get_indexer(simulated(study, name, counts)["parent"].values)
    if (rows < 0).any():
        raise TopodaskError(f"{folder.dataset_path(name)} was changed during the run; run the study again")
    by_class = np.split(rows, np.cumsum(list(counts.values()))[:-1])
    return schema.join([skies.isel(sample=_as_slice(chosen)) for chosen in by_class])


def _as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """A slice keeps the shards as the chunks."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def turned(skies: xr.Dataset, experiment: Experiment, seed: int) -> xr.Dataset:
    """The skies under an experiment's rotation."""
    if isinstance(experiment.rotation, list):
        psi, theta, phi = experiment.rotation
        return rotate(skies, angles=(psi, theta, phi))
    return rotate(skies, copies=experiment.copies, seed=seed) if experiment.rotation == "random" else skies


def seen(
    study: Study, folder: StudyFolder, experiment: Experiment, name: str, counts: dict[str, int]
) -> xr.Dataset:
    """Skies of the dataset `name` as the experiment's models see them."""
    return viewed(stored(study, folder, name, counts), experiment, study.datasets[name].seed)


def viewed(skies: xr.Dataset, experiment: Experiment, seed: int) -> xr.Dataset:
    """Skies cut to an experiment's ℓmax, rotated, and passed through its instrument."""
    skies = turned(schema.truncate(skies, experiment.lmax), experiment, seed)
    if experiment.response is None:
        return skies
    return observe(skies, experiment.response, seed=seed)


def identity(study: Study, name: str, counts: dict[str, int]) -> dict[str, Any]:
    """Everything that determines `stored(study, folder, name, counts)`, for a stage's key."""
    dataset = study.datasets[name]
    return {
        "cosmology": study.cosmology.to_dict(),
        **dataset.model_dump(include={"lmax", "fields", "seed"}),
        "classes": [
            [label, dataset.classes[label].model_dump(mode="json") | {"n": n}] for label, n in counts.items()
        ],
    }


def identity_seen(study: Study, experiment: Experiment, name: str, counts: dict[str, int]) -> list[Any]:
    """Everything that determines `seen` for the same arguments."""
    view = experiment.model_dump(include={"lmax", "rotation", "copies"})
    instrument = {"instrument": experiment.response.to_dict()} if experiment.response else {}
    return [identity(study, name, counts), view | instrument]


def leaks(study: Study, experiment: Experiment) -> list[str]:
    """The ways in which an experiment lets a model score without learning topology."""
    classes = [study.datasets[experiment.dataset].classes[label] for label in experiment.classes]
    found = {
        "a power cutoff": any(sky_class.power_fraction is not None for sky_class in classes),
        "a split by row": experiment.split == "row",
    }
    return [leak for leak, is_open in found.items() if is_open]
