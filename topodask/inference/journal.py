"""What a long search has done, a line of JSON for each piece, from which it goes on after a kill."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..aliases import Record
from ..errors import InputError
from ..files import atomic_path

_KIND = "topodask search"


def identity_in(path: Path) -> str | None:
    """What search a journal belongs to. None if the file is no journal."""
    try:
        with path.open("rb") as file:
            return str(json.loads(file.readline(1000))[_KIND])
    except OSError, ValueError, TypeError, KeyError:
        return None


def lines_in(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        file.readline()
        for line in file:
            try:
                yield json.loads(line)
            except ValueError:  # a kill has cut it short, so that piece is done again
                continue


def opened(path: Path | None, identity: str) -> list[Record]:
    """The lines so far. `identity` stands for the sky, its model and the seed. With no `path`, none."""
    if path is None:
        return []
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary:
            temporary.write_text(json.dumps({_KIND: identity}))
    if (found := identity_in(path)) != identity:
        other = "the work of another sky, instrument, cosmology or seed" if found else "something else"
        raise InputError(f"{path} holds {other}, so this search cannot go on from it")
    return list(lines_in(path))


def append(path: Path | None, lines: Iterable[Record]) -> None:
    if path:
        with path.open("a") as file:
            file.writelines("\n" + json.dumps(line) for line in lines)
            file.flush()
            os.fsync(file.fileno())
