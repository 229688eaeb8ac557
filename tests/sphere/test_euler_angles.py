import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from topodask.sphere import rotation


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("theta", [0, 1e-9, 1e-6, 1, np.pi - 1e-6, np.pi, -2])
def test_the_angles_of_a_matrix_are_scipys(theta):
    angles = np.random.default_rng(0).uniform(-7, 7, (50, 3))
    angles[:, 1] = theta
    turns = Rotation.from_euler("zyz", angles)
    found = rotation.matrix_to_euler(turns.as_matrix())
    assert ((found >= 0) & (found <= 2 * np.pi)).all()
    np.testing.assert_allclose(np.exp(1j * found), np.exp(1j * turns.as_euler("zyz")), atol=1e-8)


@pytest.mark.filterwarnings("error")
def test_turns_about_z_add_up_without_a_warning():
    np.testing.assert_allclose(rotation.compose((0.3, 0, 0.1), (0.5, 0, 0)), (0.9, 0, 0), atol=1e-15)
