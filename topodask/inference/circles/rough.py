"""What a scan over a grid of motions gives, before its peaks are climbed."""

from typing import NamedTuple

from ...aliases import Floats
from .motions import Motions

ROUGH_SHARE = 0.8
"""What is counted on of a clone's significance, at the grid's nearest point."""


class Probes(NamedTuple):
    """A fair sample of the grid's points."""

    distances: Floats
    directions: Floats  # (probe, 3), or one for all
    significance: Floats
    expected: Floats  # that of a real clone on the point


class Rough(NamedTuple):
    peaks: Motions
    heights: Floats  # their significances, made normal
    probes: Probes
    highest: tuple[Floats, Floats]  # distances, and significances among which are the highest at each
