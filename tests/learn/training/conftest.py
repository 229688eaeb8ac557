import dask.array as da
import numpy as np
import pytest

from topodask.skies import schema
from topodask.sphere.harmonics import from_real, real_lm


@pytest.fixture(scope="session")
def toy_skies():
    """Make lazy skies that need no CAMB: class k has the coefficients of m ≡ k (mod classes) amplified."""

    def make(n=150, *, classes=3, lmax=6, seed=0, fields="T", contrast=3.0, chunk=64):
        _, m = real_lm(lmax)
        parts = []
        for index in range(classes):
            real = np.random.default_rng([seed, index]).standard_normal((n, len(fields), len(m)), np.float32)
            real[:, -1] *= np.where(m % classes == index, contrast, 1).astype(np.float32)
            alm = from_real(real if fields == "TE" else real[:, 0])
            recipe = {"seed": seed, "lmax": lmax, "fields": fields, "contrast": contrast}
            lazy = da.from_array(alm, chunks=(chunk, *alm.shape[1:]))
            parts.append(schema.class_dataset(lazy, f"class {index}", recipe))
        return schema.join(parts)

    return make
