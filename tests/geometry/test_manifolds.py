import itertools
import json
import math
import tracemalloc

import numpy as np
import pytest

import topodask as td
from topodask.geometry.groups import lattice_points
from topodask.sphere.turns import turn_about_z

HALF_TURN = np.diag([-1.0, -1, 1])


@pytest.mark.parametrize("number", range(1, 19))
def test_every_manifold_survives_json(number):
    space = td.manifold(
        f"e{number}", observer=(0.1, 0, 0.2), mirrored=True, **{"L": 0.7} if number < 18 else {}
    )
    assert td.Manifold.from_dict(json.loads(json.dumps(space.to_dict()))) == space
    assert eval(f"td.{space!r}") == space
    assert space.is_compact == (number <= 10)


@pytest.mark.parametrize(
    ("space", "volume", "clone"),
    [
        (td.manifold("E1", Lx=1, Ly=2, Lz=3, alpha=30), 3, 1),
        (td.manifold("E1", L=1, alpha=20), math.sin(math.radians(20)), 2 * math.sin(math.radians(10))),
        (td.manifold("E2", L=2, Lz=0.4, observer=(0.15, 0, 7)), 1.6, 0.5),
        (td.manifold("E5", L=1), math.sqrt(3) / 2, 1),
        (td.manifold("E6", L=1), 2, math.sqrt(2)),
        (td.manifold("E16", L=0.5, twist=33.3), math.inf, 0.5),
        (td.manifold("E1", L=1e4, unit="Mpc"), 1e12, 1e4),
        (td.manifold(generators=[(1, 0, 0), (0, 1, 0), (0, 0, 1), (0.5, 0.5, 0.5)]), 0.5, math.sqrt(3) / 2),
        (td.manifold(generators=[(0, 0, 2), (0, 0, 3)]), math.inf, 1),
        (td.manifold("E18"), math.inf, math.inf),
    ],
    ids=str,
)
def test_volume_and_nearest_clone(space, volume, clone):
    assert (space.volume, space.nearest_clone) == pytest.approx((volume, clone))


def test_l_is_shorthand():
    assert td.manifold("E1", L="5e-1") == td.manifold("E1", Lx=0.5, Ly=0.5, Lz=0.5, alpha=90)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("E19", {"L": 1}, "allowed: E1, E2"),
        ("E1", {"L": -1}, r"L \(in L_LSS\) must be a finite number, at least 0.005"),
        ("E1", {"L": math.inf}, "must be a finite number"),
        ("E1", {"L": 13824}, r"in L_LSS.*at most 1000"),
        ("E1", {"Lx": 1}, "needs Ly, Lz"),
        ("E1", {"L": 1, "Lx": 1, "Ly": 1, "Lz": 1}, "L sets nothing"),
        ("E1", {"L": 1, "alpha": 180}, "degenerate"),
        ("E1", {"L": 1, "alpha": 0.01}, "degenerate"),
        ("E16", {"L": 1, "beta": 0, "twist": 90}, "degenerate"),
        ("E1", {"L": 1, "alpah": 80}, "did you mean 'alpha'"),
        ("E3", {"L": 1, "Ly": 2}, "parameter of E3: unknown 'Ly'"),
        ("E18", {"L": 1}, "allowed: none"),
        ("E1", {"L": 1, "observer": (0, 1)}, "observer must be 3 numbers"),
        ("E1", {"L": 1, "unit": "Gpc"}, "allowed: L_LSS, Mpc"),
        ("E1", {"L": 1, "mirrored": "no"}, "true or false"),
        ("E1", {"generators": [(1, 0, 0)]}, "drop 'E1'"),
    ],
)
def test_bad_parameters_are_refused(name, arguments, message):
    with pytest.raises(td.InputError, match=message):
        td.manifold(name, **arguments)


@pytest.mark.parametrize(
    ("generators", "message"),
    [
        ([(HALF_TURN, (1, 0, 0))], "fixed points"),
        ([(HALF_TURN, (0, 0, 1)), (0, 0, 1)], "fixed points"),
        ([(HALF_TURN, (0, 0, 1)), (0, 0, 3)], "fixed points"),
        ([(-np.eye(3), (1, 2, 3))], "fixed points"),
        ([(turn_about_z(1), (1, 0, 0))], "fixed points"),
        ([(1, 0, 0), (math.sqrt(2), 0, 0)], "not discrete"),
        ([(turn_about_z(72), (0, 0, 1)), (1, 0, 0)], "not discrete"),
        ([(turn_about_z(1), (0, 0, 1)), (1, 0, 0)], "not discrete"),
        ([(2 * np.eye(3), (0, 0, 1))], "orthogonal"),
        ([(0, 0, 0)], "degenerate"),
        ([(0, 0, math.nan)], "finite"),
        ([], "must be a list"),
    ],
)
def test_generators_of_no_manifold_are_refused(generators, message):
    with pytest.raises(td.InputError, match=message):
        td.manifold(generators=generators)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_lattice_points_against_a_box_search(rank):
    basis = (np.eye(3) + 0.3 * np.random.default_rng(rank).standard_normal((3, 3)))[:rank]
    box = np.array(list(itertools.product(range(-12, 13), repeat=rank)))
    np.testing.assert_array_equal(lattice_points(basis, 2.5), box[np.linalg.norm(box @ basis, axis=1) <= 2.5])


@pytest.mark.parametrize("name", ["E2", "E5", "E6"])
def test_a_long_thin_cell_takes_little_memory(name):
    tracemalloc.start()
    space = td.manifold(name, L=0.15, Lz=1000)
    space.group(td.Cosmology()).shape()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert space.nearest_clone <= 0.15 * np.sqrt(2) + 1e-9
    assert peak < 1e8
