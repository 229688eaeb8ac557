"""The simplest orthogonal maps, as matrices."""

import itertools

import numpy as np

from ..aliases import Floats

SIGN_FLIPS = [np.diag(signs) for signs in itertools.product((1.0, -1.0), repeat=3)]


def turn_about_z(degrees: float) -> Floats:
    """The anticlockwise rotation about z."""
    from scipy.special import cosdg, sindg  # exact at right angles

    return np.array([[cosdg(degrees), -sindg(degrees), 0], [sindg(degrees), cosdg(degrees), 0], [0, 0, 1]])
