"""Checking a mapping of settings with pydantic: a study file's, a profile's or a model's."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from .errors import InputError, brief, one_of, real_number, true_or_false, whole_number


def checked_by(check: Callable[..., Any], **options: Any) -> BeforeValidator:
    """The validator that calls `check(the field's name, value, **options)`."""
    return BeforeValidator(lambda value, info: check(info.field_name, value, **options))


def choice(*allowed: str) -> BeforeValidator:
    """One of some words, in any case."""
    return checked_by(one_of, allowed=allowed)


Natural = Annotated[int, checked_by(whole_number, low=1)]
Count = Annotated[int, checked_by(whole_number, low=1, high=10**9)]
Size = Annotated[float, checked_by(real_number, low=0)]
Switch = Annotated[bool, checked_by(true_or_false)]


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Say where a refusal comes from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


class Section(BaseModel):
    """A mapping of settings. An empty value means the default, and an unknown key is refused."""

    model_config = ConfigDict(extra="forbid")

    other_names: ClassVar[dict[str, str]] = {}
    """Further spellings of its keys."""
    field_joiner: ClassVar[str] = ": "
    """What stands in a refusal between a section and its field."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        return cls.spelt_out(given)

    @classmethod
    def spelt_out(cls, given: Any) -> Any:
        """The same mapping with the fields' own names as its keys, and without its empty values."""
        if not isinstance(given, dict):
            known = ", ".join(cls.model_fields)
            raise InputError(
                f"expected the keys {known}, not {brief(given)}; a section must hold `key: value` lines"
            )
        allowed = [*cls.model_fields, *cls.other_names]
        typed = [one_of("key", str(key).replace("-", "_"), allowed) for key in given]
        keys = [cls.other_names.get(key, key) for key in typed]
        if len(set(keys)) < len(keys):
            raise InputError(f"{max(keys, key=keys.count)!r} is given twice")
        return {key: value for key, value in zip(keys, given.values(), strict=True) if value is not None}

    @classmethod
    def checked(cls, given: Any, source: str, **context: Any) -> Self:
        """The section that `given` describes, or one line on its first fault, which starts with `source`."""
        try:
            return cls.model_validate(given, context=context)
        except ValidationError as errors:
            error = errors.errors()[0]
        place = [str(part) for part in error["loc"]]
        if error["type"] == "missing":
            problem = f"{place.pop()} is missing"
        elif error["type"] == "value_error":
            problem = str(error["ctx"]["error"])
            if place and problem.startswith((f"{place[-1]} ", f"{place[-1]}:")):
                place.pop()
        else:
            problem = f"{error['msg'].replace('Input should be', 'must be')}, not {brief(error['input'])}"
        joiner = cls.field_joiner if re.match(r"\w+ (must|may|is) ", problem) else ": "
        fault = joiner.join(filter(None, [".".join(place), problem]))
        raise InputError(": ".join(filter(None, [source, fault])))
