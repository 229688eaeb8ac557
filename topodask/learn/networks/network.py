"""A trained network as plain arrays. Keras loads only when one is built."""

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


def predict(model: Any, alm: Array, batch_size: int) -> Singles:
    """The outputs of a Keras model for complex skies, a batch at a time."""
    outputs = []
    with _predicting:
        for start in range(0, len(alm), batch_size):
            batch = as_pairs(alm[start : start + batch_size])
            # Each new shape would be compiled again.
            padded = np.resize(batch, (batch_size, *batch.shape[1:]))
            outputs.append(model.predict_on_batch(padded)[: len(batch)])
    return np.concatenate(outputs)


def _named_weights(model: Any) -> dict[str, Any]:
    """A user's layers may have other names in each build, or share one."""
    return {
        f"weight/{n}" if model.name == OWN else weight.path: weight for n, weight in enumerate(model.weights)
    }


def weight_arrays(model: Any) -> Arrays:
    return {name: np.array(weight.numpy()) for name, weight in _named_weights(model).items()}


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

    _layers: dict[str, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_layers": self._layers or registered_layers()}

    def build(self) -> Any:
        register_layers(self._layers or {})
        from .own import rebuilt

        model = rebuilt(self.arrays["architecture"].tobytes().decode(), self.design, self.arrays["spectra"])
        set_weights(model, self.arrays)
        return model
