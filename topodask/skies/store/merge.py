"""How skies that are being saved relate to those that a folder holds: the same, new, or in conflict."""

import dataclasses
import hashlib
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from ...aliases import Array, Integers
from ...errors import InputError
from .. import schema
from ..keys import Keys, factorize, key_of, run_starts, scramble
from .manifest import OWN_COLUMNS, ROW, SHARD, Header, Table
from .shards import Shard

ROUNDING = 1e-5
"""Of a sky's largest coefficient: what float32 sums in another order may differ by."""

_UNPROVEN = "unproven-"


def take(table: Table, rows: Array) -> Table:
    """Some rows of a table."""
    return {name: values[rows] for name, values in table.items()}


def conflict(folder: Path, reason: str) -> InputError:
    """The error for skies that do not belong in a used folder."""
    return InputError(
        f"{folder} already holds different skies: {reason}; save to another folder or remove it"
    )


def _sources(table: Table) -> tuple[list[tuple[str, str]], Integers]:
    """The distinct pairs of label and provenance, and each sky's place among them."""
    labels, classes = factorize(table["label"])
    texts, records = factorize(table["provenance"])
    pairs, codes = factorize(classes * len(texts) + records)
    return [(labels[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs], codes


def identities(table: Table) -> Keys:
    """A distinct key for each sky, which is the same wherever and whenever that sky is made."""
    sources, codes = _sources(table)
    salts = np.array([key_of([label, schema.recipe_of(text)]) for label, text in sources], np.uint64)
    keys = scramble(salts[codes] + table["parent"].astype(np.uint64))
    if "copy" in table:
        keys = scramble(keys + table["copy"].astype(np.uint64))
    if not pd.Index(keys).is_unique:
        keys = keys + scramble(pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64))
    return keys


def match(folder: Path, stored: tuple[Header, Table], given: tuple[Header, Table]) -> Integers:
    """Each given sky's row among the stored ones, or −1. Skies that contradict those are refused."""
    (old_header, old), (header, new) = stored, given
    for name in ("lmax", "fields", "parents"):
        if (before := getattr(old_header, name)) != (now := getattr(header, name)):
            raise conflict(folder, f"their {name} is {before!r}, not {now!r}")
    if different := (set(old) ^ set(new)) - set(OWN_COLUMNS):
        raise conflict(folder, f"only one of the two datasets has {', '.join(sorted(different))}")
    _check_physics(folder, old, new)
    places = pd.Index(identities(old)).get_indexer(identities(new))
    _check_classes(folder, old, new, places)
    shared = np.flatnonzero(places >= 0)
    for name in sorted(set(new) - {"label", "provenance", *OWN_COLUMNS}):
        before, now = old[name][places[shared]], new[name][shared]
        if _sort_of(before) != _sort_of(now):
            raise conflict(folder, f"their {name} is {_sort_of(before)}, not {_sort_of(now)}")
        if name in schema.ANGLES:  # another machine may round them otherwise
            same = np.allclose(np.sin((before - now) / 2), 0, atol=1e-7)
        else:
            same = np.array_equal(before, now, equal_nan=now.dtype.kind in "fcmM")
        if not same:
            raise conflict(folder, f"the same skies have other values of {name}")
    return places


def _sort_of(values: Array) -> str:
    """Columns of one sort can be joined without changing a value."""
    return {"O": "text", "U": "text", "S": "bytes", "M": "a date", "m": "a duration"}.get(
        values.dtype.kind, "a number"
    )


def _check_physics(folder: Path, old: Table, new: Table) -> None:
    """A classifier would learn the difference between two versions of the physics, so none is added."""
    before, now = (
        {schema.physics_of(json.loads(text)) for text in factorize(table["provenance"])[0]} - {()}
        for table in (old, new)
    )
    if before and now - before:
        stored, given = (" and ".join(map(str, min(versions))) for versions in (before, now - before))
        raise conflict(folder, f"they were made with version {stored} of topodask's physics, not {given}")


def joint_header(folder: Path, stored: Header, given: Header, columns: set[str]) -> Header:
    """The attributes and scalars of both. One that has two values is refused."""
    joint: dict[str, Any] = {}
    for part, what in (
        ("attributes", "attribute"),
        ("alm_attributes", "alm's attribute"),
        ("scalars", "scalar"),
    ):
        before, now = getattr(stored, part), getattr(given, part)
        for name in before.keys() & now.keys():
            # As text, NaN equals itself.
            if before[name] != now[name] and json.dumps(before[name]) != json.dumps(now[name]):
                raise conflict(folder, f"their {what} {_difference(name, before[name], now[name])}")
        joint[part] = before | now
    in_both = columns | (stored.scalars.keys() & given.scalars.keys())
    if moved := sorted((set(stored.variables) ^ set(given.variables)) & in_both):
        raise conflict(folder, f"{moved[0]} is a coordinate in only one of the two datasets")
    return dataclasses.replace(given, **joint, variables=sorted({*stored.variables, *given.variables}))


def _check_classes(folder: Path, old: Table, new: Table, places: Integers) -> None:
    """A class that both hold may grow, but may not be made in another way."""
    recipes: dict[str, tuple[list[Any], list[Any]]] = {}
    for side, table in enumerate((old, new)):
        for label, text in _sources(table)[0]:
            recipes.setdefault(label, ([], []))[side].append(schema.recipe_of(text))
    for label, (before, now) in recipes.items():
        lost, added = [r for r in before if r not in now], [r for r in now if r not in before]
        if lost and added:
            name = next(key for key in {**lost[0], **added[0]} if lost[0].get(key) != added[0].get(key))
            raise conflict(
                folder, f"class {label!r} has {_difference(name, lost[0].get(name), added[0].get(name))}"
            )
        # No seed tells a user's own skies apart, so there one set must contain the other.
        if before and now and any("seed" not in recipe for recipe in before):
            found = places[new["label"] == label] >= 0
            if not found.all() and found.sum() < np.count_nonzero(old["label"] == label):
                raise conflict(folder, f"class {label!r} has other coefficients")


def _difference(name: str, before: Any, now: Any) -> str:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            if before.get(key) != now.get(key):
                return _difference(f"{name}.{key}", before.get(key), now.get(key))
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        return _difference(name, *next(pair for pair in zip(before, now, strict=True) if pair[0] != pair[1]))
    return f"{name} = {before!r:.60}, not {now!r:.60}"


def union(old: Table, new: Table, places: Integers) -> tuple[Table, Integers]:
    """The stored and the given skies together, and the given ones' rows there.

    The order is the given one if they include all stored skies. Otherwise the new skies follow the stored.
    """
    added = np.flatnonzero(places < 0)
    rows = places.copy()
    rows[added] = len(old["parent"]) + np.arange(len(added))
    nowhere = np.full(len(added), -1, np.int32)
    table = {name: np.concatenate([old[name], new[name][added] if name in new else nowhere]) for name in old}
    if len(rows) == len(table["parent"]):
        return take(table, rows), np.arange(len(rows))
    return table, rows


def add_shards(table: Table, block: int, first: int) -> list[Shard]:
    """Give the skies that have no shard new ones, numbered from `first`, and note that in `table`.

    A shard ends where its class reaches a multiple of `block`, so later shards line up with the chunks again.
    """
    labels, classes = factorize(table["label"])
    rank = pd.Series(classes).groupby(classes).cumcount().to_numpy()
    homeless = np.flatnonzero(table[SHARD] < 0)
    groups = (_sources(table)[1] * len(rank) + rank // block)[homeless]
    order = np.argsort(groups, kind="stable")
    keys, added = identities(table), []
    for number, rows in enumerate(np.split(homeless[order], run_starts(groups[order]))[1:], first):
        table[SHARD][rows], table[ROW][rows] = number, np.arange(len(rows))
        # With the skies' hash in its name, a straggler from an earlier run cannot write a wrong shard.
        content = hashlib.sha256(keys[rows].data).hexdigest()[:8]
        added.append(Shard(f"{slug(labels[classes[rows[0]]])}-{rank[rows[0]]:07d}-{content}.nc", len(rows)))
    return added


def slug(label: str) -> str:
    """A class's name as a safe part of a file's."""
    letters = unicodedata.normalize("NFKD", label).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.]+", "_", letters)[:60].strip("._") or "class"


def unproven_mark(alm: da.Array) -> str:
    """What a shard's `edited` says if its skies come from `alm` and may not be as described."""
    return f"{_UNPROVEN}{alm.name}"


def is_unproven_mark(edited: str | None) -> bool:
    """Whether `unproven_mark` gave this. A folder from before angles had ties holds bare names instead."""
    return edited is not None and edited.startswith(_UNPROVEN)


def agree(first: da.Array, second: da.Array) -> bool:
    """Whether two arrays hold the same skies, each field of each to its own rounding. This computes both."""
    difference, scale = abs(first - second).max(axis=-1), abs(first).max(axis=-1)
    return bool((difference <= ROUNDING * scale).all().compute())
