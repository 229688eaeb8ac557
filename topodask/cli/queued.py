"""`search` and `circles` as `plan` and `submit` take them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import circles, search

if TYPE_CHECKING:
    from .search_jobs import Job

_COMMANDS = {"search": search.search, "circles": circles.circles}


def parsed(study: str, arguments: Sequence[str], out: Path | None) -> click.Context | None:
    """The search that `plan` or `submit` is given in place of a study, if it is."""
    if study in _COMMANDS and arguments:
        words = [*arguments, *(["--out", str(out)] if out else [])]
        return _COMMANDS[study].make_context(study, words, click.get_current_context())
    if arguments and arguments[0].startswith("-"):
        raise click.NoSuchOption(arguments[0])
    if arguments:
        raise click.UsageError(f"Got unexpected extra argument ({arguments[0]})")
    return None


def command_line(context: click.Context) -> list[str]:
    """The same search, for a job in another folder. It leaves out --out, which the job gives."""
    words = [str(context.command.name)]
    for parameter in context.command.params:
        name = str(parameter.name)
        if name == "out" or not search.is_given(context, name):
            continue
        value, flag = context.params[name], parameter.opts[0]
        if isinstance(parameter, click.Argument):
            words.append(_anywhere(value))
        elif isinstance(value, bool):
            words.append(flag if value else parameter.secondary_opts[0])
        elif parameter.nargs > 1:
            words += [flag, *map(str, value)]
        else:
            values = value if parameter.multiple else [value]
            words += [
                f"{flag}={_anywhere(search.name_or_file(each) if name == 'prior' else each)}"
                for each in values
            ]
    return words


def _anywhere(value: object) -> str:
    return str(value.expanduser().absolute() if isinstance(value, Path) else value)


def job_of(context: click.Context, *, needs_room: bool = True) -> Job:
    return (circles if context.command is circles.circles else search).job_of(context, needs_room=needs_room)
