"""Simulated skies as a lazy dataset."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray

from ..aliases import Floats, Singles
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError, whole_number
from ..files import digest
from ..geometry.manifolds import Manifold
from ..resources import own_capacity
from ..sphere.fields import field_axis
from ..sphere.harmonics import alm_size, from_real
from ..theory.modes import ModeSum
from ..theory.sampling import Factor, covariance_factor, draw_correlated, draw_isotropic, factor_bytes
from . import schema
from .keys import key_of
from .recipes import MAX_SKIES, Recipe, count_slabs, make_recipe

_FAN_IN = 4  # partial sums that one task adds
_COORDINATE_BYTES = 100  # for each sky, while the classes are joined

Graph = dict[Any, Task]


def simulate(
    classes: Mapping[str, Manifold | list[Manifold]],
    *,
    n: int | Mapping[str, int],
    lmax: int,
    seed: int,
    cosmology: Cosmology | None = None,
    fields: str = "T",
    method: str | Mapping[str, str] = "auto",
    power_fraction: float | Mapping[str, float | None] | None = None,
) -> xr.Dataset:
    """Skies of some classes of manifolds, as a lazy dataset.

    A sky depends on the seed, its class (the name too) and its number in the class, and on nothing else. `n`,
    `method` and `power_fraction` may each be a mapping from the classes' names.

    Parameters
    ----------
    classes
        For each name a manifold, or a list of them that its skies take in turn.
    n
        The skies of each class.
    lmax
        The largest ℓ, from 2 to 300.
    seed
        Fixes the skies.
    cosmology
        The cosmology; by default Planck 2018.
    fields
        "T" for temperature, or "TE" with E-mode polarization.
    method
        "cholesky" (exact, up to ℓmax = 100), "modes" (Eq. 2.4, for compact manifolds) or "auto", which
        prefers the exact one. The covering space is always drawn from its full spectra.
    power_fraction
        0.99 gives the mode sum the paper's cutoff. By default its cutoff has converged.

    Returns
    -------
    xarray.Dataset
        `alm(sample, [field,] lm)`, complex64 in µK and in healpy's order, with each sky's `label`,
        `manifold`, `parent` and `provenance`.

    Examples
    --------
    >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    >>> td.simulate(classes, n=3, lmax=4, seed=1).alm.shape
    (6, 15)
    """
    if not isinstance(classes, Mapping) or not classes:
        raise InputError(f"classes must map names to manifolds, as in {{'torus': torus}}, not {classes!r}")
    names = [schema.class_name(name) for name in classes]
    seed = whole_number("seed", seed, 0)
    counts = {
        name: whole_number(f"n of {name!r}", count, 1, MAX_SKIES)
        for name, count in _by_class("n", n, names).items()
    }
    methods, fractions = (
        _by_class("method", method, names, "auto"),
        _by_class("power_fraction", power_fraction, names),
    )
    own_capacity().require(
        f"n: labelling {sum(counts.values()):,} skies", _COORDINATE_BYTES * sum(counts.values())
    )

    shared: dict[str, Any] = {"lmax": lmax, "cosmology": cosmology, "fields": fields}
    recipes = {
        name: make_recipe(classes[name], method=methods[name], power_fraction=fractions[name], **shared)
        for name in names
    }
    for name, recipe in recipes.items():
        if recipe.method == "modes":
            recipe.cost(counts[name])  # refuses a hopeless sum before any graph is built
    return schema.join([_simulate_class(name, recipes[name], counts[name], seed) for name in names])


def _by_class(field: str, value: Any, names: list[str], default: Any = None) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(names, value)
    if unknown := [name for name in value if name not in names]:
        raise InputError(f"{field}: {unknown[0]!r} is not a class; allowed: {', '.join(names)}")
    return {name: value.get(name, default) for name in names}


def _simulate_class(label: str, recipe: Recipe, n: int, seed: int) -> xr.Dataset:
    record = recipe.record(seed)
    key, members = schema.class_key(label, record), len(recipe.manifolds)
    token = digest([key, n])[:32]
    name = f"{schema.SIMULATE_TASK}-{recipe.method}-{token}"
    shape = (*field_axis(recipe.fields), alm_size(recipe.lmax))
    size = schema.block_size(recipe.lmax, recipe.fields)
    blocks = [range(start, min(start + size, n)) for start in range(0, n, size)]

    graph: Graph = {}
    # Each manifold has a random stream of its own, in which its skies are numbered 0, 1, …
    streams = [
        (_add_source(graph, recipe, each), key_of([key, place]))
        for place, each in enumerate(recipe.manifolds)
    ]
    for number, block in enumerate(blocks):
        parts = []
        for sky in block[:members]:
            first, place = divmod(sky, members)
            skies = range(first, first + len(range(sky, block.stop, members)))
            part = _draw(
                graph, recipe, recipe.manifolds[place], *streams[place], skies, (token, number, place)
            )
            # One manifold's skies are drawn inside the last task, and never travel between workers.
            parts.append(part if members == 1 else _add(graph, part))
        _add(graph, Task((name, number, *[0] * len(shape)), _interleave, shape, *parts))
    alm = da.Array(graph, name, (tuple(map(len, blocks)), *zip(shape)), np.complex64)
    return schema.class_dataset(alm, label, record, manifold=np.arange(n) % members)


def _add(graph: Graph, task: Task) -> TaskRef:
    graph[task.key] = task
    return TaskRef(task.key)


def _add_source(graph: Graph, recipe: Recipe, manifold: Manifold) -> TaskRef | ModeSum:
    """What all of a manifold's skies are drawn from. A task is shared between classes and calls."""
    settings = recipe.cosmology, recipe.lmax, recipe.fields
    inputs = [manifold.to_dict(), recipe.cosmology.to_dict(), recipe.lmax, recipe.fields]
    if manifold.is_cover:
        return _add(graph, Task(f"spectra-{digest(inputs)[:32]}", _spectra, *settings))
    if recipe.method == "cholesky":
        return _add(graph, Task(f"factor-covariance-{digest(inputs)[:32]}", _factor, manifold, *settings))
    # A description is small. As a task of its own it would draw the slabs to the one worker that holds it.
    return recipe.mode_sums[manifold]


