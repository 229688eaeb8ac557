"""A search of real skies for a manifold of unknown size and orientation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.delayed import Delayed
from numpy.typing import ArrayLike, NDArray

from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError, whole_number
from ..files import require_memory
from ..geometry.manifolds import Manifold, manifold
from ..skies import schema
from ..skies.instrument.instrument import observe, response_task
from ..skies.instrument.response import Response, Telescope
from ..skies.origins import checked_alm, fit_test, hypothesis_for, telescope_of
from ..skies.rotate import rotate
from ..skies.simulate import simulate
from ..sphere import harmonics
from ..sphere.spectra import measured_spectra
from ..theory.interface import checked
from .filtering import Filter, filtered_ratio, wiener_filter
from .forecast import Family, by_size
from .goodness import Hypothesis
from .likelihood import likelihood_ratio
from .so3.orientations import MAX_ORIENTATION_LMAX, Template, average_over_orientations
from .verdicts import bayes_bound, bounded, calibrated

MASKED_SIMULATIONS = 1000
MIN_SIMULATIONS = 100
MAX_SIZES = 1000

Array = NDArray[np.float64]

_FOUND = ("score", "error", *schema.ANGLES, "mirrored")
_TASK_SKIES = 64
_TASK_TEMPLATES = 8  # they share the work on a sky, and travel to the worker together


def search(
    skies: xr.Dataset,
    family: Family,
    sizes: ArrayLike,
    *,
    simulations: int | None = None,
    seed: int = 0,
    cosmology: Cosmology | None = None,
) -> xr.Dataset:
    """Search skies for a topology, named or given as a function from a size to a manifold, at each size `L`.

    Without a mask the result holds the exact `log_bayes_factor` against E18. With one it holds a `score`,
    which is no Bayes factor and means something only beside `simulations` skies of the covering space, 1,000
    by default, and a quarter as many of each size (at least 100), all seen through the same instrument.

    `p_value` is for all sizes together; without simulations there is only `p_value_bound`. `excluded` marks
    the sizes ruled out at 95%, beyond the errors of the simulations and of the integration. `psi`, `theta`,
    `phi` and `mirrored` are as in `evidence`.

    A sky whose spectra fit neither E18, nor any of the sizes, nor its own provenance is refused. The result
    holds each sky's `spectrum`, and `fit_p_value`: the share of E18's skies that fit E18 as badly.
    """
    plan = plan_search(skies, family, sizes, simulations=simulations, seed=seed, cosmology=cosmology)
    fit = plan.test_fit()
    return plan.finish(*dask.compute(plan.scores)).merge(fit)


@dataclass(frozen=True)
class SearchPlan:
    """A search whose inputs are checked. Its fit is tested first, since a refusal spares all the rest."""

    alm: da.Array  # refuses a sky that nothing could have made
    cover: Hypothesis
    scores: dict[str, da.Array]
    finish: Callable[[dict[str, Array]], xr.Dataset]  # makes the result from the values of `scores`

    def test_fit(self) -> xr.Dataset:
        """The skies' `spectrum` (Ĉ_ℓ in µK²) and `fit_p_value`."""
        measure = dask.delayed(measured_spectra, name="measure-spectra", pure=True)
        spectra = dask.delayed(np.concatenate)([measure(block) for block in self.alm.to_delayed().ravel()])
        measured, p_value = dask.compute(spectra, dask.delayed(self.cover.p_value)(spectra))
        by_field = np.einsum("sffl->sfl", measured)[..., harmonics.LMIN :]
        return xr.Dataset(
            {
                "spectrum": (("sample", "field", "ell"), by_field, {"units": "uK^2"}),
                "fit_p_value": ("sample", p_value),
            },
            {"field": list(self.cover.fields), "ell": np.arange(harmonics.LMIN, self.cover.lmax + 1)},
        )


