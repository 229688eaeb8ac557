"""What `--cluster` may name: a running scheduler, or a profile from which to start one."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, one_of
from .folder import ClusterFolder
from .profile import NAMED, profile_path
from .settings import ClusterError


@dataclass(frozen=True)
class Running:
    """A scheduler's address, and its folder if topodask started it."""

    address: str
    folder: ClusterFolder | None


def find_target(cluster: str | os.PathLike[str] | None) -> Running | Path:
    """The running scheduler that `cluster` names, or else the path of its profile."""
    if cluster is None:
        return NAMED["local"]
    if not isinstance(cluster, str | os.PathLike):
        raise InputError(
            f"cluster must be a profile, a cluster's name, an address or a file, not {cluster!r}"
        )
    text = os.fspath(cluster)
    path = Path(text).expanduser()
    if path.suffix == ".json":
        return _from_file(path.absolute())
    if path.is_file():
        return profile_path(path)
    if re.fullmatch(r"(\w+://)?[\w.\[\]:-]+:\d+", text):
        for folder in ClusterFolder.running():
            if (contact := folder.contact()) and contact["address"] in (text, f"tls://{text}"):
                return Running(contact["address"], folder)
        return Running(text, None)
    if path.suffix or len(path.parts) > 1 or text.casefold() in NAMED:
        return profile_path(text)
    running = {folder.name: folder for folder in ClusterFolder.running()}
    if text not in running and re.fullmatch(r"\w[\w-]*", text) and ClusterFolder.named(text).path.is_dir():
        raise ClusterError(f"cluster {text} is not running; `topodask cluster start` starts one")
    name = one_of("cluster", text, [*running, *NAMED])
    return NAMED.get(name) or _from_file(running[name].scheduler_file)


def _from_file(path: Path) -> Running:
    try:
        address = json.loads(path.read_bytes())["address"]
    except FileNotFoundError:
        raise ClusterError(
            f"cluster: there is no scheduler file {path}; its scheduler may have stopped"
        ) from None
    except ValueError, KeyError, TypeError:
        raise InputError(
            f"cluster: {path} is not a scheduler's file, which is JSON with an `address`"
        ) from None
    folder = ClusterFolder(path.parent)
    if not folder.keys.is_dir():
        return Running(address, None)
    if not folder.is_held():
        raise ClusterError(f"cluster {folder.name} has died; start it again. Log: {folder.log}")
    return Running(address, folder)
