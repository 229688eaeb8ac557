"""Which coefficients a network's decision is sensitive to."""

import keras
import numpy as np
from keras import ops

from ...aliases import Array, Floats
from .network import as_pairs


def input_gradients(logits: keras.Model, alm: Array, truth: Array, batch_size: int) -> Array:
    """∂(the true class's logit − the mean logit)/∂a for complex skies, as (n, field, lm, Re or Im)."""
    classes = logits.output.shape[-1]
    contrasts = (np.eye(classes)[truth] - 1 / classes).astype(np.float32)
    gradient = ops.grad(lambda skies, contrast: ops.sum(logits(skies, training=False) * contrast))
    # No batch is left with one sky, for which oneDNN has only a very slow convolution on some CPUs.
    batches = np.array_split(np.arange(len(alm)), max(1, len(alm) // batch_size))
    found = (gradient(ops.convert_to_tensor(as_pairs(alm[rows])), contrasts[rows]) for rows in batches)
    return np.concatenate([ops.convert_to_numpy(batch) for batch in found])


def saliency(gradients: Array, input_scales: Array) -> Floats:
    """The mean |gradient| with respect to each whitened coefficient, as shares (field, Re or Im, lm)."""
    mean = np.abs(gradients).mean(axis=0, dtype=np.float64)
    shares = np.divide(mean, input_scales, out=np.zeros_like(mean), where=input_scales > 0)
    return shares.swapaxes(1, 2) / (shares.sum() or 1)
