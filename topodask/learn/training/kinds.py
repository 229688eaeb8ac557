"""The table of the kinds of model, and the checks and estimates that need no data."""

import dataclasses
import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...cost import Cost
from ...errors import InputError, brief, one_of, real_number, whole_number
from ...sphere.harmonics import LMIN
from .. import costs
from ..classifier import Design
from ..networks import plans
from ..settings import (
    BoosterSettings,
    CNN1DSettings,
    CVNNSettings,
    FeatureSettings,
    ForestSettings,
    InvariantSettings,
    OwnNetworkSettings,
    ResNetSettings,
    Settings,
    TemplateSettings,
)
from ..splits import SPLITS
from .own import KERAS, SCIKIT, Own, is_own, own_model

DEFAULT_BACKEND = "default"
SCIKIT_BACKEND = "scikit-learn"

_SCANNED_LMAX = 30


@dataclasses.dataclass(frozen=True)
class Kind:
    """One kind of model. Code is named as "module:name" under topodask, and loads on first use."""

    settings: type[Settings]
    classifier: str  # a subclass of Classifier
    backends: Mapping[str, str]  # functions from a Job to a Fit
    cost: Callable[[Design, int], Cost]  # of training on so many rows
    test_fraction: float = 0.2
    validates: bool = False  # whether as much again is set aside for validation
    resumes: bool = False  # whether the default backend keeps a checkpoint
    lmax: int | None = None  # the most that it reads by default
    spread_backend: str | None = None  # the one for skies past a worker's memory
    backend_costs: Mapping[str, Callable[[Design, int], Cost]] = dataclasses.field(default_factory=dict)
    for_posteriors: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # its defaults with a target

    def cost_of(self, backend: str) -> Callable[[Design, int], Cost]:
        return self.backend_costs.get(backend, self.cost)


def _network(
    settings: type[Settings], name: str, cost: Callable[[Design, int], Cost], lmax: int | None
) -> Kind:
    backends = {DEFAULT_BACKEND: "learn.training.networks:network"}
    classifier = f"learn.networks.network:{name}"
    return Kind(settings, classifier, backends, cost, 0.1, validates=True, resumes=True, lmax=lmax)


KINDS = {
    "forest": Kind(
        ForestSettings,
        "learn.trees:Forest",
        {
            DEFAULT_BACKEND: "learn.training.forests:forest",
            "blockwise": "learn.training.forests:blockwise_forest",
            SCIKIT_BACKEND: "learn.training.forests:scikit_forest",
        },
        costs.forest,
        spread_backend="blockwise",
        for_posteriors={"n_estimators": 500, "min_samples_leaf": 5},
        backend_costs={SCIKIT_BACKEND: costs.scikit_forest},
    ),
    "xgboost": Kind(
        BoosterSettings,
        "learn.trees:Booster",
        {
            DEFAULT_BACKEND: "learn.training.boosters:booster",
            "xgboost.dask": "learn.training.boosters:shared_booster",
        },
        costs.xgboost,
        resumes=True,
        spread_backend="xgboost.dask",
        for_posteriors={"n_estimators": 60, "max_depth": 3},
    ),
    "invariant": Kind(
        InvariantSettings,
        "learn.invariant:Invariant",
        {DEFAULT_BACKEND: "learn.training.invariant:calibrated"},
        costs.invariant,
    ),
    "cnn1d": _network(CNN1DSettings, "CNN1D", plans.cnn1d_cost, lmax=50),
    "resnet": _network(ResNetSettings, "ResNet", plans.resnet_cost, lmax=19),
    "cvnn": _network(CVNNSettings, "CVNN", plans.cvnn_cost, lmax=19),
    SCIKIT: Kind(
        FeatureSettings,
        "learn.scikit:Scikit",
        {DEFAULT_BACKEND: "learn.training.scikit:classifier"},
        costs.own_classifier,
    ),
    KERAS: _network(OwnNetworkSettings, "OwnNetwork", plans.own_cost, lmax=None),
}
_NAMED = [name for name in KINDS if name not in (SCIKIT, KERAS)]


def load(name: str) -> Any:
    """The code that the table names."""
    return pkgutil.resolve_name(f"topodask.{name}")


