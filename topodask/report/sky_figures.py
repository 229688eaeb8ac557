"""Figures of a dataset: spectra, coefficients, covariances and maps."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..aliases import Array, Arrays
from ..sphere.harmonics import healpy_index, healpy_lm, lmax_of, ordering_index, real_lm
from .canvas import COLOURS, MAX_CLASSES, Sketch, Where, label, legend, panels
from .maps import show_sky

_PRODUCTS_LMAX = 10
_PARTS = ((np.real, "Re", COLOURS[0]), (np.imag, "Im", COLOURS[1]))


def dataset_sketches(dataset: dict[str, Any]) -> Iterator[Sketch]:
    """Every figure of a dataset."""
    names = [entry["name"] for entry in dataset["classes"]]
    note = f" The first {MAX_CLASSES} of {len(names)} classes." if len(names) > MAX_CLASSES else ""
    arrays = dataset["arrays"]
    for name, draw, caption in _FIGURES:
        yield Sketch(f"{dataset['slug']}-{name}", caption + note, partial(draw, arrays, names[:MAX_CLASSES]))
    first_of: dict[tuple[str, ...], int] = {}
    for index, entry in enumerate(dataset["classes"][:MAX_CLASSES]):
        first = first_of.setdefault(tuple(entry["manifolds"]), index)
        if entry["method"] != dataset["classes"][first]["method"]:
            draw = partial(draw_generators, arrays, names, first, index)
            yield Sketch(f"{dataset['slug']}-generators-{index}", _GENERATORS_CAPTION, draw)


def draw_spectra(arrays: Arrays, names: list[str], ax: Where, reference: str = "theory") -> Figure:
    figure, (power, ratio) = panels(ax, 2, width=4.6, height=3.5 + 0.12 * len(names))
    ell = np.arange(2, len(arrays["cl_cover"]))
    cover, scale = arrays["cl_cover"][2:], ell * (ell + 1) / (2 * np.pi)
    lines = []
    for mean, std, colour in zip(arrays["cl_mean"][:, 2:], arrays["cl_std"][:, 2:], COLOURS, strict=False):
        lines += power.plot(ell, scale * mean, color=colour, lw=1.3)
        power.fill_between(ell, scale * (mean - std), scale * (mean + std), color=colour, alpha=0.12, lw=0)
        ratio.plot(ell, mean / cover, color=colour, lw=1.3)
    lines += power.plot(ell, scale * cover, "k--", lw=1)
    ratio.axhline(1, color="k", ls="--", lw=1)
    power.set(xlabel="ℓ", ylabel="ℓ(ℓ+1) Cℓ / 2π  [µK²]", ylim=(0, None))
    ratio.set(xlabel="ℓ", ylabel="mean Cℓ / covering space")
    for axes in (power, ratio):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(power, (lines, [*map(label, names), f"covering space, {reference}"]), "lower center", 4)
    return figure


def draw_coefficients(arrays: Arrays, names: list[str], ax: Where) -> Figure:
    stored = lmax_of(arrays["alm_std"].shape[1])
    lmax = min(stored, 12)
    order = ordering_index(lmax, "lm", lmin=2, stored_lmax=stored)
    ell = np.arange(2, lmax + 1)
    figure, axes_list = panels(ax, len(names), width=4.6, height=1.9, columns=2)
    position = np.arange(len(order))
    for axes, name, mean, std in zip(axes_list, names, arrays["alm_mean"], arrays["alm_std"], strict=False):
        for part, text, colour in _PARTS:
            centre, spread = part(mean[order]), part(std[order])
            style: dict[str, Any] = {"color": colour, "drawstyle": "steps-mid"}
            axes.plot(position, centre + spread, position, centre - spread, lw=1, **style)
            axes.plot(position, centre, lw=0.8, label=text, **style)
        axes.set(title=label(name, 50), ylabel="µK", xlabel="ℓ, with m = 0…ℓ within each")
        _blocks(axes, np.cumsum([0, *ell + 1]) - 0.5, ell)
    legend(axes_list[0], axes_list[0].get_legend_handles_labels(), "right upper")
    return figure


def _whitened(arrays: Arrays) -> Array:
    """The example skies over the covering space's √Cℓ."""
    ell, _ = healpy_lm(lmax_of(arrays["example"].shape[1]))
    return arrays["example"] / np.sqrt(arrays["cl_cover"][np.maximum(ell, 2)])


