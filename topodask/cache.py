"""The disk cache of arrays that can be computed again."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .files import atomic_path, digest

if TYPE_CHECKING:
    from numpy.typing import NDArray


def cache_folder() -> Path:
    """Where results that can be computed again are kept: $TOPODASK_CACHE, or the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("TOPODASK_CACHE") or platformdirs.user_cache_dir("topodask"))


def cached_arrays(
    kind: str, key: object, compute: Callable[[], dict[str, "NDArray[Any]"]]
) -> dict[str, "NDArray[Any]"]:
    """Return the cached arrays for `key`. If many processes miss at once, only one computes."""
    import zipfile

    import filelock
    import numpy as np

    path = cache_folder() / kind / f"{digest(key)[:32]}.npz"

    def stored() -> "dict[str, NDArray[Any]] | None":
        # The archive's checksums make a damaged entry a miss.
        try:
            with path.open("rb") as file, np.load(file) as archive:
                return dict(archive)
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
            return None

    if (arrays := stored()) is not None:
        return arrays
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if (arrays := stored()) is None:
            arrays = compute()
            with atomic_path(path) as temporary, temporary.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
    return arrays
