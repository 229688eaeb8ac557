"""Every use of a part of xarray that has no public equivalent.

pyproject.toml caps its version, and tests/test_internals.py says which of these has changed.
"""

import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from .aliases import Array

NETCDF_LOCK = NETCDF4_PYTHON_LOCK
"""The netCDF and HDF5 libraries are not thread-safe. Sharing xarray's lock covers a user's own files too."""


def uncopied_variable(dimension: str, values: Array) -> xr.Variable:
    """A variable that keeps `values` as they are. Without `fastpath`, xarray copies a text for each entry."""
    return xr.Variable(dimension, values, fastpath=True)
