"""The draws that a search of shapes has weighed, in memory and in its journal."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from .. import journal
from .weighing import Weighed

_SAME_POINT = 1e-10  # another machine's rounding

Point = Mapping[str, float]
"""The fraction of each parameter's prior."""
Entry = tuple[int, int]
"""A family's key, and the draw's number in it."""


class Journal:
    def __init__(self, path: Path | None, identity: str) -> None:
        self._path = path
        self._known: dict[Entry, tuple[Point, Weighed]] = {
            (line["key"], line["number"]): (line["point"], Weighed(**line["weighed"]))
            for line in journal.opened(path, identity)
        }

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
            lines.append(
                {"family": label, "key": key, "number": number, "point": point, "weighed": weighed._asdict()}
            )
        journal.append(self._path, lines)
