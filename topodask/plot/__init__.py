"""The reports' figures, on your own axes and in your own style. See the manual's "Figures".

Each function takes `ax`: matplotlib's axes, one for each panel. Without it, pyplot makes a new figure.
It returns the figure.
"""

from .manifolds import covariance, divergence, domain
from .models import calibration, confusion, coverage, importance, roc, sweep, training
from .searches import (
    clones,
    corner,
    distances,
    excluded,
    families,
    significance,
    simulations,
    sizes,
    spectrum,
    temperatures,
)
from .skies import coefficients, generators, maps, products, samples, spectra

__all__ = [
    "calibration",
    "clones",
    "coefficients",
    "confusion",
    "corner",
    "covariance",
    "coverage",
    "distances",
    "divergence",
    "domain",
    "excluded",
    "families",
    "generators",
    "importance",
    "maps",
    "products",
    "roc",
    "samples",
    "significance",
    "simulations",
    "sizes",
    "spectra",
    "spectrum",
    "sweep",
    "temperatures",
    "training",
]
