"""Figures of an experiment: confusion matrices and feature importance."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .canvas import COLOURS, MAX_CLASSES, Picture, label, panels, picture

Results = dict[str, Any]


def experiment_pictures(experiment: Results) -> Iterator[Picture]:
    """Every figure that the experiment's models allow."""
    models = experiment["models"]
    ranked = [model for model in models if (model.get("importance") or {}).get("value")]
    for shown, name, draw, caption in (
        (
            models,
            "confusion",
            _confusions,
            "Held-out skies: the percentage of each true class given each label.",
        ),
        (
            ranked,
            "importance",
            _importances,
            "Each model's feature importance: the share of every coefficient (Re and Im together), "
            "and its sums by ℓ and by m.",
        ),
    ):
        if shown:
            figure = draw(shown)
            if experiment.get("leaks"):
                figure.suptitle(f"LEAKY: {', '.join(experiment['leaks'])}", color=COLOURS[1], weight="bold")
            yield picture(f"{experiment['slug']}-{name}", caption, figure)


def _confusions(models: list[Results]) -> Figure:
    count = len(models[0]["scores"]["classes"])
    side = min(2.2 + 0.3 * count, 9)
    figure, axes_list = panels(len(models), width=side, height=side + 0.2, columns=3 if count <= 6 else 1)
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


def _importances(models: list[Results]) -> Figure:
    rows = [(model, field) for model in models for field in dict.fromkeys(model["importance"]["field"])]
    figure, axes_list = panels(3 * len(rows), width=3.1, height=2.5, columns=3)
    for row, (model, field) in enumerate(rows):
        importance = model["importance"]
        chosen = np.array(importance["field"]) == field
        ell, m, value = (np.array(importance[key])[chosen] for key in ("ell", "m", "value"))
        grid = np.zeros((m.max() + 1, ell.max() + 1))
        np.add.at(grid, (m, ell), value)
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
        _shares(by_ell, "ℓ", grid.sum(axis=0))
        _shares(by_m, "m", grid.sum(axis=1))
        if "norm" in importance["other"]:
            by_m.set_title(f"‖a‖² has {importance['other']['norm']:.1%}", loc="right", fontsize=8)
        for axes in (both, by_ell, by_m):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def _shares(axes: Axes, name: str, shares: Any) -> None:
    axes.stairs(shares, np.arange(len(shares) + 1) - 0.5, fill=True, color=COLOURS[0])
    axes.set_xlabel(name)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
