"""A model on disk: a ZIP archive of `model.json` and NumPy arrays, none of them pickled."""

import contextlib
import importlib.metadata
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...aliases import Arrays
from ...archives import read_archive
from ...errors import InputError, TopodaskError
from ...files import atomic_path

FORMAT_VERSION = 2

_RECORD = "model.json"
_LIBRARIES = ("topodask", "numpy", "scikit-learn")


def write(path: str | os.PathLike[str], record: dict[str, Any], arrays: Arrays) -> None:
    """Write or replace the file in one step."""
    path = Path(path).expanduser()
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    text = json.dumps({"format_version": FORMAT_VERSION, "versions": versions, **record}, ensure_ascii=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr(_RECORD, text, zipfile.ZIP_DEFLATED)
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    except OSError as error:
        raise TopodaskError(f"cannot write the model to {path}: {error.strerror}") from error


@contextlib.contextmanager
def read(path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yield the record and the arrays. An entry that the caller then finds missing is reported as damage."""
    try:
        arrays = read_archive(Path(path).expanduser())
        record = json.loads(arrays.pop(_RECORD))
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} is a model of format {record['format_version']}, and this topodask reads"
                f" formats up to {FORMAT_VERSION}; upgrade topodask"
            )
        yield record, arrays
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or is not a topodask model ({error})") from error
