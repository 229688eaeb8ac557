"""Figures of an experiment: confusion matrices, ROC and calibration, importance, training."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..aliases import Record
from .canvas import COLOURS, MAX_CLASSES, Sketch, label, panels

_MAX_ROC_CLASSES = 8
_MIN_BIN_ROWS = 20
_CAPTIONS = {
    "confusion": "Held-out skies: the percentage of each true class given each label.",
    "curves": "Detections against false alarms, for one class against the rest (ROC), and how often the "
    f"chosen label is right at each stated probability (bins of at least {_MIN_BIN_ROWS} skies). The dotted "
    "lines are chance and perfect calibration.",
    "importance": "Each model's feature importance (for a network, its saliency): the share of every "
    "coefficient, and the sums of those shares by ℓ and by m.",
    "training": "Each network's accuracy by epoch. The epoch with the best validation accuracy is kept.",
}


def experiment_sketches(experiment: Record) -> Iterator[Sketch]:
    """Every figure that the experiment's models allow."""
    scored = [{"name": model["name"], "scores": model["scores"]} for model in experiment["models"]]
    tested = [
        {"name": f"{model['name']} on {experiment['test']}", "scores": model["test_scores"]}
        for model in experiment["models"]
        if "test_scores" in model
    ]
    limit = experiment["bayes_limit"]
    limits = [{"name": "Bayes limit", "scores": limit["scores"], "is_limit": True}] if limit else []
    ranked = [model for model in experiment["models"] if model["importance"]["value"]]
    networks = [model for model in experiment["models"] if model["history"]]
    for shown, name, draw in (
        (scored + tested + limits, "confusion", _confusions),
        (scored + limits, "curves", _curves),
        (ranked, "importance", _importances),
        (networks, "training", _histories),
    ):
        if shown:
            marked = partial(_marked, draw, shown, leak_warnings(experiment))
            yield Sketch(f"{experiment['slug']}-{name}", _CAPTIONS[name], marked)


def _marked(draw: Callable[[list[Record]], Figure], models: list[Record], warnings: list[str]) -> Figure:
    figure = draw(models)
    if warnings:
        figure.suptitle(label(f"LEAKY: {', '.join(warnings)}", 70), color=COLOURS[1], weight="bold")
    return figure


def leak_warnings(experiment: Record) -> list[str]:
    """The leaks that were opened on purpose, and the signs of any other."""
    above = [model["name"] for model in experiment["models"] if model.get("above_limit")]
    return experiment["leaks"] + [f"{name} beats the Bayes limit" for name in above]


