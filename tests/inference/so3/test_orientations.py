import copy

import ducc0
import numpy as np
import pytest

import topodask as td
from topodask.inference.likelihood import SkyLikelihood
from topodask.inference.so3 import orientations, wigner
from topodask.inference.so3.biposh import coupling
from topodask.inference.so3.orientations import Template, average_over_orientations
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
def test_the_grid_and_its_margins_hold_the_form_at_their_angles(symmetry, monkeypatch):
    order, axis = symmetry
    turns = AxialSymmetry(order, [np.eye(3)] + [np.diag(2.0 * np.eye(3)[axis or 0] - 1)] * (axis is not None))
    rng, size = np.random.default_rng(0), harmonics.real_size(5)
    vectors = rng.standard_normal((3, 1, size))
    vectors = np.concatenate([turn_by(vectors, turn) for turn in turns.turns])[:, 0]
    form = QuadraticForm(BlockMatrix(size, [np.arange(size)], [vectors.T @ vectors / vectors.size]), 0.0)
    template, sky, grids = Template(form, 5), rng.standard_normal((1, size)), []
    assert template.symmetry == symmetry

    monkeypatch.setattr(orientations, "_OFF_THE_POLE", np.zeros(3))
    monkeypatch.setattr(
        orientations, "log_mean_exp", lambda *both: grids.append(copy.deepcopy(both)) or [0] * 6
    )
    average_over_orientations(sky, [template])
    values, grid = grids[0]
    points = np.column_stack(
        [np.arange(len(values)), *(rng.integers(n, size=len(values)) for n in values.shape[1:])]
    )
    angles = ((points + np.array([0.5 - wigner.MARGIN, 0, 0])) * grid.steps)[:, [1, 0, 2]]
    expected = form(unturn(np.repeat(sky[None], len(angles), axis=0), angles)[:, 0])
    np.testing.assert_allclose(values[*points.T], expected, atol=1e-4)


@pytest.mark.parametrize("size", [0.8, 1.01, 1.05])
def test_refinement_against_a_grid_that_needs_none(size, monkeypatch):
    torus = td.manifold("E1", L=size)
    skies = td.simulate({"torus": torus, "cover": td.manifold("E18")}, n=1, lmax=30, seed=3)
    real, template = (
        harmonics.to_real(skies.alm.values),
        Template(SkyLikelihood(td.Cosmology(), 30, "T").form(torus), 30),
    )
    found = average_over_orientations(real, [template])

    def plain_sum(values, grid):
        values = values[wigner.MARGIN : -wigner.MARGIN]
        sines = np.sin((np.arange(len(values)) + 0.5) * grid.steps[0])
        ring, psi, phi = np.unravel_index(values.argmax(), values.shape)
        means = np.exp(np.maximum(values - values.max(), -50)).mean(axis=(1, 2), dtype=float)
        place = np.array([psi, ring + 0.5, phi]) * grid.steps[[1, 0, 2]]
        return values.max() + np.log(means @ sines / sines.sum()), 0, values.max(), *place

    monkeypatch.setattr(wigner, "POINTS_PER_WAVE", 11)
    monkeypatch.setattr("topodask.inference.so3.orientations.euler_grid", wigner.EulerGrid)
    monkeypatch.setattr("topodask.inference.so3.orientations.log_mean_exp", plain_sum)
    gap = abs(found.log_mean - average_over_orientations(real, [template]).log_mean)
    assert (gap <= found.error).all()
    assert found.error.max() < 0.1
