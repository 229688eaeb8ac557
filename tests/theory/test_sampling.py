import numpy as np
import pytest

import topodask as td
from topodask.theory import sampling
from topodask.theory.covariance import real_covariance
from topodask.theory.sampling import covariance_factor, draw_isotropic, square_root

COSMOLOGY = td.Cosmology()


def with_eigenvalues(values):
    vectors, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values), len(values))))
    return vectors * values @ vectors.T, vectors


@pytest.mark.parametrize("smallest", [0.5, 1e-6, 1e-12, 0])
def test_the_root_adds_nothing_and_ignores_rounding(smallest):
    values = np.repeat([smallest, 1, 2], 10)  # repeated eigenvalues leave the eigenvectors arbitrary
    matrix, vectors = with_eigenvalues(values)
    root = square_root(matrix)
    np.testing.assert_allclose(root @ root.T, matrix, atol=1e-13)
    np.testing.assert_allclose(((vectors.T @ root) ** 2).sum(axis=1), values, atol=1e-14)

    rounding = np.random.default_rng(1).normal(size=matrix.shape) * 1e-15
    np.testing.assert_allclose(square_root(matrix + rounding + rounding.T), root, atol=1e-6)


def test_a_matrix_that_is_no_covariance_is_refused():
    with pytest.raises(td.TopodaskError, match="negative eigenvalue"):
        square_root(with_eigenvalues([-0.1, 1, 1])[0])


@pytest.mark.parametrize(("size", "fields"), [(0.01, "T"), (0.05, "TE"), (1.01, "T")])
def test_the_factor_gives_back_the_covariance(size, fields):
    torus = td.manifold("E1", L=size)
    exact = real_covariance(torus, COSMOLOGY, 12, fields).dense()
    found = np.zeros_like(exact)
    for rows, root in covariance_factor(torus, COSMOLOGY, 12, fields):
        found[np.ix_(rows, rows)] = root.astype(float) @ root.T
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert (abs(found - exact) <= 1e-6 * scale + 1e-14).all()


def test_the_factor_is_read_from_the_cache(monkeypatch):
    arguments = td.manifold("E1", L=0.9), COSMOLOGY, 4
    first = covariance_factor(*arguments)
    monkeypatch.setattr(sampling, "real_covariance", None)
    for (_, stored), (_, root) in zip(covariance_factor(*arguments), first, strict=True):
        np.testing.assert_array_equal(stored, root)


def test_isotropic_skies_have_their_spectra():
    spectra = np.zeros((2, 2, 4))
    spectra[..., 2], spectra[..., 3] = [[900, 3], [3, 0.04]], [[4, -2], [-2, 1]]  # the second is singular
    skies = draw_isotropic(spectra, 3, range(40_000))
    expected = np.block([[np.diag(np.repeat(pair[2:], [5, 7])) for pair in row] for row in spectra])
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert abs((np.cov(skies) - expected) / scale).max() < 0.03
