"""What `topodask search` leaves: its numbers as JSON and netCDF, and a page."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..aliases import Floats
from ..cosmology.parameters import Cosmology
from ..errors import InputError
from ..files import atomic_path, write_json
from ..geometry.manifolds import Manifold, manifold
from ..inference.fit import hypothesis_for
from ..inference.sizes import Family, by_size
from ..inference.verdicts import combined
from ..locks import LockedFolder
from ..skies import schema
from ..skies.instrument.observe import response_of
from ..skies.instrument.response import describe
from ..sphere.rotation import euler_to_matrix
from .page import render, write_page
from .search_figures import search_sketches

_OUTPUTS = ("report.html", "results.json", "results.nc")
_SHOWN_CLONES = 12
_POOR_FIT = 0.01


def require_room(folder: Path, *, overwrite: bool) -> None:
    """Refuse, before any work, a folder that cannot take the results or would lose others to them."""
    if any(place.is_file() for place in (folder, *folder.parents)):
        raise InputError(f"--out must be a folder, and {folder} is a file or lies in one")
    if not (taken := [folder / name for name in _OUTPUTS if (folder / name).exists()]):
        return
    if not _holds_a_search(folder):
        raise InputError(f"{taken[0]} exists already, and no search wrote it; choose another --out")
    if not overwrite:
        raise InputError(f"{taken[0]} exists already; choose another --out, or pass --overwrite")


def _holds_a_search(folder: Path) -> bool:
    try:
        return {"format_version", "statistic", "sizes"} <= set(
            json.loads((folder / "results.json").read_bytes())
        )
    except (OSError, ValueError, TypeError):
        return False


@contextlib.contextmanager
def claimed(folder: Path, *, overwrite: bool) -> Iterator[None]:
    """Hold the folder for one search, so that no other can put its results there meanwhile."""
    with LockedFolder(folder).locked():
        require_room(folder, overwrite=overwrite)
        yield


def write_search(
    sky: xr.Dataset, result: xr.Dataset, family: Family, cosmology: Cosmology, folder: Path
) -> list[str]:
    """Write the results of one sky's search to `folder`. Returns its conclusions in words."""
    found = result.isel(sample=0)
    best = int(found["log_bayes_factor"].values.argmax())
    member = list(by_size(family, found["L"].values).values())[best]
    clones = _nearest_clones(member, cosmology, found.isel(L=best))
    columns = found[[name for name in found if found[name].dims == ("L",)]].drop_vars(["label", "parent"])
    (record,) = itertools.chain(*schema.provenance(sky).values())
    hypotheses = {
        name: hypothesis_for(sky, space, cosmology)
        for name, space in (("covering space", manifold("E18")), (str(member), member))
    }
    results = {
        "format_version": schema.FORMAT_VERSION,
        **found.attrs,
        **{name: found[name].item() for name in found if not found[name].dims},
        "best": {
            "L": found["L"][best].item(),
            "manifold": member.to_dict(),
            "clones": list(map(_place, clones)),
        },
        "sizes": columns.to_dataframe().reset_index().to_dict("records"),
        "spectrum": {"ell": found["ell"].values.tolist()}
        | {field: found["spectrum"].sel(field=field).values.tolist() for field in found["field"].values},
        "sky": record,
        "instrument": describe(response_of(sky)),
        "cosmology": cosmology.to_dict(),
    }
    conclusions = _conclusions(results)
    null = found.get("null_scores", found.get("cover_scores"))
    cover = None if null is None else combined(null.values)
    temperature = np.atleast_2d(sky.alm.values[0])[0]
    simulated = {name: hypothesis.simulated_spectra() for name, hypothesis in hypotheses.items()}
    (pictures,) = render([search_sketches(found, best, temperature, clones, cover, simulated)])
    write_json(folder / "results.json", results)
    with atomic_path(folder / "results.nc") as temporary:
        result.to_netcdf(temporary, engine="netcdf4")
    write_page(folder, "search.html", pictures, results=results, conclusions=conclusions, shown=pictures)
    return conclusions


def _nearest_clones(member: Manifold, cosmology: Cosmology, orientation: xr.Dataset) -> Floats:
    """The clones' positions (n, 3) in the sky's frame and in L_LSS."""
    if member.is_cover:
        return np.empty((0, 3))
    group = member.group(cosmology)
    clones = np.vstack(
        [group.clones(coset, 1.3 * group.nearest_clone()) for coset in range(len(group.rotations))]
    )
    clones = clones[np.argsort(np.linalg.norm(clones, axis=1), kind="stable")][1 : 1 + _SHOWN_CLONES]
    turn = euler_to_matrix([orientation[name].item() for name in schema.ANGLES])
    return (-1 if orientation["mirrored"].item() else 1) * clones @ turn.T / cosmology.lss_diameter


def _place(clone: Floats) -> dict[str, float]:
    distance = float(np.linalg.norm(clone))
    longitude, latitude = np.degrees(
        [np.arctan2(clone[1], clone[0]), np.arcsin(clone[2] / distance)]
    ).tolist()
    return {"distance": distance, "longitude": longitude % 360, "latitude": latitude}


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
    return [*lines, _fit(results["fit_p_value"], results["best_fit_p_value"], best["manifold"])]


def _spans(sizes: list[dict[str, Any]], verdict: str) -> str:
    """The runs of sizes that have this verdict, in words."""
    spans = []
    for holds, run in itertools.groupby(sizes, lambda row: row[verdict]):
        first, *rest = (f"{row['L']:g}" for row in run)
        if holds:
            spans.append(f"{first} to {rest[-1]}" if rest else first)
    return f"L = {', '.join(spans)}" if spans else "none"


def _fit(of_cover: float, of_best: float, best: str) -> str:
    fit = f"Fit of the spectrum: p = {of_cover:.2g} in the covering space, and {of_best:.2g} in {best}."
    if max(of_cover, of_best) < _POOR_FIT:
        fit += " Both are poor, so check the unit, beam, noise, mask and cosmology before trusting the rest."
    return fit
