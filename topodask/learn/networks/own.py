"""A user's Keras model, between the 1D network's input and a softmax. It is stored as Keras's JSON."""

import json
import random
import re
import threading
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from ...aliases import Array
from ...errors import InputError
from ..classifier import Design
from .architectures import around

_LEAST_PROBABILITY = 1e-30
_TRIALS = 32  # random skies, which show what kind of numbers it gives
_seeding = threading.Lock()


def first_built(function: Callable[..., Any], design: Design, spectra: Array) -> tuple[keras.Model, str]:
    """The untrained model, and the text from which `rebuilt` makes it again."""
    record = {}

    def body(sequence: Any) -> Any:
        shape, wanted = tuple(sequence.shape[1:]), (_TRIALS, design.n_classes)
        with _seeding:  # a layer without a seed draws one from `random`
            state = random.getstate()
            random.seed(design.library_seed)
            try:
                model = function(shape, design.n_classes)
                if not isinstance(model, keras.Model):
                    raise InputError(
                        f"kind: the function must return a Keras model, not a {type(model).__name__}"
                    )
                trial = keras.ops.convert_to_numpy(
                    model(np.random.default_rng(0).normal(size=(_TRIALS, *shape)))
                )
            finally:
                random.setstate(state)
        if trial.shape != wanted:
            raise InputError(
                f"kind: the model must give {wanted[1]} numbers for a sky, one a class, not {trial.shape[1:]}"
            )
        record["is_softmax"] = bool(trial.min() >= 0 and np.allclose(trial.sum(axis=1), 1, atol=0.01))
        if not record["is_softmax"] and 0 <= trial.min() < trial.max() <= 1:
            raise InputError("kind: the model must end in logits or in a softmax, not in a sigmoid")
        record["body"] = keras.saving.serialize_keras_object(model)
        return _logits(model(sequence), record["is_softmax"])

    model, text = around(body, design, spectra), json.dumps(record)
    rebuilt(text, design, spectra)  # a refusal should come before the training
    return model, text


def rebuilt(text: str, design: Design, spectra: Array) -> keras.Model:
    record = json.loads(text)
    try:
        model = keras.saving.deserialize_keras_object(record["body"], safe_mode=True)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"this network cannot be built without running stored code ({str(error).split('. ')[0]}); use"
            " keras.ops in place of Lambda, and give your own layers keras.saving.register_keras_serializable"
        ) from error
    return around(lambda sequence: _logits(model(sequence), record["is_softmax"]), design, spectra)


def without_numbering(text: str) -> str:
    """Keras numbers its layers and shared objects anew in each build."""
    return re.sub(r'_\d+(?=")|"shared_object_id": \d+', "", text)


def _logits(outputs: Any, is_softmax: Any) -> Any:
    logits = keras.ops.log(keras.ops.maximum(outputs, _LEAST_PROBABILITY)) if is_softmax else outputs
    return keras.layers.Identity(name="logits", dtype="float32")(logits)
