"""`search`, `predict` and `export`."""

import sys
from pathlib import Path
from typing import Any

import click

from ..errors import InputError, real_number, whole_number
from .covariance import read_cosmology
from .process import give_workers_a_head_start
from .reading import given, reading_options

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("sky", metavar="MAP", type=_PATH)
@reading_options
@click.option("--lmax", default=30, help="From 2 to 60.")
@click.option("--fields", default="T", help="T, or TE for a map with Q and U.")
@click.option("--manifold", "topology", default="E1", help="E1 to E17. The size is its L.")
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
@click.option("--seed", default=0, help="Of the simulations.")
@click.option("--cosmology", type=_PATH, help="A CAMB .ini file, or YAML.  [default: Planck 2018]")
@click.option("--out", default="search", type=_PATH, help="The folder for the report.")
@click.option("--overwrite", is_flag=True, help="Replace the results in that folder.")
@click.option("--cluster", default="local", help="A cluster profile or a running scheduler.")
def search(
    sky: Path,
    topology: str,
    shape: tuple[str, ...],
    observer: tuple[float, ...] | None,
    sizes: str,
    simulations: Any,
    seed: int,
    cosmology: Path | None,
    out: Path,
    overwrite: bool,
    cluster: str,
    **reading: Any,
) -> None:
    """Search a HEALPix MAP for a topology over a range of sizes, and write a report.

    \b
      topodask search COM_CMB_IQU-smica_2048_R3.00_full.fits --fwhm 5 --mask mask.fits
    """
    give_workers_a_head_start(cluster)
    import dask
    from distributed import progress

    from ..cluster.connect import connect
    from ..geometry.manifolds import Manifold
    from ..inference.search import plan_search
    from ..report.search_files import claimed, require_room, write_search
    from ..skies.io.read import read_sky

    if wrong := [
        entry for entry in shape if "=" not in entry or entry.split("=")[0] in ("L", "name", "unit")
    ]:
        raise InputError(f"--set takes a parameter other than L, as in beta=70, not {wrong[0]!r}")
    held = dict(entry.split("=", 1) for entry in shape)

    def family(size: float) -> Manifold:
        place = [size * x for x in observer or (0, 0, 0)]
        return Manifold.from_dict({"name": topology, "L": size, "observer": place, **held})

    require_room(out, overwrite=overwrite)
    grid, model = _sizes(sizes), read_cosmology(cosmology)
    skies = read_sky(sky, **given(reading))
    if skies.sizes["sample"] > 1:
        raise InputError(f"{sky} holds {skies.sizes['sample']:,} skies, and a report is of one")
    # Bad input is refused here, before a cluster starts.
    plan = plan_search(skies, family, grid, simulations=simulations, seed=seed, cosmology=model)
    with connect(cluster) as client:
        spectra = plan.test_fit()
        with claimed(out, overwrite=overwrite):
            click.echo(f"Dashboard: {client.dashboard_link}", err=True)
            (running,) = dask.persist(plan.scores)
            if sys.stdout.isatty():
                progress(running, notebook=False)
            (scores,) = dask.compute(running)
            result = plan.result(scores, spectra)
            conclusions = write_search(skies, result, family, model, out)
    for line in conclusions:
        click.echo(line)
    click.echo(f"Report: {out / 'report.html'}")


def _sizes(text: str) -> list[float]:
    from ..inference.search import MAX_SIZES

    if ":" not in text:
        return sorted({real_number("--sizes", word, positive=True) for word in text.split(",")})
    if len(words := text.split(":")) != 3:
        raise InputError(f"--sizes must be FIRST:LAST:COUNT or a list with commas, not {text!r}")
    first, last = (real_number("--sizes", word, positive=True) for word in words[:2])
    count = whole_number("COUNT of --sizes FIRST:LAST:COUNT", words[2], 2, MAX_SIZES)
    return sorted({round(first + (last - first) * step / (count - 1), 10) for step in range(count)})


