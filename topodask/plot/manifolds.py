"""Figures of a manifold."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError, real_number
from ..geometry.dirichlet import faces_of
from ..geometry.manifolds import Manifold
from ..geometry.priors import scaled
from ..inference.information import kl_divergence
from ..report.canvas import Where
from ..report.theory_figures import draw_covariance, draw_divergence, draw_domain
from ..theory import interface
from ..theory.covariance import inverse_amplitudes

_RATIOS = tuple(np.linspace(0.7, 1.2, 21))
_SIZES_TRIED = 0.05, 10  # for L_circle


def covariance(
    manifold: Manifold,
    lmax: int = 10,
    *,
    cosmology: Cosmology | None = None,
    fields: str = "T",
    ax: Where = None,
) -> Figure:
    """The size of each entry of `td.covariance`, over the covering space's spectrum."""
    manifold, cosmology, lmax, fields = interface.checked(manifold, cosmology, lmax, fields)
    matrix = interface.covariance(manifold, lmax=lmax, cosmology=cosmology, fields=fields)
    unit = inverse_amplitudes(transfer_functions(cosmology, lmax, fields))
    return draw_covariance(matrix.values, unit, fields, str(manifold), ax)


def divergence(
    family: Manifold | Callable[[float], Manifold],
    ratios: ArrayLike = _RATIOS,
    *,
    ax: Where = None,
    **options: Any,
) -> Figure:
    """Both KL divergences against L/L_circle. L_circle is the size at which the observer's circles vanish.

    `family` is a function of L, or a manifold that is scaled with its observer. `options` are those of
    `td.kl_divergence`.
    """
    from scipy.optimize import brentq

    cosmology = options.get("cosmology") or Cosmology()
    at = family if callable(family) else functools.partial(scaled, _at_the_circle(family, cosmology))
    low, high = (_nearest(at(size), cosmology) for size in _SIZES_TRIED)
    if not low < 1 < high:
        raise InputError(
            f"family has no L_circle: as L goes from {_SIZES_TRIED[0]} to {_SIZES_TRIED[1]},"
            f" its nearest clone goes from {low:.3g} to {high:.3g}"
        )
    size = brentq(lambda size: _nearest(at(size), cosmology) - 1, *_SIZES_TRIED, xtol=1e-6)
    shown = np.array([real_number("ratios", ratio, positive=True) for ratio in np.ravel(ratios)])
    found = np.array([kl_divergence(at(ratio * size), **options) for ratio in shown])
    return draw_divergence(shown, found, str(at(round(size, 3)) if callable(family) else family), ax)


def domain(manifold: Manifold, *, cosmology: Cosmology | None = None, ax: Where = None) -> Figure:
    """The observer's fundamental domain, the last-scattering sphere, and the circles in which they cut.

    `ax` needs `projection="3d"`. A domain that goes on for ever is left open there.
    """
    manifold, cosmology, *_ = interface.checked(manifold, cosmology, 2, "T")
    group = manifold.group(cosmology).seen_from(np.zeros(3), 1 / cosmology.lss_diameter)
    return draw_domain(faces_of(group), str(manifold), ax)


def _nearest(space: Manifold, cosmology: Cosmology) -> float:
    return (
        interface.checked(space, cosmology, 2, "T")[0].group(cosmology).nearest_clone()
        / cosmology.lss_diameter
    )


def _at_the_circle(space: Manifold, cosmology: Cosmology) -> Manifold:
    if not np.isfinite(nearest := _nearest(space, cosmology)):
        raise InputError("family must have clones, and the covering space has none")
    return scaled(space, 1 / nearest)
