"""Writing files safely, reading users' YAML, and the disk cache."""

import contextlib
import hashlib
import json
import os
import resource
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

PARTIAL_SUFFIX = ".partial"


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


def read_yaml(path: str | os.PathLike[str]) -> Any:
    """Parse a user's YAML file. Keys stay text, and one given twice is refused."""
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            seen = []
            for key, _ in node.value:
                if key.value in seen:
                    raise InputError(f"{path}, line {key.start_mark.line + 1}: {key.value!r} is given twice")
                seen.append(key.value)
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    key.tag = self.DEFAULT_SCALAR_TAG  # a class may be called 0.10, 007 or no
            return node

    try:
        return yaml.load(Path(path).read_bytes(), Loader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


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
