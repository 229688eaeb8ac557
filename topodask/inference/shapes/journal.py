"""The draws that a search has weighed, a line of JSON each, from which it goes on after a kill."""

import collections
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ...aliases import Record
from ...errors import InputError
from ...files import atomic_path
from .weighing import Weighed

_KIND = "topodask posterior"
_SAME_POINT = 1e-10  # another machine's rounding

Point = Mapping[str, float]
"""The fraction of each parameter's prior."""
Entry = tuple[int, int]
"""A family's key, and the draw's number in it."""


def identity_in(path: Path) -> str | None:
    """What search a journal belongs to. None if the file is no journal."""
    try:
        with path.open("rb") as file:
            return str(json.loads(file.readline(1000))[_KIND])
    except (OSError, ValueError, TypeError, KeyError):
        return None


def draws_in(path: Path) -> dict[str, int]:
    """How many draws of each family a journal holds."""
    return dict(collections.Counter(line["family"] for line in _lines(path)))


def _lines(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        file.readline()
        for line in file:
            try:
                yield json.loads(line)
            except ValueError:  # a kill has cut it short, so that draw is weighed again
                continue


class Journal:
    """In memory, and in the file `path` if any. `identity` stands for the sky, its model and the seed."""

    def __init__(self, path: Path | None, identity: str) -> None:
        self._path = path
        self._known: dict[Entry, tuple[Point, Weighed]] = {}
        if path is None:
            return
        require_usable(path, identity)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(path) as temporary:
                temporary.write_text(json.dumps({_KIND: identity}))
        for line in _lines(path):
            self._known[line["key"], line["number"]] = line["point"], Weighed(**line["weighed"])

    def get(self, entry: Entry, point: Point) -> Weighed | None:
        stored, weighed = self._known.get(entry, ({}, None))
        return (
            weighed if all(abs(stored.get(name, -1) - point[name]) <= _SAME_POINT for name in point) else None
        )

    def add(self, draws: Iterable[tuple[str, Entry, Point, Weighed]]) -> None:
        """Each with its family's label."""
        lines = []
        for label, (key, number), point, weighed in draws:
            self._known[key, number] = point, weighed
            line = {"family": label, "key": key, "number": number, "point": point}
            lines.append("\n" + json.dumps(line | {"weighed": weighed._asdict()}))
        if self._path:
            with self._path.open("a") as file:
                file.writelines(lines)
                file.flush()
                os.fsync(file.fileno())


def require_usable(path: Path, identity: str) -> None:
    """Refuse a file that is not this search's journal."""
    if path.exists() and (found := identity_in(path)) != identity:
        other = "the draws of another sky, instrument, cosmology or seed" if found else "something else"
        raise InputError(f"{path} holds {other}, so this search cannot go on from it")
