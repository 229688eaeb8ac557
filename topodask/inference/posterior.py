"""`posterior`: which flat topology, of what shape and seen from where, one sky favours."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from ..aliases import Array, Floats
from ..cosmology.parameters import Cosmology
from ..cost import Cost
from ..errors import InputError, real_number, whole_number
from ..files import digest
from ..geometry.manifolds import Manifold, manifold
from ..resources import current_capacity
from ..skies import schema
from ..sphere.spectra import measured_spectra
from ..versions import physics_version
from .eager import Likelihood
from .fit import fit_test, hypothesis_for, spectrum_variables
from .likelihood import TOLERANCE, SkyLikelihood
from .methods import Sampling
from .scoring import Scorer, likelihood_for
from .shapes.amplitude import log_mean_over
from .shapes.exploration import Effort, Outcome, explore
from .shapes.families import Family, Priors, families_of
from .shapes.journal import Entry, Journal, Point
from .shapes.results import as_dataset
from .shapes.weighing import Target, Weighed, target_of, weigh

DRAWS = 48
_MOST_DRAWS_A_LEAST = 200  # by default
_DRAWS_ALLOWED = 16, 100_000

_DRAWS_A_WORKER = 24  # between two entries in the journal
_MAY_CHANGE_THE_SPECTRUM, _MOST_ALTERNATIVES = 0.5, 8  # the nearest clone, in L_LSS; and how many to try
# A draw of the default priors, on one x86 core: its overhead, and the rest for T at ℓmax = 30.
_LEAST_SECONDS, _SECONDS, _MEASURED_BYTES = 0.04, 0.45, 8 * 957**2


def posterior(
    sky: xr.Dataset,
    prior: Priors = "all",
    *,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    draws: int = DRAWS,
    max_draws: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    cosmology: Cosmology | None = None,
) -> xr.Dataset:
    """Each family's Bayes factor against E18, averaged over shape, observer, orientation and hand.

    A sky whose spectra fit neither E18, nor its likeliest manifold, nor its own provenance is refused.

    Parameters
    ----------
    sky
        A dataset of one sky, with ℓmax up to 60. It may have a mask and noise.
    prior
        A description as for `draw_manifolds`, which may hold a prior on the "amplitude"; a name from "E1" to
        "E17", for its entry in `default_priors`; a list of those, or a mapping from labels to them; or "all".
    seed
        Fixes the draws.
    tolerance
        The standard error of each ln B at which the sampling stops, from 0.02 to 1.
    draws
        The least for a family, and half of each later round. More find narrower peaks.
    max_draws
        The most for a family: by default 200 times `draws`, and up to 100,000. One that is short of the
        tolerance then is not `converged`.
    checkpoint
        A file that keeps the draws, so that the same call, or one with more effort, goes on from them.
    cosmology
        By default the one that the sky was simulated in, or else Planck 2018.

    Returns
    -------
    xarray.Dataset
        Over `family`: `log_bayes_factor`, its `error`, `converged` and `excluded`. Over `sample`: its
        `sample_family`, its `weight` within that, `clone_distance`, the manifold's parameters, the observer
        and the orientation. The manual's "Every topology" lists the rest.

    Examples
    --------
    >>> sky = td.simulate({"torus": td.manifold("E1", L=0.5)}, n=1, lmax=6, seed=1)
    >>> found = td.posterior(sky, {"name": "E1", "L": {"uniform": [0.45, 0.55]}}, draws=16, tolerance=0.3)
    >>> found.log_bayes_factor.item() > 0, round(found.weight.sum().item())
    (True, 1)
    """
    plan = plan_posterior(
        sky, prior, seed=seed, tolerance=tolerance, draws=draws, max_draws=max_draws, cosmology=cosmology
    )
    plan.test_fit()
    return plan.run(None if checkpoint is None else Path(checkpoint).expanduser())


@dataclasses.dataclass(frozen=True)
class PosteriorPlan:
    """A search of shapes whose inputs are checked."""

    sky: xr.Dataset
    families: list[Family]
    probes: list[Manifold]
    likelihood: SkyLikelihood
    effort: Effort
    seed: int

    @property
    def identity(self) -> str:
        """Of all that a draw's weight depends on, besides its prior."""
        likelihood, alm = self.likelihood, self.sky.alm.values
        model = [likelihood.cosmology.to_dict(), likelihood.response and likelihood.response.to_dict()]
        return digest([physics_version(), model, self.seed, alm.shape, alm.tobytes().hex()])

    @property
    def cost_of_a_draw(self) -> Cost:
        size = self.likelihood.matrix_bytes / _MEASURED_BYTES
        memory = self.likelihood.cost(self.probes[:1], 1, orientation_known=False).memory
        return Cost(_LEAST_SECONDS + _SECONDS * size**1.2, memory)

    def test_fit(self) -> None:
        """Refuse what no worker has room for, and a sky that nothing in the priors could have made."""
        likelihood = self.likelihood
        current_capacity().require(
            f"the likelihood at lmax={likelihood.lmax}", self.cost_of_a_draw.memory, "lower lmax"
        )
        sizes = {space: space.group(likelihood.cosmology).nearest_clone() for space in self.probes}
        limit = _MAY_CHANGE_THE_SPECTRUM * likelihood.cosmology.lss_diameter
        small = sorted((space for space in sizes if sizes[space] < limit), key=sizes.__getitem__)
        test = fit_test(self.sky, small[:: len(small) // _MOST_ALTERNATIVES + 1], likelihood.cosmology)
        dask.delayed(test, name="test-fit", traverse=False)(self.sky.alm.values).compute()

    def run(
        self, checkpoint: Path | None, on_progress: Callable[[int, int], None] = lambda *_: None
    ) -> xr.Dataset:
        """After `test_fit`. `on_progress` is told the draws that are weighed, and the families done."""
        journal = Journal(checkpoint, self.identity)
        filters = Scorer(Sampling(self.likelihood, True, self.effort.tolerance)).filters
        shared = dask.delayed(self.likelihood, traverse=False)
        target = dask.delayed(target_of, name="prepare-sky")(shared, self.sky.alm.values, filters).persist()
        baseline = dask.delayed(self._baseline, name="weigh-amplitude", traverse=False)
        amplitudes = [json.dumps(family.description.get("amplitude", 1)) for family in self.families]
        (baselines,) = dask.compute({each: 0 if each == "1" else baseline(each) for each in set(amplitudes)})
        weigher = _Weigher(
            self.families, [baselines[each] for each in amplitudes], target, journal, self.seed
        )
        found = as_dataset(self.families, self._outcomes(weigher, on_progress))
        best = best_sample(found)["manifold"].item()
        fit = dask.delayed(self._fit, name="confirm-fit", traverse=False)
        attrs = {"seed": self.seed, "lmax": self.likelihood.lmax, **self.effort._asdict()}
        return found.merge(fit(best, found["log_bayes_factor"].max().item()).compute()).assign_attrs(attrs)

    def _baseline(self, amplitude: str) -> float:
        """ln B of the covering space with this prior, in JSON, against the cosmology's amplitude."""
        like, cover = (
            Likelihood(self.sky, cosmology=self.likelihood.cosmology, check_fit=False),
            manifold("E18"),
        )
        return log_mean_over(json.loads(amplitude), lambda value: like(cover, amplitude=value))

    def _outcomes(self, weigher: _Weigher, on_progress: Callable[[int, int], None]) -> list[Outcome]:
        """All families advance together, so that their draws fill the cluster."""
        explorations, outcomes = [], dict[int, Outcome]()
        for family in self.families:
            rng = np.random.default_rng([self.seed, family.key])
            explorations.append(explore(len(family.prior.names), self.effort, rng, family.varied))
        wanted = dict(enumerate(map(next, explorations)))
        while wanted:
            for place, weighed in weigher(wanted, lambda draws: on_progress(draws, len(outcomes))).items():
                try:
                    wanted[place] = explorations[place].send(weighed)
                except StopIteration as end:
                    del wanted[place]
                    outcomes[place] = _with_a_manifold(end.value, self.families[place])
        return [outcomes[place] for place in range(len(self.families))]

    def _fit(self, best: str, log_bayes_factor: float) -> xr.Dataset:
        """The sky's spectra and their p-values, if it fits E18, its provenance or the `best` manifold."""
        alm, cosmology = self.sky.alm.values, self.likelihood.cosmology
        cover, own = (
            hypothesis_for(self.sky, space, cosmology)
            for space in (manifold("E18"), Manifold.from_dict(json.loads(best)))
        )
        fit_test(self.sky, [], cosmology).confirm(alm, np.array([[log_bayes_factor]]), [own])
        spectra = measured_spectra(alm)
        return spectrum_variables(spectra, cover.p_value(spectra), own.p_value(spectra)).isel(sample=0)


class _Weigher:
    """Weighs each family's next points: from the journal if it can, and otherwise on the cluster."""

    def __init__(
        self,
        families: Sequence[Family],
        baselines: Sequence[float],
        target: Delayed,
        journal: Journal,
        seed: int,
    ) -> None:
        self._families, self._baselines, self._journal = families, baselines, journal
        self._target, self._seed = target, seed
        self._shared = [dask.delayed(family, traverse=False) for family in families]
        self._counts = [0] * len(families)

    def __call__(
        self, wanted: Mapping[int, Floats], on_progress: Callable[[int], None]
    ) -> dict[int, list[Weighed]]:
        """Both mappings are by the family's place."""
        draws = {
            place: [self._numbered(place, point) for point in points] for place, points in wanted.items()
        }
        missing = [(place, *draw) for place in draws for draw in draws[place] if not self._journal.get(*draw)]
        step = _DRAWS_A_WORKER * current_capacity().workers
        for start in range(0, len(missing), step):
            on_progress(sum(self._counts) - len(missing) + start)
            self._weigh(missing[start : start + step])
        return {
            place: [self._journal.get(*draw) or Weighed() for draw in own] for place, own in draws.items()
        }

    def _numbered(self, place: int, point: Floats) -> tuple[Entry, Point]:
        family = self._families[place]
        self._counts[place] += 1
        return (family.key, self._counts[place] - 1), dict(
            zip(family.prior.names, point.tolist(), strict=True)
        )

    def _weigh(self, draws: Sequence[tuple[int, Entry, Point]]) -> None:
        task = dask.delayed(_weigh_draw, name="weigh-draw")
        tasks = [
            task(
                self._target,
                self._shared[place],
                np.array([*point.values()]),
                self._baselines[place],
                [self._seed, *entry],
            )
            for place, entry, point in draws
        ]
        self._journal.add(
            (self._families[place].label, entry, point, weighed)
            for (place, entry, point), weighed in zip(draws, dask.compute(*tasks), strict=True)
        )


def plan_posterior(
    sky: xr.Dataset,
    prior: Priors,
    *,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    draws: int = DRAWS,
    max_draws: int | None = None,
    cosmology: Cosmology | None = None,
) -> PosteriorPlan:
    """Check the inputs of `posterior`."""
    sky = schema.validate(sky)
    schema.require_one_sky(sky)
    draws = whole_number("draws", draws, *_DRAWS_ALLOWED)
    if max_draws is None:
        max_draws = min(_MOST_DRAWS_A_LEAST * draws, _DRAWS_ALLOWED[1])
    effort = Effort(
        real_number("tolerance", tolerance, low=0.02, high=1),
        draws,
        whole_number("max_draws", max_draws, draws, _DRAWS_ALLOWED[1]),
    )
    families = families_of(prior)
    probes = [space for family in families for space in family.probes]
    likelihood = likelihood_for(sky, probes, cosmology, orientation_known=False)
    return PosteriorPlan(sky.compute(), families, probes, likelihood, effort, whole_number("seed", seed, 0))


def best_sample(found: xr.Dataset) -> xr.Dataset:
    """The likeliest family's sample whose draw has the highest Bayes factor."""
    family = found["family"].values[found["log_bayes_factor"].values.argmax()]
    return found.isel(
        sample=found["sample_log_bayes_factor"].where(found["sample_family"] == family).argmax("sample")
    )


def _weigh_draw(
    target: Target, family: Family, point: Array, baseline: float, seeds: Sequence[int]
) -> Weighed:
    space, amplitude = family.at(point)
    if space is None or amplitude <= 0:
        return Weighed()
    found = weigh(target, space, amplitude, np.random.default_rng(seeds))
    return found._replace(log_ratio=found.log_ratio - baseline, guide=found.guide - baseline)


def _with_a_manifold(outcome: Outcome, family: Family) -> Outcome:
    if not np.isfinite(outcome.log_weights).any():
        raise InputError(f"prior of {family.label}: nearly all of its shapes are impossible; narrow it")
    return outcome
