"""The lazy skies that a study's datasets and experiments stand for, and what determines them."""

from typing import Any

import numpy as np
import xarray as xr

from ..skies import schema
from ..skies.rotate import rotate
from ..skies.simulate import simulate
from ..skies.store import open_dataset
from .folder import StudyFolder
from .spec import Experiment, Study


def simulated(study: Study, name: str) -> xr.Dataset:
    """A dataset as its generators make it."""
    dataset = study.datasets[name]
    classes = dataset.classes.items()
    return simulate(
        {label: sky_class.manifolds for label, sky_class in classes},
        n=dataset.counts,
        lmax=dataset.lmax,
        seed=dataset.seed,
        cosmology=study.cosmology,
        fields=dataset.fields,
        method={label: sky_class.method for label, sky_class in classes},
        power_fraction={label: sky_class.power_fraction for label, sky_class in classes},
    )


def stored(folder: StudyFolder, name: str, counts: dict[str, int]) -> xr.Dataset:
    """The first skies of some classes of a saved dataset, which may hold more from an earlier run."""
    skies = open_dataset(folder.dataset_path(name))
    labels, codes = schema.classes_of(skies)
    rows = [np.flatnonzero(codes == labels.index(label))[:count] for label, count in counts.items()]
    return schema.join([skies.isel(sample=_as_slice(chosen)) for chosen in rows])


def _as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """A slice keeps the shards as the chunks."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows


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
    skies = schema.truncate(stored(folder, name, counts), experiment.lmax)
    return turned(skies, experiment, study.datasets[name].seed)


def identity(study: Study, name: str, counts: dict[str, int]) -> dict[str, Any]:
    """Everything that determines `stored(folder, name, counts)`, for a stage's key."""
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
    return [identity(study, name, counts), experiment.model_dump(include={"lmax", "rotation", "copies"})]


def leaks(study: Study, experiment: Experiment) -> list[str]:
    """The ways in which an experiment lets a model score without learning topology."""
    classes = [study.datasets[experiment.dataset].classes[label] for label in experiment.classes]
    found = {
        "a power cutoff": any(sky_class.power_fraction is not None for sky_class in classes),
        "a split by row": experiment.split == "row",
    }
    return [leak for leak, is_open in found.items() if is_open]
