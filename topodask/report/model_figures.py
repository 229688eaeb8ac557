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
from .canvas import COLOURS, MAX_CLASSES, Sketch, Where, distinct_labels, label, legend, panels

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
        (scored + tested + limits, "confusion", draw_confusions),
        (scored + limits, "curves", _curves),
        (ranked, "importance", draw_importances),
        (networks, "training", draw_histories),
    ):
        if shown:
            marked = partial(_marked, draw, shown, leak_warnings(experiment))
            yield Sketch(f"{experiment['slug']}-{name}", _CAPTIONS[name], marked)


def _marked(
    draw: Callable[[list[Record], Where], Figure], models: list[Record], warnings: list[str], ax: Where
) -> Figure:
    figure = draw(models, ax)
    if warnings:
        figure.suptitle(
            label(f"LEAKY: {', '.join(warnings)}", round(9 * figure.get_figwidth())),
            color=COLOURS[1],
            weight="bold",
        )
    return figure


def leak_warnings(experiment: Record) -> list[str]:
    """The leaks that were opened on purpose, and the signs of any other."""
    above = [model["name"] for model in experiment["models"] if model.get("above_limit")]
    return experiment["leaks"] + [f"{name} beats the Bayes limit" for name in above]


def _curves(models: list[Record], ax: Where) -> Figure:
    """One ROC panel for each class (for two classes, the first), and the calibration."""
    classes = models[0]["scores"]["classes"]
    classes = classes[:1] if len(classes) == 2 else classes[:_MAX_ROC_CLASSES]
    figure, (*rocs, last) = panels(ax, len(classes) + 1, width=2.9, height=3, columns=3)
    for axes, name in zip(rocs, classes, strict=True):
        plot_roc(axes, models, name)
    lines = plot_calibration(last, models)
    legend(
        last,
        (lines, [label(model["name"], 24) for model in models]),
        "lower center",
        min(len(classes) + 2, 4),
    )
    return figure


def _styled(models: list[Record]) -> Iterator[tuple[Record, dict[str, Any]]]:
    for model, colour in zip(models, itertools.cycle(COLOURS)):
        style = {"color": "k", "ls": "--"} if model.get("is_limit") else {"color": colour}
        yield model["scores"], {**style, "lw": 1.3, "label": label(model["name"])}


def plot_roc(axes: Axes, models: list[Record], name: str) -> None:
    for scores, style in _styled(models):
        axes.plot(scores["roc"][name]["false_alarm"], scores["roc"][name]["detection"], **style)
    chance = np.geomspace(1e-3, 1)
    axes.plot(chance, chance, ":", color="0.6", lw=1)
    axes.set(xscale="log", xlim=(1e-3, 1), xlabel="false alarms", title=label(name))
    axes.set(ylabel="detections", ylim=(0, 1.03))
    axes.set_xticks([1e-3, 1e-2, 0.1, 1], ["0.1%", "1%", "10%", "100%"])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def plot_calibration(axes: Axes, models: list[Record]) -> list[Any]:
    lines = []
    for scores, style in _styled(models):
        bins = {key: np.array(values) for key, values in scores["calibration"].items()}
        full = bins["rows"] >= min(_MIN_BIN_ROWS, bins["rows"].max())
        lines += axes.plot(bins["confidence"][full], bins["accuracy"][full], marker=".", **style)
    axes.set(ylabel="share correct", title="calibration")
    _against_stated(axes)
    return lines


def plot_coverage(axes: Axes, models: list[Record]) -> None:
    for scores, style in _styled(models):
        levels, found = list(map(float, scores["coverage"])), list(scores["coverage"].values())
        axes.errorbar(
            levels, found, abs(np.transpose([*scores["intervals"].values()]) - found), fmt=".-", **style
        )
    axes.set_ylabel("share of true values within")
    _against_stated(axes)


def _against_stated(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], ":", color="0.6", lw=1)
    axes.set(xlabel="stated probability", ylim=(0, 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def draw_histories(models: list[Record], ax: Where) -> Figure:
    figure, axes_list = panels(ax, len(models), width=3.1, height=2.6, columns=3)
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


def draw_confusions(models: list[Record], ax: Where) -> Figure:
    count = len(models[0]["scores"]["classes"])
    lines = 2 if count <= MAX_CLASSES else 1
    names = distinct_labels(models[0]["scores"]["classes"], 16 if lines > 1 else 30, lines)
    longest = max(len(line) for name in names for line in name.splitlines())
    side = min(1.7 + 0.4 * count, 9) + 0.06 * longest
    columns = 1 if count > 6 else 4 if len(models) == 4 else 3
    figure, axes_list = panels(ax, len(models), width=side, height=side + 0.5, columns=columns)
    for axes, model in zip(axes_list, models, strict=True):
        scores = model["scores"]
        counts = np.array(scores["confusion"], dtype=float)
        percent = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        image = axes.imshow(percent, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        size = 8 if count <= MAX_CLASSES else 6
        axes.set_xticks(
            range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", fontsize=size
        )
        axes.set_yticks(range(len(names)), names, fontsize=size)
        axes.set(
            title=f"{label(model['name'], 20)}: {scores['accuracy']:.1%}", xlabel="predicted", ylabel="true"
        )
        axes.spines[:].set_visible(True)
        if count > MAX_CLASSES:
            figure.colorbar(image, ax=axes, shrink=0.6, label="%")
            continue
        for (row, column), value in np.ndenumerate(percent):
            colour = "white" if value > 55 else "black"
            text = f"{value:.1f}".removesuffix(".0")
            axes.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
    return figure


def draw_importances(models: list[Record], ax: Where) -> Figure:
    rows = [(model, field) for model in models for field in dict.fromkeys(model["importance"]["field"])]
    figure, axes_list = panels(ax, 3 * len(rows), width=3.1, height=2.5, columns=3)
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
        title = label(model["name"], 22) + ("" if chosen.all() else f", {field}")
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
