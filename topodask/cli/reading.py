"""The options that say how a map is read, which several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import InputError

if TYPE_CHECKING:
    import xarray as xr

_PATH = click.Path(path_type=Path)

_READING = (
    click.option("--unit", help="K, mK or uK; needed unless the file states it."),
    click.option(
        "--fwhm",
        "--fwhm-arcmin",
        "fwhm_arcmin",
        type=float,
        help="The beam in arcminutes, or 0 for none; needed unless the file states it.",
    ),
    click.option("--beam", type=_PATH, help="Or a table of b_ℓ: text, FITS, or Planck's map."),
    click.option("--column", help="The temperature among several columns: a name, or a number from 0."),
    click.option("--mask", type=_PATH, help="A HEALPix map with 1 where the sky is kept."),
    click.option("--mask-column", help="The mask among several columns: a name, or a number from 0."),
    click.option(
        "--mask-nested/--mask-ring", default=None, help="The mask's ordering.  [default: its header's]"
    ),
    click.option("--polarization-mask", type=_PATH, help="For Q and U.  [default: the same mask]"),
    click.option("--polarization-mask-column", help="That mask among several columns."),
    click.option(
        "--noise",
        "--noise-uk-arcmin",
        "noise_uk_arcmin",
        type=float,
        help="White noise in µK·arcmin, or 0 for none; needed for a map's Q and U.",
    ),
    click.option("--noise-spectrum", type=_PATH, help="A table of N_ℓ in µK², of T and maybe E."),
    click.option(
        "--noise-variance", type=_PATH, help="A map of each pixel's variance, in µK² or its own unit."
    ),
    click.option(
        "--nested/--ring", default=None, help="The map's ordering.  [default: the header's, or RING]"
    ),
    click.option(
        "--pixel-window/--no-pixel-window", default=None, help="Whether pixels are averages.  [default: yes]"
    ),
)


pdf_option = click.option("--pdf", is_flag=True, help="Write each figure as a PDF file too.")


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    return functools.reduce(lambda decorated, option: option(decorated), reversed(_READING), command)


def sky_to_report(path: Path, options: dict[str, Any]) -> xr.Dataset:
    """Read the one sky that a report is of."""
    from ..skies.io.read import read_sky

    sky = read_sky(path, **options)
    if sky.sizes["sample"] > 1:
        raise InputError(f"{path} holds {sky.sizes['sample']:,} skies, and a report is of one")
    return sky


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
