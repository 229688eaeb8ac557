"""`circles`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .covariance import read_cosmology
from .reading import given, pdf_option, reading_options
from .search import run_job

if TYPE_CHECKING:
    from .search_jobs import Job

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("sky", metavar="MAP", type=_PATH)
@reading_options
@click.option("--lmax", default=200, help="From 20 to 300.")
@click.option("--fields", default="T", help="T, or TE for a map with Q and U.")
@click.option(
    "--motions", default="translations", help="The clones to look for: translations, back-to-back or all."
)
@click.option("--family", default="E1", help="The topology whose default shape is given a limit on its size.")
@click.option("--simulations", type=int, help="Of the covering space, from 16 to 200.  [default: 24]")
@click.option("--seed", default=0, help="Of the simulations.")
@click.option("--cosmology", type=_PATH, help="A CAMB .ini file, or YAML.  [default: Planck 2018]")
@click.option("--out", default="circles", type=_PATH, help="The folder for the report.")
@click.option("--overwrite", is_flag=True, help="Replace the results in that folder.")
@click.option("--cluster", default="local", help="A cluster profile or a running scheduler.")
@pdf_option
def circles(out: Path, cluster: str, **_: Any) -> None:
    """Search a HEALPix MAP for matched circles, limit the size of the Universe, and write a report.

    \b
      topodask circles smica.fits --mask mask.fits                          clones that are not turned
      topodask circles smica.fits --mask mask.fits --motions back-to-back   with any twist
    """
    run_job(job_of, out, cluster)


def job_of(context: click.Context, *, needs_room: bool = True) -> Job:
    """Read the sky, and check all that needs no cluster."""
    from .search_jobs import ForCircles, Request

    options = dict(context.params)
    sky, out, overwrite, pdf, _ = (
        options.pop(name) for name in ("sky", "out", "overwrite", "pdf", "cluster")
    )
    settings = given({name: options.pop(name) for name in ("motions", "family", "simulations", "seed")})
    settings["cosmology"] = read_cosmology(options.pop("cosmology"))
    return ForCircles(Request(sky, given(options), settings, out, overwrite, pdf, needs_room))


COMMANDS = [circles]
