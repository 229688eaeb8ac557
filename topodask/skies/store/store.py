"""Saving a dataset of skies to a folder, and opening it again."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray

from ...aliases import Integers
from ...errors import InputError
from ...files import leftovers, remove_leftovers
from ...locks import HeldError, Lock
from ...resources import require_disk
from ...sphere.fields import field_axis
from ...sphere.harmonics import alm_size
from .. import schema
from ..keys import PackedKeys, factorize
from . import manifest, merge, shards
from .manifest import ROW, SEAL, SHARD, TIES, Header, Manifest, Table
from .parents import Parents, with_ties
from .shards import Shard, StoreError

PathLike = str | os.PathLike[str]

_LOCK = ".lock"
_VERIFIED_ON_OPENING = 2**28  # bytes; every shard is verified again when it is read
_ROW_BYTES = 200  # a sky's coordinates, in the index and in its shard


@dataclasses.dataclass(frozen=True)
class _Plan:
    """What a folder will hold once the skies are saved."""

    header: Header
    table: Table
    shards: list[Shard]
    rows: Integers  # of the given skies in the table


def save(skies: xr.Dataset, path: PathLike, *, parents: PathLike | None = None) -> xr.Dataset:
    """Compute skies and write them to a folder.

    Only what the folder lacks is computed. So saving again resumes, mends damaged shards, and adds new
    classes or more skies of a class. Nothing stored is dropped, and skies that contradict it are refused.
    Skies that the folder holds are computed too, to compare them, if their coefficients may have been edited.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK.
    path
        The folder. Every worker must see it.
    parents
        A folder with the unrotated parents of rotated skies. Then only the angles are written, and the skies
        are rotated whenever they are read.

    Returns
    -------
    xarray.Dataset
        The same skies, read lazily from the folder.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> bool((td.save(skies, "skies").alm == skies.alm).all())
    True
    """
    folder, skies = _folder(path), schema.validate(skies)
    skies = skies.assign(alm=skies.alm.variable.copy(data=schema.lazy_alm(skies)))  # hashed only once
    before = manifest.read(folder)
    plan = _plan(skies, folder, before, parents)
    with contextlib.ExitStack() as holding:
        with shards.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                holding.enter_context(Lock(folder / _LOCK).held())
            except HeldError:
                raise StoreError(
                    f"another process is saving to {folder}; wait for it, or save elsewhere"
                ) from None
        if (now := manifest.read(folder)) != before:
            plan = _plan(skies, folder, now, parents)
        content, index = manifest.encode(plan.header, plan.table, plan.shards)
        _commit(folder, content, index, now)
        _write_shards(schema.lazy_alm(skies), folder, plan, content.index)
        entries = [shards.with_receipt(folder, shard) for shard in plan.shards]
        _commit(folder, dataclasses.replace(content, shards=entries), index, content)
    if faults := _faults(folder, entries, 0):
        raise shards.refuse(folder, faults)
    header = dataclasses.replace(manifest.describe(skies)[0], parents=plan.header.parents)
    return _dataset(folder, header, merge.take(plan.table, plan.rows), entries)


def check_save(skies: xr.Dataset, path: PathLike, *, parents: PathLike | None = None) -> None:
    """Raise what `save` would raise before any work: a conflict, or too little disk. Nothing is touched."""
    folder = _folder(path)
    _plan(schema.validate(skies), folder, manifest.read(folder), parents)


def open_dataset(path: PathLike) -> xr.Dataset:
    """Open saved skies. An unfinished or damaged dataset is refused, and its bad shards are named.

    Parameters
    ----------
    path
        A folder that `save` wrote.

    Returns
    -------
    xarray.Dataset
        All its skies, with a lazy `alm(sample, [field,] lm)` in µK.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> _ = td.save(skies, "skies")
    >>> td.open_dataset("skies").label.values.tolist()
    ['torus', 'torus']
    """
    folder = _folder(path)
    content = _whole(folder)
    return _dataset(folder, content.header, manifest.read_index(folder, content), content.shards)


def _whole(folder: Path) -> Manifest:
    """The manifest of a dataset that is finished and sound."""
    if (content := manifest.read(folder)) is None:
        reason = f"it has no {manifest.FILE}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"cannot open skies in {folder}: {reason}")
    if faults := _faults(folder, content.shards, _VERIFIED_ON_OPENING):
        raise shards.refuse(folder, faults)
    return content


def progress(path: PathLike) -> tuple[int, int]:
    """How many of a folder's shards are written, and how many it will have; (0, 0) before saving begins."""
    folder = _folder(path)
    entries = content.shards if (content := manifest.read(folder)) else []
    return sum(shards.fault(folder, shard, thorough=False) is None for shard in entries), len(entries)


