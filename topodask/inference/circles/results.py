"""The variables of the dataset that `circles` returns."""

from collections.abc import Sequence

import numpy as np

from ...aliases import Array, Floats, Record
from ...cosmology.parameters import Cosmology
from ...geometry.groups import Group
from ...geometry.manifolds import Manifold
from ..verdicts import EXCLUSION_LEVEL
from .cells import Cells, cells_for
from .grids import distances_for, nearest_of
from .limits import confidence, nearest_excluded
from .matcher import Matched, together
from .motions import translations
from .null import Null, p_value
from .scanner import Scanned
from .shards import Layout, peaks_in

_CANDIDATES, _FLANKS_A_CANDIDATE = 10, 100
_MOST_PAIRS, _PAIRS_REACH = 6, 1.2  # of a family's clones: how many count, and how far beyond the nearest


def described(found: Matched, dimension: str) -> Record:
    motions, vectors = found.motions, (dimension, "axis")
    return {
        "distance": (dimension, motions.distances),
        "direction": (vectors, motions.directions),
        "partner": (vectors, motions.partners / motions.distances[:, None]),
        "twist": (dimension, motions.twists),
        "turn_axis": (vectors, motions.axes),
        "mirrored": (dimension, motions.mirrored),
        "significance": (dimension, found.significance.astype(float)),
        "if_real": (dimension, found.expected.astype(float)),
    }


def of_the_family(family: Manifold, cosmology: Cosmology, scanned: Scanned, null: Null, lmax: int) -> Record:
    """The limit that its pure translations give."""
    distances = distances_for(lmax)
    sure = confidence(_nearest_translations(family, cosmology), scanned.highest, null.expected, lmax)
    is_tested = distances >= nearest_excluded(lmax)
    ruled_out = distances[is_tested][np.logical_and.accumulate(sure[is_tested] >= 1 - EXCLUSION_LEVEL)]
    return {
        "limit": ruled_out[-1] if len(ruled_out) else np.nan,
        "limit_from": nearest_excluded(lmax),
        "confidence": ("radius", sure),
    }


def of_translations(scanned: Scanned, null: Null, lmax: int) -> Record:
    cells, order = cells_for(lmax), np.argsort(-scanned.highest, axis=None)
    tops = np.unravel_index(order[: _FLANKS_A_CANDIDATE * _CANDIDATES], scanned.highest.shape)
    clones = distances_for(lmax)[tops[0], None] * cells.directions[scanned.direction[tops]]
    peaks = Matched(translations(clones), scanned.highest[tops], null.expected[tops])
    return {
        **described(peaks.distinct(_CANDIDATES, lmax), "candidate"),
        "p_value": p_value(scanned.highest.max(), null.maxima),
        "simulated_maxima": ("simulation", null.maxima),
        **_by_radius(cells, scanned.highest.max(axis=1), null.expected, scanned.excluded),
    }


def of_shards(layout: Layout, records: Sequence[Record], maxima: Floats) -> Record:
    """`maxima` are those of single shards of simulated skies."""
    peaks = together([peaks_in(record) for record in records]).distinct(_CANDIDATES, layout.lmax)
    tally, radii = np.zeros((3, len(layout.bins), len(layout.cells))), distances_for(layout.lmax)
    for record in records:
        tally[..., record["cells"]] += record["tally"]

    def mean_of(sums: Floats) -> Floats:
        columns = ((counts > 0, counts, own) for counts, own in zip(tally[0].T, sums.T, strict=True))
        return np.transpose(
            [np.interp(radii, layout.bins[has], own[has] / counts[has]) for has, counts, own in columns]
        )

    highest = np.max([record["highest"] for record in records], axis=0)[nearest_of(layout.bins, radii)]
    excluded = mean_of(tally[1]) * (radii >= nearest_excluded(layout.lmax))[:, None]
    return {
        **described(peaks, "candidate"),
        # The chance of a Gaussian field's peak falls nearly exponentially with its height squared.
        "p_value": p_value(peaks.significance[0] ** 2, maxima**2, len(layout)),
        "simulated_maxima": ("simulation", maxima),
        **_by_radius(layout.cells, highest, mean_of(tally[2]), excluded),
    }


def _by_radius(cells: Cells, highest: Array, expected: Array, excluded: Array) -> Record:
    return {
        "highest": ("radius", highest),
        "directions_excluded": ("radius", excluded.mean(axis=1)),
        "expected": (("radius", "pixel"), expected[:, cells.of_pixels].astype(np.float32)),
        "excluded": (("radius", "pixel"), excluded[:, cells.of_pixels].astype(np.float32)),
    }


def _nearest_translations(family: Manifold, cosmology: Cosmology) -> Floats:
    """One of each pair, in units of the shortest."""
    lattice = Group(family.group(cosmology).lattice, np.eye(3)[None], np.zeros((1, 3)))
    clones = lattice.nearest_clones(2 * _MOST_PAIRS, _PAIRS_REACH)
    return translations(clones / np.linalg.norm(clones[0])).one_of_each_pair().clones
