"""Writing files safely, and refusing work that does not fit in memory."""

import contextlib
import csv
import hashlib
import json
import os
import resource
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PARTIAL_SUFFIX = ".partial"

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def digest(value: object) -> str:
    """A hash of anything that JSON can hold, the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`; sync and rename it on success, remove it on failure."""
    path = Path(path)
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def csv_text(table: "pd.DataFrame", **to_csv_options: Any) -> str:
    """`table.to_csv(...)`, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = table.rename(columns=_as_text, index=_as_text)
    safe = safe.rename_axis(index=_as_text, columns=_as_text)
    for place, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            cells = safe.iloc[:, place].astype(object)
            safe.isetitem(place, cells.map(_as_text))
    text: str = safe.to_csv(**to_csv_options)
    if "\r" in text:
        # Before Python 3.13 a carriage return is not quoted, so what follows it would start a row.
        text = safe.to_csv(**{"quoting": csv.QUOTE_NONNUMERIC, **to_csv_options})
    return text


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def memory_limit() -> int:
    """The most bytes that this process may ever have: by RAM, cgroup, `ulimit -m` or `ulimit -v`."""
    from distributed import system

    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(system.memory_limit(), address_space) if address_space > 0 else system.memory_limit()


def require_memory(what: str, nbytes: float) -> None:
    """Refuse work that needs more memory than this process may ever have."""
    if nbytes > (limit := memory_limit()):
        raise InputError(
            f"{what} needs {nbytes / 1e9:.1f} GB of memory, and the limit is {limit / 1e9:.1f} GB"
        )
