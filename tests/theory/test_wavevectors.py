import numpy as np
import pytest

import topodask as td
from topodask.geometry.groups import lattice_points
from topodask.theory.wavevectors import lattice_mirrors, orbits


@pytest.mark.parametrize(
    ("space", "mirrors"),
    [
        (td.manifold("E1", L=1), 4),
        (td.manifold("E1", Lx=0.2, Ly=1, Lz=2), 4),
        (td.manifold("E1", L=1, alpha=60), 4),  # hexagonal, though named a tilted torus
        (td.manifold("E1", L=1, alpha=70), 2),
        (td.manifold("E1", L=1, alpha=70, beta=50, gamma=20), 1),
        (td.manifold("E9", L=0.7), 4),
    ],
    ids=str,
)
def test_shells_of_orbits_hold_every_wavevector_once(space, mirrors):
    reciprocal = space.group(td.Cosmology()).reciprocal
    maps = lattice_mirrors(reciprocal)
    assert len(maps) == mirrors
    edges = np.array([0, 0.2, 2, 5, 5.01, 9.1]) * 2 * np.pi / td.Cosmology().lss_diameter  # some on a mode
    shells = [orbits(reciprocal, *edges[start : start + 2]) for start in range(len(edges) - 1)]
    points, fixing = map(np.concatenate, zip(*shells, strict=True))

    images = points @ reciprocal @ np.concatenate([maps, -maps]) @ np.linalg.inv(reciprocal)
    found, which = np.unique(images.round().astype(int).reshape(-1, 3), axis=0, return_inverse=True)
    expected = lattice_points(reciprocal, edges[-1])
    np.testing.assert_array_equal(found, expected[expected.any(axis=1)])
    np.testing.assert_allclose(np.bincount(which, np.tile(1 / fixing, 2 * mirrors)), 1)
