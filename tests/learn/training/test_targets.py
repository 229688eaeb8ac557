"""Parameters of skies, and posteriors that are learned over them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.special import softmax
from scipy.stats import norm

import topodask as td
from topodask.cli import main
from topodask.learn.density import Density, boxes_of
from topodask.learn.posterior_scores import score_posterior

COVER, GRID = td.manifold("E18"), [td.manifold("E1", L=L) for L in np.linspace(0.5, 1, 50)]


def cubes(count, draws, seed, lmax=5):
    prior = {"name": "E1", "L": {"uniform": [0.5, 1]}, "draws": draws}
    return td.simulate({"cubes": td.draw_manifolds(prior, seed=seed)}, n=count, lmax=lmax, seed=seed)


def test_each_sky_gives_its_manifolds_parameters():
    diameter = td.Cosmology().lss_diameter
    classes = {
        "screw": td.manifold("E3", Lx=0.9, Lz=0.6, observer=(0.1, 0, 0)),
        "cube": td.manifold("E1", L=0.5 * diameter, unit="Mpc"),
        "cover": COVER,
    }
    found = td.parameters(td.rotate(td.simulate(classes, n=1, lmax=3, seed=1), copies=2, seed=1)).isel(
        sample=[3, 0, 5]
    )
    assert found.label.values.tolist() == ["cube", "screw", "cover"]
    expected = {"L": [0.5, np.nan], "Lz": [0.5, 0.6], "beta": [90, 90], "observer_x": [0, 0.1]}
    expected |= {"volume": [0.125, 0.486], "nearest_clone": [0.5, 0.38**0.5]}
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], [*values, np.nan], err_msg=name)


@pytest.mark.parametrize(("count", "width"), [(1, 0.06), (2, 0.15)])
def test_a_gaussian_posterior_comes_back_from_an_overconfident_classifier(count, width):
    """The data are the parameters plus noise, and the classifier has the exact chances, cubed."""
    rng = np.random.default_rng(0)
    values = rng.random((8000, count))
    data, boxes = values + width * rng.standard_normal(values.shape), boxes_of(values, 20 * count)
    assert np.ptp(np.bincount(boxes)) <= 2
    corners = np.array([np.quantile(values[boxes == box], [0, 1], axis=0) for box in range(20 * count)])
    chances = np.diff(norm.cdf(corners, data[:, None, None], width), axis=2)[:, :, 0].prod(axis=2) ** 3
    chances /= chances.sum(axis=1, keepdims=True)
    density = Density.of_training(values, boxes).calibrated(chances[:1000], values[:1000])
    scores = score_posterior(density, chances[2000:], values[2000:], np.arange(6000), "xy"[:count])
    exact = norm.logpdf(values, data, width) - np.log(norm.cdf(1, data, width) - norm.cdf(0, data, width))
    assert scores.log_posterior == pytest.approx(exact.sum(axis=1).mean(), abs=0.05 * count)
    assert [scores.coverage[0.68], scores.coverage[0.95]] == pytest.approx([0.68, 0.95], abs=0.03)
    narrow = Density(density.edges, density.counts, density.prior, density.shape * [1, 4, 1])
    assert score_posterior(narrow, chances, values, np.arange(8000), "xy"[:count]).coverage[0.68] < 0.55


@pytest.mark.parametrize("count", [2, 20])
def test_a_sky_that_says_nothing_gets_the_training_prior_however_few_the_boxes(count):
    values = np.exp(np.random.default_rng(0).uniform(np.log(0.1), np.log(2), (1000, 1)))
    density = Density.of_training(values, boxes_of(values, count))
    below = density.masses(np.full((1, count), 1 / count)).cumsum()
    np.testing.assert_allclose(
        np.interp([0.3, 0.5, 0.9], below, density.edges[0, 1:]),
        np.quantile(values, [0.3, 0.5, 0.9]),
        rtol=0.05,
    )
    scores = score_posterior(
        density, np.full((2, count), 1 / count), np.array([[0.5], [3]]), np.arange(2), "L"
    )
    assert scores.rms_error["L"] == pytest.approx(values.mean() - 0.5, abs=0.02)
    assert (scores.outside, scores.coverage[0.99], np.isfinite(scores.log_posterior)) == (1, 0.5, True)
    assert Density.of_training(np.array([[0.01], [0.9]]), np.arange(2)).edges.min() == 0


@pytest.mark.slow
def test_a_posterior_for_rotated_cubes_covers_and_nears_the_exact_one():
    skies, test = (td.rotate(cubes(*sizes), seed=1) for sizes in [(4000, 200, 1), (600, 200, 2)])
    scores = td.evaluate(td.train(skies, "invariant", target="L"), test)
    grid, truth = np.linspace(0.505, 0.995, 50), td.parameters(test).L.values
    factors = td.evidence(test, {str(L): td.manifold("E1", L=L) for L in grid}).log_bayes_factor.values
    exact = np.mean(
        [
            np.interp(L, grid, row)
            for L, row in zip(truth, np.log(100 * softmax(factors, axis=1)), strict=True)
        ]
    )
    assert exact - 0.2 < scores.log_posterior < exact + 0.05
    for level in (0.68, 0.95):
        assert scores.coverage[level] == pytest.approx(level, abs=3 * (level * (1 - level) / 600) ** 0.5)


def test_a_posterior_is_calibrated_and_scored_on_values_that_it_was_not_trained_on():
    skies = cubes(600, 50, 1, lmax=3)
    model, sizes = td.train(skies, "forest", target="L", n_estimators=5), td.parameters(skies).L.values
    is_tested, is_seen = (
        np.isin(skies.parent, each) for each in (model.classifier.test_parents, model.classifier.seen_parents)
    )
    assert len(set(sizes[is_tested])) == 5
    assert not set(sizes[is_tested]) & set(sizes[is_seen])
    assert model.density.counts.sum() == model.classifier.training_rows == 480


def test_a_posterior_over_two_parameters_is_saved_and_printed(tmp_path):
    prior = {"name": "E1", "Lx": {"uniform": [0.4, 0.6]}, "Ly": 1, "Lz": {"uniform": [0.4, 0.6]}, "draws": 80}
    skies = td.simulate({"boxes": td.draw_manifolds(prior, seed=1)}, n=6000, lmax=4, seed=1)
    model = td.train(
        skies, "sklearn.discriminant_analysis:QuadraticDiscriminantAnalysis", target=["Lx", "Lz"], boxes=9
    )
    assert model.scores.log_posterior > model.scores.log_prior + 0.1
    model.save(tmp_path / "model")
    loaded, held = td.load_model(tmp_path / "model"), model.held_out(skies)
    assert td.evaluate(loaded, held).log_posterior == pytest.approx(model.scores.log_posterior)
    assert loaded.scores.to_dict() == model.scores.to_dict()
    with pytest.raises(td.InputError, match="was trained on"):
        td.evaluate(loaded, skies)

    found, truth = loaded.posterior(held), td.parameters(held)
    np.testing.assert_allclose(
        found.density.sum(["Lx", "Lz"]) * np.diff(found.Lx)[0] * np.diff(found.Lz)[0], 1
    )
    for name in model.targets:
        assert np.corrcoef(found["mean"].sel(parameter=name), truth[name])[0, 1] > 0.3
    td.save(held.isel(sample=[0]), tmp_path / "sky")
    (row,) = json.loads(
        CliRunner().invoke(main, ["predict", str(tmp_path / "model"), str(tmp_path / "sky"), "--json"]).output
    )
    assert row["Lz 50.0%"] == pytest.approx(found.quantiles.sel(parameter="Lz", level=0.5)[0].item())


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        ({"cover": COVER}, {}, "no parameters"),
        ({"cover": COVER, "cube": td.manifold("E1", L=0.5)}, {}, "class 'cover' have no finite L"),
        ({"cube": td.manifold("E1", L=0.5)}, {}, "the same for all"),
        ({"cube": td.manifold("E1", L=0.5)}, {"target": "size"}, "unknown 'size'"),
        ({"cube": td.manifold("E1", L=0.5)}, {"target": []}, "from 1 to 4"),
        ({"cubes": GRID[:2]}, {}, "only two values"),
        ({"cubes": GRID[:49]}, {}, "at least 50 different values, not 49"),
        ({"cubes": GRID}, {"boxes": 40}, "boxes: one has too few manifolds"),
        ({"cubes": GRID}, {"split": "Row"}, "too narrow"),
    ],
)
def test_a_bad_target_is_refused(classes, options, message):
    with pytest.raises(td.InputError, match=message):
        td.train(td.simulate(classes, n=50, lmax=3, seed=1), "forest", **{"target": "L"} | options)
