"""The sampler on functions whose mean is known."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from topodask.inference.shapes.exploration import Effort, explore
from topodask.inference.shapes.mixture import Mixture
from topodask.inference.shapes.weighing import Weighed
from topodask.inference.so3.importance import log_mean


def run(weigh, dimensions, seed=0, max_draws=5000):
    exploration = explore(dimensions, Effort(0.1, 48, max_draws), np.random.default_rng(seed))
    drawn = [next(exploration)]
    try:
        while True:
            drawn.append(exploration.send([weigh(point) for point in drawn[-1]]))
    except StopIteration as end:
        return end.value, np.vstack(drawn)[end.value.counted]


def bump(point, centre, width):
    """ln of a density, so its mean over the cube is 1."""
    return (
        -np.square((point - centre) / width).sum() / 2 - np.log(2.5066283 * width * np.ones(len(point))).sum()
    )


def plain(log_ratio):
    return Weighed(log_ratio=log_ratio, guide=log_ratio)


def test_a_flat_function_takes_the_least_draws():
    outcome, _ = run(lambda point: plain(0.3 * point.sum()), 5)
    assert (len(outcome.weighed), outcome.converged) == (48, True)
    assert log_mean(outcome.log_weights) == pytest.approx(5 * np.log(np.expm1(0.3) / 0.3), abs=outcome.error)


@pytest.mark.parametrize(("dimensions", "width"), [(1, 1e-4), (3, 0.003), (6, 0.02)])
def test_a_narrow_peak_is_weighed_within_its_error(dimensions, width):
    pulls = []
    for seed in range(6):
        outcome, points = run(lambda point: plain(20 + bump(point, 0.37, width)), dimensions, seed)
        assert outcome.converged
        pulls.append((log_mean(outcome.log_weights) - 20) / outcome.error)
        spread = np.sqrt(softmax(outcome.log_weights) @ np.square(points - 0.37).mean(axis=1))
        assert spread == pytest.approx(width, rel=0.25)
    assert np.max(np.abs(pulls)) < 3.5
    assert abs(np.mean(pulls)) < 1.5


def test_two_peaks_both_count():
    outcome, points = run(lambda x: plain(10 + np.logaddexp(bump(x, 0.2, 0.02), bump(x, 0.7, 0.02))), 3)
    assert log_mean(outcome.log_weights) == pytest.approx(10 + np.log(2), abs=3 * outcome.error)
    assert softmax(outcome.log_weights) @ (points[:, 0] < 0.5) == pytest.approx(0.5, abs=0.15)


def test_the_guide_leads_to_a_peak_that_a_moat_hides():
    """As among real manifolds, the strong ones that do not match are far less likely than the faint ones."""

    def weigh(point):
        if point[0] > 0.7:
            return plain(0.0)
        guide = np.logaddexp(-2, 15 + bump(point, 0.3, 0.02))
        return Weighed(np.logaddexp(-200, 50 + bump(point, 0.31, 0.001)), guide=guide, strength=100)

    outcome, _ = run(weigh, 3)
    assert outcome.converged
    assert log_mean(outcome.log_weights) == pytest.approx(50, abs=3 * outcome.error)


def test_scouts_get_from_a_partial_match_to_the_whole():
    """One length alone gives a ridge. Along it, all is worse than its far end but for one small peak."""

    def weigh(point):
        ridge = 15 - ((point[0] - 0.4) / 0.01) ** 2 / 2
        return plain(
            np.logaddexp(
                0, ridge + np.logaddexp(0 if point[1] > 0.5 else -10, 12 + bump(point[1:], 0.2, 0.025))
            )
        )

    for seed in range(3):
        outcome, _ = run(weigh, 3, seed)
        assert log_mean(outcome.log_weights) == pytest.approx(27 + np.log(0.025066), abs=3 * outcome.error)


@pytest.mark.parametrize("width", [0.01, None])
def test_impossible_shapes_are_no_part_of_the_prior(width):
    def weigh(point):
        return Weighed() if point[0] > 0.5 else plain(5 + bump(point, 0.2, width) if width else 1.0)

    outcome, _ = run(weigh, 2)
    assert log_mean(outcome.log_weights) == pytest.approx(5 + np.log(2) if width else 1, abs=0.35)


def test_a_search_that_is_cut_short_says_so():
    outcome, _ = run(lambda point: plain(bump(point, 0.4, 1e-3)), 6, max_draws=200)
    assert (len(outcome.weighed), outcome.converged) == (200, False)


def test_one_draw_past_the_plain_ones_does_not_replace_them():
    short, longer = (
        run(lambda point: plain(6 + bump(point, 0.4, 0.02)), 1, max_draws=most)[0] for most in (48, 49)
    )
    assert log_mean(longer.log_weights) == log_mean(short.log_weights)


def test_a_mixtures_density_is_that_of_its_draws():
    rng = np.random.default_rng(0)
    mixture = Mixture(rng.random((60, 2)) ** 3, rng.random(60), rng.random((2, 2)), rng)
    even = stats.qmc.Sobol(2, seed=0).random(2**14)
    density = np.log(mixture.density(even))
    assert logsumexp(density) - np.log(len(even)) == pytest.approx(0, abs=0.03)
    assert (mixture.draw(20_000, rng)[:, 0] < 0.2).mean() == pytest.approx(
        softmax(density) @ (even[:, 0] < 0.2), abs=0.015
    )
