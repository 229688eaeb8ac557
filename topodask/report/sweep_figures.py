"""Figures across experiments: accuracy against each number that a sweep varies."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from ..aliases import Record
from ..files import slug
from ..wording import as_text
from .canvas import COLOURS, MAX_CLASSES, Sketch, Where, label, legend, panels
from .model_figures import leak_warnings

_AXIS_NAMES = {"n": "skies in all (training and test)", "lmax": "ℓmax"}


def sweep_sketches(experiments: list[Record]) -> Iterator[Sketch]:
    """A figure for each numeric variable of each sweep, and a panel for each value of the others."""
    groups = defaultdict(list)
    for experiment in experiments:
        if experiment["models"] or experiment["bayes_limit"]:
            groups[experiment["group"]].append(experiment)
    for group, members in groups.items():
        for variable in members[0]["sweep"]:
            values = [member["sweep"][variable] for member in members]
            if all(type(value) in (int, float) for value in values) and len(set(values)) > 1:
                caption = (
                    f"Accuracy against {variable} in “{group}”, with 95% intervals. Stars are published."
                )
                yield Sketch(
                    f"{slug(group)}-against-{slug(variable)}", caption, partial(draw_sweep, members, variable)
                )


def draw_sweep(members: list[Record], variable: str, ax: Where) -> Figure:
    by_panel = defaultdict(list)
    for member in sorted(members, key=lambda member: member["sweep"][variable]):
        others = [f"{key}={as_text(value)}" for key, value in member["sweep"].items() if key != variable]
        by_panel[" ".join(others)].append(member)
    names = list(dict.fromkeys(model["name"] for member in members for model in member["models"]))
    colours = dict(zip(names, itertools.cycle(COLOURS)))
    figure, axes_list = panels(ax, min(len(by_panel), MAX_CLASSES), width=4.6, height=3.8, columns=2)
    handles: dict[str, Any] = {}
    for axes, (title, shown) in zip(axes_list, by_panel.items(), strict=False):
        handles |= _panel(axes, shown, variable, colours)
        leaks = dict.fromkeys(leak for member in shown for leak in leak_warnings(member))
        if leaks:
            axes.set_title(label(f"{title} LEAKY: {', '.join(leaks)}", 40), color=COLOURS[1], weight="bold")
        else:
            axes.set_title(label(title, 46))
        axes.sharey(axes_list[0])
    axes_list[0].autoscale(axis="y")
    legend(axes_list[0], (handles.values(), map(label, handles)), "lower center", 2 * min(len(axes_list), 2))
    return figure


def _panel(axes: Axes, members: list[Record], variable: str, colours: dict[str, str]) -> dict[str, Any]:
    """Draw one panel, and return what its legend needs."""
    x = np.array([member["parents"] if variable == "n" else member["sweep"][variable] for member in members])
    handles: dict[str, Any] = {}
    for name, colour in colours.items():
        points = [
            (at, m)
            for at, member in zip(x, members, strict=True)
            for m in member["models"]
            if m["name"] == name
        ]
        if not points:
            continue
        accuracy, low, high = _columns([model["scores"] for _, model in points])
        errors = [accuracy - low, high - accuracy]
        handles[name] = axes.errorbar(
            [at for at, _ in points], accuracy, errors, fmt="o-", ms=4, lw=1.2, color=colour
        )
        for at, model in points:
            if "published" in model:
                star: dict[str, Any] = {"ms": 12, "mfc": "none", "color": colour}
                (handles[f"{name}, published"],) = axes.plot(at, model["published"]["accuracy"], "*", **star)
    if all(member["bayes_limit"] for member in members):
        accuracy, low, high = _columns([member["bayes_limit"]["scores"] for member in members])
        (handles["Bayes limit"],) = axes.plot(x, accuracy, "k--", lw=1.2)
        axes.fill_between(x, low, high, color="k", alpha=0.1, lw=0)
    if x.min() > 0 and x.max() >= 20 * x.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.set(xlabel=_AXIS_NAMES.get(variable, variable), ylabel="accuracy")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return handles


def _columns(scores: list[Record]) -> Any:
    return np.array([[entry["accuracy"], *entry["interval"]] for entry in scores]).T
