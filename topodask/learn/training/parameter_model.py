"""A learned posterior over a manifold's parameters."""

import dataclasses
import os
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from ...aliases import Floats
from ...errors import InputError, one_of
from ...resources import own_capacity
from ...skies.parameters import parameters
from ..density import CELLS_A_SIDE, Density
from ..posterior_scores import PosteriorScores
from . import model_file
from .model import Model

_QUANTILES = (0.025, 0.16, 0.5, 0.84, 0.975)
_COPIES_OF_THE_DENSITY = 4


def targets_of(skies: xr.Dataset, target: str | Sequence[str]) -> tuple[tuple[str, ...], Floats]:
    """The names, and their values (sample, parameter), or a refusal."""
    known = parameters(skies)
    if not known:
        raise InputError("target: these skies are of no known manifold, so they have no parameters")
    given = [target] if np.ndim(target) == 0 else list(target)
    names = tuple(dict.fromkeys(one_of("target", name, map(str, known)) for name in given))
    if len(names) not in CELLS_A_SIDE:
        raise InputError(f"target must name from 1 to {max(CELLS_A_SIDE)} parameters, not {len(names)}")
    for name in names:
        if (is_missing := ~np.isfinite(known[name].values)).any():
            label = known["label"].values[is_missing][0]
            raise InputError(
                f"target: some skies of the class {label!r} have no finite {name}; leave them out"
            )
    return names, np.column_stack([known[name].values for name in names])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ParameterModel:
    """A posterior over parameters, as `train` with a `target` and `load_model` return it.

    Attributes
    ----------
    targets
        The parameters' names. Their prior is that of the training skies.
    scores
        The `PosteriorScores` on its held-out skies.
    classifier
        The `Model` that tells boxes of the parameters apart.

    Examples
    --------
    >>> cubes = td.draw_manifolds({"name": "E1", "L": {"uniform": [0.3, 0.6]}, "draws": 50}, seed=1)
    >>> skies = td.simulate({"cubes": cubes}, n=600, lmax=4, seed=1)
    >>> model = td.train(skies, "forest", target="L", n_estimators=20)
    >>> model.posterior(model.held_out(skies)).density.dims
    ('sample', 'L')
    """

    targets: tuple[str, ...]
    scores: PosteriorScores
    classifier: Model
    density: Density

    @property
    def notes(self) -> list[str]:
        """As `Model.notes`."""
        return self.classifier.notes

    def posterior(self, skies: xr.Dataset, *, allow: str | Iterable[str] = ()) -> xr.Dataset:
        """Each sky's posterior. `skies` and `allow` are as in `Model.predict_proba`.

        It has the `density` over sample and a grid of the targets, and the `prior` on that grid. Over
        (sample, parameter) it has the `mean`, the `deviation`, and the `quantiles` at each `level`.
        """
        probabilities, density = self.classifier.predict_proba(skies, allow=allow), self.density
        nbytes = _COPIES_OF_THE_DENSITY * 8 * len(probabilities) * len(density.prior)
        own_capacity().require("the posteriors", nbytes, "take fewer skies at a time")
        masses = density.masses(probabilities.values)
        means, deviations, quantiles = [], [], []
        for own, centres, edges in zip(
            density.marginals(masses), density.centres, density.edges, strict=True
        ):
            means.append(own @ centres)
            deviations.append(np.sqrt((own * (centres - means[-1][:, None]) ** 2).sum(axis=1)))
            below = np.pad(own.cumsum(axis=1), [(0, 0), (1, 0)])
            quantiles.append([np.interp(_QUANTILES, row, edges) for row in below])
        variables = {
            "density": (("sample", *self.targets), masses.reshape(-1, *density.sides) / density.cell_volume),
            "prior": (self.targets, density.prior.reshape(density.sides) / density.cell_volume),
            "mean": (("sample", "parameter"), np.transpose(means)),
            "deviation": (("sample", "parameter"), np.transpose(deviations)),
            "quantiles": (("sample", "parameter", "level"), np.swapaxes(quantiles, 0, 1)),
        }
        grid = dict(zip(self.targets, density.centres, strict=True))
        coords = {"parameter": list(self.targets), "level": list(_QUANTILES)}
        return xr.Dataset(variables, {**probabilities.drop_vars("class").coords, **grid, **coords})

    def held_out(self, skies: xr.Dataset) -> xr.Dataset:
        """As `Model.held_out`."""
        return self.classifier.held_out(skies)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As `Model.save`."""
        record, arrays = self.classifier.to_parts()
        own = {"targets": self.targets, "scores": self.scores.to_dict()}
        model_file.write(path, record | {"posterior": own}, arrays | self.density.to_arrays())

    def __repr__(self) -> str:
        inner, targets = self.classifier, ", ".join(self.targets)
        return f"<ParameterModel {inner.kind} of {targets}; {inner.fields}, ℓ ≤ {inner.lmax}; {self.scores}>"
