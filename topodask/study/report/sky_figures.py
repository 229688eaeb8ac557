"""Figures of a dataset: spectra, coefficients, covariances and maps."""

from collections.abc import Iterator
from typing import Any

import ducc0
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ...physics.harmonics import lmax_of, ordering_index
from .canvas import COLOURS, MAX_CLASSES, Picture, label, panels, picture

Arrays = dict[str, NDArray[Any]]


def dataset_pictures(dataset: dict[str, Any]) -> Iterator[Picture]:
    """Every figure for which the dataset's results hold the arrays."""
    names = [entry["name"] for entry in dataset["classes"]]
    note = f" The first {MAX_CLASSES} of {len(names)} classes." if len(names) > MAX_CLASSES else ""
    arrays = dataset.get("arrays") or {}
    for needs, name, draw, caption in _FIGURES:
        if arrays.get(needs) is not None:
            yield picture(f"{dataset['slug']}-{name}", caption + note, draw(arrays, names[:MAX_CLASSES]))


def _spectra(arrays: Arrays, names: list[str]) -> Figure:
    figure, (power, ratio) = panels(2, width=4.6, height=3.3)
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
    figure.legend(lines, [*map(label, names), "covering space, theory"], loc="outside right upper")
    return figure


def _coefficients(arrays: Arrays, names: list[str]) -> Figure:
    stored = lmax_of(arrays["alm_std"].shape[1])
    lmax = min(stored, 12)
    order = ordering_index(lmax, "lm", lmin=2, stored_lmax=stored)
    ell = np.arange(2, lmax + 1)
    starts = np.cumsum(ell + 1) - (ell + 1)
    figure, axes_list = panels(len(names), width=4.6, height=1.9, columns=2)
    position = np.arange(len(order))
    for axes, name, mean, std in zip(axes_list, names, arrays["alm_mean"], arrays["alm_std"], strict=False):
        for part, text, colour in ((np.real, "Re", COLOURS[0]), (np.imag, "Im", COLOURS[1])):
            centre, spread = part(mean[order]), part(std[order])
            style = {"color": colour, "drawstyle": "steps-mid"}
            axes.plot(position, centre + spread, position, centre - spread, lw=1, **style)
            axes.plot(position, centre, lw=0.8, label=text, **style)
        axes.set(title=label(name, 50), ylabel="µK", xlabel="ℓ, with m = 0…ℓ within each")
        axes.set_xticks(starts, [str(value) for value in ell])
    axes_list[0].legend(ncols=2, loc="upper right")
    return figure


def _covariances(arrays: Arrays, names: list[str]) -> Figure:
    figure, axes_list = panels(len(names), width=2.5, height=2.7)
    size = arrays["covariance"].shape[1]
    ell = np.arange(2, round(np.sqrt(size + 4)))
    ell = ell[(ell % 2 == 0) | (ell == ell[-1])] if len(ell) > 5 else ell
    ticks = (ell**2 + ell - 4, [str(value) for value in ell])
    for axes, name, matrix in zip(axes_list, names, arrays["covariance"], strict=False):
        image = axes.imshow(np.maximum(matrix, 1e-3), norm=LogNorm(1e-3, 1), cmap="magma_r")
        axes.set(title=label(name), xlabel="ℓ′")
        axes.spines[:].set_visible(True)
        axes.set_xticks(*ticks)
        axes.set_yticks(*ticks)
    axes_list[0].set_ylabel("ℓ")
    bar = figure.colorbar(
        image, ax=axes_list, shrink=0.8, label="|C| / √(Cℓ Cℓ′)", extend="both", format="%g"
    )
    bar.minorticks_off()
    return figure


def mollweide(alm: NDArray[np.complex128], *, width: int = 480) -> NDArray[np.float64]:
    """A sky as a (width/2, width) Mollweide image: north up, longitude rising to the left, NaN outside."""
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(1, -1, width // 2))
    inside = x**2 + y**2 < 1
    angle = np.arcsin(y[inside])
    theta = np.arccos((2 * angle + np.sin(2 * angle)) / np.pi)
    phi = (-np.pi * x[inside] / np.cos(angle)) % (2 * np.pi)
    image = np.full(x.shape, np.nan)
    image[inside] = ducc0.sht.synthesis_general(
        alm=alm[None].astype(complex),
        spin=0,
        lmax=lmax_of(len(alm)),
        loc=np.stack([theta, phi], 1),
        epsilon=1e-5,
    )[0]
    return image


def _maps(arrays: Arrays, names: list[str]) -> Figure:
    figure, axes_list = panels(len(names), width=4.2, height=2.35, columns=2)
    for axes, name, alm in zip(axes_list, names, arrays["example"], strict=False):
        sky = mollweide(alm)
        limit = np.nanmax(np.abs(sky))
        # Each map has its own scale, because a small torus has far less power on large angles.
        image = axes.imshow(sky, cmap="RdBu_r", vmin=-limit, vmax=limit, extent=(-2, 2, -1, 1))
        axes.add_patch(Ellipse((0, 0), 4, 2, fill=False, lw=1, color="0.3", clip_on=False))
        axes.set_title(label(name, 46))
        axes.set_axis_off()
        figure.colorbar(image, ax=axes, shrink=0.7, label="µK")
    return figure


_FIGURES = (
    ("example", "maps", _maps, "One sky of each class, in Mollweide's projection."),
    (
        "cl_mean",
        "spectra",
        _spectra,
        "The mean temperature spectrum of each class. The band is the scatter between skies (1σ).",
    ),
    (
        "alm_std",
        "coefficients",
        _coefficients,
        "The mean and the scatter (1σ) of the lowest coefficients. In an isotropic universe the scatter "
        "is the same for every m > 0.",
    ),
    (
        "covariance",
        "covariances",
        _covariances,
        "The covariance of the lowest coefficients, relative to the covering space's spectrum, "
        "with m = −ℓ…ℓ within each ℓ.",
    ),
)
