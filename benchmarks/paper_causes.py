"""Whether a detail of the paper's Cholesky skies accounts for its Figure 9: L = 1.01 against the cover.

python benchmarks/paper_causes.py [SKIES_A_CLASS] [VARIANT ...]

The paper draws a = L z with L L† the covariance of all (ℓ, m), and does not say how z meets the reality
condition. Each variant is one way to do that, or its 99% cutoff. The covering space is exact throughout.
"""

import sys

import numpy as np

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.sphere.harmonics import from_real, healpy_lm, real_lm, real_size
from topodask.theory.covariance import lattice_sum, real_covariance
from topodask.theory.cutoffs import bare_cutoff

LMAX, TORUS, COSMOLOGY = 30, td.manifold("E1", L=1.01), td.Cosmology()
M_IS_ZERO = healpy_lm(LMAX)[1] == 0


def draw(covariance, n, seed):
    normals = np.random.default_rng(seed).standard_normal((n, len(covariance)))
    return from_real(normals @ np.linalg.cholesky(covariance).T)


def exact(n, seed=1):
    return draw(real_covariance(TORUS, COSMOLOGY, LMAX).dense(), n, seed)


def without_reality(n):
    """z is complex and free, and m ≥ 0 is kept. ⟨a a†⟩ is right, ⟨a aᵀ⟩ vanishes, and a_ℓ0 is complex."""
    return (exact(n) + 1j * exact(n, seed=2)) / np.sqrt(2)


def m0_halved(n):
    """The same, with the imaginary part of a_ℓ0 dropped, as HEALPix does. That loses half its variance."""
    alm = without_reality(n)
    return np.where(M_IS_ZERO, alm.real, alm)


def m0_restored(n):
    """The same, with that variance put back."""
    return m0_halved(n) * np.where(M_IS_ZERO, np.sqrt(2), 1)


def cutoff(n):
    """Each ℓ keeps the modes that hold 99% of its power, so two share those below the lower cut."""
    transfer, ell = transfer_functions(COSMOLOGY, LMAX), real_lm(LMAX)[0]
    cuts = np.array(bare_cutoff(transfer, 0.99).by_ell)[ell]
    lower, covariance = np.minimum.outer(cuts, cuts), np.zeros((real_size(LMAX),) * 2)
    for cut in np.unique(cuts):
        below = lattice_sum(TORUS.group(COSMOLOGY), transfer, lambda k, cut=cut: 1.0 * (k <= cut), cut)
        covariance[lower == cut] = below.dense()[lower == cut]
    return draw(covariance, n, 1)


def as_skies(first, second):
    return td.as_skies(
        np.concatenate([first, second]), ["first"] * len(first) + ["second"] * len(second), unit="uK"
    )


if __name__ == "__main__":
    variants = {each.__name__: each for each in (exact, m0_restored, m0_halved, cutoff)}
    n, names = int(sys.argv[1]) if sys.argv[1:] else 15_000, sys.argv[2:] or variants
    cover = td.simulate({"cover": td.manifold("E18")}, n=n, lmax=LMAX, seed=1).alm.values
    for name in names:
        skies = as_skies(variants[name](n), cover)
        print(f"{name}: {td.train(skies, 'forest', seed=1).scores}", flush=True)
        if name == "m0_halved":
            print(f"  rotated: {td.train(td.rotate(skies, seed=1), 'forest', seed=1).scores}", flush=True)
