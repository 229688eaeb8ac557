"""The study file: datasets of skies, and experiments that train models on them.

The classes here check the file and hold its resolved form, with sweeps written out and defaults filled in.
Dumping a `Study` gives a file that reads back to the same study.
"""

import difflib
from itertools import chain
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    InstanceOf,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from ..errors import InputError, one_of, real_number, whole_number
from ..physics.cosmology import Cosmology
from ..physics.harmonics import FIELDS
from ..physics.manifolds import Manifold
from ..physics.priors import draw_manifolds, is_prior
from ..skies.keys import key_of
from .fields import Count, Fraction, Lmax, Name, Section, Seed, beside_study, choice, member, within
from .sweeps import expand
from .training.kinds import check_options

_AS_DICT = PlainSerializer(lambda value: value.to_dict())


def _cosmology(value: Any, info: ValidationInfo) -> Cosmology:
    if isinstance(value, Cosmology):
        return value
    if not isinstance(value, str | dict):
        raise InputError(f"cosmology must be parameters or the path of a CAMB .ini file, not {value!r}")
    given = {"ini": value} if isinstance(value, str) else dict(value)
    if isinstance(given.get("primordial"), str):
        given["primordial"] = beside_study(given["primordial"], info)
    if "ini" not in given:
        return Cosmology.from_dict(given)
    from_file = Cosmology.from_ini(beside_study(str(given.pop("ini")), info))
    # A table replaces the file's power law, as any other parameter replaces the file's value.
    return Cosmology.from_dict(
        (from_file.expansion if "primordial" in given else from_file.to_dict()) | given
    )


class SkyClass(Section):
    """One class of a dataset: a manifold, or a finite list of them."""

    manifolds: list[Annotated[InstanceOf[Manifold], _AS_DICT]]
    n: Count | None = None
    method: Annotated[str, choice("auto", "cholesky", "modes")] = "auto"
    power_fraction: Fraction | None = None


def _classes(given: Any, info: ValidationInfo) -> Any:
    """The classes with their manifolds built, or drawn from their priors."""
    if not isinstance(classes := expand(given), dict):
        return classes
    for name, body in classes.items():
        with within(name):
            body = _listing_manifolds(body)
            if not isinstance(entries := body["manifolds"], list) or not entries:
                raise InputError(f"manifolds must be a list of at least one, not {entries!r}")
            seeds = [key_of([info.data.get("seed"), name, place]) for place in range(len(entries))]
            classes[name] = body | {"manifolds": list(chain.from_iterable(map(_manifolds, entries, seeds)))}
    return classes


def _listing_manifolds(given: Any) -> dict[str, Any]:
    """The long form of `E18`, of a list, or of `{manifold: E1, L: 0.5, n: 100}`."""
    if not isinstance(given, dict):
        return {"manifolds": given if isinstance(given, list) else [given]}
    if "manifolds" in given:
        return given
    keys = ["manifold", "n", "method", "power_fraction"]
    own = {str(key).lower(): value for key, value in given.items() if str(key).lower() in keys}
    parameters = {str(key): value for key, value in given.items() if str(key).lower() not in keys}
    for key in parameters:
        if difflib.get_close_matches(key, keys, cutoff=0.75):  # or else the manifold will suggest its own
            one_of("key", key, keys)
    if "manifold" not in own and "generators" not in parameters:
        raise InputError("a class needs its manifold, as in {manifold: E1, L: 0.5}")
    name = {"name": own.pop("manifold")} if "manifold" in own else {}
    return own | {"manifolds": [parameters | name]}


def _manifolds(entry: Any, seed: int) -> list[Manifold]:
    if isinstance(entry, Manifold):
        return [entry]
    entry = entry if isinstance(entry, dict) else {"name": entry}
    return draw_manifolds(entry, seed=seed) if is_prior(entry) else [Manifold.from_dict(entry)]


class Dataset(Section):
    """Aligned skies, simulated once and stored."""

    lmax: Lmax
    n: Count | None = None
    fields: Annotated[str, choice(*FIELDS)] = "T"
    seed: Seed
    classes: Annotated[dict[str, SkyClass], BeforeValidator(_classes)]

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if not self.classes:
            raise InputError("classes is empty")
        for name, sky_class in self.classes.items():
            sky_class.n = sky_class.n or self.n
            if sky_class.n is None:
                raise InputError(f"n, the number of skies a class, is missing for {name!r}")
        return self

    @property
    def counts(self) -> dict[str, int]:
        """The number of skies of each class."""
        return {name: sky_class.n or 0 for name, sky_class in self.classes.items()}


def _rotation(value: Any) -> str | list[float]:
    if isinstance(value, list | tuple) and len(value) == 3:
        return [real_number("rotation", angle) for angle in value]
    if not isinstance(value, str):
        raise InputError(f"rotation must be none, random or [psi, theta, phi] in radians, not {value!r}")
    return one_of("rotation", value, ["none", "random"])


def _models(given: Any) -> Any:
    """Each model's options for `train`. Its kind is its name unless it says otherwise."""
    if isinstance(given, str | list):
        given = {str(name): {} for name in ([given] if isinstance(given, str) else given)}
    if not isinstance(given, dict):
        return given
    models = {}
    for name, options in given.items():
        if not isinstance(options := options or {}, dict):
            raise InputError(f"{name}: expected settings such as {{n_estimators: 200}}, not {options!r}")
        models[name] = options if "kind" in (options.get("sweep") or {}) else {"kind": name} | options
    return expand(models)


