"""What a search's scores (sample, L) prove: a p-value against the covering space, and the excluded sizes.

A size is excluded by CLs (Read 2002, J. Phys. G 28, 2693): the share of its own skies that score as low as
the sky, over that share of the covering space's. The upper limit of CLs decides, and never its estimate.
"""

import math

import numpy as np
from scipy.special import betaincinv, logsumexp

from ..aliases import Array, Floats, Integers, Record

EXCLUSION_LEVEL = 0.05
FALSE_ALARM = 0.01
MONTE_CARLO_TAIL = 0.025
"""The chance that a share counted from simulations lies beyond one of its limits."""


_BY_SIZE = ("sample", "L")


def combined(score: Floats) -> Floats:
    """One number for all sizes (..., L): the log Bayes factor of their mixture, if the scores are such."""
    return logsumexp(score, axis=-1) - math.log(score.shape[-1])


def bounded(log_factor: Floats, error: Floats) -> Record:
    """What Bayes factors B prove alone. Their mean is 1 in E18, so p ≤ 1/B by Markov's inequality."""
    cls_upper = bayes_bound(log_factor, error)
    return {
        "combined": ("sample", combined(log_factor)),
        "p_value_bound": ("sample", np.exp(-combined(log_factor).clip(min=0))),
        "cls_upper": (_BY_SIZE, cls_upper),
        "excluded": (_BY_SIZE, cls_upper <= EXCLUSION_LEVEL),
    }


def bayes_bound(log_factor: Floats, error: Floats) -> Floats:
    """CLs ≤ B, since CLs is the mean of B over the covering space's skies that score lower."""
    return np.exp((log_factor + 2 * error).clip(max=0))


def significance(score: Floats, null: Floats) -> Record:
    """Where the scores fall among those (n, L) of skies without a topology."""
    higher = len(null) - np.searchsorted(np.sort(combined(null)), combined(score))
    p_value = _p_value(higher, len(null))
    return {
        "combined": ("sample", combined(score)),
        "p_value": ("sample", p_value),
        "p_value_error": ("sample", _standard_error(p_value, len(null))),
        "p_local": (_BY_SIZE, _p_value(len(null) - _below(np.sort(null, axis=0), score), len(null))),
    }


def calibrated(score: Floats, cover: Floats, own: Floats, cls_bound: Floats | float = 1.0) -> Record:
    """Where the scores fall among those of simulated skies, (n, L), of E18 and of each size."""
    simulated = {"cover_scores": (("cover_sky", "L"), cover), "manifold_scores": (("manifold_sky", "L"), own)}
    cover, own, chances = np.sort(cover, axis=0), np.sort(own, axis=0), significance(score, cover)
    p_manifold = _p_value(_below(own, score), len(own))
    by_size = [_cls(*columns) for columns in zip(score.T, cover.T, own.T, strict=True)]
    cls_lower, cls_estimate, cls_upper = np.minimum(np.stack(by_size, axis=-1), cls_bound)
    threshold = np.quantile(cover, 1 - FALSE_ALARM, axis=0, method="higher")
    detection_rate = (own > threshold).mean(axis=0)
    return {
        **chances,
        "p_manifold": (_BY_SIZE, p_manifold),
        "p_manifold_error": (_BY_SIZE, _standard_error(p_manifold, len(own))),
        "cls": (_BY_SIZE, cls_estimate),
        "cls_lower": (_BY_SIZE, cls_lower),
        "cls_upper": (_BY_SIZE, cls_upper),
        "excluded": (_BY_SIZE, cls_upper <= EXCLUSION_LEVEL),
        "undecided": (_BY_SIZE, (cls_lower <= EXCLUSION_LEVEL) & (cls_upper > EXCLUSION_LEVEL)),
        "detection_rate": ("L", detection_rate),
        **simulated,
    }


def _p_value(as_extreme: Array, simulations: int) -> Floats:
    """The sky itself counts as one more draw, which makes a p-value valid for any number of simulations."""
    return (1 + as_extreme) / (1 + simulations)


def _standard_error(share: Floats, simulations: int) -> Floats:
    return np.sqrt(share * (1 - share) / simulations)


def _below(ordered: Floats, score: Floats) -> Integers:
    """How many of the sorted, simulated scores (n, L) are at most each sky's."""
    pairs = zip(ordered.T, score.T, strict=True)
    return np.stack([np.searchsorted(column, values, side="right") for column, values in pairs], axis=1)


def _share_limits(count: Array, total: int) -> tuple[Floats, Floats]:
    """Clopper and Pearson's exact limits on a share."""
    lower = betaincinv(np.maximum(count, 1), total - count + 1, MONTE_CARLO_TAIL)
    upper = betaincinv(count + 1, np.maximum(total - count, 1), 1 - MONTE_CARLO_TAIL)
    return np.where(count > 0, lower, 0.0), np.where(count < total, upper, 1.0)


def _cls(score: Floats, cover: Floats, own: Floats) -> Floats:
    """The lower limit, the estimate and the upper limit of CLs for each sky, from one size's sorted scores.

    CLs rises with the score, so a limit that holds at a higher score holds at the sky's own. Far down in
    the tails, where both counts are nearly zero, that is the only limit that the simulations give.
    """
    thresholds, places = np.unique(np.concatenate([score, cover]), return_inverse=True)
    own_count, cover_count = (_below(each[:, None], thresholds[:, None])[:, 0] for each in (own, cover))
    own_lower, own_upper = _share_limits(own_count, len(own))
    cover_lower, cover_upper = _share_limits(cover_count, len(cover))
    with np.errstate(divide="ignore"):
        upper = own_upper / cover_lower
    upper = np.minimum.accumulate(upper[::-1])[::-1]
    estimate = np.minimum(_p_value(own_count, len(own)) / _p_value(cover_count, len(cover)), upper)
    lower = np.minimum(own_lower / cover_upper, estimate)
    return np.stack([lower, estimate, upper])[:, places[: len(score)]]
