"""`search`, which `plan` and `submit` take too."""

import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ..errors import InputError, real_number, whole_number
from .covariance import read_cosmology
from .process import give_workers_a_head_start
from .reading import given, pdf_option, reading_options

if TYPE_CHECKING:
    from ..inference.sizes import Family
    from .search_jobs import Job

_PATH = click.Path(path_type=Path)
_OF_SIZES = ("topology", "shape", "observer", "sizes", "simulations", "null")
_OF_PRIORS = ("draws", "max_draws")
_OF_BOTH = (
    "sky",
    "prior",
    "seed",
    "tolerance",
    "cosmology",
    "out",
    "overwrite",
    "pdf",
    "cluster",
)  # the rest read the map


@click.command()
@click.argument("sky", metavar="MAP", type=_PATH)
@reading_options
@click.option("--lmax", default=30, help="From 2 to 60.")
@click.option("--fields", default="T", help="T, or TE for a map with Q and U.")
@click.option(
    "--manifold", "topology", default="E1", help="E1 to E17, whose L is the size; or all, as --prior all."
)
@click.option(
    "--set", "shape", multiple=True, metavar="NAME=VALUE", help="Hold one of its parameters, as beta=70."
)
@click.option(
    "--observer", nargs=3, type=float, metavar="X Y Z", help="The observer's position, in units of L."
)
@click.option("--sizes", default="0.8:1.09:30", help="FIRST:LAST:COUNT, or a list such as 0.9,1,1.05.")
@click.option(
    "--simulations", metavar="INTEGER", help="Of the covering space.  [default: 1000 if masked, or 0]"
)
@click.option(
    "--null",
    multiple=True,
    type=_PATH,
    help="Your simulated maps, for the p-value: a folder or a quoted pattern.",
)
@click.option(
    "--prior", multiple=True, help="Search shapes and observers instead: all, E1 to E17, or a YAML file."
)
@click.option("--draws", type=int, help="The least for each prior. More find narrower peaks.  [default: 48]")
@click.option("--max-draws", type=int, help="The most for each prior.  [default: 200 times --draws]")
@click.option("--tolerance", type=float, help="The standard error of a sampled ln B.  [default: 0.1]")
@click.option("--seed", default=0, help="Of the simulations and the draws.")
@click.option("--cosmology", type=_PATH, help="A CAMB .ini file, or YAML.  [default: Planck 2018]")
@click.option("--out", default="search", type=_PATH, help="The folder for the report.")
@click.option("--overwrite", is_flag=True, help="Replace the results in that folder.")
@click.option("--cluster", default="local", help="A cluster profile or a running scheduler.")
@pdf_option
def search(out: Path, cluster: str, **_: Any) -> None:
    """Search a HEALPix MAP for a topology, over sizes or over every shape, and write a report.

    \b
      topodask search smica.fits --mask mask.fits                  cubes of 30 sizes
      topodask search smica.fits --mask mask.fits --manifold all   every flat topology
    """
    run_job(job_of, out, cluster)


def run_job(job_of: Callable[[click.Context], Job], out: Path, cluster: str) -> None:
    give_workers_a_head_start(cluster)
    from ..cluster.connect import connect
    from ..locks import LockedFolder

    job = job_of(click.get_current_context())  # bad input is refused here, before a cluster starts
    LockedFolder(out).require_free()
    with connect(cluster, out=out) as client:
        click.echo(f"Dashboard: {client.dashboard_link}", err=True)
        conclusions = job.run(shows_progress=sys.stdout.isatty())
    for line in conclusions:
        click.echo(line)
    click.echo(f"Report: {out / 'report.html'}")


def name_or_file(word: str) -> str | Path:
    """What a word of --prior is."""
    return word if word.isalnum() and (word.casefold() == "all" or not Path(word).is_file()) else Path(word)


def is_given(context: click.Context, name: str) -> bool:
    return context.get_parameter_source(name) != ParameterSource.DEFAULT


def job_of(context: click.Context, *, needs_room: bool = True) -> Job:
    """Read the sky, and check all that needs no cluster."""
    from .search_jobs import OverPriors, OverSizes, Request, priors_in, simulated_maps

    options = dict(context.params)
    own = {name: options.pop(name) for name in (*_OF_SIZES, *_OF_PRIORS, *_OF_BOTH)}
    priors = list(map(name_or_file, own["prior"]))
    if is_all := own["topology"].casefold() == "all":
        priors.insert(0, "all")
    if priors:
        _refuse(
            context,
            set(_OF_SIZES) - ({"topology"} if is_all else set()),
            "sizes, and not with --prior or --manifold all",
        )
    else:
        _refuse(context, _OF_PRIORS, "priors; give --prior too")
    settings = given({name: own[name] for name in ("seed", "tolerance", *_OF_PRIORS)})
    settings["cosmology"] = read_cosmology(own["cosmology"])
    request = Request(
        own["sky"], given(options), settings, own["out"], own["overwrite"], own["pdf"], needs_room
    )
    if priors:
        return OverPriors(request, priors_in(priors))
    return OverSizes(
        request, _family(own), _sizes(own["sizes"]), own["simulations"], simulated_maps(own["null"])
    )


def _refuse(context: click.Context, names: Collection[str], kind: str) -> None:
    for parameter in search.params:
        if parameter.name in names and is_given(context, parameter.name):
            raise InputError(f"{parameter.opts[0]} is for a search over {kind}")


def _family(options: dict[str, Any]) -> Family:
    from ..geometry.manifolds import Manifold

    shape = options["shape"]
    if wrong := [
        entry for entry in shape if "=" not in entry or entry.split("=")[0] in ("L", "name", "unit")
    ]:
        raise InputError(f"--set takes a parameter other than L, as in beta=70, not {wrong[0]!r}")
    held = dict(entry.split("=", 1) for entry in shape)

    def family(size: float) -> Manifold:
        place = [size * x for x in options["observer"] or (0, 0, 0)]
        return Manifold.from_dict({"name": options["topology"], "L": size, "observer": place, **held})

    return family


def _sizes(text: str) -> list[float]:
    from ..inference.search import MAX_SIZES

    if ":" not in text:
        return sorted({real_number("--sizes", word, positive=True) for word in text.split(",")})
    if len(words := text.split(":")) != 3:
        raise InputError(f"--sizes must be FIRST:LAST:COUNT or a list with commas, not {text!r}")
    first, last = (real_number("--sizes", word, positive=True) for word in words[:2])
    count = whole_number("COUNT of --sizes FIRST:LAST:COUNT", words[2], 2, MAX_SIZES)
    return sorted({round(first + (last - first) * step / (count - 1), 10) for step in range(count)})


COMMANDS = [search]
