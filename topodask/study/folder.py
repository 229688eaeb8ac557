"""A study's output folder: its layout, its format version and its lock."""

import contextlib
import fcntl
import functools
import hashlib
import json
import math
import os
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..archives import DamagedArchiveError, read_archive
from ..errors import InputError, TopodaskError
from ..files import atomic_path, checksum, digest, leftovers, remove_leftovers

FORMAT_VERSION = 1
# What a queued driver leaves in the folder before its first run.
_BEFORE_FIRST_RUN = {"logs", ".lock"}
# `status` holds the lock for an instant, which must not turn a run away.
_LOCK_PATIENCE_SECONDS = 1.0
_MANIFEST_KEYS = {"name", "datasets"}  # a run reads these, and writes the rest anew
_RECORD_KEYS = {"name", "key", "output", "is_store", "seconds", "result"}  # all that the earliest have
# Where a run writes, apart from the datasets, which tidy up after themselves.
_WRITTEN_FOLDERS = ("stages", "summaries", "figures", "models/*")


def slug(name: str) -> str:
    """A file name for a user's name. Two names never share one, even on a case-blind file system."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:48]
    return name if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON, in which a number that is not finite is null."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(_finite(value), indent=1, ensure_ascii=False), encoding="utf-8")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _is_intact(path: Path, crc32: int | None) -> bool:
    """Whether a model or a summary is as it was written. A run asks many times, and reads it once."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    return _verify(path, crc32, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=4096)
def _verify(path: Path, crc32: int | None, state: tuple[int, ...]) -> bool:
    if crc32 is not None:
        return checksum(path) == crc32
    try:
        read_archive(path)  # a record without a checksum relies on the archive's own
    except DamagedArchiveError:
        return False
    return True


class StudyFolder:
    """The paths inside a study's folder. Making one touches nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.manifest_path = self.path / "study.json"
        self.study_path = self.path / "resolved.yaml"
        self.results_path = self.path / "results.json"
        self.report_path = self.path / "report.html"
        self.lock_path = self.path / ".lock"

    def dataset_path(self, name: str) -> Path:
        return self.path / "datasets" / slug(name)

    def record_path(self, key: str) -> Path:
        return self.path / "stages" / f"{key}.json"

    def write_record(self, record: dict[str, Any]) -> None:
        """Note that a stage has finished, with the checksums of its file and of this record."""
        record = json.loads(json.dumps(_finite(record)))
        if record["output"] is not None and not record["is_store"]:
            record["crc32"] = checksum(self.path / record["output"])
        write_json(self.record_path(record["key"]), record | {"sha256": digest(record)})

    def record(self, key: str) -> dict[str, Any] | None:
        """What a finished stage left, or None if it has to run: it never did, or that is gone or damaged."""
        try:
            record = json.loads(self.record_path(key).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        if not isinstance(record, dict) or record.get("key") != key:
            return None
        if set(record) != _RECORD_KEYS and record.pop("sha256", None) != digest(record):
            return None
        if record["output"] is None:
            return record
        output = self.path / record["output"]
        is_there = output.exists() if record["is_store"] else _is_intact(output, record.get("crc32"))
        return record if is_there else None

    def finished(self, key: str) -> dict[str, Any]:
        """The record of a stage that has run."""
        if (record := self.record(key)) is None:
            raise TopodaskError(f"files were removed from {self.path} during the run; run the study again")
        return record

    def manifest(self) -> dict[str, Any] | None:
        """The folder's manifest, or None where no study has run. A newer format is refused."""
        try:
            manifest: dict[str, Any] = json.loads(self.manifest_path.read_bytes())
            version = int(manifest["format_version"])
        except FileNotFoundError:
            return None
        except NotADirectoryError:
            raise InputError(f"{self.path} is a file, not a study's folder") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.manifest_path} is damaged, or is not a study's manifest") from None
        if version <= FORMAT_VERSION and not _MANIFEST_KEYS.issubset(manifest):
            raise InputError(f"{self.manifest_path} is damaged, or is not a study's manifest")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has study format {version}, and this topodask reads up to {FORMAT_VERSION};"
                " upgrade topodask"
            )
        return manifest

    def write_manifest(self, **contents: Any) -> None:
        write_json(self.manifest_path, {"format_version": FORMAT_VERSION, **contents})

    def require_unused(self) -> None:
        """Refuse a folder that holds someone else's files, which a study could overwrite."""
        names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else set()
        if others := sorted(names - _BEFORE_FIRST_RUN - {path.name for path in leftovers(self.path)}):
            raise InputError(f"{self.path} holds {others[0]!r} and no study; choose a new or empty folder")

    def tidy(self) -> None:
        """Remove the temporary files of killed runs. Only the run that holds the lock may."""
        remove_leftovers(self.path)
        for pattern in _WRITTEN_FOLDERS:
            for folder in self.path.glob(pattern):
                remove_leftovers(folder)

    def holder(self) -> str | None:
        """The run that is using the folder now, in words."""
        try:
            with self.lock_path.open(encoding="utf-8") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return file.read().strip() or "another process"
        except FileNotFoundError:
            pass
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one run. The kernel frees the lock when its process dies, however it dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock_path.open("a", encoding="utf-8") as file:
            deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise self.busy() from None
                    time.sleep(0.05)
            file.truncate(0)
            print(f"process {os.getpid()} on {socket.gethostname()}", file=file, flush=True)
            try:
                yield
            finally:
                file.truncate(0)

    def busy(self) -> TopodaskError:
        return TopodaskError(f"{self.path} is in use by another run ({self.holder() or 'just ended'})")
