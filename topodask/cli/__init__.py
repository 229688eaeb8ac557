"""The `topodask` command. Each module here parses, calls and prints."""

import io
import sys
from typing import Any

import click

from ..errors import TopodaskError
from . import circles, clusters, covariance, process, search, skies, studies


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (TopodaskError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="topodask")
def main() -> None:
    """Simulate, store and classify CMB skies of flat cosmic topologies."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal's encoding may lack ℓ


for _command in (
    *circles.COMMANDS,
    *clusters.COMMANDS,
    *covariance.COMMANDS,
    *search.COMMANDS,
    *skies.COMMANDS,
    *studies.COMMANDS,
):
    main.add_command(_command)


def launch() -> None:
    """The program's entry point."""
    process.collect_garbage_seldom()
    main(prog_name="topodask", obj=process.OWN_PROCESS)
