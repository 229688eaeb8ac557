"""The simplest orthogonal maps, as matrices."""

import itertools
import math

import numpy as np

from ..aliases import Floats

SIGN_FLIPS = [np.diag(signs) for signs in itertools.product((1.0, -1.0), repeat=3)]


def turn_about_z(degrees: float) -> Floats:
    """The anticlockwise rotation about z."""
    from scipy.special import cosdg, sindg  # exact at right angles

    return np.array([[cosdg(degrees), -sindg(degrees), 0], [sindg(degrees), cosdg(degrees), 0], [0, 0, 1]])


def direction_of(vector: Floats) -> tuple[float, float]:
    """Its longitude, from 0 to 360, and its latitude, in degrees."""
    x, y, z = vector
    return math.degrees(math.atan2(y, x)) % 360, math.degrees(math.atan2(z, math.hypot(x, y)))