def plan_search(
    skies: xr.Dataset,
    family: Family,
    sizes: ArrayLike,
    *,
    simulations: int | None,
    seed: int,
    cosmology: Cosmology | None,
) -> SearchPlan:
    """Check the inputs of `search`, and build its graphs."""
    skies, manifolds = schema.validate(skies), by_size(family, sizes)
    whole_number("the number of sizes", len(manifolds), 1, MAX_SIZES)
    lmax = whole_number("lmax of a search", schema.lmax_of(skies), harmonics.LMIN, MAX_ORIENTATION_LMAX)
    for member in manifolds.values():
        _, cosmology, _, fields = checked(
            member, cosmology or schema.cosmology_of(skies), lmax, schema.fields_of(skies)
        )
    assert cosmology is not None
    masked, record, seed = schema.is_masked(skies), schema.instrument_of(skies), whole_number("seed", seed, 0)
    count = whole_number(
        "simulations", MASKED_SIMULATIONS * masked if simulations is None else simulations, 0
    )
    if count < MIN_SIMULATIONS and (count or masked):
        allowed = "with a mask, since they alone calibrate its score" if masked else "or 0"
        raise InputError(f"simulations must be at least {MIN_SIMULATIONS} {allowed}, not {count}")
    size = len(fields) * harmonics.real_size(lmax)
    require_memory(f"a search at lmax={lmax}", (64 if record else 32) * size**2 + 1.1 * lmax**5)

    scorer = _Scorer(telescope_of(skies), cosmology, lmax, fields)
    templates = [scorer.template(member) for member in manifolds.values()]
    # One sky alone is little work, so it goes to each template instead of all templates to it.
    lazy = {
        "found": scorer.scores(
            skies, templates, 1 if skies.sizes["sample"] < _TASK_SKIES else _TASK_TEMPLATES
        )
    }
    if count:
        lazy["cover"] = scorer.scores(scorer.simulate(manifold("E18"), count, seed), templates)[..., 0]
        own = [
            scorer.scores(scorer.simulate(member, max(count // 4, MIN_SIMULATIONS), seed), [template])[..., 0]
            for member, template in zip(manifolds.values(), templates, strict=True)
        ]
        lazy["own"] = da.concatenate(own, axis=1)
    coords: dict[str, Any] = {name: skies[name].variable for name in ("label", "parent")}
    coords |= {"L": list(manifolds), "manifold": ("L", [str(member) for member in manifolds.values()])}
    statistic = "score" if masked else "log_bayes_factor"
    attrs = {"statistic": statistic, "simulations": count, "seed": seed, "lmax": lmax}
    return SearchPlan(
        checked_alm(schema.lazy_alm(skies), fit_test(skies, manifolds.values(), cosmology)),
        hypothesis_for(skies, manifold("E18"), cosmology),
        lazy,
        lambda scores: xr.Dataset(_variables(statistic, **scores), coords, attrs),
    )


def _variables(
    statistic: str, found: Array, cover: Array | None = None, own: Array | None = None
) -> dict[str, Any]:
    columns = dict(zip((statistic, *_FOUND[1:]), np.moveaxis(found, -1, 0), strict=True))
    columns["mirrored"] = columns["mirrored"].astype(bool)
    score, error = columns[statistic], columns["error"]
    if cover is None or own is None:
        verdicts = bounded(score, error)
    else:
        verdicts = calibrated(score, cover, own, 1.0 if statistic == "score" else bayes_bound(score, error))
    return {name: (("sample", "L"), values) for name, values in columns.items()} | verdicts


class _Scorer:
    """Builds the graphs of one search, which share the filter."""

    def __init__(self, telescope: Telescope | None, cosmology: Cosmology, lmax: int, fields: str) -> None:
        self.telescope, self.settings = telescope, (cosmology, lmax, fields)
        self.filter: Delayed | None = None
        if telescope:
            if telescope.lmax != lmax:
                raise InputError(
                    f"these skies were cut from lmax={telescope.lmax}; read them with lmax={lmax}"
                )
            task = response_task(telescope, cosmology, fields)
            response = Delayed(task.key, {task.key: task})
            name = f"wiener-filter-{tokenize(task.key)}"
            self.filter = dask.delayed(_filter)(response, *self.settings, dask_key_name=name)

    def template(self, member: Manifold) -> Delayed:
        name = f"prepare-score-{tokenize(member, self.settings, self.filter)}"
        return dask.delayed(_template)(member, *self.settings, self.filter, dask_key_name=name)

    def simulate(self, member: Manifold, count: int, seed: int) -> xr.Dataset:
        cosmology, lmax, fields = self.settings
        skies = simulate(
            {"search": member}, n=count, lmax=lmax, seed=seed, cosmology=cosmology, fields=fields
        )
        if self.telescope is None:
            return skies  # a full sky's score does not depend on its orientation
        return observe(skies if member.is_cover else rotate(skies, seed=seed), self.telescope, seed=seed)

    def scores(
        self, skies: xr.Dataset, templates: Sequence[Delayed], step: int = _TASK_TEMPLATES
    ) -> da.Array:
        """The entries of _FOUND, as (sample, template, entry)."""
        alm = schema.lazy_alm(skies).rechunk({0: _TASK_SKIES})
        parts = [
            da.blockwise(
                _score_block,
                "ste",
                alm,
                "sfl" if alm.ndim == 3 else "sl",
                *[item for each in (self.filter, *templates[start : start + step]) for item in (each, None)],
                new_axes={"t": len(templates[start : start + step]), "e": len(_FOUND)},
                concatenate=True,
                meta=np.empty((0, 0, 0)),
                token="score-skies",
            )
            for start in range(0, len(templates), step)
        ]
        return da.concatenate(parts, axis=1)


def _filter(response: Response, cosmology: Cosmology, lmax: int, fields: str) -> Filter:
    return wiener_filter(response, transfer_functions(cosmology, lmax, fields))


def _template(
    member: Manifold, cosmology: Cosmology, lmax: int, fields: str, wiener: Filter | None
) -> Template:
    if wiener is None:
        return Template(likelihood_ratio(member, cosmology, lmax, fields), lmax)
    return Template(filtered_ratio(member, cosmology, lmax, fields, wiener.gain), lmax)


def _score_block(alm: NDArray[Any], wiener: Filter | None, *templates: Template) -> Array:
    real = harmonics.to_real(alm).reshape(len(alm), -1)
    found = average_over_orientations(wiener(real) if wiener else real, templates)
    return np.dstack([found.log_mean, found.error, found.angles, found.mirrored])
