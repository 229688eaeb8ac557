"""Writing files safely."""

import contextlib
import fcntl
import hashlib
import json
import math
import os
import re
import shutil
import signal
import socket
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

PARTIAL_SUFFIX = ".partial"

_TEMPORARY_NAME = re.compile(rf"\.[0-9a-f]{{32}}\{PARTIAL_SUFFIX}")
_OWNER = "owner"  # the file in a scratch folder that its process keeps locked
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_open_scratch_folders: set[Path] = set()


def digest(value: object) -> str:
    """A hash of anything that JSON can hold, the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def checksum(path: Path) -> int:
    """The CRC-32 of a file."""
    crc = 0
    with path.open("rb") as file:
        while piece := file.read(2**20):
            crc = zlib.crc32(piece, crc)
    return crc


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path; sync it and rename it to `path` on success. Nothing else is left behind."""
    path = Path(path)
    with scratch_folder(path.parent) as scratch:
        yield scratch / "file"
        _sync_and_rename(scratch / "file", path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A lighter `atomic_path`, for the many files of a folder whose writer calls `remove_leftovers`."""
    temporary = _temporary_in(path.parent)
    try:
        yield temporary
        _sync_and_rename(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _temporary_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"


def _sync_and_rename(temporary: Path, path: Path) -> None:
    with temporary.open("r+b") as file:
        os.fsync(file.fileno())
    temporary.replace(path)


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent`, which is removed at the end, also if the process is told to stop.

    One that SIGKILL leaves is removed when the next is made in the same place, on the same machine.
    """
    for earlier in leftovers(parent):
        if earlier not in _open_scratch_folders and _is_abandoned(earlier):
            shutil.rmtree(earlier, ignore_errors=True)
    scratch = _temporary_in(parent)
    with _removed_at_the_end(scratch):
        scratch.mkdir()
        with (scratch / _OWNER).open("wb", buffering=0) as owner:
            # Without locks the owner stays unnamed, so the folder is never taken for abandoned.
            with contextlib.suppress(OSError):
                fcntl.flock(owner, fcntl.LOCK_EX)
                owner.write(socket.gethostname().encode())
            yield scratch


def _is_abandoned(scratch: Path) -> bool:
    """Whether its process is surely dead. On some shared file systems a lock shows on one machine only."""
    try:
        with (scratch / _OWNER).open("rb") as owner:
            fcntl.flock(owner, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return owner.read() == socket.gethostname().encode()
    except OSError:
        return False


@contextlib.contextmanager
def _removed_at_the_end(scratch: Path) -> Iterator[None]:
    # Only the main thread may set a handler, and a program's own handler stays.
    may_handle = threading.current_thread() is threading.main_thread()
    taken = [each for each in _STOP_SIGNALS if may_handle and signal.getsignal(each) == signal.SIG_DFL]
    _open_scratch_folders.add(scratch)
    for each in taken:
        signal.signal(each, _tidy_and_stop)
    try:
        yield
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        _open_scratch_folders.discard(scratch)
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


def _tidy_and_stop(number: int, frame: object) -> None:
    for scratch in list(_open_scratch_folders):
        shutil.rmtree(scratch, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def leftovers(folder: Path) -> list[Path]:
    """The temporary files and scratch folders of topodask in `folder`."""
    return [path for path in folder.glob(f".*{PARTIAL_SUFFIX}") if _TEMPORARY_NAME.fullmatch(path.name)]


def remove_leftovers(folder: Path, *, older_than: float | None = None) -> None:
    """Remove them, or those untouched for so many seconds. The caller knows that their writers are gone."""
    for path in leftovers(folder):
        with contextlib.suppress(OSError):
            if older_than is not None and time.time() - path.stat().st_mtime < older_than:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def csv_text(table: pd.DataFrame, **to_csv_options: Any) -> str:
    """`table.to_csv(...)`, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = table.rename(columns=_as_text, index=_as_text)
    safe = safe.rename_axis(index=_as_text, columns=_as_text)
    for place, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            cells = safe.iloc[:, place].astype(object)
            safe.isetitem(place, cells.map(_as_text))
    return str(safe.to_csv(**to_csv_options))


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def slug(name: str) -> str:
    """A file name for a user's name. Two names never share one, even on a case-blind file system."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:48]
    return name if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON, in which a number that is not finite is null."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(finite_json(value), indent=1, ensure_ascii=False), encoding="utf-8")


def finite_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: finite_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
