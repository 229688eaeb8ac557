"""What a dataset of skies is: how to build one, check one, and read what it says about itself.

`alm(sample, [field,] lm)` is complex64 in µK, in healpy's order. The coordinates are in memory. Along
`sample` are `label`, `manifold`, `parent` and `provenance`; a rotation adds `copy`, `psi`, `theta`, `phi`.

`provenance` is a record in JSON. Skies of one class share one text, so it costs a pointer a sky, and being a
coordinate it follows its skies through `xarray.concat` and any subsetting, which attributes would not.
"""

import functools
import importlib.metadata
import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import ArrayLike, NDArray

from ..aliases import Array, Floats, Integers, Record
from ..errors import InputError, whole_number
from ..sphere import harmonics
from ..sphere.fields import CHOICES, dimensions, fields_in
from ..versions import FIRST_PHYSICS, physics_version
from ..xarray_internals import uncopied_variable
from . import lineage
from .keys import Keys, factorize, key_of, scramble, unscramble

if TYPE_CHECKING:
    from ..cosmology.parameters import Cosmology

FORMAT_VERSION = 1
ANGLES = ("psi", "theta", "phi")
REQUIRED = ("label", "manifold", "parent", "provenance")

# How the names of tasks start, as the dashboard shows them.
SIMULATE_TASK = "draw-skies"
READ_TASK = "read-shard"
ROTATE_TASK = "rotate-skies"
OBSERVE_TASK = "observe-skies"

_GIVEN_METHOD = "array"  # of coefficients that a user passed in
_BLOCK_BYTES = 32 * 2**20
_LIBRARIES = ("topodask", "numpy", "scipy", "numba", "camb", "dask", "xarray")


def block_size(lmax: int, fields: str = "T") -> int:
    """The skies in a chunk and in a shard: a power of two from 64 to 1,024, within 32 MiB if possible."""
    fitting = _BLOCK_BYTES // (8 * len(fields) * harmonics.alm_size(lmax))
    return int(np.clip(2 ** max(fitting.bit_length() - 1, 0), 64, 1024))


def class_name(name: object) -> str:
    """Return `name` if it can name a class, or refuse it."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InputError(f"a class's name must be printable text, not {name!r}")
    return str(name)


def class_key(label: str, recipe: Mapping[str, Any]) -> int:
    """The 64-bit hash of a class, from which its parents follow. Key its random numbers on it too.

    A correction of the physics leaves it alone, so that a seed keeps its draws, and a model knows its skies.
    """
    return key_of([label, {name: value for name, value in recipe.items() if name != "physics"}])


@functools.cache
def _versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in _LIBRARIES}


def new_record(recipe: Mapping[str, Any]) -> str:
    """The provenance of skies that are made here and now by `recipe`."""
    physics = {} if recipe.get("method") == _GIVEN_METHOD else physics_entry()
    return record_text({**recipe, **physics, "format_version": FORMAT_VERSION, "versions": _versions()})


def physics_entry(*earlier: int) -> Record:
    """The entry of a recipe for skies that today's physics works on, after the `earlier` versions did."""
    versions = sorted({*earlier, physics_version()})
    return {} if versions == [FIRST_PHYSICS] else {"physics": versions}


def physics_of(record: Record) -> tuple[int, ...]:
    """The versions of the physics that had a part in these skies: none in a user's untouched coefficients."""
    untouched = record.get("method") == _GIVEN_METHOD and not {"rotations", "instrument"} & set(record)
    return () if untouched else tuple(record.get("physics", [FIRST_PHYSICS]))


def recipe_of(record: str) -> Record:
    """The part of a provenance record that determines the skies."""
    return {
        key: value for key, value in json.loads(record).items() if key not in ("format_version", "versions")
    }


def record_text(record: Mapping[str, Any]) -> str:
    """A provenance record as the text that skies carry."""
    return json.dumps(record, sort_keys=True)


