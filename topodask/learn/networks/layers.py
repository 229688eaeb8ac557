"""The layers that Keras lacks. A complex tensor is a real one whose last axis is all Re and then all Im."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from . import winograd

_serializable = keras.saving.register_keras_serializable("topodask")


def has_gpu() -> bool:
    return any("gpu" in device.lower() for device in keras.distribution.list_devices())


def _modulus(real: Any, imaginary: Any) -> Any:
    # Without the floor the gradient at zero is NaN.
    return ops.sqrt(real * real + imaginary * imaginary + 1e-20)


@_serializable
class Arrange(keras.Layer):
    """Pick and scale numbers from skies (batch, field, lm, Re or Im), into the shape of `index`.

    `index` counts along a flattened sky, followed by Σ norm_weights |a|² of each field if those are given.
    """

    def __init__(self, index: Any, factor: Any, norm_weights: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.index, self.factor = np.array(index, np.int32), np.array(factor, np.float32)
        self.norm_weights = None if norm_weights is None else np.array(norm_weights, np.float32)

    def call(self, skies: Any) -> Any:
        numbers = ops.reshape(skies, (-1, math.prod(skies.shape[1:])))
        if self.norm_weights is not None:
            norms = ops.sum(skies * skies * self.norm_weights[:, None], axis=(2, 3))
            numbers = ops.concatenate([numbers, norms], axis=1)
        return ops.take(numbers, self.index, axis=1) * self.factor

    def get_config(self) -> dict[str, Any]:
        arrays = {
            name: np.array(getattr(self, name)).tolist() for name in ("index", "factor", "norm_weights")
        }
        return super().get_config() | arrays


@_serializable
class OuterProduct(keras.Layer):
    """The image a·a† of vectors (batch, n, Re or Im). Its channels are Re and Im, after Abs if `modulus`."""

    def __init__(self, modulus: bool, **options: Any) -> None:
        super().__init__(**options)
        self.modulus = modulus

    def call(self, vectors: Any) -> Any:
        real, imaginary = vectors[..., 0], vectors[..., 1]

        def outer(left: Any, right: Any) -> Any:
            return left[:, :, None] * right[:, None, :]

        channels = [
            outer(real, real) + outer(imaginary, imaginary),
            outer(imaginary, real) - outer(real, imaginary),
        ]
        if self.modulus:
            channels.insert(0, outer(_modulus(real, imaginary), _modulus(real, imaginary)))
        return ops.stack(channels, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"modulus": self.modulus}


@_serializable
class ComplexDense(keras.Layer):
    """z (A + iB) + b, as one real product with [[A, B], [−B, A]]. `relu` acts on Re and Im separately."""

    window: tuple[int, ...] = ()

    def __init__(self, units: int, *, relu: bool = True, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.units, self.relu, self.seed = units, relu, seed

    def build(self, shape: tuple[int, ...]) -> None:
        kernel = (*self.window, shape[-1] // 2, self.units)
        # He's variance for the real product, whose inputs are twice as many as the complex ones.
        limit = math.sqrt(3 / math.prod(kernel[:-1]))
        start = keras.initializers.RandomUniform(-limit, limit, seed=self.seed)
        self.kernel = self.add_weight(name="kernel", shape=(2, *kernel), initializer=start)
        self.bias = self.add_weight(name="bias", shape=(2 * self.units,), initializer="zeros")

    def apply(self, inputs: Any, kernel: Any) -> Any:
        return ops.matmul(inputs, kernel)

    def call(self, inputs: Any) -> Any:
        real, imaginary = ops.unstack(ops.convert_to_tensor(self.kernel), 2)
        rows = [ops.concatenate(row, axis=-1) for row in ([real, imaginary], [-imaginary, real])]
        outputs = self.apply(inputs, ops.concatenate(rows, axis=-2)) + self.bias
        return ops.relu(outputs) if self.relu else outputs

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units, "relu": self.relu, "seed": self.seed}


@_serializable
class ComplexConv2D(ComplexDense):
    """The same for a square convolution with `units` filters."""

    def __init__(self, units: int, size: int, *, padding: str = "valid", **options: Any) -> None:
        super().__init__(units, **options)
        self.window, self.padding = (size, size), padding

    def apply(self, inputs: Any, kernel: Any) -> Any:
        size, _, channels, _ = kernel.shape
        if self.padding == "same" and inputs.shape[1] < size:  # oneDNN can be a hundred times slower at this
            inputs = ops.pad(inputs, [(0, 0), *[((size - 1) // 2, size // 2)] * 2, (0, 0)])
            return ops.conv(inputs, kernel, data_format="channels_last")
        # A GPU's library has the method already, and 16 bits are too few for it.
        suits = self.padding == "valid" and self.compute_dtype == "float32" and not has_gpu()
        if suits and size in (2, 3) and channels >= 64:
            return winograd.convolve(inputs, kernel)
        return ops.conv(inputs, kernel, padding=self.padding, data_format="channels_last")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.window[0], "padding": self.padding}


@_serializable
class ComplexFlatten(keras.Layer):
    """Flatten a complex image, keeping Re before Im."""

    def call(self, images: Any) -> Any:
        size = math.prod(images.shape[1:]) // 2
        return ops.concatenate(
            [ops.reshape(part, (-1, size)) for part in ops.split(images, 2, axis=-1)], axis=1
        )


@_serializable
class Modulus(keras.Layer):
    """|z|, which a softmax follows in Table 4."""

    def call(self, inputs: Any) -> Any:
        return _modulus(*ops.split(inputs, 2, axis=-1))
