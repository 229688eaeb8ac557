import ducc0
import numpy as np
import pytest

import topodask as td
from topodask.physics import harmonics, wigner
from topodask.physics.biposh import coupling
from topodask.physics.likelihood import likelihood_ratio
from topodask.physics.orientations import Template, average_over_orientations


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
        (td.manifold("E1", L=0.7), (4, True), False),
        (td.manifold("E1", L=0.7, alpha=70, beta=65, gamma=10), (1, False), False),
        (td.manifold("E4", L=0.7), (6, True), True),
        (td.manifold("E16", L=0.7), (0, True), False),
        (td.manifold("E3", L=0.7, observer=(0.1, 0.23, 0)), (1, False), True),
    ],
    ids=str,
)
def test_symmetry_is_found_from_the_form(space, symmetry, chiral):
    template = Template(likelihood_ratio(space, td.Cosmology(), 6), 6)
    assert (template.symmetry, template.chiral) == (symmetry, chiral)


@pytest.mark.parametrize("size", [0.8, 1.01, 1.05])
def test_refinement_against_a_grid_that_needs_none(size, monkeypatch):
    torus = td.manifold("E1", L=size)
    skies = td.simulate({"torus": torus, "cover": td.manifold("E18")}, n=1, lmax=30, seed=3)
    real, template = (
        harmonics.to_real(skies.alm.values),
        Template(likelihood_ratio(torus, td.Cosmology(), 30), 30),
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
    monkeypatch.setattr("topodask.physics.orientations.euler_grid", wigner.EulerGrid)
    monkeypatch.setattr("topodask.physics.orientations.log_mean_exp", plain_sum)
    gap = abs(found.log_mean - average_over_orientations(real, [template]).log_mean)
    assert (gap <= found.error).all()
    assert found.error.max() < 0.1