def along_sample(values: Array) -> xr.Variable:
    """A coordinate with a value for each sky. Skies that share a text go on sharing it."""
    return uncopied_variable("sample", values)


def sample_coordinates(skies: xr.Dataset) -> dict[Any, xr.Variable]:
    """Those that a result for each sky carries."""
    names = [name for name in skies.coords if skies[name].dims == ("sample",) and name != "provenance"]
    return {name: skies[name].variable for name in names}


def build(alm: Any, coordinates: Mapping[str, Array]) -> xr.Dataset:
    """A dataset from a NumPy or Dask array (sample, [field,] lm) and its coordinates along `sample`."""
    ell, m = harmonics.healpy_lm(harmonics.lmax_of(alm.shape[-1]))
    coords: dict[str, Any] = {name: along_sample(values) for name, values in coordinates.items()}
    coords |= {"ell": ("lm", ell), "m": ("lm", m)}
    dims = dimensions(fields_in(alm))
    if "field" in dims:
        coords["field"] = list(fields_in(alm))
    return xr.Dataset({"alm": (dims, alm, {"units": "uK"})}, coords, {"format_version": FORMAT_VERSION})


def class_dataset(alm: Any, label: str, recipe: Mapping[str, Any], manifold: ArrayLike = 0) -> xr.Dataset:
    """One simulated class, whose skies number 0, 1, … are the rows of `alm`.

    `recipe` holds everything that determines them, for JSON: "cosmology", "manifolds" (a list), "lmax",
    "fields", "method", "seed" and any setting of the method, but not their count. `manifold` is each sky's
    place in "manifolds".
    """
    count = len(alm)
    numbers = np.arange(count, dtype=np.uint64) + np.uint64(class_key(label, recipe))
    coordinates = {
        "label": np.repeat(np.array([class_name(label)], object), count),
        "manifold": np.full(count, manifold, np.int32),
        "parent": scramble(numbers).view(np.int64),
        "provenance": np.repeat(np.array([new_record(recipe)], object), count),
    }
    return vouched(build(alm, coordinates))


def vouched(skies: xr.Dataset, where: NDArray[np.bool_] | bool = True) -> xr.Dataset:
    """The same skies, of which those `where` are known to be exactly what their coordinates describe.

    An operation that has just built the lazy `alm` calls this, and `as_described` then knows those rows
    through any selection. Coefficients in memory can be changed in place, so nothing is known of them.
    """
    if not isinstance(skies.alm.data, da.Array):
        return skies
    alm = lineage.vouch(lazy_alm(skies), np.where(where, _description_keys(skies), lineage.UNKNOWN))
    return skies.assign(alm=skies.alm.variable.copy(data=alm))


def as_described(skies: xr.Dataset) -> NDArray[np.bool_]:
    """For each sky, whether its coefficients are surely those that its coordinates describe."""
    if not isinstance(skies.alm.data, da.Array):
        return np.zeros(skies.sizes["sample"], bool)
    return np.asarray(lineage.trace(lazy_alm(skies)) == _description_keys(skies))


def _description_keys(skies: xr.Dataset) -> Keys:
    """A hash of all that determines each sky's coefficients: its recipe, parent, copy and angles."""
    texts, codes = factorize(skies["provenance"].values)
    keys = np.array([key_of(recipe_of(text)) for text in texts], np.uint64)[codes]
    columns = [skies[name].values.astype(np.uint64) for name in ("parent", "copy") if name in skies.coords]
    if is_rotated(skies):
        columns += [skies[name].values.astype(np.float64, copy=False).view(np.uint64) for name in ANGLES]
    for column in columns:
        keys = scramble(keys + column)
    return keys


def join(datasets: Sequence[xr.Dataset]) -> xr.Dataset:
    """Datasets of one ℓmax and the same fields, one after the other."""
    return xr.concat(
        datasets, "sample", data_vars="minimal", coords="minimal", compat="override", join="exact"
    )


