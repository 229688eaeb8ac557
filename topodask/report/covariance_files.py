"""One manifold's covariance as files: the matrix, and its picture."""

import importlib.metadata
import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..aliases import Array
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError, one_of
from ..files import atomic_path
from ..geometry.manifolds import Manifold
from ..resources import require_disk
from ..skies.schema import FORMAT_VERSION
from ..sphere.harmonics import LMIN, real_index, real_size
from ..theory import interface
from ..theory.covariance import inverse_amplitudes
from ..theory.divergence import divergences, relative_to_cover

_PIXELS = 500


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
    png = _picture(_magnitudes(matrix.values, unit), lmax, fields, title)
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


def _magnitudes(matrix: Array, unit: Array) -> Array:
    """|C| / √(C_ℓ C_ℓ′), shrunk by keeping the largest of each square, so that thin lines survive."""
    starts = np.arange(0, len(matrix), step := math.ceil(len(matrix) / _PIXELS))
    rows = [(abs(matrix[at : at + step]) * unit[at : at + step, None]).max(axis=0) * unit for at in starts]
    return np.maximum.reduceat(rows, starts, axis=1)


def _picture(magnitudes: Array, lmax: int, fields: str, title: str) -> bytes:
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    from .canvas import Sketch, label, panels

    # The rows of one ℓ grow in number with ℓ, so evenly spaced ticks follow a square root.
    ell = np.unique(np.sqrt(np.linspace(LMIN**2, lmax**2, 8 // len(fields) + 1)).round().astype(int))
    ell = ell[:-1] if len(fields) > 1 and lmax > 8 else ell  # it would crowd the next field's first
    ticks = [
        number * real_size(lmax) + real_index(each, -each) for number in range(len(fields)) for each in ell
    ]
    names = [f"{field} {each}" if len(fields) > 1 else str(each) for field in fields for each in ell]
    size = len(fields) * real_size(lmax)

    def draw() -> Figure:
        figure, (axes,) = panels(1, width=6, height=6.2)
        image = axes.imshow(
            np.maximum(magnitudes, 1e-9), norm=LogNorm(1e-4, 1), cmap="magma_r", extent=(0, size, size, 0)
        )
        axes.set(title="\n".join(label(line, 75) for line in title.splitlines()), xlabel="ℓ′", ylabel="ℓ")
        axes.set_xticks(ticks, names)
        axes.set_yticks(ticks, names)
        axes.spines[:].set_visible(True)
        figure.colorbar(image, shrink=0.7, label="|C| / √(Cℓ Cℓ′)", extend="both", format="%g")
        return figure

    return Sketch("covariance", title, draw).render().png
