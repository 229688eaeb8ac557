import healpy as hp
import numpy as np
import pytest

from topodask.sphere import harmonics, rotation
from topodask.sphere.symmetry import turn_by
from topodask.sphere.turns import SIGN_FLIPS, turn_about_z


def random_alm(rng, shape, lmax):
    alm = rng.normal(size=(*shape, harmonics.alm_size(lmax), 2)).view(complex)[..., 0]
    alm[..., : lmax + 1].imag = 0
    return alm


def healpy_rotated(row, angles):
    row = row.astype(complex)
    hp.rotate_alm(row, *angles)
    return row


@pytest.mark.parametrize(("lmax", "count"), [(2, 3), (7, 131), (30, 5), (100, 2), (300, 1)])
def test_single_precision_equals_healpy(lmax, count):
    rng = np.random.default_rng(lmax)
    alm, angles = random_alm(rng, (count,), lmax).astype(np.complex64), rng.uniform(-7, 7, (count, 3))
    rotated = rotation.rotate_alm(alm, angles)
    assert rotated.dtype == np.complex64
    expected = [healpy_rotated(*pair) for pair in zip(alm, angles, strict=True)]
    np.testing.assert_allclose(rotated, expected, rtol=0, atol=1e-5)
    assert not rotated[:, : lmax + 1].imag.any()


@pytest.mark.parametrize("angles", [(0, 0, 0), (0.3, 0, 1), (0.3, np.pi, 1), (1, 2, 3)])
def test_double_precision_fields_and_rows(angles):
    alm = random_alm(np.random.default_rng(0), (3, 2), 9)
    expected = [[healpy_rotated(field, angles) for field in alm[row]] for row in (2, 2, 0)]
    np.testing.assert_allclose(rotation.rotate_alm(alm, angles, rows=[2, 2, 0]), expected, atol=1e-12)


def test_a_sky_of_nan_spoils_no_other():
    alm = random_alm(np.random.default_rng(0), (150,), 4).astype(np.complex64)
    alm[1] = np.nan
    assert np.isfinite(np.delete(rotation.rotate_alm(alm, (1, 2, 3)), 1, axis=0)).all()


def test_the_matrix_carries_the_pattern_with_it():
    rng = np.random.default_rng(1)
    real, angles, points = (
        rng.normal(size=(1, harmonics.real_size(6))),
        (0.4, 1.1, 2.5),
        rng.normal(size=(9, 3)),
    )
    moved = points @ rotation.euler_to_matrix(angles).T
    np.testing.assert_allclose(
        rotation.rotate_real(real, angles) @ harmonics.real_harmonics(moved, 6),
        real @ harmonics.real_harmonics(points, 6),
        atol=1e-12,
    )


def test_composition_and_the_poles():
    first = np.array([[0.3, 0.0, 0.2], [1.0, 2.0, 3.0], [0.5, np.pi, 0.1], [1.0, 2.0, 3.0]])
    second = np.array([[1.0, 0.0, 0.0], [-3.0, -2.0, -1.0], [2.0, 0.0, 0.0], [4.0, 0.5, 6.0]])
    product = rotation.euler_to_matrix(second) @ rotation.euler_to_matrix(first)
    for angles in (rotation.compose(first, second), rotation.matrix_to_euler(product)):
        np.testing.assert_allclose(rotation.euler_to_matrix(angles), product, atol=1e-12)


@pytest.mark.parametrize("degrees", [0, 90, 37])
@pytest.mark.parametrize("flip", SIGN_FLIPS)
def test_a_map_that_keeps_the_z_axis_moves_each_point_as_it_says(flip, degrees):
    rng, turn = np.random.default_rng(0), turn_about_z(degrees) @ flip
    sky, points = rng.normal(size=harmonics.real_size(5)), rng.normal(size=(9, 3))
    before, after = (harmonics.real_harmonics(each, 5) for each in (points, points @ turn.T))
    np.testing.assert_allclose(turn_by(sky[None, None], turn)[0, 0] @ after, sky @ before, atol=1e-12)
