"""What a search over shapes leaves: its numbers, its samples for GetDist, and a page."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import xarray as xr

from ..aliases import Record
from ..cosmology.parameters import Cosmology
from ..geometry.catalogue import TOPOLOGIES
from ..geometry.manifolds import Manifold
from ..inference.posterior import best_sample
from ..inference.shapes.results import NO_PARAMETERS, samples_of
from ..inference.verdicts import EXCLUSION_LEVEL
from .page import render, write_page
from .posterior_figures import corner_sketches, file_stem, overview_sketches
from .search_figures import simulated_spectra, spectrum_sketch
from .search_folder import about, fit_in_words, write_results

_LATEX = {
    "clone_distance": r"d_\mathrm{clone}",
    "clone_longitude": r"l_\mathrm{clone}",
    "clone_latitude": r"b_\mathrm{clone}",
    "amplitude": "A",
    **{f"observer_{axis}": f"{axis}_0" for axis in "xyz"},
    **{name: rf"\{name}" for name in ("alpha", "beta", "gamma", "psi", "theta", "phi")},
}


def write_posterior(
    sky: xr.Dataset, found: xr.Dataset, cosmology: Cosmology, folder: Path, *, pdf: bool = False
) -> list[str]:
    """Write the results of `posterior` to `folder`. Returns its conclusions in words."""
    ranked = found.sortby("log_bayes_factor", ascending=False)
    best = Manifold.from_dict(json.loads(best_sample(found)["manifold"].item()))
    families = [_family(ranked.sel(family=label)) for label in ranked["family"].values]
    results = about(sky, found, cosmology) | {"best": best.to_dict(), "families": families}
    conclusions = _conclusions(results)
    spectrum = spectrum_sketch(found, simulated_spectra(sky, best, cosmology))
    overview, corners = render([[*overview_sketches(ranked), spectrum], corner_sketches(ranked)], pdf=pdf)
    chains = {name: text for each in families for name, text in _chain(found, each["family"])}
    write_results(folder, results, found, chains)
    context = {"results": results, "conclusions": conclusions, "overview": overview, "corners": corners}
    # The order of a prior's keys is that of the sampler's axes, so it is kept.
    priors = {
        each["family"]: f"{json.dumps(each['family'])}: {json.dumps(each['prior'])}" for each in families
    }
    write_page(folder, "posterior.html", overview + corners, priors=priors, **context)
    return conclusions


def _family(own: xr.Dataset) -> Record:
    row = {
        name: own[name].item() for name in ("family", "log_bayes_factor", "error", "converged", "excluded")
    }
    row |= {name: own[name].item() for name in ("draws", "effective_draws")}
    prior = json.loads(own["prior"].item())
    topology = TOPOLOGIES.get(str(prior.get("name")).upper())
    bands = own[["near", "far", "band_log_bayes_factor", "band_error"]].to_dataframe().dropna()
    return row | {
        "title": topology.title if topology else "",
        "prior": prior,
        "bands": bands.drop(columns="family").to_dict("records"),
    }


def _chain(found: xr.Dataset, family: str) -> Iterator[tuple[str, str]]:
    """GetDist's two files: rows of the weight, −ln of the likelihood and the parameters; and their names."""
    table = samples_of(found, family).rename(columns={"mirrored": "hand"})
    names = [name for name in table if name not in NO_PARAMETERS]
    rows = table[["weight", "sample_log_bayes_factor", *names]].astype(float)
    rows["sample_log_bayes_factor"] *= -1
    if "hand" in rows:
        rows["hand"] = 1 - 2 * rows["hand"]
    root = file_stem(family)
    yield f"{root}.txt", rows.to_csv(sep=" ", header=False, index=False, float_format="%.9g")
    yield f"{root}.paramnames", "".join(f"{name} {_latex(name)}\n" for name in names)


def _latex(name: str) -> str:
    if name in _LATEX:
        return _LATEX[name]
    return f"{name[0]}_{{{name[1:].lstrip('_')}}}" if name[0] in "Lr" else rf"\mathrm{{{name}}}"


def _conclusions(results: Record) -> list[str]:
    families, threshold = results["families"], -math.log(EXCLUSION_LEVEL)
    best = families[0]
    favoured = [each for each in families if each["log_bayes_factor"] - 2 * each["error"] > threshold]
    excluded = [each for each in families if each["excluded"]]
    unsure = [each for each in families if not each["converged"]]
    allowed = [each for each in families if each["converged"] and not each["excluded"]]
    lines = [
        f"Highest log Bayes factor against E18: {best['log_bayes_factor']:.2f} ± {best['error']:.2f},"
        f" for {best['family']}.",
        f"Favoured over E18 by more than 20 to 1: {_listed(favoured)}."
        f" With equal odds on each family, ln B = {results['combined']:.2f},"
        f" so p ≤ {max(results['p_value_bound'], 1e-300):.2g}.",
        f"Excluded at 95%, as a whole: {_listed(excluded)}. Not excluded: {_listed(allowed, families)}.",
    ]
    if unsure:
        lines.append(
            f"Not converged, so ln B may be too low, and nothing is excluded: {_listed(unsure)}."
            " Run again with --overwrite and a higher --max-draws, which goes on from these draws."
        )
    return [*lines, *_dependence_on_the_prior(families), fit_in_words(results, f"the best {best['family']}")]


def _listed(some: Sequence[Record], out_of: Sequence[Record] = ()) -> str:
    if len(some) == len(out_of) > 1:
        return f"all {len(some)} families"
    return ", ".join(each["family"] for each in some) or "none"


def _dependence_on_the_prior(families: Sequence[Record]) -> list[str]:
    varied = [each for each in families if len(each["bands"]) > 1]
    if not varied:
        return []

    def span(place: int) -> str:
        bands = [each["bands"][place] for each in varied]
        low, *_, high = sorted(2 * [band["band_log_bayes_factor"] for band in bands])
        distances = f"{min(band['near'] for band in bands):.2f} to {max(band['far'] for band in bands):.2f}"
        return f"({distances}), ln B would be " + (
            f"{low:z.1f}" if len(bands) == 1 else f"{low:z.1f} to {high:z.1f}"
        )

    return [
        f"A Bayes factor is a mean over its prior. With only the nearest clones of each prior {span(0)};"
        f" with only the farthest {span(-1)}. Clones beyond about 1.1 leave almost no trace, so the more"
        " of a prior lies there, the nearer ln B comes to 0, and no sky can exclude them."
    ]