class Options(NamedTuple):
    """The arguments of `train`, checked and with their defaults."""

    kind: str
    seed: int
    lmax: int | None
    backend: str
    split: str
    test_fraction: float
    checkpoint: Path | None
    settings: dict[str, Any]
    own: Own | None = None

    def design(self, n_classes: int, stored_lmax: int, fields: str) -> Design:
        """The design for skies that reach `stored_lmax`."""
        default, most = KINDS[self.kind].lmax or stored_lmax, stored_lmax
        if self.settings.get("features") == "invariant":
            from ...inference.so3.orientations import MAX_ORIENTATION_LMAX

            default, most = _SCANNED_LMAX, min(most, MAX_ORIENTATION_LMAX)
        lmax = whole_number("lmax", self.lmax or min(default, most), LMIN, most)
        return Design(
            n_classes, lmax, fields, self.seed, self.settings | ({"model": self.own.name} if self.own else {})
        )

    def cost(self, design: Design, rows: int) -> Cost:
        """Roughly what it takes to train on the share of `rows` skies that is not held out."""
        kind = KINDS[self.kind]
        cost = kind.cost_of(self.backend)(design, max(2, round(rows * (1 - sum(self.fractions)))))
        if self.backend != kind.spread_backend:
            return cost
        templates = costs.template_bytes(design) if design.scans else 0  # no backend shares one out
        return dataclasses.replace(cost, memory=max(min(cost.memory, 4 * costs.BLOCK_BYTES), templates))

    @property
    def resumes(self) -> bool:
        return KINDS[self.kind].resumes and self.backend == DEFAULT_BACKEND

    @property
    def fractions(self) -> list[float]:
        """The shares held out for testing and, if the kind needs it, for validation."""
        return [self.test_fraction] * (1 + KINDS[self.kind].validates)


def resolved(kind: object, arguments: object = None) -> tuple[str, Own | None]:
    """Its key in the table, and the user's model if it is one."""
    if kind is None or not is_own(kind):
        if arguments is not None:
            raise InputError("arguments: only a model of your own takes them")
        return one_of("kind", kind, _NAMED), None
    if not isinstance(arguments, dict | None):
        raise InputError(f"arguments must be a mapping, such as {{C: 2}}, not {brief(arguments)}")
    own = own_model(kind, arguments)
    return own.kind, own


def check_names(kind: str, names: Iterable[str]) -> None:
    """Refuse a name that is no argument of `train` for this key of the table, and suggest the nearest."""
    general = [name for name in Options._fields if name not in ("kind", "settings", "own")]
    general += [] if kind in _NAMED else ["arguments"]
    for name in names:
        known = one_of(f"{kind} setting", name, [*KINDS[kind].settings.model_fields, *general])
        if known in general and known != name:
            raise InputError(f"{kind} setting: write {name!r} in lower case")


def check_options(
    kind: Any,
    /,
    *,
    seed: int = 0,
    lmax: int | None = None,
    backend: str | None = None,
    split: str = "parent",
    test_fraction: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    arguments: dict[str, Any] | None = None,
    **settings: Any,
) -> Options:
    """Check what would be passed to `train`, and name the nearest to anything unknown."""
    kind, own = resolved(kind, arguments)
    entry = KINDS[kind]
    check_names(kind, settings)
    backend = one_of("backend", backend or DEFAULT_BACKEND, entry.backends)
    settings = entry.settings.checked(settings, "").model_dump()
    if settings.get("blocks") and backend != "blockwise":
        raise InputError("blocks: only backend='blockwise' trains on blocks")
    if "features" in settings:
        idle = ("ordering", "norm") if settings["features"] == "invariant" else TemplateSettings.model_fields
        for name in idle:
            if name in settings and settings[name] != entry.settings.model_fields[name].default:
                raise InputError(f"{name} has no meaning with features={settings['features']!r}")
    if test_fraction is None:
        test_fraction = entry.test_fraction
    options = Options(
        kind,
        whole_number("seed", seed, 0),
        None if lmax is None else whole_number("lmax", lmax, LMIN),
        backend,
        one_of("split", split, SPLITS),
        real_number("test_fraction", test_fraction, high=0.45 if entry.validates else 0.9, positive=True),
        None if checkpoint is None else Path(checkpoint).expanduser().resolve(),
        settings,
        own,
    )
    if checkpoint is not None and not options.resumes:
        raise InputError("checkpoint: only networks and XGBoost's default backend keep one")
    return options
