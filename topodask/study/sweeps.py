"""Sweeps: one entry of a study file that stands for many.

An entry with `sweep: {L: [1.0, 1.1]}` is repeated for every combination of the values. `{L}` in its name or
its body is replaced by the value. A variable that the body does not mention is set as the key of that name.
"""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from ..errors import InputError, brief, one_of, real_number
from ..wording import as_text

MAX_ENTRIES = 1000
"""Of one sweep."""
MAX_TOTAL = 10_000
"""Of each kind of thing in a study: datasets, manifolds, experiments and models."""
MAX_CHARACTERS = 10**7
"""Of the entries that the sweeps of one mapping write out."""
_MOST_VARIABLES = 20


def require_total(things: str, count: int) -> None:
    """Refuse a study that has reached `count` of some kind of thing, if that is too many."""
    if count > MAX_TOTAL:
        raise InputError(f"sweeps and draws make more than {MAX_TOTAL:,} {things}, the most for one study")


def expand(entries: Any, *, record: bool = False) -> Any:
    """Write out the sweeps of a mapping from names to entries.

    With `record`, each swept entry gains `swept`: the name it came from and its variables' values.
    """
    if not isinstance(entries, dict):
        return entries  # the schema says what is wrong with it
    expanded: dict[str, Any] = {}
    characters = 0
    for group, entry in entries.items():
        for name, body in _repeat(str(group), entry, record):
            if not name.strip() or not name.isprintable():
                raise InputError(f"a name must be one line of text, not {brief(name)}")
            if name in expanded:
                raise InputError(f"{name!r} is given twice")
            expanded[name] = body
            require_total("entries", len(expanded))
            characters += 0 if body is entry else len(repr(body))
            if characters > MAX_CHARACTERS:
                raise InputError(f"{group}.sweep writes out more than {MAX_CHARACTERS:,} characters")
    return expanded


def _repeat(group: str, entry: Any, record: bool) -> Iterator[tuple[str, Any]]:
    if not isinstance(entry, dict) or "sweep" not in entry:
        yield group, entry
        return
    if not isinstance(entry["sweep"], dict) or not entry["sweep"]:
        raise InputError(f"{group}.sweep must map each variable to its values, as in {{L: [1.0, 1.1]}}")
    if len(entry["sweep"]) > _MOST_VARIABLES:
        raise InputError(f"{group}.sweep has more than {_MOST_VARIABLES} variables")
    axes = {str(key): _values(f"{group}.sweep.{key}", values) for key, values in entry["sweep"].items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_ENTRIES:
        raise InputError(f"{group}.sweep makes {count:,} entries; at most {MAX_ENTRIES:,} are allowed")
    template = {key: value for key, value in entry.items() if key != "sweep"}
    keys = [key for key in axes if _substitute(template, {key: None}) == template]
    if twice := set(keys) & set(template):
        raise InputError(f"{group}: {twice.pop()!r} is both set and swept; keep one")
    for combination in itertools.product(*axes.values()):
        point = dict(zip(axes, combination, strict=True))
        body = _substitute(template, point) | {key: point[key] for key in keys}
        if record:
            body["swept"] = {"group": group, "values": point}
        unnamed = [f"{key}={as_text(value)}" for key, value in point.items() if f"{{{key}}}" not in group]
        yield " ".join([_fill(group, point), *unnamed]), body


def _values(field: str, values: Any) -> list[Any]:
    """A list as it is, or the steps of `{from, to, step}` with both ends."""
    if isinstance(values, dict):
        given = {one_of(field, key, ["from", "to", "step"]): value for key, value in values.items()}
        start = real_number(f"{field}.from", given.get("from"))
        stop = real_number(f"{field}.to", given.get("to"), low=start)
        step = real_number(f"{field}.step", given.get("step"), positive=True)
        steps = round((stop - start) / step, 9)
        if steps >= MAX_ENTRIES:
            raise InputError(f"{field} has more than {MAX_ENTRIES} steps")
        return [float(as_text(start + index * step)) for index in range(math.floor(steps) + 1)]
    if not isinstance(values, list) or not values:
        raise InputError(f"{field} must be a list of values or {{from, to, step}}, not {brief(values)}")
    return [as_number(value) for value in values]


def as_number(value: Any) -> Any:
    """The number that a text spells. Anything else stays as it is."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _fill(text: str, point: dict[str, Any]) -> str:
    return re.sub(r"\{([^{}]*)\}", lambda found: as_text(point.get(found[1], found[0])), text)


def _substitute(value: Any, point: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {_fill(str(key), point): _substitute(item, point) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, point) for item in value]
    if isinstance(value, str):
        is_variable = value == f"{{{value[1:-1]}}}" and value[1:-1] in point
        return point[value[1:-1]] if is_variable else _fill(value, point)
    return value
