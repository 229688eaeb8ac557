"""The evidence for the mode sum's default cutoff: its KL divergence from the exact covariance.

    python benchmarks/cutoff.py [LMAX ...]

Past lmax = 100 there is no exact covariance to compare with, so `--estimate` gives the leading term instead.
"""

import argparse

import numpy as np
from scipy.special import gammaln

import topodask as td
from topodask.cosmology.transfer import quadrature, transfer_functions
from topodask.skies.recipes import make_recipe
from topodask.sphere.bessel import spherical_bessel
from topodask.theory.convergence import mode_sum_divergence

CUBES = [td.manifold("E1", L=size) for size in (0.02, 0.05, 0.1, 0.2, 1 / 3, 0.5, 0.707, 1, 1.05, 1.2, 3)]
OTHERS = [
    td.manifold("E1", L=0.5, Lz=0.1),
    td.manifold("E1", L=0.3, alpha=70, beta=60, gamma=20),
    *(td.manifold(f"E{number}", L=0.3, observer=(0.05, 0.1, 0)) for number in range(2, 11)),
]


def three_j_squared(a, b, c):
    """The square of the Wigner symbol (a b c; 0 0 0)."""
    half = (a + b + c) / 2
    legs = np.maximum([half - a, half - b, half - c], 0)
    log = gammaln(2 * legs + 1).sum(axis=0) - gammaln(2 * half + 2)
    log += 2 * (gammaln(half + 1) - gammaln(legs + 1).sum(axis=0))
    return np.exp(log, where=(half % 1 == 0) & (c >= abs(a - b)) & (c <= a + b), out=np.zeros_like(log))


def leading_term(mode_sum):
    """¼‖ΔC‖² of a torus's temperature, in units of C_ℓ, with each pair of opposite clones taken alone.

    ΔC is the correlation between clones that the isotropic tail lacks. The pairs (ℓ, ℓ′) are a random sample.
    """
    lmax, cosmology = mode_sum.lmax, mode_sum.cosmology
    transfer = transfer_functions(cosmology, lmax)
    k, dk = quadrature(transfer.kmax, 2.3 * cosmology.horizon_diameter)
    ell, orders = np.arange(2, lmax + 1), np.arange(0, 2 * lmax + 1, 2)
    delta = transfer.at(k)[0, 2:] / np.sqrt(transfer.spectra()[0, 0, 2:, None])
    a, b = np.random.default_rng(0).choice(ell, (2, 1000), p=(2 * ell + 1) / (2 * ell + 1).sum())
    tail = 4 * np.pi * delta[a - 2] * delta[b - 2] * (1 - mode_sum.cutoff.weight(k)) * dk / k
    coupling = (2 * orders + 1) * three_j_squared(a[:, None], b[:, None], orders)
    clones = mode_sum.group.clones(0, 1.25 * cosmology.lss_diameter)
    distances, counts = np.unique(np.linalg.norm(clones, axis=1).round(3), return_counts=True)
    total = 0
    for distance, count in zip(distances[1:], counts[1:], strict=True):
        radial = tail @ spherical_bessel(2 * lmax, np.array([distance]), k)[::2, 0].T
        total += 2 * count * (coupling * radial**2).sum(axis=1).mean()
    return total * (2 * ell + 1).sum() ** 2 / 4


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lmax", type=int, nargs="*", default=[2, 8, 30])
    parser.add_argument("--fields", nargs="+", default=["T", "TE"])
    parser.add_argument("--sizes", type=float, nargs="+", help="only cubes, of these sides")
    parser.add_argument(
        "--estimate", action="store_true", help="for temperature, and cubes of side 0.3 or more"
    )
    options = parser.parse_args()
    spaces = [td.manifold("E1", L=size) for size in options.sizes] if options.sizes else CUBES + OTHERS
    for lmax in options.lmax:
        for fields in options.fields:
            for space in spaces:
                mode_sum = make_recipe(space, lmax=lmax, fields=fields, method="modes").mode_sums[space]
                divergence = (
                    leading_term(mode_sum)
                    if options.estimate
                    else mode_sum_divergence(space, td.Cosmology(), lmax, fields)
                )
                size = f"k ≤ {mode_sum.cutoff.kmax:<7.3g}{mode_sum.modes:8.1e} modes"
                print(f"lmax={lmax:<4}{fields:<3}{space!s:<48}{size}  KL {divergence:.1e}", flush=True)


if __name__ == "__main__":
    main()
