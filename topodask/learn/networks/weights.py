"""Trying a file of weights before any training needs it."""

import dataclasses
from importlib.metadata import version
from typing import Any

import numpy as np

from ...cache import cached_arrays
from ...isolation import call_isolated
from ..classifier import Design
from .network import ResNet
from .plans import file_digests


def require_weights(design: Design) -> None:
    """Refuse a `weights` file that the network cannot load. Keras stays out of this process."""

    def load() -> dict[str, Any]:
        call_isolated(f"{__name__}:load_weights", dataclasses.asdict(design), library="Keras")
        return {"loaded": np.array(True)}

    cached_arrays(
        "weights", [version("keras"), *file_digests(design.settings), design.settings["width"]], load
    )


def load_weights(values: dict[str, Any]) -> None:
    """Build the network of this design and load its base, as a training does."""
    design = Design(**values)
    model = ResNet.untrained(design, np.ones((len(design.fields), design.lmax + 1)))
    from .fit import load_base

    load_base(model, design.settings["weights"])
