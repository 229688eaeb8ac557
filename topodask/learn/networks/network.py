"""A trained network as plain arrays. Keras loads only when one is built."""

import operator
import threading
from typing import Any

import numpy as np

from ...aliases import Array, Arrays, Singles
from ..classifier import Classifier, Design, Importance
from .loading import load_keras, register_layers, registered_layers
from .plans import OWN

# A prediction already uses the whole thread budget, or the whole GPU.
_predicting = threading.Lock()


def as_pairs(alm: Array) -> Singles:
    """Complex skies (n, field, lm) as a network takes them, (n, field, lm, Re or Im)."""
    return np.ascontiguousarray(alm, np.complex64).view(np.float32).reshape(*alm.shape, 2)


def in_batches(model: Any, inputs: Any, batch_size: int) -> Singles:
    """The outputs of a Keras model for an array or a tuple of them."""
    from keras import tree

    rows, outputs = len(tree.flatten(inputs)[0]), []
    with _predicting:  # Keras's `predict` would take 70 ms to start on TensorFlow
        for start in range(0, rows, batch_size):
            whole = np.arange(start, start + batch_size) % rows  # each new shape would be compiled again
            outputs.append(model.predict_on_batch(tree.map_structure(operator.itemgetter(whole), inputs)))
    return np.concatenate(outputs)[:rows]


def predict(model: Any, alm: Array, batch_size: int) -> Singles:
    """The outputs of a Keras model for complex skies."""
    return in_batches(model, as_pairs(alm), batch_size)


def _named_weights(model: Any) -> dict[str, Any]:
    """A user's layers may have other names in each build, or share one."""
    return {
        f"weight/{n}" if model.name == OWN else weight.path: weight for n, weight in enumerate(model.weights)
    }


def copied_weights(model: Any) -> dict[str, Any]:
    """They stay on the device: to fetch a large network's takes as long as a hundred steps."""
    from keras import ops

    return {name: ops.copy(weight.value) for name, weight in _named_weights(model).items()}


def fetched(weights: dict[str, Any]) -> Arrays:
    return {name: np.array(weight) for name, weight in weights.items()}


def set_weights(model: Any, arrays: Arrays) -> None:
    for name, weight in _named_weights(model).items():
        weight.assign(arrays[name])


class Network(Classifier):
    """Its arrays are the weights by "layer/name", `spectra` and `saliency`."""

    architecture: str

    @classmethod
    def untrained(cls, design: Design, spectra: Array) -> Any:
        load_keras()
        from . import architectures

        return getattr(architectures, cls.architecture)(design, spectra)

    def build(self) -> Any:
        model = self.untrained(self.design, self.arrays["spectra"])
        set_weights(model, self.arrays)
        return model

    def probabilities(self, alm: Array) -> Array:
        return predict(self.estimator, alm, self.design.settings["batch_size"])

    def importance(self) -> Importance:
        return Importance(self.arrays["saliency"], {})


class CNN1D(Network):
    architecture = "cnn1d"


class ResNet(Network):
    architecture = "resnet"


class CVNN(Network):
    architecture = "cvnn"


class OwnNetwork(Network):
    """Its arrays also hold the text of its `architecture`."""

    _layers: bytes | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_layers": self._layers or registered_layers()}

    def build(self) -> Any:
        register_layers(self._layers)
        from .own import rebuilt

        model = rebuilt(self.arrays["architecture"].tobytes().decode(), self.design, self.arrays["spectra"])
        set_weights(model, self.arrays)
        return model
