"""The observer's fundamental domain: the points that are nearer to it than to any of its clones."""

from typing import NamedTuple

import numpy as np

from ..aliases import Floats
from .groups import TOLERANCE, Group

_LEAST_REACH = 0.6  # in L_LSS: a domain that goes on for ever is cut just beyond the last-scattering surface


class Face(NamedTuple):
    corners: Floats  # (n, 3), in order
    clone: Floats | None  # the one beyond it; None where the domain was cut


def faces_of(group: Group) -> list[Face]:
    """For a group in L_LSS. The nearest come first."""
    from scipy.spatial import HalfspaceIntersection

    # No point of a compact domain is farther than half of this.
    span = np.linalg.norm(group.lattice, axis=1).sum() + 2 * np.linalg.norm(group.translations, axis=1).max()
    reach = (
        span
        if group.rank == 3
        else max(_LEAST_REACH, np.linalg.norm(group.lattice, axis=1).max(initial=0) / 1.5)
    )
    radius = (1 + TOLERANCE) * min(span, 4 * reach)
    clones = np.vstack([group.clones(coset, radius) for coset in range(len(group.rotations))])
    clones = clones[np.argsort(np.linalg.norm(clones, axis=1), kind="stable")][1:]
    beyond = np.vstack([clones, 2 * reach * np.eye(3), -2 * reach * np.eye(3)])
    halfspaces = np.column_stack([beyond, -np.square(beyond).sum(axis=1) / 2])
    found = HalfspaceIntersection(halfspaces, np.zeros(3))
    corners, faces = np.unique(found.intersections.round(9), axis=0), []
    for number in sorted({number for facet in found.dual_facets for number in facet}):
        own = corners[abs(corners @ beyond[number] + halfspaces[number, 3]) < TOLERANCE]
        if len(own) > 2:
            spokes = own - own.mean(axis=0)
            angles = np.arctan2(np.cross(spokes[0], spokes) @ beyond[number], spokes @ spokes[0])
            faces.append(Face(own[np.argsort(angles)], beyond[number] if number < len(clones) else None))
    return faces
