"""`predict` and `export`."""

from pathlib import Path
from typing import Any

import click

from ..errors import InputError, whole_number
from .reading import given, reading_options

_PATH = click.Path(path_type=Path)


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
@click.option("--trust", multiple=True, metavar="NAME", help="Code that a model of your own may import.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of CSV.")
def predict(
    model: Path,
    sky: Path,
    lmax: int | None,
    allow: tuple[str, ...],
    trust: tuple[str, ...],
    as_json: bool,
    **reading: Any,
) -> None:
    """Print the class, and each class's probability, that a saved MODEL gives to each sky.

    For a posterior, print its quantiles.

    SKY is a map, a file of coefficients or a dataset's folder. Its mask, beam and noise must be those that
    the model was trained with. A real sky needs a model of rotated skies.
    """
    import pandas as pd

    from ..files import csv_text
    from ..learn.training.load import load_model
    from ..learn.training.model import Model
    from ..skies import schema
    from ..skies.io.read import read_sky
    from ..skies.store.store import open_dataset

    whole, options = load_model(model, trusted=trust), given(reading)
    loaded = whole if isinstance(whole, Model) else whole.classifier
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
    if isinstance(whole, Model):
        chances = loaded.predict_proba(skies, allow=allow).values
        table = pd.DataFrame(chances, columns=[f"P({name})" for name in loaded.classes])
        table.insert(0, "prediction", [loaded.classes[best] for best in chances.argmax(axis=1)])
    else:
        found = whole.posterior(skies, allow=allow)["quantiles"]
        columns = [f"{name} {level:.1%}" for name in whole.targets for level in found["level"].values]
        table = pd.DataFrame(found.values.reshape(len(found), -1), columns=columns)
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


COMMANDS = [predict, export]
