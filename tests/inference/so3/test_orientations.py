import ducc0
import numpy as np
import pytest

import topodask as td
from topodask.inference.likelihood import SkyLikelihood
from topodask.inference.so3.biposh import coupling
from topodask.inference.so3.orientations import Template, bipolar_coefficients
from topodask.inference.so3.wigner import EulerGrid
from topodask.sphere import harmonics
from topodask.sphere.blocks import BlockMatrix, QuadraticForm
from topodask.sphere.symmetry import AxialSymmetry, turn_by, unturn


def test_bipolar_coefficients_against_ducc():
    real = np.random.default_rng(0).standard_normal((1, 1, harmonics.real_size(30)))
    alm, transform = harmonics.complex_basis(30) @ real[0, 0], coupling(30, 0)
    found = transform.of_skies(real)
    for ell, other, degree, order in [
        (2, 2, 0, 0),
        (3, 7, 5, 2),
        (30, 30, 60, 1),
        (12, 30, 19, 19),
        (28, 30, 41, 7),
    ]:
        expected = 0
        for m in range(max(-ell, order - other), ell + 1):
            first, symbols = ducc0.misc.wigner3j_int(ell, other, m, order - m)
            product = alm[harmonics.real_index(ell, m)] * alm[harmonics.real_index(other, order - m)]
            expected += (
                (-1) ** (ell - other + order) * np.sqrt(2 * degree + 1) * symbols[degree - first] * product
            )
        row = transform.pairs[degree].tolist().index([ell, other])
        assert complex(*found[degree][row, order, :, 0]) == pytest.approx(
            expected * 1j ** (degree % 2), abs=1e-5
        )


@pytest.mark.parametrize(
    ("space", "symmetry", "chiral"),
    [
        (td.manifold("E1", L=0.7), (4, 0), False),
        (td.manifold("E1", L=0.7, alpha=70, beta=65, gamma=10), (1, None), False),
        (td.manifold("E4", L=0.7), (6, 0), True),
        (td.manifold("E16", L=0.7), (0, 0), False),
        (td.manifold("E3", L=0.7, observer=(0.1, 0.23, 0)), (1, None), True),
    ],
    ids=str,
)
def test_symmetry_is_found_from_the_form(space, symmetry, chiral):
    template = Template(SkyLikelihood(td.Cosmology(), 6, "T").form(space), 6)
    assert (template.symmetry, template.chiral) == (symmetry, chiral)


@pytest.mark.parametrize("symmetry", [(4, 0), (3, 0), (3, 1), (1, 0), (1, 1), (1, None), (2, None)])
def test_the_grid_and_its_margins_hold_the_form_at_their_angles(symmetry):
    order, axis = symmetry
    turns = AxialSymmetry(order, [np.eye(3)] + [np.diag(2.0 * np.eye(3)[axis or 0] - 1)] * (axis is not None))
    rng, size = np.random.default_rng(0), harmonics.real_size(5)
    vectors = rng.standard_normal((3, 1, size))
    vectors = np.concatenate([turn_by(vectors, turn) for turn in turns.turns])[:, 0]
    form = QuadraticForm(BlockMatrix(size, [np.arange(size)], [vectors.T @ vectors / vectors.size]), 0.0)
    template, sky = Template(form, 5, mirror_images=False), rng.standard_normal((1, 1, size))
    assert template.symmetry == symmetry

    grid = EulerGrid(10, order, axis)
    (values,) = template.scans(bipolar_coefficients(sky, 5, template.bipolar), grid)
    points = np.column_stack(
        [np.arange(len(values)), *(rng.integers(n, size=len(values)) for n in values.shape[1:])]
    )
    expected = form(unturn(np.repeat(sky, len(points), axis=0), grid.angles(points))[:, 0])
    np.testing.assert_allclose(values[*points.T], expected, atol=1e-4)