def _folder(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"path must name a folder, not {path!r:.60}")
    return Path(path).expanduser().resolve()


def _faults(folder: Path, entries: list[Shard], budget: float) -> dict[str, str]:
    """The shards with a fault. Up to `budget` bytes are read, first of any touched since their writing."""
    faults = {
        shard.file: fault for shard in entries if (fault := shards.fault(folder, shard, thorough=False))
    }
    sound = [shard for shard in entries if shard.file not in faults]
    for shard in sorted(sound, key=lambda shard: (folder / shard.file).stat().st_mtime_ns == shard.mtime_ns):
        if budget <= 0:
            break
        budget -= shard.size or 0
        if fault := shards.fault(folder, shard, thorough=True):
            faults[shard.file] = fault
    return faults


def _dataset(folder: Path, header: Header, table: Table, entries: list[Shard]) -> xr.Dataset:
    if header.parents is None:
        alm = _stored_alm(folder, header, table, entries)
        as_described = np.array([shard.edited is None for shard in entries])[table[SHARD]]
    else:
        parents = _parents(folder, header, table)
        parents.require_unchanged()
        parents.require_plausible()
        alm, as_described = parents.rotated(), parents.as_described
    return schema.vouched(manifest.assemble(header, table, alm), as_described)


def _stored_alm(folder: Path, header: Header, table: Table, entries: list[Shard]) -> da.Array:
    """The coefficients of the skies in `table`, one chunk for each shard where their order allows."""
    numbers, codes = factorize(table[SHARD])
    used = [entries[number] for number in numbers]
    name = f"{schema.READ_TASK}-{tokenize(str(folder), [(shard.file, shard.crc32) for shard in used])}"
    shape = (*field_axis(header.fields), alm_size(header.lmax))
    keys = [(name, number, *[0] * len(shape)) for number in range(len(used))]
    tasks = {key: Task(key, shards.read, folder, shard) for key, shard in zip(keys, used, strict=True)}
    counts = tuple(shard.count for shard in used)
    alm = da.Array(schema.layered(name, tasks), name, (counts, *zip(shape)), np.complex64)
    return _select(alm, np.cumsum((0, *counts))[codes] + table[ROW])


def _select(alm: da.Array, rows: Integers) -> da.Array:
    """`alm[rows]`, keeping the chunks, and the graph small, where the rows are a few long runs."""
    starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
    if len(starts) > alm.numblocks[0]:
        return alm[rows]
    lengths = np.diff(starts, append=len(rows))
    return da.concatenate([alm[first : first + n] for first, n in zip(rows[starts], lengths, strict=True)])


def _parents(folder: Path, header: Header, table: Table) -> Parents:
    """The parents of the skies in `table`, whose angles `folder` holds."""
    home = (folder / str(header.parents)).resolve()
    content = _whole(home)
    index = manifest.read_index(home, content)
    if set(schema.ANGLES) <= set(index) or content.header.fields != header.fields:
        raise InputError(f"parents: {home} must hold unrotated skies with the fields {header.fields}")
    skies = _dataset(home, content.header, index, content.shards)
    return Parents.find(home, skies, index, content.shards, header, with_ties(table, header.fields))


