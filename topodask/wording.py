"""Numbers as they appear in names and messages."""

from typing import Any


def duration(seconds: float) -> str:
    """A time in the unit that suits it."""
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def as_text(value: Any) -> str:
    """A value as it appears in a name: the same for 1 and 1.0."""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def size_text(nbytes: float) -> str:
    """A number of bytes in the unit that suits it."""
    if nbytes >= 1e9:
        return f"{nbytes / 1e9:,.1f} GB"
    return f"{nbytes / 1e6:.0f} MB" if nbytes >= 1e7 else f"{nbytes / 1e6:.1f} MB"
