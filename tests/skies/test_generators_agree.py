"""Both generators against the analytic covariance, and against each other (Appendix B)."""

import functools

import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestClassifier

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.skies.recipes import make_recipe
from topodask.sphere.harmonics import real_lm, to_real
from topodask.theory.covariance import lattice_sum, real_covariance

COSMOLOGY, LMAX, COUNT = td.Cosmology(), 6, 4000
TORI = [td.manifold("E1", L=size) for size in (0.05, 0.1, 0.5)]
# By Pinsker's inequality, no test of one sky beats this when the two generators are within KL = 0.05.
BEST_ACCURACY = 0.5 + np.sqrt(0.05 / 2) / 2


@functools.cache
def skies_of(space, method, fields="T", power_fraction=None):
    options = {"method": method, "fields": fields, "power_fraction": power_fraction}
    skies = td.simulate({"it": space}, n=COUNT, lmax=LMAX, seed=5, **options)
    return to_real(skies.alm.values).reshape(COUNT, -1).astype(float)


def whitened(skies, covariance):
    return np.linalg.solve(np.linalg.cholesky(covariance), skies.T).T


def scatter(white):
    """How many standard deviations the sample covariance's distance from the identity exceeds chance by."""
    count, size = white.shape
    chi_squared = count / 2 * ((white.T @ white / count - np.eye(size)) ** 2).sum()
    return (chi_squared - size * (size + 1) / 2) / np.sqrt(size * (size + 1))


@pytest.mark.parametrize("method", ["cholesky", "modes"])
@pytest.mark.parametrize(
    ("space", "fields"),
    [
        *((torus, "T") for torus in TORI),
        (td.manifold("E18"), "TE"),
        (td.manifold("E1", L=0.5, alpha=70, beta=60), "TE"),
        (td.manifold("E3", L=0.3, observer=(0.1, 0.05, 0)), "TE"),
        (td.manifold("E7", L=0.3, LAy=0.1, L2x=0.1, observer=(0, 0.1, 0)), "T"),
    ],
    ids=str,
)
def test_the_sample_covariance_is_the_analytic_one(space, fields, method):
    white = whitened(skies_of(space, method, fields), real_covariance(space, COSMOLOGY, LMAX, fields).dense())
    assert scatter(white) < 4
    assert (white**2).mean() == pytest.approx(1, abs=4 * np.sqrt(2 / white.size))
    assert abs(white.mean(axis=0)).max() < 4.5 / np.sqrt(COUNT)
    assert stats.kstest(white[:1000].ravel(), "norm").pvalue > 1e-4


def test_that_comparison_sees_the_papers_cutoff_and_a_wrong_size():
    exact = real_covariance(TORI[0], COSMOLOGY, LMAX).dense()
    assert scatter(whitened(skies_of(TORI[0], "modes", power_fraction=0.99), exact)) > 100
    nearly = real_covariance(td.manifold("E1", L=0.51), COSMOLOGY, LMAX).dense()
    assert scatter(whitened(skies_of(TORI[2], "cholesky"), nearly)) > 10


@pytest.mark.parametrize("torus", TORI, ids=str)
def test_a_forest_cannot_tell_the_generators_apart(torus):
    skies = np.vstack([skies_of(torus, "cholesky"), skies_of(torus, "modes")])
    features, truth = np.column_stack([skies, (skies**2).sum(axis=1)]), np.repeat([0, 1], COUNT)
    forest = RandomForestClassifier(30, min_samples_leaf=10, random_state=0).fit(features[::2], truth[::2])
    assert forest.score(features[1::2], truth[1::2]) < 0.5 + 3.5 * np.sqrt(0.25 / COUNT)


@pytest.mark.parametrize("torus", TORI, ids=str)
def test_the_likelihood_ratio_cannot_tell_them_apart(torus):
    mode_sum = make_recipe(torus, lmax=LMAX, method="modes").mode_sums[torus]
    transfer, cutoff = transfer_functions(COSMOLOGY, LMAX), mode_sum.cutoff
    summed = lattice_sum(mode_sum.group, transfer, cutoff.weight, cutoff.kmax).dense()
    summed += np.diag(cutoff.tail_spectra(transfer)[0, 0, real_lm(LMAX)[0]])
    exact = real_covariance(torus, COSMOLOGY, LMAX).dense()

    def log_ratio(skies):
        return stats.multivariate_normal(cov=summed).logpdf(skies) - stats.multivariate_normal(
            cov=exact
        ).logpdf(skies)

    from_modes, from_cholesky = log_ratio(skies_of(torus, "modes")), log_ratio(skies_of(torus, "cholesky"))
    assert from_modes.mean() < 0.05
    assert ((from_modes > 0).mean() + (from_cholesky <= 0).mean()) / 2 < BEST_ACCURACY
