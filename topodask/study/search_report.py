"""What `topodask search` leaves: its numbers as JSON and netCDF, and a page."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..errors import InputError
from ..files import atomic_path
from ..physics.cosmology import Cosmology
from ..physics.manifolds import Manifold
from ..physics.rotation import euler_to_matrix
from ..skies import schema
from ..skies.inference import Family, by_size
from .folder import write_json
from .report.page import drawing, write_page
from .report.search_figures import search_pictures
from .search import combined

_OUTPUTS = ("report.html", "results.json", "results.nc", "figures")
_SHOWN_CLONES = 12


def require_room(folder: Path, *, overwrite: bool) -> None:
    """Refuse, before any work, a folder that cannot take the results or would lose others to them."""
    if any(place.is_file() for place in (folder, *folder.parents)):
        raise InputError(f"--out must be a folder, and {folder} is a file or lies in one")
    if not overwrite and (taken := [name for name in _OUTPUTS if (folder / name).exists()]):
        raise InputError(f"{folder / taken[0]} exists already; choose another --out, or pass --overwrite")


def write_search(
    sky: xr.Dataset, result: xr.Dataset, family: Family, cosmology: Cosmology, folder: Path
) -> list[str]:
    """Write the results of one sky's search to `folder`. Returns its conclusions in words."""
    found = result.isel(sample=0)
    best = int(found[found.attrs["statistic"]].values.argmax())
    member = list(by_size(family, found["L"].values).values())[best]
    clones = _nearest_clones(member, cosmology, found.isel(L=best))
    columns = found[[name for name in found if found[name].dims == ("L",)]].drop_vars(["label", "parent"])
    (record,) = itertools.chain(*schema.provenance(sky).values())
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
        "sky": record,
        "instrument": schema.describe_instrument(record.get("instrument")),
        "cosmology": cosmology.to_dict(),
    }
    conclusions = _conclusions(results)
    cover = combined(found["cover_scores"].values) if "cover_scores" in found else None
    with drawing():
        temperature = np.atleast_2d(sky.alm.values[0])[0]
        pictures = list(search_pictures(found, best, temperature, clones, cover))
    write_json(folder / "results.json", results)
    with atomic_path(folder / "results.nc") as temporary:
        result.to_netcdf(temporary, engine="netcdf4")
    write_page(folder, "search.html", pictures, results=results, conclusions=conclusions, shown=pictures)
    return conclusions


def _nearest_clones(member: Manifold, cosmology: Cosmology, orientation: xr.Dataset) -> NDArray[np.float64]:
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


def _place(clone: NDArray[np.float64]) -> dict[str, float]:
    distance = float(np.linalg.norm(clone))
    longitude, latitude = np.degrees(
        [np.arctan2(clone[1], clone[0]), np.arcsin(clone[2] / distance)]
    ).tolist()
    return {"distance": distance, "longitude": longitude % 360, "latitude": latitude}


def _conclusions(results: dict[str, Any]) -> list[str]:
    sizes, statistic = results["sizes"], results["statistic"]
    best = next(row for row in sizes if row["L"] == results["best"]["L"])
    name = "score (with a mask, no Bayes factor)" if statistic == "score" else "log Bayes factor against E18"
    tried = f"the {len(sizes)} sizes tried" if len(sizes) > 1 else "the one size tried"
    if "p_value" in results:
        least = ", the least that they can give" * (results["p_value"] < 1.5 / (results["simulations"] + 1))
        chance = (
            f"p = {results['p_value']:.2g} for {tried}, from {results['simulations']:,} simulations{least}."
        )
    else:
        bound = max(results["p_value_bound"], 1e-300)
        chance = f"p ≤ {bound:.2g} for {tried}, from the Bayes factors alone; --simulations measures it."
    spans = []
    for excluded, run in itertools.groupby(sizes, lambda row: row["excluded"]):
        first, *rest = (f"{row['L']:g}" for row in run)
        spans += [f"{first} to {rest[-1]}" if rest else first] * excluded
    return [
        f"Highest {name}: {best[statistic]:.2f}, for {best['manifold']}.",
        chance,
        f"Excluded at 95%, among the sizes tried: {'L = ' + ', '.join(spans) if spans else 'none'}.",
    ]
