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