@click.command()
@click.argument("model", type=_PATH)
@click.argument("sky", type=_PATH)
@reading_options
@click.option("--lmax", type=int, help="Cut a file of coefficients, or a dataset, to the model's.")
@click.option(
    "--allow",
    multiple=True,
    metavar="CHECK",
    help="Test the model on skies of another cosmology, orientation or spectrum than it was trained on.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of CSV.")
def predict(
    model: Path, sky: Path, lmax: int | None, allow: tuple[str, ...], as_json: bool, **reading: Any
) -> None:
    """Print the class, and each class's probability, that a saved MODEL gives to each sky.

    SKY is a map, a file of coefficients or a dataset's folder. Its mask, beam and noise must be those that
    the model was trained with. A real sky needs a model of rotated skies.
    """
    import pandas as pd

    from ..files import csv_text
    from ..learn.training.model import load_model
    from ..skies import schema
    from ..skies.io.read import read_sky
    from ..skies.store.store import open_dataset

    loaded, options = load_model(model), given(reading)
    if not sky.is_dir():
        own = loaded.instrument["lmax"] if loaded.instrument else loaded.lmax
        skies = read_sky(sky, lmax=lmax or own, fields=loaded.fields, **options)
        ((record,),) = schema.provenance(skies).values()
        if not lmax and record["file_lmax"] not in (None, loaded.lmax, loaded.stored_lmax):
            raise InputError(
                f"lmax: the model takes skies with lmax {own}, and {sky} has {record['file_lmax']};"
                f" pass --lmax {own} to cut it"
            )
    elif options:
        raise InputError(f"{sky} is a dataset, which takes none of the options for reading a map")
    else:
        skies = open_dataset(sky)
        skies = schema.truncate(skies, lmax) if lmax else skies
    chances = loaded.predict_proba(skies, allow=allow).values
    table = pd.DataFrame(chances, columns=[f"P({name})" for name in loaded.classes])
    table.insert(0, "prediction", [loaded.classes[best] for best in chances.argmax(axis=1)])
    table.insert(0, "sky", skies["label"].values)
    text = (
        table.to_json(orient="records", force_ascii=False)
        if as_json
        else csv_text(table, index=False, float_format="%.6g")
    )
    click.echo(text.rstrip())


@click.command()
@click.argument("dataset", type=_PATH)
@click.option(
    "--out", required=True, type=_PATH, help="A new folder, an .npy file, or a .fits file for one sky."
)
@click.option("--format", "kind", help="map, alm or npy.  [default: npy for an .npy file, or map]")
@click.option("--nside", type=int, help="Of the maps.  [default: the least power of 2 not below lmax]")
@click.option("--class", "label", help="Take only this class.")
@click.option("--start", default=0, help="Skip this many skies.")
@click.option("--count", type=int, help="Take at most this many.  [default: all]")
def export(
    dataset: Path,
    out: Path,
    kind: str | None,
    nside: int | None,
    label: str | None,
    start: int,
    count: int | None,
) -> None:
    """Write the skies of a saved DATASET as HEALPix maps, a_lm FITS or a NumPy array, in µK."""
    from ..errors import one_of
    from ..skies import schema
    from ..skies.io.export import export as write
    from ..skies.store.store import open_dataset

    skies = open_dataset(dataset)
    if label is not None:
        names = schema.classes_of(skies)[0]
        skies = skies.isel(
            sample=skies["label"].values == (label if label in names else one_of("--class", label, names))
        )
    start = whole_number("--start", start, 0, skies.sizes["sample"] - 1)
    skies = skies.isel(
        sample=slice(start, None if count is None else start + whole_number("--count", count, 1))
    )
    click.echo(f"Wrote {skies.sizes['sample']:,} skies to {write(skies, out, format=kind, nside=nside)}")


COMMANDS = [search, predict, export]