def _plan(skies: xr.Dataset, folder: Path, content: Manifest | None, parents: PathLike | None) -> _Plan:
    """Decide what to write, and refuse what cannot be, without touching the folder."""
    header, given = manifest.describe(skies)
    alm, as_described = schema.lazy_alm(skies), schema.as_described(skies)
    count = len(alm)
    given |= {name: np.full(count, -1, np.int32) for name in (SHARD, ROW)}
    if parents is not None:
        header = dataclasses.replace(header, parents=os.path.relpath(_folder(parents), folder))
        if not schema.is_rotated(skies) or not schema.is_ideal(skies):
            raise InputError(
                "parents: only skies that were rotated, and not observed since, follow from theirs"
            )
        found = _parents(folder, header, given)
        doubtful = np.flatnonzero(~(as_described & found.as_described))
        if len(doubtful) and not merge.agree(_select(found.rotated(), doubtful), _select(alm, doubtful)):
            raise InputError(f"parents: these skies are not those in {parents}, rotated by their angles")
        given |= found.ties()

    plan = _Plan(header, given, [], np.arange(count))
    if content is None:
        _check_unused(folder)
    elif not content.shards or any(shard.written for shard in content.shards):
        plan = _extend(folder, content, plan, alm, as_described)
    if parents is None:
        block = schema.block_size(header.lmax, header.fields)
        added = merge.add_shards(plan.table, block, len(plan.shards))
        _check_free(folder, added, content)
        plan.shards.extend(added)
        _mark_edited(plan, alm, as_described)

    pending = [shard.count for shard in plan.shards if not shard.written]
    needed = sum(pending) * (int(alm.nbytes) // count + _ROW_BYTES) + len(pending) * shards.HEADER_BYTES
    left_by_killed_runs = sum(file.stat().st_size for file in leftovers(folder))
    require_disk("the dataset", folder, needed - left_by_killed_runs)
    return plan


def _mark_edited(plan: _Plan, alm: da.Array, as_described: NDArray[np.bool_]) -> None:
    """Mark each shard to be written, unless its skies are as described. Clear one that equals such skies."""
    proven = np.bincount(plan.table[SHARD][plan.rows][as_described], minlength=len(plan.shards))
    for number, shard in enumerate(plan.shards):
        if proven[number] == shard.count:
            plan.shards[number] = dataclasses.replace(shard, edited=None)
        elif not shard.written and shard.edited is None:
            plan.shards[number] = dataclasses.replace(shard, edited=merge.unproven_mark(alm))


def _check_unused(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot save to {folder}: it is a file, and a dataset is a folder")
    ours = {folder / _LOCK, *leftovers(folder), *manifest.indexes(folder)}
    if others := sorted(set(folder.glob("*")) - ours):
        raise InputError(
            f"cannot save to {folder}: the folder holds {others[0].name} and no {manifest.FILE};"
            " choose an empty one"
        )


def _check_free(folder: Path, added: list[Shard], content: Manifest | None) -> None:
    """Refuse to write a shard over a file that neither the manifest nor a receipt records."""
    recorded = {shard.file for shard in content.shards} if content else set()
    for shard in added:
        is_ours = shard.file in recorded or shards.receipt_path(folder, shard).exists()
        if not is_ours and (folder / shard.file).exists():
            raise InputError(
                f"cannot save to {folder}: {shard.file} is in the way, and is no part of it; move that file"
            )


def _extend(
    folder: Path, content: Manifest, fresh: _Plan, alm: da.Array, as_described: NDArray[np.bool_]
) -> _Plan:
    """The plan that keeps every written shard, and writes again the damaged ones among the given skies."""
    old, entries = _written(folder, content, fresh)
    places = merge.match(folder, (content.header, old), (fresh.header, fresh.table))
    header = merge.joint_header(folder, content.header, fresh.header, set(old))
    if header.parents is not None:
        return _extend_angles(folder, header, with_ties(old, header.fields), fresh.table, places)

    table, rows = merge.union(old, fresh.table, places)
    homes = table[SHARD][rows]
    given = np.bincount(homes[homes >= 0], minlength=len(entries))
    faults = _faults(folder, [shard for shard, count in zip(entries, given, strict=True) if count], np.inf)
    sound = np.isin(homes, [n for n, shard in enumerate(entries) if shard.file not in faults])
    proven = as_described & np.isin(homes, [n for n, shard in enumerate(entries) if shard.edited is None])
    if len(compared := np.flatnonzero(sound & ~proven)):
        stored = _stored_alm(folder, content.header, merge.take(table, rows[compared]), entries)
        if not merge.agree(stored, _select(alm, compared)):
            raise merge.conflict(folder, "they have the same coordinates but other coefficients")
    for number, shard in enumerate(entries):
        if shard.file in faults:
            if given[number] < shard.count:
                raise shards.refuse(folder, {shard.file: faults[shard.file]})
            entries[number] = Shard(shard.file, shard.count, shard.edited)
    return _Plan(header, table, entries, rows)


def _extend_angles(folder: Path, header: Header, old: Table, new: Table, places: Integers) -> _Plan:
    """The plan for more angles. Stored ones must still have their parents, whose seals may be new."""
    _parents(folder, header, old).require_unchanged()
    table, rows = merge.union(old, new, places)
    resealed = table[SEAL][rows] != new[SEAL]
    for name in set(TIES) & set(table):
        table[name][rows[resealed]] = new[name][resealed]
    return _Plan(header, table, [], rows)


def _written(folder: Path, content: Manifest, fresh: _Plan) -> tuple[Table, list[Shard]]:
    """The index and the shards of a folder, without those that were never written."""
    try:
        old = manifest.read_index(folder, content)
    except StoreError:
        if (again := _index_again(content, fresh)) is None:
            raise
        old = again
    if content.shards:
        written = np.array([shard.written for shard in content.shards])
        old = merge.take(old, written[old[SHARD]])
        old[SHARD] = (np.cumsum(written, dtype=np.int32) - 1)[old[SHARD]]
    return old, [shard for shard in content.shards if shard.written]


def _index_again(content: Manifest, fresh: _Plan) -> Table | None:
    """A lost index, if the given skies alone make the same one."""
    whole = {name: values.copy() for name, values in fresh.table.items()}
    if fresh.header.parents is None:
        merge.add_shards(whole, schema.block_size(fresh.header.lmax, fresh.header.fields), 0)
    untied = {name: values for name, values in whole.items() if name not in TIES}
    for table in (whole, untied):
        again = manifest.encode(fresh.header, table, [])[0]
        if (again.index, again.texts) == (content.index, content.texts):
            return table
    return None


def _commit(folder: Path, content: Manifest, index: bytes, earlier: Manifest | None) -> None:
    """Replace the `earlier` manifest, and remove topodask's own files that the new one does not need."""
    with shards.writing(folder):
        remove_leftovers(folder)
        for shard in content.shards:
            if not shard.written:
                (folder / shard.file).unlink(missing_ok=True)
        manifest.write(folder, content, index)
        spent = set(manifest.indexes(folder)) | {shards.receipt_path(folder, each) for each in content.shards}
        if earlier is not None:
            spent |= {folder / earlier.index, *(shards.receipt_path(folder, each) for each in earlier.shards)}
        for file in spent - {folder / content.index}:
            file.unlink(missing_ok=True)


def _write_shards(alm: da.Array, folder: Path, plan: _Plan, index: str) -> None:
    from distributed import as_completed, futures_of

    pending = [number for number, shard in enumerate(plan.shards) if not shard.written]
    if not pending:
        return
    homes, places = plan.table[SHARD][plan.rows], plan.table[ROW][plan.rows]
    wanted = np.flatnonzero(np.isin(homes, pending))
    wanted = wanted[np.lexsort((places[wanted], homes[wanted]))]
    counts = tuple(plan.shards[number].count for number in pending)
    # Fused with its input, a write would be followed by an alias, and count as done only once that has run.
    (blocks,) = dask.optimize(_select(alm, wanted).rechunk({0: counts}))

    # The same shard may be written twice in a cluster's life, so the name is never used again.
    name = f"write-shard-{os.urandom(16).hex()}"
    tasks: dict[Any, Any] = {}
    for n, rows in enumerate(np.split(plan.rows[wanted], np.cumsum(counts)[:-1])):
        block = TaskRef((blocks.name, n, *[0] * (alm.ndim - 1)))
        source = plan.table["label"][rows[0]], plan.table["provenance"][rows[0]]
        packed = PackedKeys.pack(rows.astype(np.uint64))
        tasks[name, n] = Task(
            (name, n), shards.write, block, folder, plan.shards[pending[n]], index, packed, *source
        )
    graph = schema.layered(name, tasks, blocks)
    futures = futures_of(da.Array(graph, name, ((1,) * len(tasks),), bool).persist(optimize_graph=False))
    try:
        # Dask computes a result again if the worker that holds it is lost. A released one it forgets.
        for future in as_completed(futures) if futures else ():
            if future.status != "finished":
                future.result()
            future.release()
    finally:
        for future in futures:
            future.release()
