"""Simulated skies as an instrument would see them, and what skies say of the instrument that saw them."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from numpy.typing import NDArray

from ...aliases import Array
from ...cosmology.parameters import Cosmology
from ...errors import InputError, whole_number
from ...files import digest
from ...resources import own_capacity
from ...sphere import harmonics
from .. import schema
from ..keys import PackedKeys, scramble
from .instrument import Instrument
from .maps import seen_through_a_mask
from .response import Matrices, Response, describe


def observe(
    skies: xr.Dataset, instrument: Instrument | Response, *, seed: int, cosmology: Cosmology | None = None
) -> xr.Dataset:
    """Pass ideal skies lazily through an instrument, as `read_sky` would give them from its maps.

    The beam is divided out again, as it is for a real map. So it acts by raising the noise, and by limiting
    what the mask lets in from beyond ℓmax.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK. Rotate them first, since a mask does not turn.
    instrument
        The mask, the beam and the noise.
    seed
        Fixes the noise. Each rotated copy has its own, which depends only on the seed, the parent and the
        copy.
    cosmology
        Of the sky beyond ℓmax. By default the one that the skies were simulated in, or else Planck 2018.

    Returns
    -------
    xarray.Dataset
        Skies of the same shape in µK, whose provenance holds the instrument.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> seen = td.observe(skies, td.Instrument(noise_uk_arcmin=100), seed=2)
    >>> td.provenance(seen)["torus"][0]["instrument"]["noise_uk_arcmin"]
    100.0
    """
    skies, seed = schema.validate(skies), whole_number("seed", seed, 0)
    if not schema.is_ideal(skies):
        raise InputError("these skies were seen through an instrument already; observe ideal ones")
    lmax, fields = schema.lmax_of(skies), schema.fields_of(skies)
    if (seen := _response(instrument, lmax, fields)) is None:
        return skies
    cosmology = cosmology or schema.cosmology_of(skies) or Cosmology()
    entries = {"instrument": seen.to_dict(), "observation": {"seed": seed, "cosmology": cosmology.to_dict()}}

    alm, keys = schema.lazy_alm(skies), schema.sky_keys(skies, ["noise", seed])
    name, trailing = f"{schema.OBSERVE_TASK}-{tokenize(alm, keys, digest(entries))}", (0,) * (alm.ndim - 1)
    shared: GraphNode
    work: Callable[..., Array]
    if seen.has_matrices(fields):
        shared, work = matrices_task(seen, cosmology, fields), _observe_block
    else:
        shared, work = DataNode(f"instrument-{name}", (seen, cosmology, fields)), _observe_by_maps
    tasks: dict[Any, Any] = {shared.key: shared}
    for number, (first, last) in enumerate(itertools.pairwise(np.cumsum((0, *alm.chunks[0])))):
        key, block = (name, number, *trailing), TaskRef((alm.name, number, *trailing))
        tasks[key] = Task(key, work, block, shared.ref(), PackedKeys.pack(keys[first:last]))
    graph = schema.layered(name, tasks, alm)
    observed = da.Array(graph, name, alm.chunks, meta=alm)
    provenance = schema.along_sample(schema.amend_provenance(skies, lambda _: entries))
    result = skies.assign(alm=(skies.alm.dims, observed, skies.alm.attrs)).assign_coords(
        provenance=provenance
    )
    return schema.vouched(result, schema.as_described(skies))


def _response(instrument: Instrument | Response, lmax: int, fields: str) -> Response | None:
    """A user's `instrument`, worked out for such skies. None if it changes nothing."""
    if not isinstance(instrument, Instrument | Response):
        raise InputError(f"instrument must be an Instrument, not {instrument!r:.60}")
    return instrument.response(lmax, fields) if isinstance(instrument, Instrument) else instrument


def checked_response(instrument: Instrument | Response, lmax: int, fields: str) -> Response | None:
    """The same, for work that needs its matrices."""
    if response := _response(instrument, lmax, fields):
        response.check(fields)
    return response


def matrices_task(response: Response, cosmology: Cosmology, fields: str) -> Task:
    """The task that works out a response's matrices. All graphs that need them share its name."""
    key = f"instrument-response-{digest([response.to_dict(), cosmology.to_dict(), fields])[:32]}"
    return Task(key, functools.partial(response_matrices, response, cosmology, fields))


def response_matrices(response: Response, cosmology: Cosmology, fields: str) -> Matrices:
    """`Response.matrices`, unless this process has no room for them."""
    own_capacity().require(f"a mask at lmax={response.lmax}", response.matrix_bytes(fields))
    return response.matrices(cosmology, fields)


def _generators(keys: PackedKeys) -> Iterator[np.random.Generator]:
    return (np.random.Generator(np.random.Philox(key=key)) for key in scramble(keys.unpack()))


def _observe_by_maps(
    alm: Array, model: tuple[Response, Cosmology, str], keys: PackedKeys
) -> NDArray[np.complex64]:
    lmax, skies = model[0].lmax, alm.reshape(len(alm), -1, alm.shape[-1])
    seen = [
        seen_through_a_mask(sky, *model, lmax, rng) for sky, rng in zip(skies, _generators(keys), strict=True)
    ]
    return np.array(seen, np.complex64).reshape(alm.shape)


def _observe_block(alm: Array, matrices: Matrices, keys: PackedKeys) -> NDArray[np.complex64]:
    real = harmonics.to_real(alm)
    normals = np.empty((len(real), real[0].size), np.float32)
    for row, rng in zip(normals, _generators(keys), strict=True):
        rng.standard_normal(out=row, dtype=np.float32)
    return harmonics.from_real(
        Response.apply(matrices, real.reshape(normals.shape), normals).reshape(real.shape)
    )


def response_of(skies: xr.Dataset) -> Response | None:
    """What the skies were seen through; None for ideal skies."""
    found = schema.distinct(skies, "instrument")
    if len(found) > 1:
        raise InputError("these skies were seen through different instruments; take one instrument at a time")
    return Response.from_dict(found[0]) if found[0] else None


def require_response(skies: xr.Dataset, trained: Response | None) -> None:
    """Refuse skies that were not seen as a model's training skies were."""
    if (found := response_of(skies)) == trained:
        return
    given, wanted = describe(found), describe(trained)
    if found and trained and given == wanted:
        ours, theirs = found.to_dict(), trained.to_dict()
        name = next(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        is_plain = name in ("lmax", "fwhm_arcmin", "noise_uk_arcmin", "pixel_nside")
        wanted = f"{name} = {theirs[name]}, not {ours[name]}" if is_plain else f"another {name}"
    raise InputError(f"instrument: these skies have {given}, but the model was trained with {wanted}")
