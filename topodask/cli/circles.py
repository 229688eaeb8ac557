"""`circles`."""

from pathlib import Path
from typing import Any

import click

from .covariance import read_cosmology
from .process import give_workers_a_head_start
from .reading import given, reading_options, sky_to_report

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("sky", metavar="MAP", type=_PATH)
@reading_options
@click.option("--lmax", default=200, help="From 20 to 300.")
@click.option("--fields", default="T", help="T, or TE for a map with Q and U.")
@click.option("--motions", default="translations", help="Which clones to look for.")
@click.option("--family", default="E1", help="The topology whose default shape is given a limit on its size.")
@click.option("--simulations", type=int, help="Of the covering space, from 16 to 200.  [default: 24]")
@click.option("--seed", default=0, help="Of the simulations.")
@click.option("--cosmology", type=_PATH, help="A CAMB .ini file, or YAML.  [default: Planck 2018]")
@click.option("--out", default="circles", type=_PATH, help="The folder for the report.")
@click.option("--overwrite", is_flag=True, help="Replace the results in that folder.")
@click.option("--cluster", default="local", help="A cluster profile or a running scheduler.")
def circles(
    sky: Path, cosmology: Path | None, out: Path, overwrite: bool, cluster: str, **options: Any
) -> None:
    """Search a HEALPix MAP for matched circles, limit the size of the Universe, and write a report.

    \b
      topodask circles smica.fits --mask mask.fits
    """
    give_workers_a_head_start(cluster)
    from ..cluster.connect import connect
    from ..inference.circles.search import plan_circles
    from ..report.circles_files import write_circles
    from ..report.search_folder import claimed, require_room

    require_room(out, overwrite=overwrite)
    settings = given({name: options.pop(name) for name in ("motions", "family", "simulations", "seed")})
    model, skies = read_cosmology(cosmology), sky_to_report(sky, given(options))
    plan = plan_circles(skies, cosmology=model, **settings)
    with claimed(out, overwrite=overwrite), connect(cluster, out=out) as client:
        click.echo(f"Dashboard: {client.dashboard_link}", err=True)
        conclusions = write_circles(skies, plan.run(), model, out)
    for line in conclusions:
        click.echo(line)
    click.echo(f"Report: {out / 'report.html'}")


COMMANDS = [circles]
