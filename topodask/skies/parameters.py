"""`parameters`: each sky's manifold, as numbers."""

import pandas as pd
import xarray as xr

from ..geometry.catalogue import ANGLES, RATIOS
from . import schema
from .origins import Origin, origins_of

_UNITS = dict.fromkeys(ANGLES, "degrees") | dict.fromkeys([*RATIOS, "mirrored"], "1") | {"volume": "L_LSS³"}


def parameters(skies: xr.Dataset) -> xr.Dataset:
    """The parameters of each sky's manifold. No sky is computed.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK.

    Returns
    -------
    xarray.Dataset
        Over `sample`: the arguments of `manifold`; `L`, where one length sets all; `observer_x`,
        `observer_y` and `observer_z`; `mirrored`, as 0 or 1; `nearest_clone` and `volume`. Lengths are in
        L_LSS and angles in degrees. A value is NaN if that sky's manifold lacks it, or is unknown.

    Examples
    --------
    >>> cubes = [td.manifold("E1", L=0.5), td.manifold("E1", L=0.8)]
    >>> td.parameters(td.simulate({"cubes": cubes}, n=3, lmax=4, seed=1)).L.values.tolist()
    [0.5, 0.8, 0.5]
    """
    skies = schema.validate(skies)
    origins, codes = origins_of(skies)
    table = pd.DataFrame(list(map(_numbers, origins)), dtype=float)
    variables = {
        name: ("sample", column.to_numpy()[codes], {"units": _UNITS.get(name, "L_LSS")})
        for name, column in table.items()
    }
    return xr.Dataset(variables, schema.sample_coordinates(skies))


def _numbers(origin: Origin) -> dict[str, float]:
    if (space := origin.manifold) is None or space.is_cover:
        return {}
    unit = origin.cosmology.lss_diameter if space.unit == "Mpc" else 1
    numbers = {} if space.size is None else {"L": space.size}
    numbers |= dict(space.parameters) | {
        f"observer_{axis}": x for axis, x in zip("xyz", space.observer, strict=True)
    }
    numbers |= {
        "mirrored": space.mirrored,
        "nearest_clone": space.nearest_clone,
        "volume": space.volume / unit**3,
    }
    return {name: value if name in _UNITS else value / unit for name, value in numbers.items()}
