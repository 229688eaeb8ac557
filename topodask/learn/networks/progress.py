"""How far a network's training has come, to and from the arrays of its checkpoint."""

import dataclasses
from typing import Any

import numpy as np

from ...aliases import Arrays

HISTORY = ("loss", "accuracy", "validation_loss", "validation_accuracy")


@dataclasses.dataclass
class Progress:
    history: dict[str, list[float]] = dataclasses.field(
        default_factory=lambda: {name: [] for name in HISTORY}
    )
    best: dict[str, Any] = dataclasses.field(default_factory=dict)  # the best epoch's weights, on the device

    @property
    def epochs(self) -> int:
        return len(self.history["loss"])

    @property
    def best_epoch(self) -> int:
        """From 1: the highest validation accuracy, and among equals the lowest validation loss."""
        accuracy, loss = self.history["validation_accuracy"], self.history["validation_loss"]
        return 1 + min(range(self.epochs), key=lambda epoch: (-accuracy[epoch], loss[epoch]))

    def state(self, variables: list[Any]) -> Arrays:
        """All that the training needs to go on, with the values of its Keras `variables`."""
        arrays: Arrays = {name: np.array(values) for name, values in self.history.items()}
        arrays |= {f"variable {number}": variable.numpy() for number, variable in enumerate(variables)}
        return arrays | {f"best {name}": array for name, array in self.best.items()}

    @classmethod
    def restored(cls, state: Arrays | None, variables: list[Any]) -> Progress:
        """Set the `variables` to a saved `state`, if there is one that fits them."""
        if state is None:
            return cls()
        values, best = (
            {name.removeprefix(prefix): array for name, array in state.items() if name.startswith(prefix)}
            for prefix in ("variable ", "best ")
        )
        if [value.shape for value in values.values()] != [tuple(variable.shape) for variable in variables]:
            return cls()
        for variable, value in zip(variables, values.values(), strict=True):
            variable.assign(value)
        return cls({name: state[name].tolist() for name in HISTORY}, best)
