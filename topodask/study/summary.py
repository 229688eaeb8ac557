"""What the report shows of one class: moments of its skies, an example, and its manifold's covariance."""

import contextlib
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from numpy.typing import NDArray

from ..aliases import Arrays
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError
from ..files import atomic_path
from ..geometry.manifolds import Manifold
from ..inference.information import kl_divergence
from ..skies import schema
from ..sphere import harmonics
from ..sphere.spectra import measured_spectra
from ..theory.interface import covariance

MAX_SKIES = 10_000  # as many as the paper's figures average over
PICTURE_LMAX = 10
KL_LMAX = 30


def summarize(
    skies: xr.Dataset, manifolds: list[Manifold], cosmology: Cosmology, path: Path
) -> dict[str, Any]:
    """Write the temperature summary of one class's skies to `path` and return its scalars."""
    lmax = schema.lmax_of(skies)
    theory = dask.delayed(_theory, name="describe-manifold", pure=True)(
        manifolds, cosmology, lmax, schema.fields_of(skies)
    )
    measured, (arrays, kl) = dask.compute(moments(skies), theory)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays, **measured)
    record = next(iter(schema.provenance(skies).values()))[0]
    return {"method": record["method"], "kl": kl, "kl_lmax": min(lmax, KL_LMAX)}


def moments(skies: xr.Dataset) -> Delayed:
    """Those of one class's temperature, and its first sky."""
    alm = schema.lazy_alm(skies.isel(field=0, missing_dims="ignore"))
    sums = [dask.delayed(_sums, name="sum-moments", pure=True)(block) for block in alm.to_delayed().ravel()]
    return dask.delayed(_moments, name="add-moments", pure=True)(sums, alm[0], len(alm))


def _moments(blocks: list[Arrays], example: NDArray[np.complex64], count: int) -> Arrays:
    mean = {name: np.sum([block[name] for block in blocks], axis=0) / count for name in blocks[0]}
    return {
        "count": np.array(count),
        "example": example.astype(complex),
        "alm_mean": mean["alm"].view(complex),
        "alm_std": np.sqrt(np.maximum(mean["alm2"] - mean["alm"] ** 2, 0)).view(complex),
        "cl_mean": mean["cl"],
        "cl_std": np.sqrt(np.maximum(mean["cl2"] - mean["cl"] ** 2, 0)),
    }


def _sums(alm: NDArray[np.complex64]) -> Arrays:
    """Sums over a block of skies of Re and Im, of C_ℓ, and of their squares."""
    parts = np.ascontiguousarray(alm).view(np.float32)
    cl = measured_spectra(alm)[:, 0, 0]
    return {
        "alm": parts.sum(0, np.float64),
        "alm2": (parts**2).sum(0, np.float64),
        "cl": cl.sum(0),
        "cl2": (cl**2).sum(0),
    }


def _theory(
    manifolds: list[Manifold], cosmology: Cosmology, lmax: int, fields: str
) -> tuple[Arrays, list[float] | None]:
    """The picture of the first manifold's covariance, and the two KL divergences of a single manifold."""
    cl = transfer_functions(cosmology, lmax, fields).spectra()[0, 0]
    shown = min(lmax, PICTURE_LMAX)
    scale = np.sqrt(cl[harmonics.real_lm(shown)[0]])
    picture, kl = np.full((len(scale), len(scale)), np.nan), None
    # The mode sum reaches manifolds whose exact covariance is refused; their skies are still worth a report.
    with contextlib.suppress(InputError):
        picture = abs(covariance(manifolds[0], lmax=shown, cosmology=cosmology).values) / np.outer(
            scale, scale
        )
        if len(manifolds) == 1:
            both = kl_divergence(manifolds[0], lmax=min(lmax, KL_LMAX), cosmology=cosmology, fields=fields)
            kl = [float(value) for value in both]
    return {"cl_cover": cl, "covariance": picture.astype(np.float32)}, kl
