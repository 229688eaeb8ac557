"""A search of real skies for a manifold of unknown size and orientation."""

from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..aliases import Array, Floats, Record
from ..cosmology.parameters import Cosmology
from ..cost import Cost
from ..errors import InputError, whole_number
from ..geometry.manifolds import Manifold, manifold
from ..skies import schema
from ..skies.instrument.observe import observe, response_of
from ..skies.instrument.response import describe
from ..skies.rotate import rotate
from ..skies.simulate import simulate
from .evidence import checked_tolerance
from .fit import checked_alm, confirmed_scores, fit_test, hypothesis_for, lazy_spectra, spectrum_variables
from .goodness import FitTest, Hypothesis
from .likelihood import TOLERANCE, SkyLikelihood
from .methods import Sampling, Scan
from .scoring import Scorer, likelihood_for
from .sizes import Family, by_size
from .so3.costs import scan_cost
from .verdicts import bayes_bound, bounded, calibrated, significance

MASKED_SIMULATIONS = 1000
MIN_SIMULATIONS = 100
MAX_SIZES = 1000

_COVER_SKIES_PER_OWN = 4  # the covering space's serve every size


def search(
    skies: xr.Dataset,
    family: Family,
    sizes: ArrayLike,
    *,
    simulations: int | None = None,
    null: xr.Dataset | None = None,
    tolerance: float | None = TOLERANCE,
    seed: int = 0,
    cosmology: Cosmology | None = None,
) -> xr.Dataset:
    """Search skies for a topology of unknown size and orientation.

    A sky whose spectra fit neither E18, nor its likeliest size, nor its own provenance is refused.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK. They may have a mask and noise, and ℓmax up to 60.
    family
        A topology's name, whose `L` is the size, or a function from a size to a manifold.
    sizes
        The sizes in L_LSS, rising.
    simulations
        Skies of the covering space, seen through the same instrument: 0, or at least 100. A quarter as many
        are made of each size, and at least 100. The default is 1,000 with a mask, and otherwise 0.
    null
        Your own simulated skies without a topology, read as `skies` were. They give the p-values.
    tolerance
        Under a mask, the standard error to which each ln B is sampled. None leaves the Bayes factors out,
        which is far quicker for many skies.
    seed
        Fixes the simulations.
    cosmology
        By default the one that the skies were simulated in, or else Planck 2018.

    Returns
    -------
    xarray.Dataset
        Over (sample, L): the exact `log_bayes_factor` against E18; with a mask also the quick `score`, which
        the simulations are compared with; `excluded`, at 95% and beyond the errors; and the best
        orientation, as in `evidence`. Over sample: `p_value` for all sizes together, or without simulations
        `p_value_bound`, and `fit_p_value`. `spectrum(sample, field, ell)` is the measured C_ℓ in µK². The
        manual's "Real skies" lists the rest.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> found = td.search(skies, "E1", [0.2, 0.3])
    >>> found.log_bayes_factor.idxmax("L").values.tolist()
    [0.3, 0.3]
    """
    plan = plan_search(
        skies, family, sizes, simulations=simulations, tolerance=tolerance, seed=seed, cosmology=cosmology
    )
    plan = plan if null is None else plan.with_null(null)
    spectra = plan.test_fit()
    (scores,) = dask.compute(plan.scores)
    return plan.result(scores, spectra)


