"""One manifold's covariance as files: the matrix, and its picture."""

import importlib.metadata
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError, one_of
from ..files import atomic_path
from ..geometry.manifolds import Manifold
from ..resources import require_disk
from ..skies.schema import FORMAT_VERSION
from ..sphere.harmonics import real_size
from ..theory import interface
from ..theory.covariance import inverse_amplitudes
from ..theory.divergence import divergences, relative_to_cover
from .canvas import Sketch
from .theory_figures import draw_covariance


def write_covariance(
    manifold: Manifold,
    path: Path,
    *,
    lmax: int,
    cosmology: Cosmology | None = None,
    fields: str = "T",
    normalize: bool = False,
    overwrite: bool = False,
) -> tuple[float, float]:
    """Write the matrix of `covariance` to `path` (.nc or .npy) and its picture beside it (.png).

    `normalize` divides it by √(C_ℓ C_ℓ′). Returns the two KL divergences, which the netCDF file holds too.
    """
    manifold, cosmology, lmax, fields = interface.checked(manifold, cosmology, lmax, fields)
    suffix, picture = one_of("the suffix of out", path.suffix, (".nc", ".npy")), path.with_suffix(".png")
    _require_room([path, picture], 16 * (len(fields) * real_size(lmax)) ** 2, overwrite)

    matrix, real = interface.in_both_bases(manifold, cosmology, lmax, fields)
    transfer = transfer_functions(cosmology, lmax, fields)
    forward, reverse = divergences(relative_to_cover(real, transfer))
    unit = inverse_amplitudes(transfer)
    title = f"{manifold}\nKL from the covering space {forward:.4g}, and in reverse {reverse:.4g}"
    draw = partial(draw_covariance, matrix.values, unit, fields, title)
    png = Sketch("covariance", title, draw).render().png
    if normalize:
        matrix.data *= unit
        matrix.data *= unit[:, None]
        matrix.attrs["units"] = "sqrt(C_l C_l')"

    with atomic_path(picture) as new_picture, atomic_path(path) as new_matrix:
        new_picture.write_bytes(png)
        if suffix == ".nc":
            _write_netcdf(matrix, new_matrix, {"kl_forward": forward, "kl_reverse": reverse})
        else:
            with new_matrix.open("wb") as file:
                np.save(file, matrix.values)
    return forward, reverse


def _require_room(paths: list[Path], nbytes: int, overwrite: bool) -> None:
    folder = paths[0].parent
    if not folder.is_dir():
        raise InputError(f"out: the folder {folder} does not exist")
    for path in paths:
        if path.is_dir() or (path.exists() and not overwrite):
            raise InputError(
                f"out: {path} exists already; choose another name, or replace a file with --overwrite"
            )
    require_disk("the matrix", folder, nbytes)


def _write_netcdf(matrix: xr.DataArray, path: Path, attributes: dict[str, Any]) -> None:
    # As in a shard of skies, a trailing dimension holds Re and Im, which any netCDF reader opens.
    parts = matrix.values[..., None].view(float)
    attributes |= {"format_version": FORMAT_VERSION, "topodask": importlib.metadata.version("topodask")}
    dataset = xr.Dataset(
        {"covariance": ((*matrix.dims, "complex"), parts, matrix.attrs)}, matrix.coords, attributes
    )
    try:
        dataset.to_netcdf(path, engine="netcdf4", encoding={"covariance": {"_FillValue": None}})
    except RuntimeError as error:  # how netCDF reports a full disk
        raise InputError(f"out: cannot write in {path.parent}: {error}") from error
