import numpy as np
import pytest
from scipy import stats

import topodask as td
from topodask.geometry.priors import draw_manifolds, is_prior


def parameter(spaces, name):
    return np.array([space.to_dict()[name] for space in spaces])


def test_parameters_follow_their_priors_independently():
    priors = {"Lx": {"uniform": [0.5, 1]}, "Ly": {"log_uniform": ["1e-1", 10]}, "Lz": {"choice": [1, 2]}}
    spaces = draw_manifolds({"name": "e1", **priors, "draws": 200}, seed=0)
    assert stats.kstest(parameter(spaces, "Lx"), stats.uniform(0.5, 0.5).cdf).pvalue > 0.01
    assert stats.kstest(parameter(spaces, "Ly"), stats.loguniform(0.1, 10).cdf).pvalue > 0.01
    assert 75 < (parameter(spaces, "Lz") == 1).sum() < 125
    assert stats.spearmanr(parameter(spaces, "Lx"), parameter(spaces, "Ly")).pvalue > 0.01


def test_more_draws_extend_the_list_and_another_seed_changes_it():
    priors = {"name": {"choice": ["E2", "E3"]}, "L": {"uniform": [0.8, 1]}, "observer": "uniform"}
    few = draw_manifolds(priors | {"draws": 3}, seed=1)
    assert draw_manifolds(dict(reversed((priors | {"draws": 5}).items())), seed=1)[:3] == few
    assert not set(few) & set(draw_manifolds(priors | {"draws": 3}, seed=2))


def test_a_uniform_observer_covers_the_manifold_evenly():
    spaces = draw_manifolds(
        {"name": "E2", "L": 9000, "unit": "Mpc", "observer": "uniform", "draws": 100}, seed=3
    )
    for coordinate in parameter(spaces, "observer").T:
        assert stats.kstest(coordinate / 9000 % 1, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    "description",
    [
        *({"name": f"E{number}", "observer": "uniform", "draws": 2} for number in range(1, 12)),
        {"name": "E12", "observer": [0, {"uniform": [0, 0.5]}, 0], "draws": 2},
        {"name": "E7", "LAx": 0.2, "LAy": 0.3},
        {"name": "E3", "Lx": 2, "Lz": 1, "beta": 80},
        {"generators": [(0.3, 0, 0), (np.diag([1, -1, 1]), (0, 0, 0.2))], "observer": [0, 0.1, 0]},
    ],
)
def test_clone_distance_sets_the_scale(description):
    for space in draw_manifolds(description | {"clone_distance": 0.8}, seed=0):
        assert space.nearest_clone == pytest.approx(0.8, rel=1e-8)


def test_clone_distance_keeps_the_shape():
    shape = {"name": "E2", "L": 1, "Lz": 0.3, "beta": 80, "observer": [0.1, 0, 0]}
    (space,) = draw_manifolds(shape | {"clone_distance": 0.8}, seed=0)
    values = space.to_dict()
    assert np.array([values["Lz"], values["observer"][0]]) / values["Lx"] == pytest.approx([0.3, 0.1])
    assert values["beta"] == 80
    assert (
        draw_manifolds({"name": "E1", "unit": "Mpc", "clone_distance": 9000}, seed=0)[0].nearest_clone == 9000
    )


def test_plain_descriptions_are_no_priors():
    assert not is_prior({"name": "E2", "L": 1, "observer": [0.1, 0, 0]})
    assert is_prior({"name": "E2", "L": 1, "observer": [{"uniform": [0, 1]}, 0, 0]})
    assert is_prior({"name": "E2", "clone_distance": 1})


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"L": {"uniform": [0.5, 1]}}, "say how many"),
        ({"L": 1, "draws": 5}, "draws needs a prior"),
        ({"L": {"uniform": [0.5, 1]}, "draws": 10**6}, "from 1 to 1000"),
        ({"L": {"unifrom": [0.5, 1]}, "draws": 2}, "did you mean 'uniform'"),
        ({"L": {"uniform": [1, 0.5]}, "draws": 2}, "low below high"),
        ({"L": {"uniform": 1}, "draws": 2}, r"\[low, high\]"),
        ({"L": {"log_uniform": [0, 1]}, "draws": 2}, "positive"),
        ({"L": {"choice": []}, "draws": 2}, "a list of values"),
        ({"L": 1, "twist": {"uniform": [0, 9]}, "draws": 2}, "parameter of E1"),
        ({"L": 1, "observer": "random", "draws": 2}, "observer"),
        ({"L": 1, "clone_distance": 0.8}, "one or the other"),
        ({"clone_distance": -1}, "clone_distance"),
        ({"name": "E18", "clone_distance": 1}, "no clones"),
        ({"name": "E12", "L": 1, "observer": "uniform", "draws": 2}, "no uniform position"),
        ({"name": "E16", "L": 1, "twist": 31.7, "observer": "uniform", "draws": 2}, "no uniform position"),
    ],
)
def test_bad_priors_are_refused(description, message):
    with pytest.raises(td.InputError, match=message):
        draw_manifolds({"name": "E1"} | description, seed=0)
