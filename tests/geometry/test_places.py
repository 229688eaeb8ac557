import numpy as np
import pytest
from scipy import stats

import topodask as td
from topodask.geometry.places import distinct_places

SHAPES = {
    "E2": {"Lx": 1, "Ly": 1.3, "Lz": 0.3, "alpha": 70},
    **{name: {"Lx": 1, "Lz": 0.3} for name in ("E3", "E4", "E5")},
    "E6": {"Lx": 1, "Ly": 1.3, "Lz": 0.7},
    **{name: {"LAx": 0.4, "L1y": 1, "L2x": 0.2, "L2z": 0.5} for name in ("E7", "E9")},
    **{name: {"LAx": 0.6, "LBz": 0.4, "LCy": 1} for name in ("E8", "E10")},
    "E14": {"LAx": 0.3, "L1y": 1},
}


def clone_distances(group, places):
    """For each observer and each coset, the distance of the nearest clone, by a plain search."""
    steps = np.indices(group.rank * [11]).reshape(group.rank, -1).T - 5
    shifts = places @ (group.rotations[1:] - np.eye(3)).swapaxes(1, 2) + group.translations[1:, None]
    return np.sort(
        [np.linalg.norm(each[:, None] + steps @ group.lattice, axis=-1).min(axis=1) for each in shifts],
        axis=0,
    )


@pytest.mark.parametrize("name", SHAPES)
def test_the_distinct_places_have_the_clones_of_the_whole_cell(name):
    space, cosmology = td.manifold(name, **SHAPES[name]), td.Cosmology()
    group, domain = (
        space.group(cosmology).seen_from(np.zeros(3), 1 / cosmology.lss_diameter),
        distinct_places(space),
    )
    fractions = stats.qmc.Sobol(3, seed=0).random(1024)
    folded = np.array([domain.place(row[: len(domain.edges)]) for row in fractions])
    anywhere = (fractions[:, : group.rank] - 0.5) @ group.lattice
    for ours, theirs in zip(*(clone_distances(group, places) for places in (folded, anywhere)), strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").statistic < 0.04


def test_a_folded_prior_drops_what_changes_nothing_and_only_where_the_axes_are_known():
    def names(**description):
        return td.Prior(description | {"L": 1, "observer": "uniform"}, folded=True).names

    assert names(name="E1") == ()
    assert names(name="E3") == ("observer_0", "observer_1")
    assert len(names(name="E3", beta=70)) == len(names(name="E3", beta={"uniform": [60, 90]})) - 1 == 3
