"""`covariance`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import InputError

if TYPE_CHECKING:
    from ..cosmology.parameters import Cosmology

_FILE = click.Path(path_type=Path)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("manifold")
@click.argument("parameters", nargs=-1, type=click.UNPROCESSED)
@click.option("--observer", nargs=3, metavar="X Y Z", help="The observer's position.  [default: 0 0 0]")
@click.option("--unit", help="Of all lengths: L_LSS or Mpc.  [default: L_LSS]")
@click.option("--mirrored", is_flag=True, help="Take the manifold's mirror image.")
@click.option("--lmax", default="30", metavar="INTEGER", help="From 2 to 100.")
@click.option("--fields", default="T", help="T, or TE for temperature and polarization.")
@click.option("--cosmology", type=_FILE, help="A CAMB .ini file, or YAML.  [default: Planck 2018]")
@click.option(
    "--out", type=_FILE, help="The matrix's file, .nc or .npy. Its picture goes beside it, as .png."
)
@click.option("--normalize", is_flag=True, help="Divide the matrix by √(Cℓ Cℓ′).")
@click.option("--overwrite", is_flag=True, help="Replace the files if they exist.")
def covariance(
    manifold: str,
    parameters: tuple[str, ...],
    observer: tuple[str, ...] | None,
    unit: str | None,
    mirrored: bool,
    cosmology: Path | None,
    out: Path | None,
    normalize: bool,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Compute one manifold's covariance, and its KL divergences from the covering space.

    MANIFOLD is E1 to E18, followed by its PARAMETERS, or a YAML file with the arguments of topodask.manifold.

    \b
      topodask covariance E1 --L 1.01
      topodask covariance E3 --Lx 1.4 --Lz 0.8 --observer 0.3 0 0 --out e3.nc
    """
    from ..geometry.manifolds import Manifold
    from ..inference.information import kl_divergence
    from ..report.covariance_files import write_covariance

    described = _from_yaml(manifold, "{name: E1, L: 1}") or {"name": manifold}
    options = {"observer": observer, "unit": unit, "mirrored": mirrored}
    space = Manifold.from_dict(
        described | _named(parameters) | {key: it for key, it in options.items() if it}
    )
    settings["cosmology"] = read_cosmology(cosmology)

    if out:
        forward, reverse = write_covariance(space, out, normalize=normalize, overwrite=overwrite, **settings)
    elif normalize or overwrite:
        raise InputError("--normalize and --overwrite apply to the file of --out, which is missing")
    else:
        forward, reverse = kl_divergence(space, **settings)
    click.echo(f"{space}: volume {space.volume:.4g}, nearest clone {space.nearest_clone:.4g} ({space.unit})")
    click.echo(f"KL(manifold‖cover) = {forward:.4g}, KL(cover‖manifold) = {reverse:.4g}")
    if out:
        click.echo(f"Wrote {out} and {out.with_suffix('.png')}")


def read_cosmology(path: Path | None) -> Cosmology:
    """The cosmology of `--cosmology`."""
    from ..cosmology.parameters import Cosmology

    if path is None:
        return Cosmology()
    values = _from_yaml(path, "{H0: 67.5}")
    return Cosmology.from_dict(values) if values else Cosmology.from_ini(path)


def _from_yaml(path: str | Path, example: str) -> dict[str, Any] | None:
    """The arguments in a YAML file, or None if `path` does not name one."""
    if Path(path).suffix.casefold() not in (".yaml", ".yml"):
        return None
    from ..yaml_files import read_yaml

    if not isinstance(values := read_yaml(path), dict) or not values:
        raise InputError(f"{path} must hold names and values, as in {example}")
    return values


def _named(words: tuple[str, ...]) -> dict[str, str]:
    """Parameters given as `--Lx 1`, `--Lx=1` or `Lx=1`."""
    found, rest = {}, iter(words)
    for word in rest:
        name, _, value = word.removeprefix("--").partition("=")
        if "=" not in word and word.startswith("--"):
            value = next(rest, "")
        if not value or value.startswith("--"):
            raise InputError(
                f"{word!r} is no option, nor a manifold's parameter with its value, as in --Lx 0.5"
            )
        if name in found:
            raise InputError(f"{name} is given twice")
        found[name] = value
    return found


COMMANDS = [covariance]
