"""A model's settings as a table of defaults and checks."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..errors import InputError, brief, one_of, real_number, true_or_false, whole_number

_MOST_INT = 2**31 - 1
_MOST_FLOAT = 1e37


class Setting(NamedTuple):
    """A default, and a check that takes (name, value) and returns the value in a form that JSON holds."""

    default: Any
    check: Callable[[str, Any], Any]


def count(default: int | None, low: int = 1, high: int | None = None) -> Setting:
    return Setting(default, functools.partial(whole_number, low=low, high=high))


def number(default: float | None, **bounds: Any) -> Setting:
    """A real number; `bounds` are `low`, `high` and `positive`."""
    return Setting(default, functools.partial(real_number, **bounds))


def fraction(default: float | None) -> Setting:
    return number(default, high=1, positive=True)


def choice(*allowed: str) -> Setting:
    """One of some names, the first by default."""
    return Setting(allowed[0], functools.partial(one_of, allowed=allowed))


def switch(default: bool) -> Setting:
    return Setting(default, true_or_false)


def _require_32_bits(name: str, value: object) -> None:
    """The libraries hold a setting in 32 bits, and fail on a larger one only when they train."""
    if isinstance(value, int) and value > _MOST_INT:
        raise InputError(f"{name} must be at most {_MOST_INT}, not {brief(value)}")
    if isinstance(value, float) and value and not 1 / _MOST_FLOAT <= abs(value) <= _MOST_FLOAT:
        raise InputError(f"{name} must be from {1 / _MOST_FLOAT:g} to {_MOST_FLOAT:g}, not {value:g}")


def resolve(owner: str, table: Mapping[str, Setting], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of `table`, checked. None stands for the default."""
    settings = {name: setting.default for name, setting in table.items()}
    names = [one_of(f"{owner} setting", typed, table) for typed in given]
    for name, value in zip(names, given.values(), strict=True):
        if names.count(name) > 1:
            raise InputError(f"{owner} setting: {name!r} is given twice")
        if value is not None:
            settings[name] = table[name].check(name, value)
            _require_32_bits(name, settings[name])
    return settings
