"""The errors that users see, and the checks of single values that raise them."""

import difflib
import math
import numbers
from collections.abc import Iterable


class TopodaskError(Exception):
    """A failure that one line explains."""


class InputError(TopodaskError, ValueError):
    """Input that cannot be used. The message names the field and the allowed values."""


def one_of(field: str, value: object, allowed: Iterable[str]) -> str:
    """Return the allowed spelling of `value`, whatever its case, or refuse it and suggest the nearest."""
    spellings = {option.casefold(): option for option in allowed}
    typed = str(value).strip().casefold()
    if typed in spellings:
        return spellings[typed]
    nearest = difflib.get_close_matches(typed, spellings, n=1)
    hint = f" (did you mean {spellings[nearest[0]]!r}?)" if nearest else ""
    raise InputError(f"{field}: unknown {value!r}{hint}; allowed: {', '.join(spellings.values()) or 'none'}")


def _as_float(value: object) -> float:
    """The number in `value`, or NaN. Text counts, because YAML reads `1e5` as text."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


def whole_number(field: str, value: object, low: int, high: int | None = None) -> int:
    """Return `value` as an integer from `low` to `high`, or refuse it."""
    number = _as_float(value)
    if number.is_integer():
        whole = int(value) if isinstance(value, numbers.Integral) else int(number)
        if low <= whole and (high is None or whole <= high):
            return whole
    allowed = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise InputError(f"{field} must be a whole number {allowed}, not {value!r}")


def real_number(
    field: str, value: object, *, low: float = -math.inf, high: float = math.inf, positive: bool = False
) -> float:
    """Return `value` as a finite float from `low` to `high`, or refuse it."""
    number = _as_float(value)
    if math.isfinite(number) and low <= number <= high and (number > 0 or not positive):
        return number + 0.0  # −0.0 would hash as another input
    bounds = [f"at least {low:g}"] * (low > -math.inf) + [f"at most {high:g}"] * (high < math.inf)
    allowed = " ".join(["a finite", *["positive"] * positive, "number"])
    raise InputError(f"{field} must be {', '.join([allowed, *bounds])}, not {value!r}")
