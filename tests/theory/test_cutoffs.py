import numpy as np
import pytest

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.theory.convergence import mode_sum_divergence
from topodask.theory.cutoffs import SmoothCutoff, bare_cutoff

COSMOLOGY = td.Cosmology()


@pytest.mark.parametrize(
    ("space", "lmax", "fields"),
    [
        *((td.manifold("E1", L=size), 30, "T") for size in (0.05, 0.1, 0.5, 1, 1.3, 3)),
        (td.manifold("E1", L=0.02), 2, "TE"),
        (td.manifold("E1", L=0.5), 16, "TE"),
        (td.manifold("E1", L=0.5, Lz=0.1, beta=70), 8, "T"),
        (td.manifold("E5", L=0.3, observer=(0.05, 0.1, 0)), 8, "TE"),
    ],
    ids=str,
)
def test_the_default_cutoff_has_converged(space, lmax, fields):
    assert mode_sum_divergence(space, COSMOLOGY, lmax, fields) < 0.05


def test_the_default_cutoff_follows_a_tabulated_spectrum():
    k = np.geomspace(1e-5, 0.3, 200)
    blue = td.Cosmology(primordial=np.column_stack([k, 2e-9 * (1 + (k / 0.02) ** 2)]))
    assert mode_sum_divergence(td.manifold("E1", L=0.3), blue, 8) < 0.05


def test_the_divergence_sees_a_cutoff_that_is_too_low():
    paper = bare_cutoff(transfer_functions(COSMOLOGY, 20), 0.99).kmax
    assert (
        mode_sum_divergence(td.manifold("E1", L=0.05), COSMOLOGY, 20, cutoff=SmoothCutoff(paper / 2, paper))
        > 10
    )


def test_the_papers_cutoff_keeps_its_fraction_of_each_multipole():
    transfer = transfer_functions(COSMOLOGY, 30)
    kept = transfer.spectra(bare_cutoff(transfer, 0.99).weight)[0, 0, 2:] / transfer.spectra()[0, 0, 2:]
    assert (kept >= 0.99).all()
    assert (kept < 0.9905).all()
