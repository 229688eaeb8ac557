"""How well a learned posterior matches the truth: its height there, and whether its regions cover it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..aliases import Array, Floats
from ..errors import InputError
from .density import Density
from .scores import share_with_interval

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.68, 0.8, 0.9, 0.95, 0.99)
_ROWS_A_BATCH = 1024


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PosteriorScores:
    """Scores of a `ParameterModel` on some skies.

    Attributes
    ----------
    rows, parents
        How many were scored.
    outside
        How many had values beyond those of the training skies. They are not covered, and not in the means.
    log_posterior, log_prior
        The mean of ln(density) at the true values, in nats. Their difference is what a sky teaches.
    coverage, intervals
        For each level, such as 0.68 and 0.95: the share of true values that lie in the smallest region with
        that probability, and its 95% interval. An honest posterior has the level itself.
    rms_error
        Of the posterior's mean, for each parameter.

    Examples
    --------
    >>> cubes = td.draw_manifolds({"name": "E1", "L": {"uniform": [0.3, 0.6]}, "draws": 50}, seed=1)
    >>> skies = td.simulate({"cubes": cubes}, n=600, lmax=4, seed=1)
    >>> model = td.train(skies, "forest", target="L", n_estimators=20)
    >>> model.scores.coverage[0.95] > 0.8
    True
    """

    rows: int
    parents: int
    outside: int
    log_posterior: float
    log_prior: float
    coverage: dict[float, float]
    intervals: dict[float, list[float]]
    rms_error: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """The scores as plain JSON."""
        by_level = {
            name: {str(k): v for k, v in getattr(self, name).items()} for name in ("coverage", "intervals")
        }
        return dataclasses.asdict(self) | by_level

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> PosteriorScores:
        by_level: dict[str, Any] = {
            name: {float(k): v for k, v in plain[name].items()} for name in ("coverage", "intervals")
        }
        return cls(**plain | by_level)

    def __str__(self) -> str:
        beyond = f", {self.outside:,} of them beyond its range" if self.outside else ""
        return (
            f"ln posterior {self.log_posterior:.2f}, against the prior's {self.log_prior:.2f};"
            f" the 68% and 95% regions cover {self.coverage[0.68]:.1%} and {self.coverage[0.95]:.1%}"
            f" ({self.rows:,} skies of {self.parents:,} parents{beyond})"
        )

    def __repr__(self) -> str:
        return f"<PosteriorScores {self}>"


def score_posterior(
    density: Density, probabilities: Floats, values: Floats, parents: Array, names: Sequence[str]
) -> PosteriorScores:
    """`probabilities` (n, box) are the classifier's, and `values` (n, parameter) the truth."""
    cells, found = density.cells_of(values), []
    for first in range(0, len(cells), _ROWS_A_BATCH):
        batch = slice(first, first + _ROWS_A_BATCH)
        masses = density.masses(probabilities[batch])
        own = masses[np.arange(len(masses)), cells[batch]][:, None]
        needed = (masses * (masses > own)).sum(axis=1) + (masses * (masses == own)).sum(axis=1) / 2
        means = map(np.matmul, density.marginals(masses), density.centres, strict=True)
        found.append(np.column_stack([own, needed, *means]))
    own, needed, *centres = np.concatenate(found).T
    if (cells < 0).all():
        raise InputError("all these skies have parameters beyond the range that the model was trained on")
    covered = {level: share_with_interval((needed < level) & (cells >= 0), parents) for level in LEVELS}
    log_posterior, log_prior = (
        float(np.log(each[cells >= 0] / density.cell_volume).mean()) for each in (own, density.prior[cells])
    )
    errors = np.sqrt(np.mean((np.transpose(centres) - values)[cells >= 0] ** 2, axis=0))
    return PosteriorScores(
        len(cells),
        len(np.unique(parents)),
        int(np.sum(cells < 0)),
        log_posterior,
        log_prior,
        {level: each["accuracy"] for level, each in covered.items()},
        {level: each["interval"] for level, each in covered.items()},
        dict(zip(names, errors.tolist(), strict=True)),
    )
