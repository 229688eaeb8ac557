"""A model's settings as a table of defaults and checks."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..errors import InputError, one_of, real_number, whole_number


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
    def check(name: str, value: object) -> bool:
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r}")
        return value

    return Setting(default, check)


def resolve(owner: str, table: Mapping[str, Setting], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of `table`, checked. None stands for the default."""
    settings = {name: setting.default for name, setting in table.items()}
    for typed, value in given.items():
        name = one_of(f"{owner} setting", typed, table)
        if value is not None:
            settings[name] = table[name].check(name, value)
    return settings
