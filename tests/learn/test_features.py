import healpy as hp
import numpy as np
import pytest

from topodask.learn.classifier import Design
from topodask.learn.features import CoefficientFeatures, squared_norm
from topodask.sphere.harmonics import from_real, real_size

LMAX = 7
SKY = from_real(np.random.default_rng(0).standard_normal((2, real_size(LMAX))))


def test_the_norm_is_the_power_of_the_sky_and_survives_rotation():
    power = (2 * np.arange(LMAX + 1) + 1) @ hp.alm2cl(SKY[0])
    turned = SKY[0].copy()
    hp.rotate_alm(turned, 0.3, 1.1, 2.5)
    np.testing.assert_allclose(squared_norm(np.stack([SKY[0], turned])), power)


@pytest.mark.parametrize("ordering", ["lm", "ml"])
def test_columns_are_real_parts_then_imaginary_parts_then_norms(ordering):
    pairs = [(ell, m) for ell in range(2, LMAX + 1) for m in range(ell + 1)]
    pairs.sort(key=lambda pair: pair if ordering == "lm" else pair[::-1])
    t, e = SKY[:, [hp.Alm.getidx(LMAX, ell, m) for ell, m in pairs]]
    features = CoefficientFeatures(Design(2, LMAX, "TE", 0, {"ordering": ordering, "norm": True}))
    (row,) = features(SKY[None])
    np.testing.assert_allclose(row, np.r_[t.real, t.imag, e.real, e.imag, squared_norm(SKY)], rtol=1e-6)
    assert (len(row), row.dtype) == (features.count, np.float32)
