"""The networks' settings, layer sizes and costs (A.2 to A.4), which need no Keras."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...cost import Cost
from ...sphere.harmonics import LMIN, alm_size
from ..classifier import Design

CNN1D_CONVOLUTIONS = ((32, 3), (64, 5), (128, 7), (256, 9))  # filters, kernel
CNN1D_DENSE = (512, 256, 128)
RESNET_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # filters, blocks
RESNET_DENSE = (64, 32)
CVNN_STAGES = (  # filters, kernel; each stage ends in a pooling by 2
    ((32, 3), (32, 3)),
    ((64, 3), (64, 2)),
    ((128, 3), (64, 1), (128, 3)),
    ((256, 3), (128, 1), (256, 3)),
    ((512, 3), (256, 1), (512, 3), (256, 1), (512, 3)),
)
CVNN_DENSE = 64
OWN = "your_network"  # the name of the Keras model around a user's


def file_digests(settings: Mapping[str, Any]) -> list[str]:
    """A hash of each file that the settings name. A file may change under its name."""
    if not settings.get("weights"):
        return []
    with Path(settings["weights"]).open("rb") as file:
        return [hashlib.file_digest(file, "sha256").hexdigest()]


def widened(design: Design, filters: int) -> int:
    return max(1, round(filters * design.settings["width"]))


def image_side(design: Design) -> int:
    """The side of a·a† for ℓ ≥ 2 and m ≥ 0: 207 for temperature to ℓ = 19."""
    return len(design.fields) * (alm_size(design.lmax) - alm_size(LMIN - 1))


def cvnn_view(design: Design) -> tuple[str, int]:
    """The padding of the convolutions, and the side of the image's corner that reaches the output.

    Table 4's are unpadded, and each pooling drops an odd last row. An image that they would shrink to nothing
    gets padded ones.
    """
    side, borders = image_side(design), [sum(kernel - 1 for _, kernel in stage) for stage in CVNN_STAGES]
    for border in borders:
        side = (side - border) // 2
    if side <= 0:
        return "same", image_side(design)
    for border in reversed(borders):
        side = 2 * side + border
    return "valid", side


def _cost(design: Design, rows: int, *, products: float, parameters: float, activations: float) -> Cost:
    """`products` and `activations` are those of one sky's forward pass."""
    batch = design.settings["batch_size"]
    a_sky = 6 * products / 8e10 + 1e-8 * activations + (3e-3 + 5e-9 * parameters) / batch
    # Weights, gradients, two moments, the best weights and a checkpoint's copy; and TensorFlow itself.
    memory = 4 * 8 * parameters + 4 * 3 * activations * batch + 1e9
    return Cost(
        10 + design.settings["epochs"] * rows * a_sky,
        memory,
        4 * 8 * parameters,
        one_task=True,
        wants_gpu=True,
    )


def cnn1d_cost(design: Design, rows: int) -> Cost:
    length = alm_size(design.lmax) * (1 if design.settings["layout"] == "channels" else 2)
    width = design.settings["width"]
    dense = length / 2 * 256 * 512 * width**2
    products = length * 362_500 * width**2 + dense
    return _cost(design, rows, products=products, parameters=dense, activations=length * 1200 * width)


def own_cost(design: Design, rows: int) -> Cost:
    """A guess: one dense layer."""
    parameters = 512 * alm_size(design.lmax)
    return _cost(design, rows, products=parameters, parameters=parameters, activations=parameters / 16)


def resnet_cost(design: Design, rows: int) -> Cost:
    area, width = image_side(design) ** 2, design.settings["width"]
    products, activations = area * (2400 * width + 75_000 * width**2), area * (10 + 650 * width)
    return _cost(design, rows, products=products, parameters=23.6e6 * width**2, activations=activations)


def cvnn_cost(design: Design, rows: int) -> Cost:
    area, width = cvnn_view(design)[1] ** 2, design.settings["width"]
    products, activations = area * 145_000 * width**2, area * (10 + 500 * width)
    return _cost(design, rows, products=products, parameters=9.3e6 * width**2, activations=activations)
