"""The kinds of value that a study file holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    ValidationInfo,
)

from ..cosmology.transfer import MAX_LMAX
from ..errors import one_of, real_number, whole_number
from ..sections import checked_by
from ..sphere.harmonics import LMIN
from ..wording import as_text
from .sweeps import as_number

AS_DICT = PlainSerializer(lambda value: value.to_dict())
Seed = Annotated[int, checked_by(whole_number, low=0, high=2**32 - 1)]
Lmax = Annotated[int, checked_by(whole_number, low=LMIN, high=MAX_LMAX)]
Fraction = Annotated[float, checked_by(real_number, low=0, high=1)]
Name = Annotated[str, BeforeValidator(lambda v: as_text(v) if isinstance(v, int | float) else v)]


def member(field: str, name: str, among: Mapping[str, Any]) -> str:
    """The entry that `name` refers to, or a refusal with the nearest."""
    if name in among:
        return name
    # A sweep writes 1.0 as 1, in the names that it makes and in those that it fills in.
    equal = [other for other in among if as_text(as_number(other)) == as_text(as_number(name))]
    return equal[0] if len(equal) == 1 else one_of(field, name, among)


def with_defaults(given: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """A section with defaults for the keys that it lacks or leaves empty, in whatever case it has them."""
    lacking, filled = dict(defaults), {}
    for key, value in given.items():
        default = lacking.pop(str(key).lower(), None)
        filled[key] = default if value is None else value
    return lacking | filled


def beside_study(path: str, info: ValidationInfo) -> str:
    """A path in a study file is relative to that file."""
    assert info.context is not None
    return str(info.context["folder"] / Path(path).expanduser())


StudyPath = Annotated[str, AfterValidator(beside_study)]
