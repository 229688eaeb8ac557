"""Reading a ZIP archive of NumPy arrays so that any damage shows."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np


class DamagedArchiveError(ValueError):
    """The file is not as it was written."""


def read_archive(path: Path) -> dict[str, Any]:
    """The arrays of the archive by their names, and its other members as bytes. Nothing is unpickled.

    `numpy.load` stops where an array's header says, which may be before the checksum is tested.
    """
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return {
                    entry.filename.removesuffix(".npy"): _member(archive, entry)
                    for entry in archive.infolist()
                }
        except MemoryError:
            raise
        except Exception as error:  # one wrong bit in a header can raise nearly anything
            raise DamagedArchiveError(str(error)) from error


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Any:
    if entry.comment:  # a wrong length of the comment swallows the entries that follow
        raise ValueError("its list of contents is broken")
    with archive.open(entry) as member:
        if not entry.filename.endswith(".npy"):
            return member.read()
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):
            raise ValueError(f"{entry.filename} is longer than its header says")
        return array
