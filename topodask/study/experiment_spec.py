"""An experiment of the study file."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
)

from ..errors import InputError, brief, one_of, real_number, whole_number
from ..inference.so3.orientations import MAX_ORIENTATION_LMAX
from ..learn.training.kinds import check_names, check_options, resolved
from ..learn.training.own import is_own
from ..sections import Count, Section, Size, choice, within
from ..theory.covariance import MAX_COVARIANCE_LMAX
from .dataset_spec import Dataset
from .sweeps import expand
from .values import Lmax, Name, StudyPath, beside_study, member

if TYPE_CHECKING:
    from ..skies.instrument.response import Response


def _rotation(value: Any) -> str | list[float]:
    if isinstance(value, list | tuple) and len(value) == 3:
        return [real_number("rotation", angle) for angle in value]
    if not isinstance(value, str):
        raise InputError(f"rotation must be none, random or [psi, theta, phi] in radians, not {brief(value)}")
    return one_of("rotation", value, ["none", "random"])


def model_entries(given: Any) -> dict[str, dict[str, Any]]:
    """Each model's options for `train`, with sweeps written out. Its kind is its name unless it has one."""
    if isinstance(given, str | list):
        given = dict.fromkeys(map(str, [given] if isinstance(given, str) else given))
    if not isinstance(given, dict):
        raise InputError(f"expected a list of kinds, or names with their settings, not {brief(given)}")
    models = {}
    for name, options in given.items():
        if not isinstance(options := {} if options is None else options, dict):
            raise InputError(f"{name}: expected settings such as {{n_estimators: 200}}, not {brief(options)}")
        sweeps_kind = isinstance(options.get("sweep"), dict) and "kind" in options["sweep"]
        models[name] = options if sweeps_kind else {"kind": name} | options
    return expand(models)


def _models(given: Any, info: ValidationInfo) -> Any:
    models = model_entries(given)
    for options in models.values():
        for key, value in options.items():
            if str(key).lower() == "weights" and isinstance(value, str):
                options[key] = beside_study(value, info)
        if isinstance(kind := options.get("kind"), str) and ":" in kind:
            place, _, name = kind.rpartition(":")
            file = beside_study(place.removesuffix(".py") + ".py", info)
            if place.endswith(".py") or Path(file).is_file():
                options["kind"] = f"{file}:{name}"
    return models


class InstrumentSection(Section):
    """The arguments of `Instrument`."""

    mask: StudyPath | None = None
    mask_column: str | int | None = None
    mask_nested: bool | None = None
    polarization_mask: StudyPath | None = None
    polarization_mask_column: str | int | None = None
    fwhm_arcmin: Size = 0.0
    beam: StudyPath | None = None
    noise_uk_arcmin: Size = 0.0
    noise_spectrum: StudyPath | None = None
    noise_variance: StudyPath | None = None
    nside: Count | None = None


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
    instrument: InstrumentSection | None = None
    split: Annotated[str, choice("parent", "manifold", "row")] = "parent"
    models: Annotated[dict[str, dict[str, Any]], BeforeValidator(_models)] = Field({})
    bayes_limit: Annotated[BayesLimit | None, BeforeValidator(_switch)] = None
    test: Name | None = None
    baseline: Name | None = None
    swept: dict[str, Any] | None = None
    _fields: str = "T"  # the dataset's

    @functools.cached_property
    def response(self) -> Response | None:
        """The instrument worked out for the experiment's ℓmax."""
        return self.response_to(self.lmax)

    def response_to(self, lmax: int) -> Response | None:
        if self.instrument is None:
            return None
        from ..skies.instrument.instrument import Instrument

        return Instrument(**self.instrument.model_dump(exclude_defaults=True)).response(lmax, self._fields)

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
            most = min(self.lmax, MAX_ORIENTATION_LMAX if self.rotation == "random" else MAX_COVARIANCE_LMAX)
            limit.lmax = whole_number("bayes_limit.lmax", limit.lmax or most, 2, most)
        self._fields = dataset.fields
        with within("instrument"):
            if self.response is not None:
                self.response.check(dataset.fields)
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
        given: dict[str, Any] = {"seed": seed}
        # An empty value means the default, but its key must be known all the same.
        kind = self.models[name].get("kind")
        check_names(
            resolved(kind, self.models[name].get("arguments"))[0],
            [key for key in self.models[name] if key != "kind"],
        )
        given |= {key: value for key, value in self.models[name].items() if value is not None}
        if "split" in given:
            raise InputError("split belongs to the experiment")
        if "checkpoint" in given:
            raise InputError("checkpoint cannot be set; a study keeps checkpoints in its own folder")
        checked = check_options(given.pop("kind", None), split=self.split, **given)
        whole_number("lmax", checked.lmax or self.lmax, 2, self.lmax)
        # Only what was given is kept, so that a setting added by a later version retrains nothing.
        values = checked._asdict() | checked.settings
        values |= {"kind": kind, "arguments": given.get("arguments")} if is_own(kind) else {}
        self.models[name] = {key: values[one_of("key", key, values)] for key in ["kind", *given]}