def _curves(models: list[Record]) -> Figure:
    """One ROC panel for each class (for two classes, the first), and the calibration."""
    classes = models[0]["scores"]["classes"]
    classes = classes[:1] if len(classes) == 2 else classes[:_MAX_ROC_CLASSES]
    figure, (*rocs, calibration) = panels(len(classes) + 1, width=2.9, height=2.6, columns=3)
    lines = []
    for model, colour in zip(models, itertools.cycle(COLOURS)):
        style: dict[str, Any] = {"color": "k", "ls": "--"} if model.get("is_limit") else {"color": colour}
        for axes, name in zip(rocs, classes, strict=True):
            roc = model["scores"]["roc"][name]
            axes.plot(roc["false_alarm"], roc["detection"], lw=1.3, **style)
        bins = {key: np.array(values) for key, values in model["scores"]["calibration"].items()}
        full = bins["rows"] >= min(_MIN_BIN_ROWS, bins["rows"].max())
        lines += calibration.plot(
            bins["confidence"][full], bins["accuracy"][full], marker=".", lw=1.3, **style
        )
    chance = np.geomspace(1e-3, 1)
    for axes, name in zip(rocs, classes, strict=True):
        axes.plot(chance, chance, ":", color="0.6", lw=1)
        axes.set(xscale="log", xlim=(1e-3, 1), xlabel="false alarms", ylabel="detections", title=label(name))
        axes.set_xticks([1e-3, 1e-2, 0.1, 1], ["0.1%", "1%", "10%", "100%"])
    calibration.plot([0, 1], [0, 1], ":", color="0.6", lw=1)
    calibration.set(xlabel="stated probability", ylabel="share correct", title="calibration")
    calibration.xaxis.set_major_formatter(PercentFormatter(1))
    for axes in (*rocs, calibration):
        axes.set_ylim(0, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(lines, [label(model["name"]) for model in models], loc="outside lower center", ncols=4)
    return figure


def _histories(models: list[Record]) -> Figure:
    figure, axes_list = panels(len(models), width=3.1, height=2.4, columns=3)
    for axes, model in zip(axes_list, models, strict=True):
        for key, text, colour in zip(
            ("accuracy", "validation_accuracy"), ("training", "validation"), COLOURS, strict=False
        ):
            values = model["history"][key]
            axes.plot(range(1, len(values) + 1), values, ".-", color=colour, label=text)
        axes.set(title=label(model["name"]), xlabel="epoch", ylabel="accuracy")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes_list[0].legend()
    return figure


def _confusions(models: list[Record]) -> Figure:
    count = len(models[0]["scores"]["classes"])
    side = min(2.2 + 0.3 * count, 9)
    columns = 1 if count > 6 else 4 if len(models) == 4 else 3
    figure, axes_list = panels(len(models), width=side, height=side + 0.2, columns=columns)
    for axes, model in zip(axes_list, models, strict=True):
        scores = model["scores"]
        counts = np.array(scores["confusion"], dtype=float)
        percent = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        image = axes.imshow(percent, cmap="Blues", vmin=0, vmax=100)
        names = [label(name, 14 if count <= MAX_CLASSES else 40) for name in scores["classes"]]
        size = 8 if count <= MAX_CLASSES else 6
        axes.set_xticks(
            range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", fontsize=size
        )
        axes.set_yticks(range(len(names)), names, fontsize=size)
        axes.set(title=f"{label(model['name'])}: {scores['accuracy']:.1%}", xlabel="predicted", ylabel="true")
        axes.spines[:].set_visible(True)
        if count > MAX_CLASSES:
            figure.colorbar(image, ax=axes, shrink=0.6, label="%")
            continue
        for (row, column), value in np.ndenumerate(percent):
            colour = "white" if value > 55 else "black"
            text = f"{value:.1f}".removesuffix(".0")
            axes.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
    return figure


def _importances(models: list[Record]) -> Figure:
    rows = [(model, field) for model in models for field in dict.fromkeys(model["importance"]["field"])]
    figure, axes_list = panels(3 * len(rows), width=3.1, height=2.5, columns=3)
    for row, (model, field) in enumerate(rows):
        importance = model["importance"]
        chosen = np.array(importance["field"]) == field
        ell, m, part, value = (np.array(importance[key])[chosen] for key in ("ell", "m", "part", "value"))
        parts = np.zeros((2, m.max() + 1, ell.max() + 1))
        parts[(part == "im").astype(int), m, ell] = value
        grid = parts.sum(axis=0)
        unused = np.ones(grid.shape, dtype=bool)
        unused[m, ell] = False

        both, by_ell, by_m = axes_list[3 * row : 3 * row + 3]
        image = both.imshow(
            np.ma.array(grid, mask=unused), origin="lower", cmap="viridis", vmin=0, aspect="auto"
        )
        figure.colorbar(image, ax=both, format=PercentFormatter(1))
        title = label(model["name"]) + ("" if chosen.all() else f", {field}")
        both.set(title=title, xlabel="ℓ", ylabel="m")
        both.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        _shares(by_ell, "ℓ", parts.sum(axis=1))
        _shares(by_m, "m", parts.sum(axis=2))
        by_m.legend(ncols=2, loc="upper right")
        if "norm" in importance["other"]:
            by_m.set_title(f"‖a‖² has {importance['other']['norm']:.1%}", loc="right", fontsize=8)
        for axes in (both, by_ell, by_m):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def _shares(axes: Axes, name: str, shares: Any) -> None:
    edges = np.arange(shares.shape[1] + 1) - 0.5
    axes.stairs(shares[0], edges, fill=True, color=COLOURS[0], label="Re")
    axes.stairs(shares.sum(axis=0), edges, baseline=shares[0], fill=True, color=COLOURS[1], label="Im")
    axes.margins(y=0.2)
    axes.set_ylim(0)
    axes.set_xlabel(name)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
