"""The names of the types that the whole package uses. Shapes stand in the docstrings."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]

Arrays = dict[str, Array]
Record = dict[str, Any]
"""Plain values by name, such as JSON holds."""
PathLike = str | os.PathLike[str]