def draw_samples(arrays: Arrays, names: list[str], ax: Where) -> Figure:
    stored = lmax_of(arrays["example"].shape[1])
    order = ordering_index(min(stored, 30), "ml", lmin=2, stored_lmax=stored)
    m = healpy_lm(stored)[1][order]
    order, m = order[m <= 6], m[m <= 6]
    starts = np.searchsorted(m, np.arange(m.max() + 2)) - 0.5
    figure, axes_list = panels(ax, len(names), width=4.6, height=1.9, columns=2)
    for axes, name, alm in zip(axes_list, names, _whitened(arrays)[:, order], strict=False):
        for part, text, colour in _PARTS:
            axes.plot(part(alm), lw=0.8, color=colour, label=text)
        axes.set(title=label(name, 50), ylabel="aℓm / √Cℓ", xlabel="m, with ℓ rising within each")
        _blocks(axes, starts, range(m.max() + 1))
    legend(axes_list[0], axes_list[0].get_legend_handles_labels(), "right upper")
    return figure


def _blocks(axes: Axes, edges: Array, values: Iterable[int]) -> None:
    """Divide the x axis at `edges`, and name each block at its middle."""
    axes.set_xticks((edges[:-1] + edges[1:]) / 2, [str(value) for value in values])
    axes.tick_params(axis="x", length=0)
    axes.vlines(edges, 0, 1, transform=axes.get_xaxis_transform(), color="0.85", lw=0.6, zorder=0)
    axes.set_xlim(edges[0], edges[-1])


def draw_generators(arrays: Arrays, names: list[str], first: int, second: int, ax: Where) -> Figure:
    figure, (spectra, means, ratio, spreads) = panels(ax, 4, width=4.6, height=2.5, columns=2)
    pair, stored = [first, second], len(arrays["cl_cover"]) - 1
    counts = arrays["count"][pair, None]
    ell = np.arange(2, stored + 1)
    mean, std = (arrays[key][pair, 2:] * ell * (ell + 1) / (2 * np.pi) for key in ("cl_mean", "cl_std"))
    lines = []
    for centre, spread, colour, style in zip(mean, std, COLOURS, ("-", "--"), strict=False):
        lines += spectra.plot(ell, centre, style, color=colour)
        spectra.fill_between(ell, centre - spread, centre + spread, color=colour, alpha=0.15, lw=0)
    spectra.legend(lines, [label(names[index]) for index in pair])
    spectra.set(xlabel="ℓ", ylabel="ℓ(ℓ+1) Cℓ / 2π  [µK²]")
    error = np.sqrt((std**2 / mean**2 / counts).sum(0))
    ratio.errorbar(ell, mean[1] / mean[0], error, fmt=".", color="k", lw=0.8)
    ratio.axhline(1, color="0.6", lw=0.8)
    ratio.set(xlabel="ℓ", ylabel="ratio of the mean spectra")

    order = ordering_index(stored, "lm", lmin=2)
    for part, text, colour in _PARTS:
        mean, std = (part(arrays[key][pair][:, order]) for key in ("alm_mean", "alm_std"))
        (varies,) = np.nonzero(std.min(0) > 0)
        mean, std = mean[:, varies], std[:, varies]
        dots: dict[str, Any] = {"color": colour, "ms": 2.5, "label": text}
        means.plot(varies, (mean[1] - mean[0]) / np.sqrt((std**2 / counts).sum(0)), ".", **dots)
        spreads.plot(varies, np.log(std[1] / std[0]) / np.sqrt((0.5 / counts).sum()), ".", **dots)
    for axes, what in ((means, "mean"), (spreads, "scatter")):
        axes.axhspan(-2, 2, color="0.92", zorder=0)
        axes.set(xlabel="coefficient, in (ℓ, m) order", ylabel=f"difference in {what}  [σ]")
    for axes in (spectra, ratio, means, spreads):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    means.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98), markerscale=3)
    return figure


