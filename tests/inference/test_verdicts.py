import numpy as np
import pytest
from scipy import stats

from topodask.inference import verdicts


def judged(score, cover, own, *bound):
    columns = (np.reshape(each, (len(each), -1)) for each in (score, cover, own))
    return {name: values for name, (_, values) in verdicts.calibrated(*columns, *bound).items()}


def test_the_p_value_pays_for_the_sizes_tried_and_a_blind_search_excludes_nothing():
    cover, own, score = np.random.default_rng(0).normal(size=(3, 2000, 30))
    found = judged(score, cover, own)
    assert (found["p_local"].min(axis=1) <= 0.05).mean() > 0.7
    assert (found["p_value"] <= 0.05).mean() == pytest.approx(0.05, abs=0.02)
    assert not found["excluded"].any()
    assert found["p_value"].min() >= 1 / 2001


def test_a_sky_below_every_simulation_excludes_no_size_that_looks_like_the_cover():
    cover, own = np.random.default_rng(0).normal(size=(2, 1000))
    assert not judged([-10.0, cover.min() + 1e-9], cover, own[:250])["excluded"].any()
    assert judged([-10.0], cover, own[:250] + 8)["excluded"].all()


def test_what_is_excluded_holds_for_every_seed_and_agrees_with_the_numbers_beside_it():
    score, shift = np.linspace(-4, 3, 71), 2.5
    true_cls = stats.norm.cdf(score - shift) / stats.norm.cdf(score)
    covered = []
    for seed in range(100):
        random = np.random.default_rng(seed)
        found = judged(score, random.normal(size=1000), random.normal(shift, size=250))
        lower, estimate, upper, excluded = (
            found[name][:, 0] for name in ("cls_lower", "cls", "cls_upper", "excluded")
        )
        assert (lower <= estimate).all()
        assert (estimate <= upper).all()
        assert (np.diff(upper) >= 0).all()
        np.testing.assert_array_equal(excluded, upper <= 0.05)
        assert (found["p_manifold"][excluded] <= 0.05).all()
        assert not (found["undecided"][:, 0] & excluded).any()
        assert not excluded[true_cls > 0.06].any()
        covered.append((lower <= true_cls) & (true_cls <= upper))
    assert np.mean(covered) >= 0.95
    assert np.mean(covered, axis=0).min() >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / 100)


def test_a_bayes_factor_excludes_only_beyond_its_error_and_whatever_the_simulations():
    log_factor, error = np.array([[-3.1, -3.1, -25]]), np.array([[0.01, 0.2, 0.2]])
    assert verdicts.bounded(log_factor, error)["excluded"][1].tolist() == [[True, False, True]]
    cover, own = np.random.default_rng(0).normal(size=(2, 25, 3))
    found = judged(log_factor, cover, own + 5, verdicts.bayes_bound(log_factor, error))
    assert found["excluded"].tolist() == [[True, False, True]]
