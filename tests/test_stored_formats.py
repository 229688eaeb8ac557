"""Models of format 2 and journals, as first written. Later versions must agree: never rewrite them."""

from pathlib import Path

import numpy as np
import pytest

import topodask as td
from topodask.inference.circles.shards import peaks_in
from topodask.inference.journal import identity_in, opened
from topodask.inference.shapes.journal import Journal

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = FIXTURES / "models-2"


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # how scikit-learn names another version
@pytest.mark.parametrize("name", ["forest", "pipeline", "keras", "masked", "posterior"])
def test_a_model_of_format_2_predicts_as_it_did(name):
    if name == "keras":
        pytest.importorskip("keras")
    model, expected = td.load_model(MODELS / f"{name}.model"), np.load(MODELS / "expected.npz")
    skies = td.open_dataset(MODELS / "masked-skies") if name == "masked" else td.as_skies(expected["alm"])
    found = model.posterior(skies)["mean"] if name == "posterior" else model.predict_proba(skies)
    assert np.ptp(expected[name], axis=0).max() > 0.05
    np.testing.assert_allclose(
        found, expected[name], atol=0.03 if name == "masked" else 1e-4
    )  # that is sampled


def test_a_journal_of_circles_gives_its_shards():
    path = FIXTURES / "journals" / "circles.jsonl"
    first, simulated = opened(path, identity_in(path))
    best = peaks_in(first).take([0])
    assert (best.motions.distances[0], best.motions.twists[0]) == pytest.approx(
        (0.12, np.radians(100)), abs=0.03
    )
    assert np.shape(first["tally"]) == (3, len(first["highest"]), len(first["cells"]))
    assert peaks_in(simulated).significance[0] < 6


def test_a_journal_of_a_posterior_gives_its_draws():
    path = FIXTURES / "journals" / "posterior.jsonl"
    line = opened(path, identity_in(path))[0]
    weighed = Journal(path, identity_in(path)).get((line["key"], line["number"]), line["point"])
    assert (weighed.manifold["name"], np.isfinite(weighed.log_ratio)) == ("E17", True)
