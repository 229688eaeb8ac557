"""The exact Bayes factor of a cube under a mask: its time, and a check by a plain mean over orientations.

    python benchmarks/masked.py SMICA.fits MASK.fits time LMAX SIZE ...
    python benchmarks/masked.py SMICA.fits MASK.fits plain LMAX SIZE ...

The map is in µK with a beam of 60′.
"""

import sys
import time

import dask
import numpy as np
from timing import show

import topodask as td
from topodask.inference.masked import MaskedRatio
from topodask.inference.scoring import likelihood_for
from topodask.sphere.rotation import uniform_angles

ORIENTATIONS, EXACT = 2_000_000, 1500


def timed(sky, cube):
    start = time.process_time()
    found = td.evidence(sky, cube, check_fit=False).isel(sample=0).compute()
    show(f"{cube}: ln B = {found.log_bayes_factor:.2f} ± {found.error:.2f}", time.process_time() - start)


def plain(sky, cube):
    """Uniform orientations, with no score and no grid. A rough ratio picks those that get the exact one."""
    likelihood, rng = likelihood_for(sky, [cube], None, orientation_known=True), np.random.default_rng(1)
    completion = likelihood.completion(likelihood.response.matrices(likelihood.cosmology, "T"))
    form, mean = likelihood.form(cube, completion), likelihood.data(sky.alm.values, completion)
    angles = uniform_angles(rng.random((ORIENTATIONS, 3)))
    rough = MaskedRatio.trimmed(form, completion).data_terms(
        mean[0], angles, np.zeros(ORIENTATIONS, bool), steps=1
    )
    chances, exact = np.exp(rough - np.logaddexp.reduce(rough)), MaskedRatio.whole(form, completion)
    chosen = rng.choice(ORIENTATIONS, EXACT, p=chances)
    weights = np.exp([exact.at(angles[each])(mean)[0] for each in chosen]) / (ORIENTATIONS * chances[chosen])
    shares = weights / weights.mean()
    error = np.sqrt(shares.var() / EXACT + np.mean(shares**2 * chances[chosen]))
    print(f"{cube}: a plain mean gives {np.log(weights.mean()):.2f} ± {error:.2f}")


if __name__ == "__main__":
    path, mask, job, lmax, *sizes = sys.argv[1:]
    smica = td.read_sky(path, lmax=int(lmax), unit="uK", fwhm_arcmin=60, mask=mask)
    with dask.config.set(scheduler="sync"):
        for size in sizes:
            {"time": timed, "plain": plain}[job](smica, td.manifold("E1", L=size))
