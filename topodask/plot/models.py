"""Figures of trained models and of their scores."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from ..aliases import Record
from ..errors import InputError, brief, one_of
from ..learn.posterior_scores import PosteriorScores
from ..learn.scores import Scores
from ..learn.training.model import Model
from ..learn.training.parameter_model import ParameterModel
from ..report import model_figures
from ..report.canvas import Where, panels
from ..report.sweep_figures import draw_sweep

Scored = Model | Scores | Mapping[str, Model | Scores]
Models = Model | Mapping[str, Model]


def confusion(scored: Scored, *, ax: Where = None) -> Figure:
    """The percentage of each true class given each label, with a panel for each model."""
    return model_figures.draw_confusions(_scores(scored), ax)


def roc(scored: Scored, of: str | None = None, *, ax: Where = None) -> Figure:
    """Detections against false alarms, for the class `of` (by default the first) against the rest."""
    models = _scores(scored)
    classes = list(models[0]["scores"]["roc"])
    name = one_of("of", of or models[0]["scores"]["classes"][0], classes)
    return _one_panel(ax, model_figures.plot_roc, models, name)


def calibration(scored: Scored, *, ax: Where = None) -> Figure:
    """How often the chosen label is right, at each stated probability."""
    return _one_panel(ax, model_figures.plot_calibration, _scores(scored))


def coverage(
    scored: ParameterModel | PosteriorScores | Mapping[str, ParameterModel | PosteriorScores],
    *,
    ax: Where = None,
) -> Figure:
    """How often a posterior's regions hold the truth, at each stated probability."""
    named = _named(scored, ParameterModel, PosteriorScores)
    models = [
        {"name": name, "scores": getattr(each, "scores", each).to_dict()} for name, each in named.items()
    ]
    return _one_panel(ax, model_figures.plot_coverage, models)


def importance(models: Models, *, ax: Where = None) -> Figure:
    """Each coefficient's share, and the sums by ℓ and by m: three panels for each model and field."""
    records = _records(models)
    if not all(model["importance"]["value"] for model in records):
        raise InputError("only trees on the coefficients, and networks, have importances by coefficient")
    return model_figures.draw_importances(records, ax)


def training(models: Models, *, ax: Where = None) -> Figure:
    """Accuracy by epoch, with a panel for each network."""
    records = _records(models)
    if not all(model["history"] for model in records):
        raise InputError("only a network has a history of its training")
    return model_figures.draw_histories(records, ax)


def sweep(results: Record, experiment: str, variable: str, *, ax: Where = None) -> Figure:
    """Accuracy against a swept number, from what `td.run` returns or results.json holds.

    It has a panel for each value of the experiment's other swept variables.
    """
    group = one_of("experiment", experiment, dict.fromkeys(each["group"] for each in results["experiments"]))
    members = [each for each in results["experiments"] if each["group"] == group]
    return draw_sweep(members, one_of("variable", variable, members[0]["sweep"]), ax)


def _named(given: Any, *kinds: type) -> dict[str, Any]:
    named = dict(given) if isinstance(given, Mapping) else {getattr(given, "kind", "model"): given}
    if not named or not all(isinstance(each, kinds) for each in named.values()):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f"this figure needs a {wanted}, or a mapping of names to them, not {brief(given)}")
    return {str(name): each for name, each in named.items()}


def _scores(scored: Scored) -> list[Record]:
    named = {name: getattr(each, "scores", each) for name, each in _named(scored, Model, Scores).items()}
    if len({scores.classes for scores in named.values()}) > 1:
        raise InputError("the models of one figure must have the same classes, in the same order")
    return [
        {"name": name + ", LEAKY" * scores.leaky, "scores": scores.to_dict()}
        for name, scores in named.items()
    ]


def _records(models: Models) -> list[Record]:
    return [model.to_dict() | {"name": name} for name, model in _named(models, Model).items()]


def _one_panel(ax: Where, plot: Any, models: list[Record], *arguments: Any) -> Figure:
    figure, (axes,) = panels(ax, 1, width=3.4, height=3.4)
    plot(axes, models, *arguments)
    axes.legend(fontsize="small")
    return figure
