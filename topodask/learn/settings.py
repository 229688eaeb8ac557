"""The settings of each kind of model. The defaults are the paper's (Appendix A)."""

import numbers
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationInfo, field_validator

from ..errors import InputError, brief, one_of, real_number, whole_number
from ..sections import Natural, Section, Size, Switch, checked_by, choice
from ..sphere.harmonics import ORDERINGS

_MOST_INT, _MOST_FLOAT = 2**31 - 1, 1e37


def _check_max_features(name: str, value: Any) -> Any:
    if isinstance(value, str):
        # The paper's "auto" is what scikit-learn now calls "sqrt".
        return one_of(name, value, ["sqrt", "log2", "auto"]).replace("auto", "sqrt")
    if isinstance(value, numbers.Integral):
        return whole_number(name, value, 1)
    return real_number(name, value, high=1, positive=True)


def _check_weights(name: str, value: object) -> str:
    path = Path(value).expanduser() if isinstance(value, str | os.PathLike) else None
    if path is None or path.suffix not in (".h5", ".keras") or not path.is_file():
        raise InputError(f"{name} must be an existing .h5 or .keras file of ResNet-50's base, not {value!r}")
    return str(path.resolve())


AtLeastTwo = Annotated[int, checked_by(whole_number, low=2)]
Share = Annotated[float, checked_by(real_number, high=1, positive=True)]
Dropout = Annotated[float, checked_by(real_number, low=0, high=0.95)]
Ordering = Annotated[str, choice(*ORDERINGS)]
Layout = Annotated[str, choice("appended", "interleaved", "channels")]
Optimizer = Annotated[str, choice("adam", "sgd")]


class Settings(Section):
    """What all kinds share."""

    @field_validator("*")
    @classmethod
    def _fits_32_bits(cls, value: Any, info: ValidationInfo) -> Any:
        """The libraries hold a setting in 32 bits, and fail on a larger one only when they train."""
        if isinstance(value, int) and value > _MOST_INT:
            raise InputError(f"{info.field_name} must be at most {_MOST_INT}, not {brief(value)}")
        if isinstance(value, float) and value and not 1 / _MOST_FLOAT <= abs(value) <= _MOST_FLOAT:
            raise InputError(
                f"{info.field_name} must be from {1 / _MOST_FLOAT:g} to {_MOST_FLOAT:g}, not {value:g}"
            )
        return value


class TemplateSettings(Settings):
    """How templates are learned."""

    scanned: Natural | None = None
    templates: Natural | None = None


class InvariantSettings(TemplateSettings):
    features: Annotated[str, choice("invariant")] = "invariant"


class FeatureSettings(TemplateSettings):
    """The columns that trees read."""

    features: Annotated[str, choice("alm", "invariant")] = "alm"
    ordering: Ordering = "lm"
    norm: Switch = True


class ForestParameters(Settings):
    """Those of scikit-learn's `RandomForestClassifier`."""

    n_estimators: Natural = 3500
    max_depth: Natural | None = None
    max_features: Annotated[Any, checked_by(_check_max_features)] = "sqrt"
    criterion: Annotated[str, choice("gini", "entropy")] = "gini"
    min_samples_split: AtLeastTwo = 2
    min_samples_leaf: Natural = 1
    max_samples: Share | None = None


class ForestSettings(FeatureSettings, ForestParameters):
    blocks: Natural | None = None


class BoosterParameters(Settings):
    """Those of `XGBClassifier`."""

    n_estimators: Natural = 2000
    learning_rate: Share = 0.1
    max_depth: Natural = 6
    max_bin: AtLeastTwo = 256
    subsample: Share = 1.0
    colsample_bytree: Share = 1.0
    colsample_bynode: Share = 1.0
    min_child_weight: Size = 1.0
    gamma: Size = 0.0
    reg_alpha: Size = 0.0
    reg_lambda: Size = 1.0


class BoosterSettings(FeatureSettings, BoosterParameters):
    pass


class NetworkTraining(Settings):
    epochs: Natural = 70
    batch_size: AtLeastTwo = 32
    optimizer: Optimizer = "adam"
    learning_rate: Share = 1e-3
    schedule: Annotated[str, choice("constant", "cosine")] = "constant"
    fresh_rotations: Switch = False
    ordering: Ordering = "lm"


class NetworkSettings(NetworkTraining):
    width: Annotated[float, checked_by(real_number, high=4, positive=True)] = 1.0
    precision: Annotated[str, choice("float32", "mixed_bfloat16")] = "float32"


class OwnNetworkSettings(NetworkTraining):
    layout: Layout = "channels"
    norm: Switch = False
    whiten: Switch = True


class CNN1DSettings(NetworkSettings):
    learning_rate: Share = 1e-5
    dropout: Dropout = 0.3
    layout: Layout = "appended"
    norm: Switch = False
    whiten: Switch = True


class ResNetSettings(NetworkSettings):
    dropout: Dropout = 0.5
    weights: Annotated[str, checked_by(_check_weights)] | None = None


class CVNNSettings(NetworkSettings):
    epochs: Natural = 120
    optimizer: Optimizer = "sgd"
    learning_rate: Share = 2e-3
