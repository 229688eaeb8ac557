"""The fields that a sky can have, and where they lie in an array.

`fields` is a string of their letters. Skies of one field are (sample, lm), and of more (sample, field, lm).
"""

from typing import Any, NamedTuple

from ..errors import one_of


class Field(NamedTuple):
    """One kind of harmonic coefficient."""

    spin: int
    stokes: str  # the maps that it is made from
    noise_power: float  # of white noise in each of those maps, over that in temperature


FIELDS = {
    "T": Field(spin=0, stokes="I", noise_power=1.0),
    "E": Field(spin=2, stokes="QU", noise_power=2.0),
}
CHOICES = tuple("".join(FIELDS)[:count] for count in range(1, len(FIELDS) + 1))
"""The values of `fields`: "T" and "TE". Each holds the first so many of the table."""


def checked_fields(fields: object) -> str:
    """The entry of `CHOICES` that a user means, or a refusal."""
    return one_of("fields", fields, CHOICES)


def is_polarized(fields: str) -> bool:
    """Whether any of the fields needs Q and U."""
    return any(FIELDS[name].spin for name in fields)


def stokes_of(fields: str) -> str:
    """The maps that the fields are made from, in order: "I" or "IQU"."""
    return "".join(FIELDS[name].stokes for name in fields)


def field_axis(fields: str) -> tuple[int, ...]:
    """What the fields add to the shape of a sky: nothing if there is only one."""
    return (len(fields),) if len(fields) > 1 else ()


def dimensions(fields: str) -> tuple[str, ...]:
    """The names of the axes of skies."""
    return ("sample", "field", "lm") if field_axis(fields) else ("sample", "lm")


def by_field(alm: Any) -> Any:
    """Skies (sample, [field,] lm), lazy or not, as (sample, field, lm)."""
    return alm[:, None] if alm.ndim == 2 else alm


def fields_in(alm: Any) -> str:
    """The fields of skies (sample, [field,] lm), lazy or not."""
    return CHOICES[alm.shape[1] - 1 if alm.ndim > 2 else 0]
