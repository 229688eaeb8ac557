"""Models that topodask 0.1 wrote, and their predictions. Later versions must agree: never rewrite them."""

from pathlib import Path

import numpy as np
import pytest

import topodask as td

FOLDER = Path(__file__).parents[2] / "fixtures" / "models-1"
NETWORKS = ["cnn1d", "cvnn", "resnet"]


@pytest.mark.parametrize("name", ["forest", "xgboost", "invariant", "forest-invariant", *NETWORKS])
def test_a_model_of_format_1_predicts_as_it_did(name):
    if name in NETWORKS:
        pytest.importorskip("keras")
    model, expected = td.load_model(FOLDER / f"{name}.model"), np.load(FOLDER / "expected.npz")
    assert model.classes == ("small", "large", "cover")
    assert model.to_dict()["scores"]["rows"] == len(model.test_parents)
    assert np.ptp(expected[name], axis=0).max() > 0.02
    # The orientation integral is only promised to 0.1 in the logarithm.
    tolerance = 0.02 if name == "invariant" else 1e-4
    np.testing.assert_allclose(
        model.predict_proba(td.as_skies(expected["alm"])), expected[name], atol=tolerance
    )


@pytest.mark.parametrize("name", ["forest", "forest-invariant"])
def test_a_forest_of_format_1_keeps_every_node_through_loading_and_saving(name, tmp_path):
    td.load_model(FOLDER / f"{name}.model").save(tmp_path / "again.model")
    stored = np.load(FOLDER / f"{name}.model")
    trees = [tree.tree_ for tree in td.load_model(tmp_path / "again.model").estimator.estimators_]
    assert [tree.max_depth for tree in trees] == stored["max_depth"].tolist()
    exact = {"left_child": "children_left", "right_child": "children_right"}
    exact |= {field: field for field in ("feature", "threshold", "n_node_samples", "weighted_n_node_samples")}
    for field, attribute in exact.items():
        np.testing.assert_array_equal(np.concatenate([getattr(t, attribute) for t in trees]), stored[field])
    for field in ("impurity", "value"):  # these were stored in single precision
        found = np.concatenate([getattr(tree, field) for tree in trees])
        np.testing.assert_allclose(found.squeeze(), stored[field], atol=1e-7)


def test_a_stored_forest_needs_nothing_of_scikit_learns_trees(monkeypatch):
    monkeypatch.delattr("topodask.learn.trees.scikit_trees")
    monkeypatch.delattr("topodask.learn.trees.new_scikit_forest")
    model, expected = td.load_model(FOLDER / "forest.model"), np.load(FOLDER / "expected.npz")
    np.testing.assert_allclose(
        model.predict_proba(td.as_skies(expected["alm"])), expected["forest"], atol=1e-7
    )
    assert model.importance["coefficient"].sum() + model.importance["other"].sum() == pytest.approx(1)
