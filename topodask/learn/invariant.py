"""The rotation-invariant classifier: a learned Gaussian for each manifold, averaged over every orientation.

Its arrays are those of `LearnedTemplates`, `template_class` (the class of each template), and `calibration`.
"""

import numpy as np

from ..aliases import Array, Floats, Integers
from .classifier import Classifier, Importance
from .templates import LearnedTemplates


def scores(templates: LearnedTemplates, alm: Array) -> Floats:
    """(n, template, 2): the isotropic and anisotropic parts of the log likelihood of (n, field, lm)."""
    isotropic = templates.isotropic(alm)
    return np.stack([isotropic - isotropic.max(axis=1, keepdims=True), templates.scan(alm)[0]], axis=-1)


def _log_probabilities(parts: Floats, template_class: Integers, calibration: Floats) -> Floats:
    """`calibration` holds the logarithm of a scale for each part, and then an offset for each class."""
    from scipy.special import log_softmax, logsumexp

    logs = parts @ np.exp(calibration[:2])
    members = [logs[:, template_class == number] for number in range(len(calibration) - 2)]
    mixed = np.column_stack([logsumexp(own, axis=1) - np.log(own.shape[1]) for own in members])
    return log_softmax(mixed + calibration[2:], axis=1)


def calibrate(parts: Floats, truth: Integers, template_class: Integers, shares: Floats) -> Floats:
    """Fit the calibration to the `scores` of skies that no template saw. `shares` is the prior."""
    from scipy.optimize import minimize

    exact = np.append([0, 0], np.log(shares))  # what perfect templates would need
    weights = (len(truth) * shares / np.bincount(truth, minlength=len(shares)).clip(1))[truth]

    def loss(calibration: Floats) -> float:
        logs = _log_probabilities(parts, template_class, calibration)[np.arange(len(truth)), truth]
        # The pull keeps the fit finite where the classes never overlap.
        return float(np.square(calibration - exact).sum() / 2 - weights @ logs)

    return minimize(loss, exact, method="BFGS").x


class Invariant(Classifier):
    def build(self) -> LearnedTemplates:
        return LearnedTemplates(self.arrays, self.design.lmax)

    def probabilities(self, alm: Array) -> Floats:
        parts = scores(self.estimator, alm)
        return np.exp(_log_probabilities(parts, self.arrays["template_class"], self.arrays["calibration"]))

    def importance(self) -> Importance:
        return Importance(None, {"orientation scan": 1.0})