def validate(skies: object) -> xr.Dataset:
    """Return `skies` in the standard form, with `sample` first, or say why it is no dataset of skies."""
    if isinstance(skies, xr.DataArray):
        skies = skies.to_dataset(name="alm")
    if not isinstance(skies, xr.Dataset) or "alm" not in skies:
        raise InputError(
            f"skies must be a dataset with the variable 'alm', not this {type(skies).__name__};"
            " make one with simulate, open_dataset, read_sky or as_skies"
        )
    if missing := [name for name in (*REQUIRED, "ell", "m") if name not in skies.coords]:
        raise InputError(f"skies lack the coordinates {', '.join(missing)}; as_skies(alm) adds them")
    if "sample" not in skies.dims:
        scalars = {name: skies[name].values.reshape(1) for name in skies.coords if not skies[name].dims}
        scalars.pop("field", None)
        skies = skies.drop_vars(scalars).expand_dims("sample")
        skies = skies.assign_coords({name: along_sample(values) for name, values in scalars.items()})
    if set(skies.alm.dims) - {"field"} != {"sample", "lm"}:
        raise InputError(
            f"alm must have the dimensions (sample, lm) or (sample, field, lm), not {skies.alm.dims}"
        )
    if skies.sizes["sample"] == 0:
        raise InputError("skies: the dataset is empty; it must hold at least one sky")
    if skies.alm.dtype.kind != "c":
        raise InputError(f"alm must be complex, not {skies.alm.dtype}")
    _check_layout(skies)
    # Assigning one value, as in assign_coords(label="mine"), means that value for every sky.
    for name in REQUIRED:
        if not skies[name].dims:
            values = np.repeat(skies[name].values.reshape(1), skies.sizes["sample"])
            skies = skies.assign_coords({name: along_sample(values)})
    alm = skies.alm.variable.transpose("sample", ..., "lm")
    return skies.assign(alm=alm.astype(np.complex64, copy=False))


def _check_layout(skies: xr.Dataset) -> None:
    ell, m = harmonics.healpy_lm(lmax_of(skies))
    if not (np.array_equal(skies["ell"], ell) and np.array_equal(skies["m"], m)):
        raise InputError("alm must hold every (ell, m) from 0 to its lmax, in healpy's order")
    names = skies["field"].values.tolist() if "field" in skies.coords else CHOICES[0]
    allowed = [list(each) for each in CHOICES[1:]] if "field" in skies.alm.dims else [CHOICES[0]]
    if names not in allowed:
        raise InputError(f"field must be ['T', 'E'], or 'T' alone as sel(field='T') gives it, not {names!r}")


def require_one_sky(skies: xr.Dataset, remedy: str = "choose one with .isel(sample=[0])") -> None:
    if skies.sizes["sample"] != 1:
        raise InputError(f"sky must be one sky, not {skies.sizes['sample']:,}; {remedy}")


def lmax_of(skies: xr.Dataset) -> int:
    """The largest ℓ that the skies hold."""
    return harmonics.lmax_of(skies.sizes["lm"])


def fields_of(skies: xr.Dataset) -> str:
    """Which fields the skies hold: "T" or "TE"."""
    return CHOICES[skies.alm.sizes.get("field", 1) - 1]


def classes_of(skies: xr.Dataset) -> tuple[list[str], Integers]:
    """The names of the classes in order of appearance, and each sky's place among them."""
    return factorize(skies["label"].values.reshape(-1))


def is_rotated(skies: xr.Dataset) -> bool:
    """Whether the skies carry the angles of a rotation."""
    return all(name in skies.coords for name in ANGLES)


def angles_of(skies: xr.Dataset) -> Floats:
    """(psi, theta, phi) of each sky, as (sample, 3): zeros for skies that were never rotated."""
    if not is_rotated(skies):
        return np.zeros((skies.sizes["sample"], 3))
    return np.stack([skies[name].values for name in ANGLES], axis=-1)


