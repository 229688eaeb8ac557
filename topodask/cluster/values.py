"""The kinds of value that a profile holds."""

import os
import re
import shlex
import string
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from ..errors import InputError, whole_number
from ..sections import checked_by


def _text(name: str, value: Any) -> str:
    # YAML reads 0123 as 123 and `no` as false, so what is not text already may not be what was typed.
    if not isinstance(value, str) or not value.strip() or "\n" in value.strip():
        raise InputError(f"{name} must be one line of text, not {value!r}; put it in quotes")
    return value.strip()


def _word(name: str, value: Any) -> str:
    if not re.fullmatch(r"[\w.,:@+=/-]+", word := _text(name, value)):
        raise InputError(f"{name} may hold only letters, digits and . , : @ + = / - _, not {value!r}")
    return word


def _command(value: Any, info: ValidationInfo) -> str:
    """A program's path, whatever characters it holds, or else a command for the shell."""
    name, folder = str(info.field_name), profile_folder(info)
    text = _text(name, value)
    # Unlike pathlib, os.path takes any text: a long command, or the ~ of an unknown user.
    if os.path.isfile(program := folder / os.path.expanduser(text)):  # noqa: PTH111, PTH113
        return shlex.quote(str(program))
    try:
        shlex.split(text)
    except ValueError as error:
        raise InputError(f"{name} is neither a file nor a command ({error}): {value!r}") from None
    starts_with_relative_path = re.match(r"[\w.+-]+/", text)
    return f"{shlex.quote(str(folder))}/{text}" if starts_with_relative_path else text


def _lines(name: str, value: Any) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise InputError(f"{name} must be a list of lines of text, not {value!r}; put each in quotes")
    return lines


def _walltime(name: str, value: Any) -> str:
    if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}|UNLIMITED|INFINITE", text := str(value).strip(), re.IGNORECASE):
        return text
    raise InputError(f'{name} must be a SLURM time, such as "04:00:00" or "2-00:00:00", not {value!r}')


def _bytes(name: str, value: Any) -> int:
    from dask.utils import parse_bytes

    if re.fullmatch(r"\d+(\.\d+)? *[MGT]i?B?", text := str(value).strip(), re.IGNORECASE) and parse_bytes(
        text
    ):
        return parse_bytes(text)
    raise InputError(f"{name} must be a size with its unit, such as 500MB or 16GiB, not {value!r}")


def _seconds(name: str, value: Any) -> float:
    from dask.utils import parse_timedelta

    if re.fullmatch(r"\d+(\.\d+)? *(ms|s|m|h)?", text := str(value).strip()) and parse_timedelta(text):
        return parse_timedelta(text)
    raise InputError(f"{name} must be a positive time, such as 30s, 5m or 1h, not {value!r}")


def flat_settings(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{name} must hold Dask's settings, such as `distributed.comm.timeouts.tcp: 60s`")
    flat: dict[str, Any] = {}
    for key, setting in (value or {}).items():
        inner = flat_settings(name, setting) if isinstance(setting, dict) else {"": setting}
        flat |= {f"{key}.{rest}".rstrip("."): each for rest, each in inner.items()}
    return flat


def profile_folder(info: ValidationInfo) -> Path:
    """The profile's own folder, from which its relative paths start."""
    assert info.context is not None
    return Path(info.context["folder"])


def _path(value: Any, info: ValidationInfo) -> Path:
    """A path whose variables are those of the machine that submits: SLURM expands none in a directive."""
    name = str(info.field_name)
    try:
        expanded = string.Template(_text(name, value)).substitute(os.environ)
    except KeyError as error:
        raise InputError(f"{name}: the variable {error} is not set here; write $$ for a dollar") from None
    except ValueError:
        raise InputError(f"{name} may hold $NAME or ${{NAME}}, and $$ for a dollar, not {value!r}") from None
    return profile_folder(info) / os.path.expanduser(expanded)  # noqa: PTH111


def _path_on_a_node(value: Any, info: ValidationInfo) -> str:
    """A word for the job's shell, which expands its variables. Spaces and quotes stay text."""
    text = re.sub(r"^~(?=/|$)", "$HOME", _text(str(info.field_name), value))
    word = '"' + re.sub(r'["\\`]', r"\\\g<0>", text).replace("$$", r"\$") + '"'
    return word if text.startswith(("/", "$")) else f"{shlex.quote(str(profile_folder(info)))}/{word}"


Text = Annotated[str, checked_by(_text)]
Word = Annotated[str, checked_by(_word)]
Lines = Annotated[list[str], checked_by(_lines)]
Command = Annotated[str, BeforeValidator(_command)]
Folder = Annotated[Path, BeforeValidator(_path)]
NodeFolder = Annotated[str, BeforeValidator(_path_on_a_node)]
Walltime = Annotated[str, checked_by(_walltime)]
Bytes = Annotated[int, checked_by(_bytes)]
Seconds = Annotated[float, checked_by(_seconds)]
Tally = Annotated[int, checked_by(whole_number, low=0)]
Port = Annotated[int, checked_by(whole_number, low=0, high=65535)]
DaskSettings = Annotated[dict[str, Any], checked_by(flat_settings)]