class BayesLimit(Section):
    """How the exact likelihood's accuracy is measured: on up to `n` skies a class, to `lmax`."""

    n: Count = 1000
    lmax: Lmax = 0


def _switch(given: Any) -> Any:
    """`true` stands for a section with its defaults."""
    return {} if given is True else None if given is False else given


class Experiment(Section):
    """One view of a dataset, and the models trained on it. Empty defaults come from the dataset."""

    dataset: Name = ""
    classes: list[Name] = Field([])
    n: Count | None = None
    lmax: Lmax = 0
    rotation: Annotated[str | list[float], PlainValidator(_rotation)] = "none"
    copies: Count = 1
    save: bool = False
    split: Annotated[str, choice("parent", "manifold", "row")] = "parent"
    models: Annotated[dict[str, dict[str, Any]], BeforeValidator(_models)] = Field({})
    bayes_limit: Annotated[BayesLimit | None, BeforeValidator(_switch)] = None
    test: Name | None = None
    baseline: Name | None = None
    swept: dict[str, Any] | None = None

    def train_options(self, model: str) -> dict[str, Any]:
        """The keyword arguments of `train` for one model."""
        return {key: value for key, value in self.models[model].items() if key != "kind"} | {
            "split": self.split
        }

    def counts(self, dataset: Dataset) -> dict[str, int]:
        """The number of parents of each class that the experiment uses."""
        return {name: self.n or dataset.counts[name] for name in self.classes}

    def resolve(self, datasets: dict[str, Dataset], seed: int) -> None:
        """Fill in the defaults that come from the dataset, and check the rest against it."""
        if not self.dataset and len(datasets) > 1:
            raise InputError(f"dataset is missing; allowed: {', '.join(datasets)}")
        self.dataset = member("dataset", self.dataset or next(iter(datasets)), datasets)
        dataset = datasets[self.dataset]
        self.classes = [member("classes", name, dataset.classes) for name in self.classes or dataset.classes]
        if len(set(self.classes)) < len(self.classes):
            raise InputError(f"classes: {max(self.classes, key=self.classes.count)!r} is given twice")
        if self.n is not None:
            whole_number("n", self.n, 1, min(dataset.counts[name] for name in self.classes))
        self.lmax = whole_number("lmax", self.lmax or dataset.lmax, 2, dataset.lmax)
        if self.copies > 1 and self.rotation != "random":
            raise InputError("copies above 1 needs rotation: random")
        if (self.models or self.bayes_limit) and len(self.classes) < 2:
            raise InputError("classes: telling them apart needs at least two")
        if limit := self.bayes_limit:
            limit.lmax = whole_number("bayes_limit.lmax", limit.lmax or self.lmax, 2, self.lmax)
        if self.test is not None:
            self.test = member("test", self.test, datasets)
            with within("test"):
                self._check_test(dataset, datasets[self.test])
        for name in self.models:
            with within(f"models.{name}"):
                self._resolve_model(name, seed)

    def _check_test(self, trained: Dataset, test: Dataset) -> None:
        if missing := [name for name in self.classes if name not in test.classes]:
            raise InputError(f"{self.test!r} has no class {missing[0]!r}")
        if test.seed == trained.seed:
            raise InputError(f"{self.test!r} needs a seed of its own, or it may repeat the training skies")
        if test.fields != trained.fields or test.lmax < self.lmax:
            raise InputError(
                f"{self.test!r} must have fields {trained.fields} and lmax of at least {self.lmax}"
            )

    def _resolve_model(self, name: str, seed: int) -> None:
        given = {"seed": seed} | {key: value for key, value in self.models[name].items() if value is not None}
        if "split" in given:
            raise InputError("split belongs to the experiment")
        if "checkpoint" in given:
            raise InputError("checkpoint cannot be set; a study keeps checkpoints in its own folder")
        checked = check_options(given.pop("kind", None), split=self.split, **given)
        whole_number("lmax", checked.lmax or self.lmax, 2, self.lmax)
        # Only what was given is kept, so that a setting added by a later version retrains nothing.
        values = checked._asdict() | checked.settings
        self.models[name] = {key: values[one_of("key", key, values)] for key in ["kind", *given]}


class Published(Section):
    """A published accuracy, which the report sets beside the measured one."""

    accuracy: Fraction
    training: Fraction | None = None
    source: Name


def _datasets(given: Any, info: ValidationInfo) -> Any:
    """A dataset takes the study's seed unless it has its own."""
    if not isinstance(datasets := expand(given), dict):
        return datasets
    inherited = {"seed": info.data.get("seed")}
    return {name: inherited | body if isinstance(body, dict) else body for name, body in datasets.items()}


def _experiments(given: Any) -> Any:
    return expand(given, record=True)


class Study(Section):
    """A whole study."""

    name: Name = "study"
    description: str = ""
    seed: Seed
    cosmology: Annotated[Cosmology, PlainValidator(_cosmology), _AS_DICT] = Cosmology()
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
