"""Training one network from a spool. An epoch follows from the seed and its number, so a resume is exact."""

import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy.special import log_softmax

from ...aliases import Array, Arrays, Floats, Integers
from ...errors import InputError, TopodaskError
from ...sphere.rotation import rotate_alm, uniform_angles
from ..checkpoint import Checkpoint
from ..classifier import Design
from . import architectures
from .layers import has_gpu
from .network import as_pairs, copied_weights, fetched, predict, set_weights
from .progress import HISTORY, Progress
from .saliency import input_gradients, saliency
from .spool import Spool

_SALIENCY_SKIES = 256
_STEPS_PER_EXECUTION = 16  # so that a GPU does not wait for Python after every batch


class Parts(NamedTuple):
    """The class of each row of a spool, and the rows of each part."""

    truth: Integers
    training: Integers
    validation: Integers
    scored: Integers


class Trained(NamedTuple):
    arrays: Arrays
    history: dict[str, list[float]]
    notes: list[str]
    probabilities: Floats  # of the scored rows


def steps_an_epoch(design: Design, rows: int) -> int:
    """Whole batches only: a small last one would upset batch normalisation. Each epoch leaves out others."""
    return max(1, rows // design.settings["batch_size"])


def batches(design: Design, spool: Spool, parts: Parts, epoch: int) -> Iterator[tuple[Any, Any]]:
    """One epoch of (skies, classes), shuffled over the whole training set."""
    rng, size = np.random.default_rng([design.seed, epoch]), design.settings["batch_size"]
    order = rng.permutation(parts.training)[: size * steps_an_epoch(design, len(parts.training))]
    for rows, alm in spool.pieces(order, size):
        if design.settings["fresh_rotations"]:
            alm = rotate_alm(alm, uniform_angles(rng.random((len(rows), 3))))
        for start in range(0, len(rows), size):
            yield (
                as_pairs(alm[start : start + size]),
                parts.truth[rows[start : start + size]].astype(np.int32),
            )


def compile_logits(model: keras.Model, design: Design, steps: int) -> keras.Model:
    """The model without its softmax, ready to train for epochs of so many `steps`."""
    settings, logits = design.settings, architectures.without_softmax(model)
    rate = settings["learning_rate"]
    if settings["schedule"] == "cosine":
        total = steps * settings["epochs"]
        warmup = total // 20 + 1
        rate = keras.optimizers.schedules.CosineDecay(0.0, total, warmup_target=rate, warmup_steps=warmup)
    logits.compile(
        optimizer={"adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD}[settings["optimizer"]](rate),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
        steps_per_execution=_STEPS_PER_EXECUTION,
    )
    logits.optimizer.build(logits.trainable_variables)
    return logits


def load_base(model: keras.Model, path: str) -> None:
    try:
        with warnings.catch_warnings():
            # Keras warns of its own lists of layers. A layer whose weights are missing is an error.
            warnings.filterwarnings("ignore", "Skipping nested container")
            model.get_layer(architectures.BASE).load_weights(path)
    except (OSError, ValueError) as error:
        raise InputError(
            f"weights: {path} does not hold a ResNet-50 base of this width ({str(error).splitlines()[0]})"
        ) from None


def _log_probabilities(logits: keras.Model, design: Design, spool: Spool, rows: Array) -> Array:
    size = design.settings["batch_size"]
    found = [predict(logits, alm, size) for _, alm in spool.pieces(rows, size)]
    return log_softmax(np.concatenate(found, dtype=np.float64), axis=1)


def run_epoch(
    trainer: keras.Model, logits: keras.Model, design: Design, spool: Spool, parts: Parts, epoch: int
) -> list[float]:
    """Train for one epoch, and return its entries of HISTORY."""
    steps = steps_an_epoch(design, len(parts.training))
    trained = trainer.fit(
        batches(design, spool, parts, epoch), steps_per_epoch=steps, shuffle=False, verbose=0
    )
    found, truth = _log_probabilities(logits, design, spool, parts.validation), parts.truth[parts.validation]
    validation = [-found[np.arange(len(truth)), truth].mean(), np.mean(found.argmax(axis=1) == truth)]
    return [float(value) for value in (*trained.history["loss"], *trained.history["accuracy"], *validation)]


def _device() -> str:
    return f"trained on a {'GPU' if has_gpu() else 'CPU'}, with {keras.backend.backend()}"


def fit(
    model: keras.Model,
    design: Design,
    spectra: Array,
    spool: Spool,
    parts: Parts,
    folder: Path,
    after_epoch: Callable[[Progress], None],
) -> Trained:
    """Train, going on from the checkpoint in `folder` if there is one, and keep the best epoch."""
    if path := design.settings.get("weights"):
        load_base(model, path)
    trainer = compile_logits(model, design, steps_an_epoch(design, len(parts.training)))
    # On JAX, a model compiled for several steps an execution cannot predict on one batch.
    logits = architectures.without_softmax(model)
    # A model's variables include the states of its dropout's random numbers.
    variables = [*model.variables, *trainer.optimizer.variables]
    checkpoint = Checkpoint(folder, spool.power)
    progress = Progress.restored(checkpoint.restore(), variables)
    notes = [_device(), *[f"resumed after epoch {progress.epochs}"] * bool(progress.epochs)]
    for epoch in range(progress.epochs, design.settings["epochs"]):
        entries = run_epoch(trainer, logits, design, spool, parts, epoch)
        if not all(map(math.isfinite, entries)):
            problem = f"the loss was not finite in epoch {epoch + 1}; lower learning_rate"
            if not progress.epochs:
                raise TopodaskError(f"training {model.name} failed: {problem}")
            notes.append(f"stopped early: {problem}")
            break
        for name, value in zip(HISTORY, entries, strict=True):
            progress.history[name].append(value)
        if progress.best_epoch == progress.epochs:
            progress.best = copied_weights(model)
        checkpoint.save_if_due(lambda: progress.state(variables))
        after_epoch(progress)
    notes.append(f"kept epoch {progress.best_epoch} of {progress.epochs}")
    best = fetched(progress.best)
    set_weights(model, best)
    probabilities = np.exp(_log_probabilities(logits, design, spool, parts.scored))
    rows = np.random.default_rng(design.seed).permutation(parts.validation)[:_SALIENCY_SKIES]
    gradients = input_gradients(logits, spool.read(rows), parts.truth[rows], design.settings["batch_size"])
    extras = {
        "spectra": spectra,
        "saliency": saliency(gradients, architectures.input_scales(design, spectra)),
    }
    checkpoint.remove()
    return Trained(best | extras, progress.history, notes, probabilities)