def draw_products(arrays: Arrays, names: list[str], ax: Where) -> Figure:
    stored = lmax_of(arrays["example"].shape[1])
    ell, m = real_lm(min(stored, _PRODUCTS_LMAX))
    sizes = abs(_whitened(arrays)[:, healpy_index(ell, abs(m), stored)])
    return _matrices(sizes[:, :, None] * sizes[:, None, :], names, "|a a*| / √(Cℓ Cℓ′)", LogNorm(1e-2, 3), ax)


def draw_covariances(arrays: Arrays, names: list[str], ax: Where) -> Figure:
    return _matrices(arrays["covariance"], names, "|C| / √(Cℓ Cℓ′)", LogNorm(1e-3, 1), ax)


def _matrices(matrices: Array, names: list[str], quantity: str, norm: LogNorm, ax: Where) -> Figure:
    figure, axes_list = panels(ax, len(names), width=2.5, height=2.9)
    ell = np.arange(2, round(np.sqrt(matrices.shape[1] + 4)))
    ell = ell[(ell % 2 == 0) | (ell == ell[-1])] if len(ell) > 5 else ell
    ticks = (ell**2 + ell - 4, [str(value) for value in ell])
    for axes, name, matrix in zip(axes_list, names, matrices, strict=False):
        image = axes.imshow(np.maximum(matrix, 1e-9), norm=norm, cmap="magma_r", aspect="auto")
        axes.set(title=label(name, 22), xlabel="ℓ′")
        axes.spines[:].set_visible(True)
        axes.set_xticks(*ticks)
        axes.set_yticks(*ticks)
    axes_list[0].set_ylabel("ℓ")
    bar = figure.colorbar(image, ax=axes_list, shrink=0.8, label=quantity, extend="both", format="%g")
    bar.minorticks_off()
    return figure


def draw_maps(arrays: Arrays, names: list[str], ax: Where) -> Figure:
    figure, axes_list = panels(ax, len(names), width=4.2, height=2.5, columns=2)
    for axes, name, alm in zip(axes_list, names, arrays["example"], strict=False):
        title = axes.set_title(label(name, 42))
        fitting = axes.get_window_extent().width / max(title.get_window_extent().width, 1)
        title.set_fontsize(float(title.get_fontsize()) * np.clip(fitting, 0.5, 1))
        show_sky(axes, alm, arrays.get("mask"), 480)
    return figure


_FIGURES = (
    ("maps", draw_maps, "One sky of each class, in Mollweide's projection."),
    (
        "spectra",
        draw_spectra,
        "The mean temperature spectrum of each class. The band is the scatter between skies (1σ).",
    ),
    (
        "coefficients",
        draw_coefficients,
        "The mean and the scatter (1σ) of the lowest coefficients. In an isotropic universe the scatter "
        "is the same for every m > 0 (as in the paper's Figure 1).",
    ),
    ("samples", draw_samples, "One sky of each class, in (m, ℓ) order (as in the paper's Figure 2)."),
    ("products", draw_products, "The products of one sky's coefficients (as in the paper's Figure 3)."),
    (
        "covariances",
        draw_covariances,
        "The covariance of the lowest coefficients, relative to the covering space's spectrum, "
        "with m = −ℓ…ℓ within each ℓ (as in the paper's Figure 4). A list of manifolds shows its first.",
    ),
)
_GENERATORS_CAPTION = (
    "One universe made by two methods (as in the paper's Figures 11 and 12). Left: the spectra with their "
    "scatter, and their ratio with its standard error. Right: each coefficient's difference in standard "
    "errors; if the methods agree, 95% lie in the grey band."
)