def lazy_alm(skies: xr.Dataset) -> da.Array:
    """The coefficients as a Dask array that is chunked along `sample` alone."""
    alm = skies.alm.data
    if isinstance(alm, da.Array):
        return alm.rechunk(dict.fromkeys(range(1, alm.ndim), -1))
    return da.from_array(alm, chunks=(block_size(lmax_of(skies), fields_of(skies)), *alm.shape[1:]))


def truncate(skies: xr.Dataset, lmax: int) -> xr.Dataset:
    """The same skies up to a smaller ℓmax."""
    lmax = whole_number("lmax", lmax, harmonics.LMIN, lmax_of(skies))
    return skies if lmax == lmax_of(skies) else skies.isel(lm=np.flatnonzero(skies["ell"].values <= lmax))


def provenance(skies: xr.Dataset) -> dict[str, list[Record]]:
    """How each class of skies was made.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK.

    Returns
    -------
    dict
        For each class a list of records: cosmology, manifolds, method, seed, rotations, instrument and
        versions. A class that was joined from several sources has several.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> td.provenance(skies)["torus"][0]["method"]
    'cholesky'
    """
    labels, classes = classes_of(skies)
    texts, records = factorize(skies["provenance"].values.reshape(-1))
    found: dict[str, list[Record]] = {label: [] for label in labels}
    for pair in factorize(classes * len(texts) + records)[0]:
        found[labels[pair // len(texts)]].append(json.loads(texts[pair % len(texts)]))
    return found


def amend_provenance(skies: xr.Dataset, change: Callable[[Record], Record]) -> NDArray[np.object_]:
    """Each sky's provenance with the entries that `change(record)` gives, and with today's physics."""
    texts, codes = factorize(skies["provenance"].values)
    records = [json.loads(text) for text in texts]
    amended = [record | change(record) | physics_entry(*physics_of(record)) for record in records]
    return np.array([record_text(record) for record in amended], object)[codes]


def sky_keys(skies: xr.Dataset, seed: object) -> Keys:
    """A key for each sky's random numbers, from `seed`, parent and copy; consecutive along a class."""
    # Earlier rotations enter the key: R² is not uniform, so one seed used twice must not give R twice.
    texts, codes = factorize(skies["provenance"].values)
    salts = np.array([key_of([seed, json.loads(text).get("rotations", [])]) for text in texts], np.uint64)[
        codes
    ]
    if "copy" in skies.coords:
        salts += skies["copy"].values.astype(np.uint64)
    return unscramble(skies["parent"].values.astype(np.uint64)) + scramble(salts)


def layered(name: str, tasks: dict[Any, Any], *inputs: Any) -> HighLevelGraph:
    """The graph of the array `name`, whose `tasks` read the arrays `inputs`."""
    return HighLevelGraph.from_collections(name, tasks, dependencies=inputs)


def distinct(skies: xr.Dataset, entry: str) -> list[Any]:
    """The values that one entry has in the skies' provenance, with None where it is missing."""
    values = [record.get(entry) for records in provenance(skies).values() for record in records]
    return list({json.dumps(value): value for value in values}.values())


def cosmology_of(skies: xr.Dataset) -> Cosmology | None:
    """The cosmology that the skies were simulated in, or None for a user's own. Several are refused."""
    from ..cosmology.parameters import Cosmology

    found = [value for value in distinct(skies, "cosmology") if value is not None]
    if len(found) > 1:
        raise InputError("these skies were simulated in several cosmologies; choose one with cosmology=")
    return Cosmology.from_dict(found[0]) if found else None


def is_ideal(skies: xr.Dataset) -> bool:
    """Whether every sky is full, unsmoothed and free of noise, as the exact likelihood assumes."""
    return distinct(skies, "instrument") == [None]


def is_masked(skies: xr.Dataset) -> bool:
    """Whether any sky was seen through a mask."""
    return any(instrument and instrument["mask"] for instrument in distinct(skies, "instrument"))
