"""Maps of the sky in Mollweide's projection: north is up, and longitude rises to the left."""

from collections.abc import Callable
from typing import Any

import ducc0
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Ellipse
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ..aliases import Array, Floats
from ..errors import InputError
from ..sphere.harmonics import lmax_of
from ..sphere.pixels import nside_of
from .canvas import Where, panels

_EXTENT = (-2, 2, -1, 1)
_GRATICULE_DEGREES = 30


def mollweide(alm: NDArray[np.complex128], *, width: int = 480) -> Floats:
    """A sky as a (width/2, width) Mollweide image, with NaN outside."""
    return projected(lambda places: values_at(alm, places), width)


def projected(function: Callable[[Floats], Floats], width: int) -> Floats:
    """The same for any function of places (n, 2), which are θ and φ."""
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(1, -1, width // 2))
    inside = x**2 + y**2 < 1
    angle = np.arcsin(y[inside])
    theta = np.arccos((2 * angle + np.sin(2 * angle)) / np.pi)
    phi = (-np.pi * x[inside] / np.cos(angle)) % (2 * np.pi)
    image = np.full(x.shape, np.nan)
    image[inside] = function(np.stack([theta, phi], 1))
    return image


def values_at(alm: NDArray[np.complex128], places: Floats) -> Floats:
    options = {"spin": 0, "lmax": lmax_of(len(alm)), "epsilon": 1e-5}
    return ducc0.sht.synthesis_general(alm=alm[None].astype(complex), loc=places, **options)[0]


def of_pixels(values: Array, width: int) -> Floats:
    """The image of a RING map."""
    grid = ducc0.healpix.Healpix_Base(nside_of(len(values)), "RING")
    return projected(lambda places: values[grid.ang2pix(places)], width)


def show(axes: Axes, image: Floats, mask: Array | None = None, **colours: Any) -> AxesImage:
    """With a graticule, and the outline of a RING `mask`."""
    if axes.name != "rectilinear":
        raise InputError(f"ax must be plain axes, not {axes.name!r} ones, since a map comes projected")
    shown = axes.imshow(image, extent=_EXTENT, origin="upper", **colours)
    steps, along = np.radians(np.arange(0, 360, _GRATICULE_DEGREES)), np.linspace(0, np.pi, 91)
    lines = [(along, phi) for phi in steps if phi != np.pi]
    lines += [(theta, np.array([1e-6, -1e-6]) + np.pi) for theta in steps[1 : len(steps) // 2]]
    places = [np.column_stack(np.broadcast_arrays(*line)) for line in lines]
    segments = [np.transpose(_on_the_page(ducc0.healpix.ang2vec(each))) for each in places]
    axes.add_collection(LineCollection(segments, colors="0.2", linewidths=0.3, alpha=0.5), autolim=False)
    if mask is not None and mask.min() < 0.5 < mask.max():
        style: dict[str, Any] = {"colors": "k", "linewidths": 0.6}
        axes.contour(of_pixels(mask, image.shape[1]), [0.5], extent=_EXTENT, origin="upper", **style)
    axes.add_patch(Ellipse((0, 0), 4, 2, fill=False, lw=1, color="0.3", clip_on=False))
    axes.set_axis_off()
    return shown


def show_sky(axes: Axes, alm: Array, mask: Array | None, width: int) -> None:
    """With its own scale, because a small torus has far less power on large angles."""
    sky = mollweide(alm, width=width)
    limit = np.nanmax(np.abs(sky))
    image = show(axes, sky, mask, cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.figure.colorbar(image, ax=axes, shrink=0.7, label="µK")


def draw_clones(alm: Array, mask: Array | None, clones: Floats, ax: Where) -> Figure:
    """A map, with the directions of `clones` (n, 3) in L_LSS, and their circles."""
    figure, (axes,) = panels(ax, 1, width=7.5, height=3.9)
    show_sky(axes, alm, mask, 900)
    for clone in clones:
        distance = np.linalg.norm(clone)
        axes.plot(*_on_the_page(clone[None] / distance), "X", color="k", mec="w", ms=11)
        if distance < 1:
            axes.plot(*_on_the_page(circle_of(clone, 1500)), "k.", ms=0.8)
    return figure


def circle_of(clone: Floats, points: int) -> Floats:
    """Unit vectors along the circle in which two last-scattering surfaces cut, halfway to the clone."""
    distance, turn = np.linalg.norm(clone), np.linspace(0, 2 * np.pi, points)
    radius = np.sqrt(1 - distance**2)
    ring = np.column_stack([radius * np.cos(turn), radius * np.sin(turn), np.full_like(turn, distance)])
    return Rotation.align_vectors(clone, [0, 0, 1])[0].apply(ring)


def _on_the_page(units: Floats) -> tuple[Floats, Floats]:
    """Where `mollweide` puts unit vectors, on an image from −2 to 2 and from −1 to 1."""
    table = np.linspace(-np.pi / 2, np.pi / 2, 2001)
    angle = np.interp(units[:, 2], (2 * table + np.sin(2 * table)) / np.pi, table)
    return -2 * np.arctan2(units[:, 1], units[:, 0]) / np.pi * np.cos(angle), np.sin(angle)
