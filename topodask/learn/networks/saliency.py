"""Which coefficients a network's decision is sensitive to."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ...aliases import Array, Floats
from .network import as_pairs, in_batches


class _Gradients(keras.Model):
    """A model, so that Keras compiles it as a whole."""

    def __init__(self, logits: keras.Model) -> None:
        super().__init__(name="gradients")
        self.logits, self.built = logits, True

    def call(self, inputs: tuple[Any, Any]) -> Any:
        skies, contrasts = inputs
        return ops.grad(lambda skies: ops.sum(self.logits(skies, training=False) * contrasts))(skies)


def input_gradients(logits: keras.Model, alm: Array, truth: Array, batch_size: int) -> Array:
    """∂(the true class's logit − the mean logit)/∂a for complex skies, as (n, field, lm, Re or Im)."""
    classes = logits.output.shape[-1]
    contrasts = (np.eye(classes)[truth] - 1 / classes).astype(np.float32)
    return in_batches(_Gradients(logits), (as_pairs(alm), contrasts), batch_size)


def saliency(gradients: Array, input_scales: Array) -> Floats:
    """The mean |gradient| with respect to each whitened coefficient, as shares (field, Re or Im, lm)."""
    mean = np.abs(gradients).mean(axis=0, dtype=np.float64)
    shares = np.divide(mean, input_scales, out=np.zeros_like(mean), where=input_scales > 0)
    return shares.swapaxes(1, 2) / (shares.sum() or 1)
