"""Figures of a manifold: its covariance, its divergence against its size, and its fundamental domain."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ..aliases import Array, Floats
from ..errors import InputError
from ..geometry.dirichlet import Face
from ..sphere.harmonics import LMIN, real_index, real_size
from .canvas import COLOURS, Where, label, panels
from .maps import circle_of

_PIXELS = 500
_MOST_CIRCLES = 26


def _magnitudes(matrix: Array, unit: Array) -> Array:
    """|C| / √(C_ℓ C_ℓ′), shrunk by keeping the largest of each square, so that thin lines survive."""
    starts = np.arange(0, len(matrix), step := math.ceil(len(matrix) / _PIXELS))
    rows = [(abs(matrix[at : at + step]) * unit[at : at + step, None]).max(axis=0) * unit for at in starts]
    return np.maximum.reduceat(rows, starts, axis=1)


def draw_covariance(matrix: Array, unit: Array, fields: str, title: str, ax: Where) -> Figure:
    """`unit` is 1/√C_ℓ along a side of the `matrix`."""
    size, lmax = len(matrix), math.isqrt(len(matrix) // len(fields) + LMIN**2) - 1
    # The rows of one ℓ grow in number with ℓ, so evenly spaced ticks follow a square root.
    ell = np.unique(np.sqrt(np.linspace(LMIN**2, lmax**2, 8 // len(fields) + 1)).round().astype(int))
    ell = ell[:-1] if len(fields) > 1 and lmax > 8 else ell  # it would crowd the next field's first
    ticks = [
        number * real_size(lmax) + real_index(each, -each) for number in range(len(fields)) for each in ell
    ]
    names = [f"{field} {each}" if len(fields) > 1 else str(each) for field in fields for each in ell]

    figure, (axes,) = panels(ax, 1, width=6, height=6.2)
    magnitudes = np.maximum(_magnitudes(matrix, unit), 1e-9)
    image = axes.imshow(magnitudes, norm=LogNorm(1e-4, 1), cmap="magma_r", extent=(0, size, size, 0))
    axes.set(title="\n".join(label(line, 65) for line in title.splitlines()), xlabel="ℓ′", ylabel="ℓ")
    axes.set_xticks(ticks, names)
    axes.set_yticks(ticks, names)
    axes.spines[:].set_visible(True)
    figure.colorbar(image, ax=axes, shrink=0.7, label="|C| / √(Cℓ Cℓ′)", extend="both", format="%g")
    return figure


def draw_divergence(ratios: Floats, divergences: Floats, name: str, ax: Where) -> Figure:
    """`divergences` is (ratio, forward or reverse). More curves on the same axes take new colours."""
    figure, (axes,) = panels(ax, 1, width=4.6, height=3.6)
    if not axes.has_data():
        axes.axhline(1, color="0.6", lw=0.8)
        axes.axvline(1, color="0.6", lw=0.8)
    (line,) = axes.plot(ratios, divergences[:, 0], ".-", label=label(name, 40))
    axes.plot(ratios, divergences[:, 1], "--", color=line.get_color())
    axes.set(xlabel="L / L_circle", ylabel="KL divergence (dashed: in reverse)", yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", which="minor", labelleft=False)
    axes.legend(fontsize="small")
    return figure


def draw_domain(faces: list[Face], name: str, ax: Where) -> Figure:
    """In L_LSS, around the observer."""
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    figure, (axes,) = panels(ax, 1, width=4.6, height=5, projection="3d")
    if axes.name != "3d":
        raise InputError("ax must be made with projection='3d'")
    walls = [face for face in faces if face.clone is not None]
    if walls:
        style: dict[str, Any] = {
            "facecolors": (COLOURS[0], 0.06),
            "edgecolors": COLOURS[0],
            "linewidths": 0.8,
        }
        axes.add_collection3d(Poly3DCollection([face.corners for face in walls], **style))
    for line in _sphere():
        axes.plot(*line / 2, color="0.55", lw=0.4)
    for clone in [face.clone for face in faces if face.clone is not None][:_MOST_CIRCLES]:
        if np.linalg.norm(clone) < 1:
            axes.plot(*circle_of(clone, 120).T / 2, color=COLOURS[1], lw=1.3)
    axes.plot(0, 0, 0, "k.")
    reach = max(0.5, *(abs(face.corners).max() for face in faces))
    axes.set(
        **{f"{axis}lim": (-reach, reach) for axis in "xyz"},
        **{f"{axis}label": f"{axis} / L_LSS" for axis in "xyz"},
    )
    axes.set_box_aspect((1, 1, 1), zoom=0.85)
    axes.locator_params(nbins=4)
    axes.set_title(label(name, 46))
    axes.grid(visible=False)
    return figure


def _sphere() -> Iterator[Floats]:
    """Its meridians and parallels, each as (3, point)."""
    around = np.linspace(0, 2 * np.pi, 73)
    for angle in np.radians(np.arange(0, 180, 30)):
        for theta, phi in (np.broadcast_arrays(around, angle), np.broadcast_arrays(angle, around)):
            yield np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])
