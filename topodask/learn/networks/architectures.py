"""Table 3's 1D network, ResNet-50 with the paper's head, and Table 4's complex network.

Each takes skies as float32 (batch, field, lm, Re or Im), in µK and healpy's order, and gives probabilities.
`spectra` is (field, ℓ from 0): the covering space's C_ℓ, by whose root the coefficients are divided.
Weights are stored under their layers' names, which therefore must not change.
"""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from ...aliases import Array, Floats, Integers
from ...sphere.harmonics import LMIN, healpy_lm, ordering_index
from ..classifier import Design
from ..features import norm_weights
from . import plans
from .layers import Arrange, ComplexConv2D, ComplexDense, ComplexFlatten, Modulus, OuterProduct
from .plans import OWN, widened

BASE = "resnet50"


def input_scales(design: Design, spectra: Array) -> Floats:
    """1/√C_ℓ as (field, lm, Re or Im), and zero for what is zero in every sky."""
    ell, m = healpy_lm(design.lmax)
    present = (ell >= LMIN)[:, None] & np.c_[m >= 0, m > 0]
    return present / np.sqrt(spectra[:, np.maximum(ell, LMIN), None])


class _Builder:
    """Hands each layer its precision and a seed of its own, so that Keras's global state plays no part."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.dtype = design.settings.get("precision")
        self.seeds = itertools.count(design.library_seed // 2)
        self.skies = keras.Input((*design.sky_shape, 2), name="alm")

    def plain(self, layer: Any, *arguments: Any, **options: Any) -> Any:
        return layer(*arguments, **{"dtype": self.dtype} | options)

    def seeded(self, layer: Any, *arguments: Any, **options: Any) -> Any:
        return self.plain(layer, *arguments, seed=next(self.seeds), **options)

    def weighted(self, layer: Any, *arguments: Any, **options: Any) -> Any:
        start = keras.initializers.GlorotUniform(next(self.seeds))
        return self.plain(layer, *arguments, kernel_initializer=start, **options)

    def places(self, lmin: int) -> Integers:
        """Where the coefficients from `lmin` lie in a flattened sky, as (field, coefficient, Re or Im)."""
        index = ordering_index(self.design.lmax, self.design.settings["ordering"], lmin)
        return np.arange(np.prod(self.skies.shape[1:])).reshape(self.skies.shape[1:])[:, index]

    def image(self, spectra: Array, *, modulus: bool) -> Any:
        """The whitened a·a†. With polarization a is the T coefficients followed by the E ones."""
        index = self.places(LMIN).reshape(-1, 2)
        arrange = Arrange(
            index, input_scales(self.design, spectra).ravel()[index], name="whiten", dtype="float32"
        )
        return OuterProduct(modulus, name="image", dtype="float32")(arrange(self.skies))

    def logits(self, features: Any) -> Any:
        return self.weighted(layers.Dense, self.design.n_classes, name="logits", dtype="float32")(features)

    def model(self, logits: Any, name: str) -> keras.Model:
        return keras.Model(self.skies, layers.Softmax(name="probability", dtype="float32")(logits), name=name)


def _sequence(build: _Builder, spectra: Array) -> Any:
    """The coefficients from ℓ = 0 as (position, channel), in one of A.2's layouts. Fields are channels."""
    design, places = build.design, build.places(0)
    index = {
        "appended": places.transpose(2, 1, 0).reshape(-1, len(places)),
        "interleaved": places.transpose(1, 2, 0).reshape(-1, len(places)),
        "channels": places.transpose(1, 0, 2).reshape(-1, 2 * len(places)),
    }[design.settings["layout"]]
    factor = input_scales(design, spectra if design.settings["whiten"] else np.ones_like(spectra)).ravel()
    weights = norm_weights(design.lmax) if design.settings["norm"] else None
    if weights is not None:
        index = np.vstack([index, places.size + np.arange(len(places)).repeat(index.shape[1] // len(places))])
        factor = np.concatenate([factor, 1 / (spectra[:, healpy_lm(design.lmax)[0]] @ weights)])
    return Arrange(index, factor[index], weights, name="sequence", dtype="float32")(build.skies)


def cnn1d(design: Design, spectra: Array) -> keras.Model:
    build = _Builder(design)
    x = _sequence(build, spectra)
    for number, (filters, kernel) in enumerate(plans.CNN1D_CONVOLUTIONS, 1):
        x = build.weighted(
            layers.Conv1D, widened(design, filters), kernel, padding="same", name=f"conv{number}"
        )(x)
        x = build.plain(layers.LeakyReLU)(x)
    x = build.plain(layers.MaxPooling1D, 2)(x)
    x = build.seeded(layers.Dropout, design.settings["dropout"])(x)
    x = build.plain(layers.Flatten)(x)
    for number, units in enumerate(plans.CNN1D_DENSE, 1):
        x = build.weighted(layers.Dense, widened(design, units), name=f"dense{number}")(x)
        x = build.plain(layers.LeakyReLU)(x)
    return build.model(build.logits(x), "cnn1d")


def around(logits_of: Callable[[Any], Any], design: Design, spectra: Array) -> keras.Model:
    """The 1D network's input, and then a user's layers."""
    build = _Builder(design)
    return build.model(logits_of(_sequence(build, spectra)), OWN)


def _resnet_base(build: _Builder, shape: tuple[int, ...]) -> keras.Model:
    """`keras.applications.ResNet50(include_top=False)`, layer for layer, but of any width."""

    def normalised(x: Any, name: str, filters: int, kernel: int, **options: Any) -> Any:
        x = build.weighted(
            layers.Conv2D, widened(build.design, filters), kernel, name=f"{name}_conv", **options
        )(x)
        # Keras's momentum of 0.99 would lag behind the weights in a short training.
        return build.plain(layers.BatchNormalization, momentum=0.9, epsilon=1.001e-5, name=f"{name}_bn")(x)

    def relu(x: Any) -> Any:
        return build.plain(layers.Activation, "relu")(x)

    image = keras.Input(shape)
    x = relu(normalised(build.plain(layers.ZeroPadding2D, 3)(image), "conv1", 64, 7, strides=2))
    x = build.plain(layers.MaxPooling2D, 3, strides=2)(build.plain(layers.ZeroPadding2D, 1)(x))
    for stage, (filters, blocks) in enumerate(plans.RESNET_STAGES, 2):
        for block in range(1, blocks + 1):
            name, strides = f"conv{stage}_block{block}", 2 if block == 1 and stage > 2 else 1
            shortcut = normalised(x, f"{name}_0", 4 * filters, 1, strides=strides) if block == 1 else x
            x = relu(normalised(x, f"{name}_1", filters, 1, strides=strides))
            # On some CPUs oneDNN is a hundred times slower if it must pad an image smaller than the kernel.
            x, padding = (build.plain(layers.ZeroPadding2D, 1)(x), "valid") if x.shape[1] < 3 else (x, "same")
            x = relu(normalised(x, f"{name}_2", filters, 3, padding=padding))
            x = relu(build.plain(layers.Add)([shortcut, normalised(x, f"{name}_3", 4 * filters, 1)]))
    return keras.Model(image, x, name=BASE)


def resnet(design: Design, spectra: Array) -> keras.Model:
    build = _Builder(design)
    image = build.image(spectra, modulus=True)
    base = _resnet_base(build, image.shape[1:])
    base.trainable = design.settings["weights"] is None
    x = build.plain(layers.GlobalAveragePooling2D)(base(image))
    for number, units in enumerate(plans.RESNET_DENSE, 1):
        x = build.weighted(layers.Dense, units, activation="relu", name=f"dense{number}")(x)
        x = build.seeded(layers.Dropout, design.settings["dropout"])(x)
    return build.model(build.logits(x), "resnet")


def cvnn(design: Design, spectra: Array) -> keras.Model:
    build = _Builder(design)
    x, (padding, side) = build.image(spectra, modulus=False), plans.cvnn_view(design)
    x = build.plain(layers.Cropping2D, [(0, x.shape[1] - side)] * 2)(x)
    for stage, convolutions in enumerate(plans.CVNN_STAGES, 1):
        for number, (filters, kernel) in enumerate(convolutions, 1):
            name = f"conv{stage}_{number}"
            x = build.seeded(ComplexConv2D, widened(design, filters), kernel, padding=padding, name=name)(x)
        x = build.plain(layers.AveragePooling2D, 2, padding=padding)(x)
    x = build.seeded(ComplexDense, plans.CVNN_DENSE, name="dense1")(build.plain(ComplexFlatten)(x))
    x = build.seeded(ComplexDense, design.n_classes, relu=False, name="dense2", dtype="float32")(x)
    return build.model(Modulus(name="logits", dtype="float32")(x), "cvnn")


def without_softmax(model: keras.Model) -> keras.Model:
    """The same layers, giving logits, whose gradients do not vanish where the model is sure."""
    return keras.Model(model.input, model.get_layer("logits").output)
