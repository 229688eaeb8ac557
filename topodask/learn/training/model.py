"""A trained model, with what it must remember of its skies to be used safely."""

import dataclasses
import functools
import html
import os
from collections.abc import Iterable
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from ...aliases import Arrays, Floats, Integers, Record
from ...errors import InputError
from ...inference.fit import checked_alm
from ...resources import own_capacity
from ...skies import schema
from ...skies.instrument.observe import require_response
from ...skies.instrument.response import Response
from ...sphere.harmonics import LMIN, healpy_lm, ordering_index
from ..classifier import SCANS_A_TASK, Classifier, Design
from ..scores import Scores
from . import model_file
from .domain import Domain, allowed
from .kinds import KINDS, load
from .rows import coefficients
from .workers import compute_with_model, reporting_lost_workers

_NODE_BYTES = 64  # in a tree of scikit-learn, beside its value for each class
_PARENTS = ("seen_parents", "test_parents")
_SCORES = ("scores", "training_scores")


def probabilities(classifier: Classifier, alm: da.Array) -> Floats:
    """(n, class) for lazy skies (n, field, lm), block by block on the workers."""
    if classifier.design.scans:
        alm = alm.rechunk({0: SCANS_A_TASK})
    found = da.blockwise(
        Classifier.predict_proba,
        "nc",
        *(dask.delayed(classifier, traverse=False), None),  # so a worker receives and builds it once
        *(alm, "nfl"),
        new_axes={"c": classifier.design.n_classes},
        concatenate=True,
        token="predict",
        meta=np.empty((0, 0)),
    )
    return compute_with_model(found)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """A classifier of skies, as `train` and `load_model` return it.

    Attributes
    ----------
    kind, backend, split
        As given to `train`.
    classes
        The names of the classes, in the order of the probabilities.
    scores, training_scores
        The `Scores` on its held-out parents, and on a sample of its training skies.
    history
        A network's loss and accuracies by epoch.
    notes
        What its user should know of how it was trained.

    Examples
    --------
    >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
    >>> model = td.train(skies, "forest", n_estimators=10)
    >>> model.classes
    ('torus', 'cover')
    """

    kind: str
    backend: str
    split: str
    classes: tuple[str, ...]
    stored_lmax: int  # of the skies that it was trained on, of which it reads up to `lmax`
    instrument: dict[str, Any] | None
    training_rows: int
    training_parents: int
    history: dict[str, list[float]]  # a network's loss and accuracies by epoch
    notes: list[str]
    scores: Scores  # on its held-out parents
    training_scores: Scores  # on a sample of its training skies
    classifier: Classifier
    domain: Domain
    seen_parents: Integers  # of training and validation
    test_parents: Integers

    @property
    def estimator(self) -> Any:
        """The scikit-learn, XGBoost or Keras object."""
        if (forks := self.classifier.arrays.get("fork_count")) is not None:
            nbytes = 2 * int(forks.sum()) * (_NODE_BYTES + 8 * len(self.classes))
            own_capacity().require("scikit-learn's form of this forest", nbytes, "predictions do not need it")
        return self.classifier.estimator

    @property
    def lmax(self) -> int:
        return self.classifier.design.lmax

    @property
    def fields(self) -> str:
        return self.classifier.design.fields

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.classifier.design.settings)

    @property
    def leaky(self) -> bool:
        """Whether copies of its test skies were among its training skies."""
        return self.scores.leaky

    @functools.cached_property
    def importance(self) -> xr.Dataset:
        """What the model attends to, as shares that sum to 1.

        `coefficient(field, part, lm)` is by `ell` and `m`, in (ℓ, m) order. `other(feature)` is the rest,
        such as ‖a‖². It is the fall in impurity for a forest, the gain for XGBoost, and a network's saliency.
        """
        found = self.classifier.importance()
        shares = xr.Dataset(
            {"other": ("feature", list(found.other.values()))}, {"feature": list(found.other)}
        )
        if found.coefficients is None:
            return shares
        index, (ell, m) = ordering_index(self.lmax, "lm", lmin=LMIN), healpy_lm(self.lmax)
        return shares.assign(
            coefficient=(("field", "part", "lm"), found.coefficients[..., index])
        ).assign_coords(
            field=list(self.fields), part=["re", "im"], ell=("lm", ell[index]), m=("lm", m[index])
        )

    def predict_proba(self, skies: xr.Dataset, *, allow: str | Iterable[str] = ()) -> xr.DataArray:
        """The probability of each class for each sky.

        Parameters
        ----------
        skies
            A dataset with `alm(sample, [field,] lm)` in µK. Their ℓmax, fields and instrument must be the
            model's.
        allow
            Skies are refused if they have another "cosmology" than the training skies, another "orientation"
            than aligned training skies, or a "spectrum" that no class has. Name any of the three to test the
            model on such skies.

        Returns
        -------
        xarray.DataArray
            (sample, class).

        Examples
        --------
        >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
        >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
        >>> model = td.train(skies, "forest", n_estimators=10)
        >>> model.predict_proba(td.simulate(classes, n=3, lmax=6, seed=2)).shape
        (6, 2)
        """
        skies, waived = self.accepted(skies), allowed(allow)
        self.domain.require(skies, waived)
        alm = coefficients(skies, self.lmax)
        if "spectrum" not in waived and (test := self.domain.fit_test(skies, self.lmax)):
            alm = checked_alm(alm, test)
        with reporting_lost_workers(f"predicting with {self.kind}"):
            found = probabilities(self.classifier, alm)
        coords = schema.sample_coordinates(skies)
        return xr.DataArray(
            found, {**coords, "class": list(self.classes)}, ("sample", "class"), "probability"
        )

    def predict(self, skies: xr.Dataset, *, allow: str | Iterable[str] = ()) -> xr.DataArray:
        """The most probable class of each sky.

        Parameters
        ----------
        skies, allow
            As in `predict_proba`.

        Returns
        -------
        xarray.DataArray
            The classes' names, over sample.

        Examples
        --------
        >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
        >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
        >>> model = td.train(skies, "forest", n_estimators=10)
        >>> model.predict(td.simulate(classes, n=1, lmax=6, seed=2)).values.tolist()
        ['torus', 'cover']
        """
        best = self.predict_proba(skies, allow=allow).argmax("class")
        return best.copy(data=np.array(self.classes)[best.values]).rename("prediction")  # type: ignore[union-attr]

    def held_out(self, skies: xr.Dataset) -> xr.Dataset:
        """The skies whose parents the model set aside for testing.

        Parameters
        ----------
        skies
            The training dataset, or rotations of it.

        Returns
        -------
        xarray.Dataset
            Those of `skies`.

        Examples
        --------
        >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
        >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
        >>> model = td.train(skies, "forest", n_estimators=10)
        >>> model.held_out(skies).sizes["sample"]
        20
        """
        if self.leaky:
            raise InputError(
                "this model was split by row, so it held no parents out; evaluate it on new skies"
            )
        skies = schema.validate(skies)
        (rows,) = np.nonzero(np.isin(skies["parent"].values, self.test_parents))
        if not len(rows):
            raise InputError("none of these skies is among those that the model held out")
        return skies.isel(sample=rows)

    def accepted(self, skies: xr.Dataset) -> xr.Dataset:
        """The skies, unless their ℓmax, fields or instrument are not the model's."""
        skies = schema.validate(skies)
        if (lmax := schema.lmax_of(skies)) not in (self.lmax, self.stored_lmax):
            allowed = " or ".join(map(str, sorted({self.lmax, self.stored_lmax})))
            raise InputError(f"lmax: the model takes skies with lmax {allowed}, and these have {lmax}")
        if (fields := schema.fields_of(skies)) != self.fields:
            raise InputError(
                f"fields: the model takes skies with fields {self.fields}, and these have {fields}"
            )
        require_response(skies, Response.from_dict(self.instrument) if self.instrument else None)
        return skies

    def _record(self) -> dict[str, Any]:
        plain = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        plain |= {name: plain[name].to_dict() for name in _SCORES} | {"classes": list(self.classes)}
        return {
            name: value for name, value in plain.items() if name not in (*_PARENTS, "classifier", "domain")
        }

    def to_dict(self) -> dict[str, Any]:
        """All that a report needs, as plain JSON."""
        shares: dict[str, Any] = {name: [] for name in ("ell", "m", "part", "field", "value")}
        if "coefficient" in self.importance:
            table = self.importance["coefficient"].to_dataframe("value").reset_index()
            shares = {name: table[name].tolist() for name in shares}
        shares["other"] = self.importance["other"].to_series().to_dict()
        design = dataclasses.asdict(self.classifier.design)
        del design["n_classes"]
        return self._record() | design | {"leaky": self.leaky, "importance": shares}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file, which holds JSON and plain arrays and no code.

        Parameters
        ----------
        path
            The file. One that exists is replaced.

        Examples
        --------
        >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
        >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
        >>> model = td.train(skies, "forest", n_estimators=10)
        >>> model.save("forest.model")
        """
        model_file.write(path, *self.to_parts())

    def to_parts(self) -> tuple[Record, Arrays]:
        """What its file holds."""
        domain, envelopes = self.domain.to_parts()
        design = dataclasses.asdict(self.classifier.design)
        arrays = self.classifier.stored() | envelopes | {name: getattr(self, name) for name in _PARENTS}
        return {"model": self._record(), "design": design, "domain": domain}, arrays

    @classmethod
    def from_parts(cls, record: Record, arrays: Arrays) -> Model:
        plain, design = record["model"], Design(**record["design"])
        plain |= {name: Scores.from_dict(plain[name]) for name in _SCORES}
        plain |= {name: arrays.pop(name) for name in _PARENTS} | {"classes": tuple(plain["classes"])}
        if "domain" in record:
            domain = Domain.from_parts(record["domain"], arrays)
        else:
            domain = Domain.of_format_1(design, plain["training_rows"] > plain["training_parents"])
        return cls(classifier=load(KINDS[plain["kind"]].classifier)(design, arrays), domain=domain, **plain)

    def __repr__(self) -> str:
        return (
            f"<Model {self.kind} of {', '.join(self.classes)}; {self.fields}, ℓ ≤ {self.lmax}; {self.scores}>"
        )

    def _repr_html_(self) -> str:
        def row(head: object, *cells: object, tag: str = "td") -> str:
            texts = "".join(
                f"<{tag} style='text-align:left'>{html.escape(str(cell))}</{tag}>" for cell in cells
            )
            return f"<tr><th>{html.escape(str(head))}</th>{texts}</tr>"

        facts = [
            row("Model", f"{self.kind} on {self.fields}, ℓ = {LMIN}…{self.lmax}"),
            row("Held out", self.scores),
            row("Training", f"{self.training_scores.accuracy:.1%} ({self.training_rows:,} skies)"),
            *(row("Note", note) for note in self.notes),
        ]
        shares = self.scores.confusion / self.scores.confusion.sum(axis=1, keepdims=True)
        confusion = [row("true ↓ predicted →", *self.classes, tag="th")]
        confusion += [
            row(name, *map("{:.1%}".format, line)) for name, line in zip(self.classes, shares, strict=True)
        ]
        settings = [row(*item) for item in self.settings.items()]
        facts_table, confusion_table, settings_table = (
            f"<table>{''.join(rows)}</table>" for rows in (facts, confusion, settings)
        )
        folded = f"<details><summary>Settings</summary>{settings_table}</details>"
        return f"<div>{facts_table}{confusion_table}{folded}</div>"
