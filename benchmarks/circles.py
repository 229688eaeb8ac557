"""`circles` on maps that healpy makes, at ℓmax = 200 behind a mask.

python benchmarks/circles.py MASK slabs COUNT    injected slabs: where they come back, and how strongly
python benchmarks/circles.py MASK cover COUNT    the p-values of skies of the covering space
"""

import sys
import time

import dask
import healpy as hp
import numpy as np
from scipy import stats

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.inference.circles.cells import cells_for
from topodask.inference.circles.limits import threshold
from topodask.inference.circles.search import plan_circles
from topodask.inference.circles.translations import distances_for, translation_scan
from topodask.sphere import harmonics
from topodask.sphere.pixels import pixel_window

LMAX, TAIL, NSIDE, FWHM = 200, 300, 128, 60
REACH = 700  # of kχ. The little power beyond is added as isotropic
DISTANCES = 0.7711, 0.9713
COSMOLOGY = td.Cosmology()


def slabs(distance, count, rng):
    """Healpy rows of a slab along z, from its own modes: k_z = 2πn/L, and any k beyond that."""
    transfer, length = transfer_functions(COSMOLOGY, LMAX), distance * COSMOLOGY.lss_diameter
    step, (ell, m) = 2 / COSMOLOGY.lss_diameter, harmonics.real_lm(LMAX)
    real, kept = np.zeros((len(ell), count), np.float32), np.zeros(LMAX + 1)
    is_cosine = harmonics.real_lm(LMAX, lmin=0)[1] >= 0
    is_cosine[: harmonics.LMIN**2] = False
    groups = [
        (order, np.flatnonzero((m[m >= 0] == order) & (ell[m >= 0] % 2 == parity)))
        for order in range(LMAX + 1)
        for parity in (0, 1)
    ]
    for n, along in enumerate(np.arange(0, REACH * step - step, 2 * np.pi / length)):
        k = np.arange(along + step / 2, REACH * step, step)
        directions = np.column_stack([np.sqrt(k**2 - along**2), 0 * k, 0 * k + along])
        weights = np.sqrt((2 if n else 1) * 16 * np.pi**3 * step / length) / k
        radial = transfer.at(k)[0] * weights * (-1) ** (np.arange(LMAX + 1) // 2)[:, None]
        kept += (radial**2).sum(axis=1) / (4 * np.pi)
        modes = harmonics.real_harmonics(directions, LMAX, np.float32, wanted=is_cosine)
        modes[abs(modes) < 1e-12] = 0
        radial = np.where(abs(radial) > 1e-12, radial, 0).astype(np.float32)
        for order, rows in groups:
            degrees = ell[m >= 0][rows]
            amplitudes = modes[rows] * radial[degrees] / np.float32(np.sqrt(2) if order else 1)
            for signed in {order, -order}:
                real[harmonics.real_index(degrees, signed)] += amplitudes @ rng.standard_normal(
                    (len(k), count), np.float32
                )
    missing = (transfer.spectra()[0, 0] - kept).clip(min=0)
    return harmonics.from_real(real.T + np.sqrt(missing[ell]) * rng.standard_normal((count, len(ell))))


def read(alm, mask):
    """With the covering space's sky beyond, or everywhere if `alm` is None."""
    whole = hp.synalm(transfer_functions(COSMOLOGY, TAIL).spectra()[0, 0])
    if alm is not None:
        whole[harmonics.ordering_index(LMAX, "ml", stored_lmax=TAIL)] = alm
    pixels = hp.alm2map(hp.almxfl(whole, pixel_window(NSIDE, TAIL)), NSIDE, fwhm=np.radians(FWHM / 60))
    return td.read_sky(pixels, lmax=LMAX, unit="uK", fwhm_arcmin=FWHM, mask=mask)


def report_slab(sky, distance, direction):
    """Returns the significance at the grid's nearest point, and its expectation."""
    plan, cells, distances = plan_circles(sky), cells_for(LMAX), distances_for(LMAX)
    usual = plan.usual_power()
    null, filtered = plan.null(usual), plan.scanner.levelled(plan.scanner.filtered(sky.alm.values), usual)[0]
    row, point, best = (
        abs(distances - distance).argmin(),
        abs(cells.directions @ direction).argmax(),
        (-np.inf, 0, 0),
    )
    for place, values in enumerate(translation_scan(COSMOLOGY, LMAX, "T")(filtered)):
        significance = (values - null.mean[place, cells.of_directions]) / null.deviation[
            place, cells.of_directions
        ]
        best = max(best, (significance.max(), place, significance.argmax()))
        if place == row:
            at_truth = significance[point]
    where = row, cells.of_directions[point]
    angle = np.degrees(np.arccos(min(abs(cells.directions[best[2]] @ direction), 1)))
    print(
        f"d {distance}, latitude {np.degrees(np.arcsin(abs(direction[2]))):2.0f}°:"
        f" expected {null.expected[where]:4.1f}σ,"
        f" found {at_truth:4.1f}σ, excluded {at_truth < threshold(null.least_expected[where])};"
        f" best {best[0]:4.1f}σ, off by {distances[best[1]] - distance:+.4f} and {angle:.2f}°",
        flush=True,
    )
    return at_truth, null.expected[where]


if __name__ == "__main__":
    dask.config.set(scheduler="sync")
    mask, kind, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    np.random.seed(1)  # noqa: NPY002, since healpy draws from it
    rng, results = np.random.default_rng(1), []
    if kind == "cover":
        for _ in range(count):
            sky, start = read(None, mask), time.process_time()
            results.append(td.circles(sky).p_value.item())
            print(f"p = {results[-1]:.3f} in {time.process_time() - start:.1f} CPU s", flush=True)
        print(f"Kolmogorov–Smirnov p = {stats.kstest(results, 'uniform').pvalue:.2f}")
    else:
        for distance in DISTANCES:
            for alm in slabs(distance, count, rng):
                theta, phi = np.arccos(rng.random()), 2 * np.pi * rng.random()
                hp.rotate_alm(alm, 0, theta, phi)
                results.append(report_slab(read(alm, mask), distance, hp.ang2vec(theta, phi)))
        found, expected = np.transpose(results)
        share = found @ expected / (expected @ expected)
        print(f"found / expected = {share:.2f}, with a scatter of {np.std(found - share * expected):.2f}σ")
