import json

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn import metrics

from topodask.errors import InputError
from topodask.learn.scores import Scores, score

CLASSES = ["a", "b", "c"]


def calibrated(n, seed=0):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.5] * 3, n)
    return rng.multinomial(1, probabilities).argmax(axis=1), probabilities


def test_scores_agree_with_scikit_learn_and_scipy():
    truth, probabilities = calibrated(500)
    scores, predicted = score(truth, probabilities, np.arange(500), CLASSES), probabilities.argmax(axis=1)
    assert scores.accuracy == metrics.accuracy_score(truth, predicted)
    assert scores.log_loss == pytest.approx(metrics.log_loss(truth, probabilities))
    np.testing.assert_array_equal(scores.confusion, metrics.confusion_matrix(truth, predicted))
    wilson = binomtest(int((truth == predicted).sum()), 500).proportion_ci(method="wilson")
    assert scores.interval == pytest.approx(tuple(wilson))
    assert scores.per_class["b"]["accuracy"] == metrics.recall_score(truth, predicted, average=None)[1]
    assert scores.roc["c"]["auc"] == pytest.approx(metrics.roc_auc_score(truth == 2, probabilities[:, 2]))


def test_copies_do_not_narrow_the_interval():
    truth, probabilities = calibrated(100)
    rows = np.repeat(np.arange(100), 10)
    once, copied = (
        score(truth, probabilities, range(100), CLASSES),
        score(truth[rows], probabilities[rows], rows, CLASSES),
    )
    assert copied.interval == pytest.approx(once.interval)
    assert (copied.rows, copied.parents) == (1000, 100)


def test_the_interval_covers_when_parents_have_unequal_copies():
    rng = np.random.default_rng(1)
    parents = np.repeat(np.arange(60), np.where(np.arange(60) < 10, 20, 1))
    covered = 0
    for _ in range(200):
        wrong = (rng.random(60) > 0.7)[parents]
        low, high = score(np.zeros(len(parents), int), np.eye(2)[wrong * 1], parents, ["a", "b"]).interval
        covered += low < 0.7 < high
    assert covered > 0.92 * 200


def test_roc_of_two_gaussians():
    truth = np.arange(40_000) % 2
    second = 1 / (1 + np.exp(1 - np.random.default_rng(2).normal(2.0 * truth)))
    curve = score(truth, np.c_[1 - second, second], range(40_000), ["a", "b"]).roc["b"]
    false_alarm, detection = np.array(curve["false_alarm"]), np.array(curve["detection"])
    np.testing.assert_allclose(
        detection[false_alarm >= 0.01], norm.sf(norm.isf(false_alarm[false_alarm >= 0.01]) - 2), atol=0.02
    )


def test_calibration_tells_honest_probabilities_from_overconfident_ones():
    truth, probabilities = calibrated(20_000)
    sharpened = probabilities**4 / (probabilities**4).sum(axis=1, keepdims=True)
    honest, bold = (score(truth, p, range(20_000), CLASSES).calibration for p in (probabilities, sharpened))
    np.testing.assert_allclose(honest["accuracy"], honest["confidence"], atol=0.05)
    assert bold["confidence"][-1] - bold["accuracy"][-1] > 0.1
    assert sum(honest["rows"]) == 20_000


def test_perfect_scores_survive_json():
    scores = score(["c", "a"], np.eye(3)[[2, 0]], [7, 8], CLASSES)
    assert scores.accuracy == scores.interval[1] == 1
    plain = json.loads(json.dumps(scores.to_dict(), allow_nan=False))
    assert Scores.from_dict(plain).to_dict() == plain
    with pytest.raises(InputError, match="'d' is not a class"):
        score(["d"], np.eye(3)[:1], [0], CLASSES)
