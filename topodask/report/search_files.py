"""What a search over sizes leaves: its numbers as JSON and netCDF, and a page."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..aliases import Floats
from ..cosmology.parameters import Cosmology
from ..inference.sizes import Family, by_size
from ..sphere.turns import direction_of
from .page import render, write_page
from .search_figures import nearest_clones, search_sketches, simulated_spectra
from .search_folder import about, fit_in_words, write_results


def write_search(
    sky: xr.Dataset,
    result: xr.Dataset,
    family: Family,
    cosmology: Cosmology,
    folder: Path,
    *,
    pdf: bool = False,
) -> list[str]:
    """Write the results of one sky's search to `folder`. Returns its conclusions in words."""
    found = result.isel(sample=0)
    best = int(found["log_bayes_factor"].values.argmax())
    member = list(by_size(family, found["L"].values).values())[best]
    clones = nearest_clones(member, cosmology, found.isel(L=best))
    columns = found[[name for name in found if found[name].dims == ("L",)]].drop_vars(["label", "parent"])
    results = about(sky, found, cosmology) | {
        "best": {
            "L": found["L"][best].item(),
            "manifold": member.to_dict(),
            "clones": list(map(_place, clones)),
        },
        "sizes": columns.to_dataframe().reset_index().to_dict("records"),
    }
    conclusions = _conclusions(results)
    simulated = simulated_spectra(sky, member, cosmology)
    (pictures,) = render([search_sketches(found, best, sky, clones, simulated)], pdf=pdf)
    write_results(folder, results, result)
    write_page(folder, "search.html", pictures, results=results, conclusions=conclusions, shown=pictures)
    return conclusions


def _place(clone: Floats) -> dict[str, float]:
    longitude, latitude = direction_of(clone)
    return {"distance": float(np.linalg.norm(clone)), "longitude": longitude, "latitude": latitude}


def _conclusions(results: dict[str, Any]) -> list[str]:
    sizes = results["sizes"]
    best = next(row for row in sizes if row["L"] == results["best"]["L"])
    tried = f"the {len(sizes)} sizes tried" if len(sizes) > 1 else "the one size tried"
    if "p_value" in results:
        chance = f"p = {results['p_value']:.2g} ± {results['p_value_error']:.1g} for {tried}"
        count = results.get("null", results["simulations"])
        chance += f", from {'your ' if 'null' in results else ''}{count:,} simulations"
        is_least = results["p_value"] < 1.5 / (count + 1)
        chance += ", the least that they can give." if is_least else "."
    else:
        bound = max(results["p_value_bound"], 1e-300)
        chance = f"p ≤ {bound:.2g} for {tried}, from the Bayes factors alone; --simulations measures it."
    lines = [
        f"Highest log Bayes factor against E18: {best['log_bayes_factor']:.2f} ± {best['error']:.2f},"
        f" for {best['manifold']}.",
        chance,
        f"Excluded at 95%, among the sizes tried: {_spans(sizes, 'excluded')}.",
    ]
    if any(row.get("undecided") for row in sizes):
        lines.append(f"Undecided within the Monte Carlo error: {_spans(sizes, 'undecided')}.")
    return [*lines, fit_in_words(results, best["manifold"])]


def _spans(sizes: list[dict[str, Any]], verdict: str) -> str:
    """The runs of sizes that have this verdict, in words."""
    spans = []
    for holds, run in itertools.groupby(sizes, lambda row: row[verdict]):
        first, *rest = (f"{row['L']:g}" for row in run)
        if holds:
            spans.append(f"{first} to {rest[-1]}" if rest else first)
    return f"L = {', '.join(spans)}" if spans else "none"