def _draw(
    graph: Graph,
    recipe: Recipe,
    manifold: Manifold,
    source: TaskRef | ModeSum,
    stream: int,
    skies: range,
    where: tuple[str, int, int],
) -> Task:
    """The task that gives some skies of one manifold as (real, sky). What it needs is added to the graph."""

    def named(verb: str, *index: int) -> tuple[Any, ...]:
        return (f"{verb}-{where[0]}", *where[1:], *index)

    if manifold not in recipe.mode_sums:
        draw = draw_isotropic if manifold.is_cover else draw_correlated
        return Task(named("draw-manifold"), draw, source, stream, skies)
    slabs = count_slabs(recipe.mode_sums[manifold], len(skies))
    sums = [
        _add(graph, Task(named("sum-modes", slab), ModeSum.slab, source, slab, slabs, stream, skies))
        for slab in range(slabs)
    ]
    while len(sums) > _FAN_IN:
        sums = [
            _add(graph, Task(named("add-sums", len(sums), start), _total, *sums[start : start + _FAN_IN]))
            for start in range(0, len(sums), _FAN_IN)
        ]
    return Task(named("draw-manifold"), _total, Task(None, ModeSum.tail, source, stream, skies), *sums)


def _factor(manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str) -> Factor:
    def require_memory() -> None:
        what = f"factoring the covariance of {manifold} at lmax={lmax}"
        needed = factor_bytes(manifold, cosmology, lmax, fields)
        own_capacity().require(what, needed, "method='modes' needs far less")

    return covariance_factor(manifold, cosmology, lmax, fields, before_computing=require_memory)


def _spectra(cosmology: Cosmology, lmax: int, fields: str) -> Floats:
    return transfer_functions(cosmology, lmax, fields).spectra()


def _total(*parts: Singles) -> Singles:
    return sum(parts[1:], parts[0])


def _interleave(shape: tuple[int, ...], *parts: Singles) -> NDArray[np.complex64]:
    """Healpy rows that take one sky from each part (real, sky) in turn."""
    real = np.empty((sum(part.shape[1] for part in parts), len(parts[0])), np.float32)
    for place, part in enumerate(parts):
        for start in range(0, len(part), 256):  # a transposition in strips stays in the cache
            real[place :: len(parts), start : start + 256] = part[start : start + 256].T
    return from_real(real.reshape(len(real), *shape[:-1], -1))
