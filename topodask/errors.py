"""The errors that users see, and the checks of single values that raise them."""

import difflib
import math
import numbers
import re
import reprlib
from collections.abc import Iterable

_LONGEST_MESSAGE = 900
_MOST_OPTIONS_SHOWN = 40

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring, _brief.maxother = 2, 120, 120


class TopodaskError(Exception):
    """A failure that one line explains."""


class InputError(TopodaskError, ValueError):
    """Input that cannot be used. The message names the field and the allowed values."""

    def __init__(self, message: str) -> None:
        # A message may quote a value of any size. Its ends hold the field and the remedy.
        if len(message) > _LONGEST_MESSAGE:
            kept = _LONGEST_MESSAGE // 3
            message = f"{message[:kept]} ... {message[-kept:]}"
        super().__init__(message)


def brief(value: object) -> str:
    """A value as a message quotes it: its `repr`, cut short."""
    return _brief.repr(value)


def one_of(field: str, value: object, allowed: Iterable[str]) -> str:
    """Return the allowed spelling of `value`, whatever its case, or refuse it and suggest the nearest."""
    spellings = {option.casefold(): option for option in allowed}
    typed = str(value).strip().casefold()
    if typed in spellings:
        return spellings[typed]
    nearest = difflib.get_close_matches(typed, spellings, n=1)
    hint = f" (did you mean {spellings[nearest[0]]!r}?)" if nearest else ""
    shown = list(spellings.values())
    if len(shown) > _MOST_OPTIONS_SHOWN:
        shown[_MOST_OPTIONS_SHOWN:] = ["..."]
    raise InputError(f"{field}: unknown {brief(value)}{hint}; allowed: {', '.join(shown) or 'none'}")


def true_or_false(field: str, value: object) -> bool:
    """Return a switch, and refuse anything else."""
    if not isinstance(value, bool):
        raise InputError(f"{field} must be true or false, not {brief(value)}")
    return value


def _as_float(value: object) -> float:
    """The number in `value`, or NaN. Text counts, as it comes from a command line or from quotes."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
        return math.nan
    try:
        return float(value)
    except ValueError, OverflowError:
        return math.nan


def _not_a_number(value: object) -> str:
    """The end of a refusal, with the cause if that is a comma."""
    if isinstance(value, str) and re.search(r"\d,\d", value):
        return f"not {brief(value)}; write a number without commas, as in 3500 or 0.5"
    return f"not {brief(value)}"


def whole_number(field: str, value: object, low: int, high: int | None = None) -> int:
    """Return `value` as an integer from `low` to `high`, or refuse it."""
    number = _as_float(value)
    if number.is_integer():
        whole = int(value) if isinstance(value, numbers.Integral) else int(number)
        if low <= whole and (high is None or whole <= high):
            return whole
    allowed = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise InputError(f"{field} must be a whole number {allowed}, {_not_a_number(value)}")


def real_number(
    field: str, value: object, *, low: float = -math.inf, high: float = math.inf, positive: bool = False
) -> float:
    """Return `value` as a finite float from `low` to `high`, or refuse it."""
    number = _as_float(value)
    if math.isfinite(number) and low <= number <= high and (number > 0 or not positive):
        return number + 0.0  # −0.0 would hash as another input
    allowed = ["a finite positive number" if positive else "a finite number"]
    if low > -math.inf:
        allowed.append(f"at least {low:g}")
    if high < math.inf:
        allowed.append(f"at most {high:g}")
    raise InputError(f"{field} must be {', '.join(allowed)}, {_not_a_number(value)}")
