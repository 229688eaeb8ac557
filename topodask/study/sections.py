"""The building blocks of the study file's schema: its kinds of value, and a section that checks its keys."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationInfo,
    model_validator,
)

from ..cosmology.transfer import MAX_LMAX
from ..errors import InputError, brief, one_of, real_number, whole_number
from ..wording import as_text
from .sweeps import as_number


def _whole(low: int, high: int | None = None) -> BeforeValidator:
    return BeforeValidator(lambda value, info: whole_number(info.field_name, value, low, high))


def choice(*allowed: str) -> BeforeValidator:
    """One of some words, in any case."""
    return BeforeValidator(lambda value, info: one_of(info.field_name, value, allowed))


AS_DICT = PlainSerializer(lambda value: value.to_dict())
Count = Annotated[int, _whole(1, 10**9)]
Seed = Annotated[int, _whole(0, 2**32 - 1)]
Lmax = Annotated[int, _whole(2, MAX_LMAX)]
Fraction = Annotated[float, BeforeValidator(lambda v, info: real_number(info.field_name, v, low=0, high=1))]
Size = Annotated[float, BeforeValidator(lambda v, info: real_number(info.field_name, v, low=0))]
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


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Say where in the study a refusal comes from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


class Section(BaseModel):
    """A mapping of the study file. An empty value means the default, and an unknown key is refused."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise InputError(f"expected the keys {', '.join(cls.model_fields)}, not {brief(given)}")
        keys = [one_of("key", key, [*cls.model_fields]) for key in given]
        if len(set(keys)) < len(keys):
            raise InputError(f"{max(keys, key=keys.count)!r} is given twice")
        return {key: value for key, value in zip(keys, given.values(), strict=True) if value is not None}