@dataclass(frozen=True)
class SearchPlan:
    """A search whose inputs are checked. Its fit is tested first, since a refusal spares all the rest."""

    scorer: Scorer
    manifolds: list[Manifold]
    alm: da.Array  # refuses a sky that nothing could have made
    cover: Hypothesis
    scores: dict[str, da.Array]
    coords: Record
    attrs: Record

    def with_null(self, null: xr.Dataset) -> SearchPlan:
        """The same search, with p-values from the user's own skies. Those must fit the covering space."""
        null, cover = schema.validate(null), self.cover
        if hypothesis_for(null, cover.manifold, cover.cosmology) != cover:
            theirs = f"lmax={schema.lmax_of(null)}, {schema.fields_of(null)}, {describe(response_of(null))}"
            raise InputError(
                f"null must be read as the sky was, with the same bad pixels: lmax={cover.lmax},"
                f" {cover.fields}, {describe(cover.response)}; it has {theirs}"
            )
        test = FitTest(
            [cover], [], null.sizes["sample"], "null: only something other than the covering space"
        )
        scores = {
            "null": self.scorer.scores(checked_alm(schema.lazy_alm(null), test), self.manifolds)["log_ratio"]
        }
        attrs = self.attrs | {"null": null.sizes["sample"]}
        if self.scorer.likelihood.is_masked and attrs["statistic"] != "score":
            scores["score"] = self.scorer.scores(self.alm, self.manifolds)["log_ratio"]
            attrs["statistic"] = "score"
        return replace(self, scores=self.scores | scores, attrs=attrs)

    def cost(self, null_skies: int = 0) -> Cost:
        """Roughly. The simulations and the user's `null_skies` are scanned, never sampled."""
        likelihood, count = self.scorer.likelihood, self.attrs["simulations"]
        scans = len(self.manifolds) * (count + count // _COVER_SKIES_PER_OWN + null_skies)
        own = likelihood.cost(self.manifolds, len(self.alm), orientation_known=False)
        return own + scan_cost(likelihood.lmax, len(likelihood.fields), scans)

    def test_fit(self) -> Floats:
        """The skies' measured spectra (sky, field, field, ℓ). Call it where the search is to run."""
        self.scorer.require_memory(self.manifolds)
        return lazy_spectra(self.alm).compute()

    def result(self, scores: dict[str, Array], spectra: Floats) -> xr.Dataset:
        """The dataset that `search` returns, from the values of `scores` and of `test_fit`."""
        best = scores["found"]["log_ratio"].argmax(axis=1)
        places, place_of_sky = np.unique(best, return_inverse=True)
        hypotheses = [self.cover, *(replace(self.cover, manifold=self.manifolds[place]) for place in places)]
        of_cover, *of_sizes = dask.compute(*(dask.delayed(each.p_value)(spectra) for each in hypotheses))
        fit = spectrum_variables(spectra, of_cover, np.array(of_sizes)[place_of_sky, np.arange(len(best))])
        return xr.Dataset(_variables(self.attrs["statistic"], **scores), self.coords, self.attrs).merge(fit)


def plan_search(
    skies: xr.Dataset,
    family: Family,
    sizes: ArrayLike,
    *,
    simulations: int | None,
    tolerance: float | None = TOLERANCE,
    seed: int,
    cosmology: Cosmology | None,
) -> SearchPlan:
    """Check the inputs of `search`, and build its graphs."""
    skies, by_length = schema.validate(skies), by_size(family, sizes)
    manifolds, seed = list(by_length.values()), whole_number("seed", seed, 0)
    whole_number("the number of sizes", len(manifolds), 1, MAX_SIZES)
    likelihood, cover = likelihood_for(skies, manifolds, cosmology, orientation_known=False), manifold("E18")
    count, scorer = _simulation_count(simulations, likelihood), Scorer(Scan(likelihood))
    has_score = likelihood.is_masked and count > 0

    alm = schema.lazy_alm(skies)
    found, lazy = scorer.scores(alm, manifolds), dict[str, da.Array]()
    if likelihood.is_masked and tolerance is not None:
        if has_score:
            lazy["score"] = found["log_ratio"]
        found = Scorer(Sampling(likelihood, True, checked_tolerance(tolerance))).scores(alm, manifolds)
    elif likelihood.is_masked and not count:
        raise InputError("with a mask, a search needs simulations or a tolerance")
    lazy["found"] = confirmed_scores(found, skies, manifolds, likelihood.cosmology)
    if count:
        lazy["cover"] = scorer.scores(_simulated(likelihood, cover, count, seed), manifolds)["log_ratio"]
        own_count = max(count // _COVER_SKIES_PER_OWN, MIN_SIMULATIONS)
        own = [scorer.scores(_simulated(likelihood, each, own_count, seed), [each]) for each in manifolds]
        lazy["own"] = da.concatenate(own, axis=1)["log_ratio"]
    coords: dict[str, Any] = {name: skies[name].variable for name in ("label", "parent")}
    coords |= {"L": list(by_length), "manifold": ("L", [str(member) for member in manifolds])}
    statistic = "score" if has_score else "log_bayes_factor"
    attrs = {"statistic": statistic, "simulations": count, "seed": seed, "lmax": likelihood.lmax}
    return SearchPlan(
        scorer,
        manifolds,
        checked_alm(alm, fit_test(skies, manifolds, likelihood.cosmology)),
        hypothesis_for(skies, cover, likelihood.cosmology),
        lazy,
        coords,
        attrs,
    )


def _simulation_count(given: int | None, likelihood: SkyLikelihood) -> int:
    if given is None:
        return MASKED_SIMULATIONS if likelihood.is_masked else 0
    count = whole_number("simulations", given, 0)
    if 0 < count < MIN_SIMULATIONS:
        raise InputError(f"simulations must be at least {MIN_SIMULATIONS} or 0, not {count}")
    return count


def _simulated(likelihood: SkyLikelihood, member: Manifold, count: int, seed: int) -> da.Array:
    """Skies of one manifold, as the search's instrument sees them."""
    skies = simulate(
        {"search": member},
        n=count,
        lmax=likelihood.lmax,
        seed=seed,
        cosmology=likelihood.cosmology,
        fields=likelihood.fields,
    )
    if likelihood.response:
        turned = skies if member.is_cover else rotate(skies, seed=seed)
        skies = observe(turned, replace(likelihood.response, lmax=likelihood.lmax), seed=seed)
    return schema.lazy_alm(skies)


def _variables(
    statistic: str,
    found: Array,
    score: Array | None = None,
    cover: Array | None = None,
    own: Array | None = None,
    null: Array | None = None,
) -> Record:
    """`found` holds the statistic, unless there is a `score` beside its Bayes factors."""
    first, error = found["log_ratio"], found["error"]
    columns = {statistic: first} if score is None else {"log_bayes_factor": first, "score": score}
    if cover is None or own is None:
        verdicts = bounded(first, error)
    else:
        # A Bayes factor bounds its own CLs. To exclude by either of two statistics would err too often.
        bound = 1.0 if statistic == "score" else bayes_bound(first, error)
        verdicts = calibrated(columns[statistic], cover, own, bound)
    if null is not None:
        verdicts |= significance(columns[statistic], null) | {"null_scores": (("null_sky", "L"), null)}
    columns |= {name: found[name] for name in ("error", *schema.ANGLES, "mirrored")}
    return {name: (("sample", "L"), values.copy()) for name, values in columns.items()} | verdicts
