"""The searches of one real sky, with their inputs checked: what they take, and running them."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import click
import dask
import xarray as xr
from distributed import progress

from ..aliases import Record
from ..errors import InputError
from ..inference.circles.search import plan_circles
from ..inference.posterior import plan_posterior
from ..inference.search import plan_search
from ..inference.shapes.families import Family as PriorFamily
from ..inference.shapes.families import families_of
from ..inference.sizes import Family
from ..report.circles_files import write_circles
from ..report.posterior_files import write_posterior
from ..report.search_files import write_search
from ..report.search_folder import JOURNAL, claimed, require_room
from ..resources import Capacity
from ..sections import within
from ..skies.io.read import read_sky
from ..wording import duration, size_text
from ..yaml_files import read_yaml
from .reading import sky_to_report

_MAP_PATTERNS = ("*.fits", "*.fits.gz", "*.npy")


class Request(NamedTuple):
    """What every kind of search is given."""

    path: Path
    reading: Record  # the options of `read_sky`
    settings: Record  # those of the search
    folder: Path
    overwrite: bool
    pdf: bool
    needs_room: bool

    def sky(self) -> xr.Dataset:
        return sky_to_report(self.path, self.reading)

    def require_room(self, identity: str | None = None) -> None:
        if self.needs_room:
            require_room(self.folder, overwrite=self.overwrite, identity=identity)


class Job(Protocol):
    def summary(self, capacity: Capacity) -> list[str]:
        """What it would take on such workers, or its refusal."""

    def run(self, *, shows_progress: bool) -> list[str]:
        """On the open cluster. Returns the conclusions."""


def priors_in(entries: Sequence[str | Path]) -> list[PriorFamily]:
    """The families of these names and files."""
    priors = []
    for entry in entries:
        if isinstance(entry, Path):
            with within(str(entry)):
                priors += families_of(read_yaml(entry))
        else:
            priors += families_of(entry)
    return families_of(priors)


def simulated_maps(entries: Sequence[Path]) -> list[Path]:
    """The files that each folder holds or each pattern matches, once each."""
    files: list[Path] = []
    for entry in (each.expanduser() for each in entries):
        if entry.is_dir():
            found = [file for pattern in _MAP_PATTERNS for file in entry.glob(pattern)]
        else:
            found = [entry] if entry.exists() else list(map(Path, glob.glob(str(entry))))  # noqa: PTH207
        if not found:
            raise InputError(
                f"--null: {entry} has no maps; give a folder of FITS or .npy files, or a quoted pattern"
            )
        files += sorted(file.resolve() for file in found)
    return list(dict.fromkeys(files))


def _time(seconds: float, capacity: Capacity) -> str:
    return (
        f"{duration(seconds / capacity.workers)} on {capacity.workers} workers ({duration(seconds)} of CPU)"
    )


class OverSizes:
    def __init__(
        self, request: Request, family: Family, sizes: list[float], simulations: Any, null: list[Path]
    ) -> None:
        request.require_room()
        self._request, self._sky, self._family, self._null = request, request.sky(), family, null
        self._plan = plan_search(self._sky, family, sizes, simulations=simulations, **request.settings)
        if null:  # the cluster reads the rest
            self._plan.with_null(read_sky(null[0], **request.reading))

    def summary(self, capacity: Capacity) -> list[str]:
        cost = self._plan.cost(len(self._null))
        capacity.require("the search", cost.memory, "lower --lmax")
        skies = self._plan.attrs["simulations"] + len(self._null)
        return [
            f"{len(self._plan.manifolds):,} sizes and {skies:,} simulated skies.",
            f"Roughly {_time(cost.seconds, capacity)}, in {size_text(cost.memory)} a worker.",
        ]

    def run(self, *, shows_progress: bool) -> list[str]:
        plan, folder, overwrite = self._plan, self._request.folder, self._request.overwrite
        spectra = plan.test_fit()
        with claimed(folder, overwrite=overwrite):
            if self._null:
                plan = plan.with_null(read_sky(self._null, **self._request.reading))
            (running,) = dask.persist(plan.scores)
            if shows_progress:
                progress(running, notebook=False)
            (scores,) = dask.compute(running)
            return write_search(
                self._sky,
                plan.result(scores, spectra),
                self._family,
                plan.cover.cosmology,
                folder,
                pdf=self._request.pdf,
            )


class OverPriors:
    def __init__(self, request: Request, families: list[PriorFamily]) -> None:
        self._request, self._plan = request, plan_posterior(request.sky(), families, **request.settings)
        request.require_room(self._plan.identity)

    def summary(self, capacity: Capacity) -> list[str]:
        plan, cost = self._plan, self._plan.cost_of_a_draw
        capacity.require("the search", cost.memory, "lower --lmax")
        families, effort = len(plan.families), plan.effort
        least, peak = (
            _time(draws * cost.seconds, capacity) for draws in (families * effort.draws, effort.max_draws)
        )
        return [
            f"{families} families of at least {effort.draws:,} draws, in {size_text(cost.memory)} a worker.",
            f"Roughly {least}, if the manifolds are faint and the sky favours none.",
            f"Each other family adds up to {peak}.",
        ]

    def run(self, *, shows_progress: bool) -> list[str]:
        plan, folder, overwrite = self._plan, self._request.folder, self._request.overwrite

        def show(draws: int, done: int) -> None:
            if shows_progress:
                click.echo(f"\r{draws:,} draws; {done} of {len(plan.families)} families done", nl=False)

        plan.test_fit()
        with claimed(folder, overwrite=overwrite, identity=plan.identity):
            found = plan.run(folder / JOURNAL, show)
            if shows_progress:
                click.echo()
            return write_posterior(plan.sky, found, plan.likelihood.cosmology, folder, pdf=self._request.pdf)


class ForCircles:
    def __init__(self, request: Request) -> None:
        self._request, self._plan = request, plan_circles(request.sky(), **request.settings)
        self._identity = self._plan.identity if self._plan.layout else None
        request.require_room(self._identity)

    def summary(self, capacity: Capacity) -> list[str]:
        plan, cost = self._plan, self._plan.cost
        capacity.require("the search", cost.memory, "lower --lmax")
        shards = f", in {len(plan.layout):,} shards" if plan.layout else ""
        return [
            f"Circles of {plan.motions}{shards}, with {plan.calibration.simulations} simulated skies.",
            f"Roughly {_time(cost.seconds, capacity)} at most, in {size_text(cost.memory)} a worker.",
        ]

    def run(self, *, shows_progress: bool) -> list[str]:
        plan, folder = self._plan, self._request.folder

        def show(done: int, count: int) -> None:
            if shows_progress:
                click.echo(f"\r{done:,} of {count:,} shards", nl=done == count)

        with claimed(folder, overwrite=self._request.overwrite, identity=self._identity):
            found = plan.run(folder / JOURNAL, show)
            return write_circles(
                plan.sky, found, plan.calibration.scanner.cosmology, folder, pdf=self._request.pdf
            )
