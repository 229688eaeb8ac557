"""The folder of a search of one real sky: what it may replace there, and what every kind of search leaves."""

import collections
import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import xarray as xr

from ..aliases import Record
from ..cosmology.parameters import Cosmology
from ..errors import InputError
from ..files import atomic_path, write_json
from ..inference import journal
from ..locks import LockedFolder
from ..skies import schema
from ..skies.instrument.observe import response_of
from ..skies.instrument.response import describe

JOURNAL, CHAINS = "journal.jsonl", "getdist"

_PAGE, _RESULTS = "report.html", "results.json"
_OUTPUTS = (_PAGE, _RESULTS, "results.nc")
_POOR_FIT = 0.01


def require_room(folder: Path, *, overwrite: bool, identity: str | None = None) -> None:
    """Refuse, before any work, a folder that cannot take the results or would lose others to them.

    A search that keeps a journal gives its `identity`, and may go on from its own unfinished work.
    """
    if any(place.is_file() for place in (folder, *folder.parents)):
        raise InputError(f"--out must be a folder, and {folder} is a file or lies in one")
    earlier, stored = _earlier_results(folder), journal.identity_in(folder / JOURNAL)
    is_ours = dict.fromkeys(_OUTPUTS, bool(earlier))
    if identity is not None or stored is not None:
        is_ours[JOURNAL] = stored is not None
    if identity is not None:
        for chain in (folder / CHAINS).glob("*.paramnames"):
            is_ours[f"{CHAINS}/{chain.name}"] = chain.name in earlier.get("chains", [])
    taken = [name for name in is_ours if (folder / name).exists()]
    if foreign := [name for name in taken if not is_ours[name]]:
        raise InputError(
            f"{folder / foreign[0]} exists already, and no search wrote it; choose another --out"
        )
    is_unfinished = identity is not None and stored == identity and _PAGE not in taken
    if taken and not is_unfinished and not overwrite:
        raise InputError(f"{folder / taken[0]} exists already; choose another --out, or pass --overwrite")


def _earlier_results(folder: Path) -> Record:
    """Empty unless a search wrote them."""
    try:
        results = json.loads((folder / _RESULTS).read_bytes())
        is_a_search = "format_version" in results and (
            {"statistic", "sizes"} <= set(results) or {"families", "candidates"} & set(results)
        )
    except OSError, ValueError, TypeError:
        return {}
    return results if is_a_search and isinstance(results, dict) else {}


@contextlib.contextmanager
def claimed(folder: Path, *, overwrite: bool, identity: str | None = None) -> Iterator[None]:
    """Hold the folder for one search, so that no other can put its results there meanwhile."""
    with LockedFolder(folder).locked():
        require_room(folder, overwrite=overwrite, identity=identity)
        if identity and journal.identity_in(folder / JOURNAL) not in (None, identity):
            (folder / JOURNAL).unlink()
        yield


def progress_lines(folder: Path) -> list[str]:
    """How far the search in `folder` has come. Empty if there is no sign of one."""
    page, draws = folder / _PAGE, folder / JOURNAL
    has_journal, has_report = (
        bool(journal.identity_in(draws)),
        bool(_earlier_results(folder)) and page.exists(),
    )
    if not has_journal and not has_report:
        return []
    if holder := LockedFolder(folder).holder():
        state = f"running ({holder})"
    elif has_report and not (has_journal and draws.stat().st_mtime > page.stat().st_mtime):
        state = f"finished. Report: {page}"
    else:
        state = "not finished; the same command goes on"
    lines = list(journal.lines_in(draws)) if has_journal else []
    if lines and "shard" in lines[0]:
        real = sum(line["sky"] < 0 for line in lines)
        return [
            f"Search:    {state}",
            f"Shards:    {real:,} of the sky, {len(lines) - real:,} of simulations",
        ]
    counts = collections.Counter(line["family"] for line in lines)
    weighed = ", ".join(f"{family} {count:,}" for family, count in counts.items())
    return [f"Search:    {state}", *([f"Draws:     {weighed}"] if weighed else [])]


def about(sky: xr.Dataset, found: xr.Dataset, cosmology: Cosmology) -> Record:
    """What the results of any search say of its settings, its single numbers, and its sky."""
    (record,) = itertools.chain(*schema.provenance(sky).values())
    return {
        "format_version": schema.FORMAT_VERSION,
        **found.attrs,
        **{name: found[name].item() for name in found if not found[name].dims},
        **({"spectrum": _spectrum(found)} if "spectrum" in found else {}),
        "sky": record,
        "instrument": describe(response_of(sky)),
        "cosmology": cosmology.to_dict(),
    }


def _spectrum(found: xr.Dataset) -> Record:
    by_field = {field: found["spectrum"].sel(field=field).values.tolist() for field in found["field"].values}
    return {"ell": found["ell"].values.tolist()} | by_field


def write_results(folder: Path, results: Record, dataset: xr.Dataset, chains: Mapping[str, str] = {}) -> None:
    """The numbers, and the text of each file of `chains`. Those that an earlier search listed are removed."""
    for name in _earlier_results(folder).get("chains", []):
        (folder / CHAINS / Path(name).name).unlink(missing_ok=True)
    if taken := [name for name in chains if (folder / CHAINS / name).exists()]:
        raise InputError(f"{folder / CHAINS / taken[0]} exists already, and no search wrote it; move it away")
    write_json(folder / _RESULTS, results | ({"chains": list(chains)} if chains else {}))
    with atomic_path(folder / "results.nc") as temporary:
        dataset.to_netcdf(temporary, engine="netcdf4")
    for name, text in chains.items():
        (folder / CHAINS).mkdir(exist_ok=True)
        with atomic_path(folder / CHAINS / name) as temporary:
            temporary.write_text(text, encoding="utf-8")


def fit_in_words(results: Record, best: str) -> str:
    of_cover, of_best = results["fit_p_value"], results["best_fit_p_value"]
    fit = f"Fit of the spectrum: p = {of_cover:.2g} in the covering space, and {of_best:.2g} in {best}."
    if max(of_cover, of_best) < _POOR_FIT:
        fit += " Both are poor, so check the unit, beam, noise, mask and cosmology before trusting the rest."
    return fit
