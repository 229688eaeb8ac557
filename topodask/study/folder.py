"""A study's output folder: its layout, its format version and its records."""

import functools
import json
import os
from pathlib import Path
from typing import Any

from ..archives import DamagedArchiveError, read_archive
from ..errors import InputError, TopodaskError
from ..files import checksum, digest, finite_json, leftovers, remove_leftovers, slug, write_json
from ..locks import LockedFolder

FORMAT_VERSION = 1
# What a queued driver leaves in the folder before its first run.
_BEFORE_FIRST_RUN = {"logs", ".lock"}
_MANIFEST_KEYS = {"name", "datasets"}  # a run reads these, and writes the rest anew
_RECORD_KEYS = {"name", "key", "output", "is_store", "seconds", "result"}  # all that the earliest have
# Where a run writes, apart from the datasets, which tidy up after themselves.
_WRITTEN_FOLDERS = ("stages", "summaries", "figures", "models/*")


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


class StudyFolder(LockedFolder):
    """The paths inside a study's folder. Making one touches nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.manifest_path = self.path / "study.json"
        self.study_path = self.path / "resolved.yaml"
        self.results_path = self.path / "results.json"
        self.report_path = self.path / "report.html"

    def dataset_path(self, name: str) -> Path:
        return self.path / "datasets" / slug(name)

    def record_path(self, key: str) -> Path:
        return self.path / "stages" / f"{key}.json"

    def write_record(self, record: dict[str, Any]) -> None:
        """Note that a stage has finished, with the checksums of its file and of this record."""
        record = json.loads(json.dumps(finite_json(record)))
        if record["output"] is not None and not record["is_store"]:
            record["crc32"] = checksum(self.path / record["output"])
        write_json(self.record_path(record["key"]), record | {"sha256": digest(record)})

    def record(self, key: str) -> dict[str, Any] | None:
        """What a finished stage left, or None if it has to run: it never did, or that is gone or damaged."""
        try:
            record = json.loads(self.record_path(key).read_bytes())
        except FileNotFoundError, ValueError:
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
        except ValueError, KeyError, TypeError:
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
