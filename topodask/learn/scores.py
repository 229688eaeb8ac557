"""How well probabilities match the truth: accuracy, confusion, ROC and calibration."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..aliases import Array, Integers
from ..errors import InputError

_Z_95 = 1.959963984540054
_CALIBRATION_BINS = 10
# Curves are kept at these false-alarm rates, which suit a linear or a logarithmic axis.
_FALSE_ALARMS = np.unique(
    np.concatenate([np.arange(101) / 100, np.outer([1e-4, 1e-3], range(1, 10)).ravel()])
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Scores on some skies. Intervals are 95% and count parents, so rotated copies do not narrow them.

    Attributes
    ----------
    classes
        The names, in the order of `confusion`.
    rows, parents
        How many were scored.
    accuracy, interval
        The share of rows classified correctly, and its Wilson interval.
    log_loss
        The mean of −ln(the probability of the true class), in nats.
    confusion
        Counts, as (true class, predicted class).
    per_class
        For each true class: accuracy, interval, rows and parents.
    roc
        For each class against the rest: false_alarm, detection and auc.
    calibration
        By bin of the top probability: confidence, accuracy and rows.
    leaky
        Whether copies of these skies were among the training skies.

    Examples
    --------
    >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
    >>> model = td.train(skies, "forest", n_estimators=10)
    >>> model.scores.confusion.sum(axis=1).tolist()
    [10, 10]
    """

    classes: tuple[str, ...]
    rows: int
    parents: int
    accuracy: float
    interval: tuple[float, float]
    log_loss: float
    confusion: Integers
    per_class: dict[str, dict[str, Any]]
    roc: dict[str, dict[str, Any]]
    calibration: dict[str, list[float]]
    leaky: bool = False

    def to_dict(self) -> dict[str, Any]:
        """The scores as plain JSON."""
        lists = {"classes": list(self.classes), "interval": list(self.interval)}
        return dataclasses.asdict(self) | lists | {"confusion": self.confusion.tolist()}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Scores:
        typed: dict[str, Any] = plain | {name: tuple(plain[name]) for name in ("classes", "interval")}
        typed["confusion"] = np.array(plain["confusion"])
        return cls(**typed)

    def __str__(self) -> str:
        low, high = self.interval
        warning = "; LEAKY: split by row" * self.leaky
        size = f"{self.rows:,} skies of {self.parents:,} parents"
        return f"{self.accuracy:.1%} ({low:.1%} to {high:.1%}; {size}{warning})"

    def __repr__(self) -> str:
        return f"<Scores {self}>"


def share_with_interval(correct: NDArray[np.bool_], parents: Array) -> dict[str, Any]:
    """Wilson's interval, as if all copies of a parent were right or wrong together."""
    copies = np.unique(parents, return_counts=True)[1]
    trials = float(copies.sum() ** 2 / np.sum(copies**2))  # the number of parents, if all have as many copies
    accuracy, pull = float(correct.mean()), _Z_95**2 / trials
    half = math.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4)
    low, high = ((accuracy + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    interval = [min(max(low, 0.0), accuracy), max(min(high, 1.0), accuracy)]
    return {"accuracy": accuracy, "interval": interval, "rows": len(correct), "parents": len(copies)}


def _roc(is_class: NDArray[np.bool_], probability: Array) -> dict[str, Any]:
    """As scikit-learn's `roc_curve`, whose import would take a third of a small study's time."""
    _, level = np.unique(-probability, return_inverse=True)
    false_alarm, detection = (
        np.cumsum(np.bincount(level + 1, rows)) / rows.sum() for rows in (~is_class, is_class)
    )
    return {
        "false_alarm": _FALSE_ALARMS.tolist(),
        "detection": np.interp(_FALSE_ALARMS, false_alarm, detection).tolist(),
        "auc": float(np.trapezoid(detection, false_alarm)),
    }


def _calibration(correct: NDArray[np.bool_], confidence: Array) -> dict[str, list[float]]:
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    _, bins, rows = np.unique(bins, return_inverse=True, return_counts=True)
    return {
        "confidence": (np.bincount(bins, confidence) / rows).tolist(),
        "accuracy": (np.bincount(bins, correct) / rows).tolist(),
        "rows": rows.tolist(),
    }


def class_indices(labels: ArrayLike, classes: Sequence[str]) -> Integers:
    """The place in `classes` of each label."""
    names, name_of_row = np.unique(np.asarray(labels, str), return_inverse=True)
    if unknown := [name for name in names.tolist() if name not in classes]:
        raise InputError(f"label: {unknown[0]!r} is not a class of the model; allowed: {', '.join(classes)}")
    return np.array([classes.index(name) for name in names.tolist()], np.int64)[name_of_row]


def score(
    truth: ArrayLike,
    probabilities: ArrayLike,
    parents: ArrayLike,
    classes: Sequence[str],
    *,
    leaky: bool = False,
) -> Scores:
    """Score `probabilities` (n, class) against `truth` (n,), given as names or as places in `classes`."""
    truth, probabilities, parents = np.asarray(truth), np.asarray(probabilities, float), np.asarray(parents)
    if not len(truth):
        raise InputError("there are no skies to score")
    if truth.dtype.kind not in "iu":
        truth = class_indices(truth, classes)
    predicted = probabilities.argmax(axis=1)
    correct = predicted == truth
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (truth, predicted), 1)
    present = {name: (index, truth == index) for index, name in enumerate(classes) if index in truth}
    overall = share_with_interval(correct, parents)
    overall["interval"] = tuple(overall["interval"])
    return Scores(
        classes=tuple(classes),
        **overall,
        # A forest can give the true class no vote at all; the floor keeps the loss finite.
        log_loss=float(-np.log(np.maximum(probabilities[np.arange(len(truth)), truth], 1e-15)).mean()),
        confusion=confusion,
        per_class={
            name: share_with_interval(correct[rows], parents[rows]) for name, (_, rows) in present.items()
        },
        roc={name: _roc(rows, probabilities[:, i]) for name, (i, rows) in present.items() if not rows.all()},
        calibration=_calibration(correct, probabilities.max(axis=1)),
        leaky=leaky,
    )
