import numpy as np
import pytest

from topodask.learn.training.kinds import KINDS, check_options, load
from topodask.sphere.harmonics import from_real, real_size


@pytest.fixture(scope="session")
def new_network():
    """An untrained network of four classes, whitened by C_ℓ = 1/(ℓ + 1) for T and a ninth of it for E."""
    pytest.importorskip("keras")

    def make(kind, stored_lmax=100, fields="T", **options):
        design = check_options(kind, **options).design(4, stored_lmax, fields)
        spectra = np.outer([1, 1 / 9][: len(fields)], 1 / np.arange(1, design.lmax + 2))
        return load(KINDS[kind].classifier).untrained(design, spectra)

    return make


@pytest.fixture(scope="session")
def random_alm():
    def make(n, lmax, fields="T"):
        return from_real(
            np.random.default_rng(0).standard_normal((n, len(fields), real_size(lmax)), np.float32)
        )

    return make
