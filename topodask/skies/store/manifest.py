"""What a stored dataset says about itself: manifest.json, and the index that lists its skies."""

import dataclasses
import io
import json
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ...aliases import Array, Arrays
from ...errors import InputError
from ...files import digest, replacing
from .. import schema
from ..keys import factorize
from . import shards
from .shards import Shard, StoreError

FILE = "manifest.json"
SHARD, ROW = "_shard", "_row"  # the columns of the index that say where a sky is
SEAL, FINGERPRINTS = "_parent_seal", {"T": "_parent_T", "E": "_parent_E"}  # these tie angles to parents
TIES = (SEAL, *FINGERPRINTS.values())
OWN_COLUMNS = (SHARD, ROW, *TIES)

_FORMAT = "topodask skies"
_INDEX_NAME = re.compile(r"index-[0-9a-f]{8}\.npy")

Table = Arrays


@dataclasses.dataclass(frozen=True)
class Header:
    """All of a dataset but its columns along `sample` and its coefficients."""

    lmax: int
    fields: str
    attributes: dict[str, Any]
    alm_attributes: dict[str, Any]
    scalars: dict[str, Any]
    variables: list[str]  # those columns, and scalars, that are data variables and no coordinates
    parents: str | None = None  # the folder, relative to this one, whose skies the stored angles turn


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of manifest.json."""

    header: Header
    index: str
    texts: dict[str, list[Any]]  # the index holds text as places in these lists
    shards: list[Shard]


def describe(skies: xr.Dataset) -> tuple[Header, Table]:
    """Take a dataset apart. Whatever could not be given back as it is, is refused."""
    table, scalars = {}, {}
    for name, variable in skies.variables.items():
        if name in ("alm", "ell", "m") or variable.dims == ("field",) == (name,):
            continue
        values = variable.values if variable.dims in ((), ("sample",)) else None
        if values is None or not isinstance(name, str) or name in OWN_COLUMNS or not _is_plain(values):
            raise InputError(
                f"cannot store {name!r}: beside alm, a dataset may hold one number or text for each sky;"
                " remove it with drop_vars"
            )
        if variable.dims:
            table[name] = values.astype(object) if name == "label" else values
        else:
            scalars[name] = _for_json(name, values)
    header = Header(
        lmax=schema.lmax_of(skies),
        fields=schema.fields_of(skies),
        attributes=_for_json("attrs", skies.attrs),
        alm_attributes=_for_json("alm.attrs", skies.alm.attrs),
        scalars=scalars,
        variables=sorted(str(name) for name in skies.data_vars if name != "alm"),
    )
    for label in factorize(table["label"])[0]:
        schema.class_name(label)
    return header, table


def _is_plain(values: Array) -> bool:
    if values.ndim == 0 and values.dtype.kind in "mM":  # JSON would give a time back as a bare number
        return False
    return values.dtype != object or all(isinstance(value, str) for value in factorize(values.reshape(-1))[0])


def _for_json(name: str, value: object) -> Any:
    try:
        return json.loads(json.dumps(value, default=lambda array: array.tolist()))
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"cannot store {name}: it may hold only numbers, text, lists and mappings"
        ) from error


def assemble(header: Header, table: Table, alm: Any) -> xr.Dataset:
    """The inverse of `describe`."""
    skies = schema.build(alm, {name: values for name, values in table.items() if name not in OWN_COLUMNS})
    skies = skies.assign_coords(header.scalars).reset_coords(header.variables)
    if "sample" in table:
        skies = skies.assign_coords(sample=table["sample"])
    skies.attrs, skies["alm"].attrs = header.attributes, header.alm_attributes
    return skies


def encode(header: Header, table: Table, entries: list[Shard]) -> tuple[Manifest, bytes]:
    """The manifest of these skies, and the content of its index."""
    columns, texts = dict(table), {}
    for name, values in table.items():
        if values.dtype == object:
            texts[name], codes = factorize(values)
            columns[name] = codes.astype(np.int32)
    texts["provenance"] = [json.loads(text) for text in texts["provenance"]]
    index = np.empty(len(table["parent"]), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        index[name] = values
    buffer = io.BytesIO()
    np.save(buffer, index, allow_pickle=False)
    content = buffer.getvalue()
    return Manifest(header, _index_name(content), texts, entries), content


def _index_name(content: bytes) -> str:
    return f"index-{zlib.crc32(content):08x}.npy"


def indexes(folder: Path) -> list[Path]:
    """The files that topodask wrote as an index. The checksum in its name shows that a file is one."""
    named = [path for path in folder.glob("index-*") if _INDEX_NAME.fullmatch(path.name) and path.is_file()]
    return [path for path in named if _index_name(path.read_bytes()) == path.name]


def write(folder: Path, manifest: Manifest, index: bytes) -> None:
    """Replace the manifest in one step. A file that is already right is not touched."""
    body = {"format": _FORMAT, "format_version": schema.FORMAT_VERSION, **dataclasses.asdict(manifest)}
    text = json.dumps(body | {"sha256": digest(body)}, indent=1).encode()
    for path, content in ((folder / manifest.index, index), (folder / FILE, text)):
        if not path.exists() or path.read_bytes() != content:
            with shards.writing(folder), replacing(path) as temporary:
                temporary.write_bytes(content)


def read(folder: Path) -> Manifest | None:
    """The folder's manifest, with the shards that workers have finished since; None if it has none."""
    try:
        body = json.loads((folder / FILE).read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise StoreError(f"cannot read {folder / FILE}: {error.strerror}") from error
    except ValueError as error:
        raise StoreError(f"{folder / FILE} is damaged: it is not valid JSON") from error
    if not isinstance(body, dict) or body.get("format") != _FORMAT:
        raise InputError(f"{folder} holds no dataset of skies: its {FILE} describes something else")
    if isinstance(version := body.get("format_version"), int) and version > schema.FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, which is newer than the {schema.FORMAT_VERSION}"
            " that this topodask reads; upgrade topodask"
        )
    if body.pop("sha256", None) != digest(body):
        raise StoreError(f"{folder / FILE} is damaged: it was changed after topodask wrote it")
    entries = [shards.with_receipt(folder, Shard(**entry)) for entry in body["shards"]]
    return Manifest(Header(**body["header"]), body["index"], body["texts"], entries)


def read_index(folder: Path, manifest: Manifest) -> Table:
    """The columns of all skies, in the dataset's order."""
    path = folder / manifest.index
    content = path.read_bytes() if path.exists() else b""
    if _index_name(content) != manifest.index:
        raise shards.refuse(folder, {manifest.index: "altered" if content else "missing"})
    index = np.load(io.BytesIO(content))
    texts = manifest.texts | {
        "provenance": [schema.record_text(record) for record in manifest.texts["provenance"]]
    }
    return {
        name: np.array(texts[name], object)[index[name]] if name in texts else index[name].copy()
        for name in index.dtype.names
    }
