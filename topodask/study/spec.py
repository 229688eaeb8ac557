"""The study file: datasets of skies, and experiments that train models on them.

The classes here check the file and hold its resolved form, with sweeps written out and defaults filled in.
Dumping a `Study` gives a file that reads back to the same study.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from ..cosmology.parameters import Cosmology
from ..errors import InputError, brief
from ..sections import Count, Section, within
from .dataset_spec import Dataset, count_manifolds
from .experiment_spec import Experiment, model_entries
from .sweeps import expand, require_total
from .values import AS_DICT, Fraction, Name, Seed, beside_study, member, with_defaults


def _cosmology(value: Any, info: ValidationInfo) -> Cosmology:
    if isinstance(value, Cosmology):
        return value
    if not isinstance(value, str | dict):
        raise InputError(f"cosmology must be parameters or the path of a CAMB .ini file, not {brief(value)}")
    given = {"ini": value} if isinstance(value, str) else dict(value)
    for key in [key for key in given if str(key).lower() in ("ini", "primordial")]:
        given[key.lower()] = given.pop(key)
    if isinstance(given.get("primordial"), str):
        given["primordial"] = beside_study(given["primordial"], info)
    if "ini" not in given:
        return Cosmology.from_dict(given)
    from_file = Cosmology.from_ini(beside_study(str(given.pop("ini")), info))
    # A table replaces the file's power law, as any other parameter replaces the file's value.
    return Cosmology.from_dict(
        (from_file.expansion if "primordial" in given else from_file.to_dict()) | given
    )


class Published(Section):
    """A published accuracy, which the report sets beside the measured one."""

    accuracy: Fraction
    training: Fraction | None = None
    source: Name


def _datasets(given: Any, info: ValidationInfo) -> Any:
    """A dataset takes the study's seed unless it has its own."""
    if not isinstance(datasets := expand(given), dict):
        return datasets
    _require_total("manifolds", datasets, "classes", count_manifolds)
    return {
        name: with_defaults(body, seed=info.data.get("seed")) if isinstance(body, dict) else body
        for name, body in datasets.items()
    }


def _experiments(given: Any) -> Any:
    if isinstance(experiments := expand(given, record=True), dict):
        _require_total("models", experiments, "models", lambda models: [len(model_entries(models))])
    return experiments


def _require_total(
    things: str, sections: dict[str, Any], key: str, count: Callable[[Any], Iterable[int]]
) -> None:
    """Add up what all the sections hold under `key`, before the slow work of building any of it."""
    total = 0
    for name, section in sections.items():
        for typed, value in section.items() if isinstance(section, dict) else ():
            if str(typed).lower() == key and value is not None:
                with within(f"{name}.{key}"):
                    for number in count(value):
                        total += number
                        require_total(things, total)


class Study(Section):
    """A whole study."""

    name: Name = "study"
    description: Name = ""
    seed: Seed
    cosmology: Annotated[Cosmology, PlainValidator(_cosmology), AS_DICT] = Cosmology()
    side_by_side: Count = 4
    datasets: Annotated[dict[str, Dataset], BeforeValidator(_datasets)]
    experiments: Annotated[dict[str, Experiment], BeforeValidator(_experiments)] = Field({})
    published: dict[str, dict[str, Published]] = Field({})

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if not self.datasets:
            raise InputError("datasets is empty")
        for name, experiment in self.experiments.items():
            with within(f"experiments.{name}"):
                experiment.resolve(self.datasets, self.seed)
                if experiment.baseline is not None:
                    experiment.baseline = member("baseline", experiment.baseline, self.experiments)
        with within("published"):
            published = {
                member("experiment", name, self.experiments): v for name, v in self.published.items()
            }
            self.published = {
                name: {member(name, model, self.experiments[name].models): v for model, v in models.items()}
                for name, models in published.items()
            }
        return self
