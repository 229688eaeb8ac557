"""How often the Bayes factor's `error` covers its true error: the table in docs/methods.md.

    python benchmarks/evidence_error.py [SKIES]

Each case draws SKIES (25) randomly turned skies of the manifold, and as many of the covering space.
The reference uses none of `peaks.py`. It is the plain sum on a much finer grid, if that resolves the peaks.
Otherwise each high peak is climbed and integrated on the likelihood itself, in double precision.
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

import topodask as td
from topodask.inference.likelihood import SkyLikelihood
from topodask.inference.so3.orientations import Template, average_over_orientations, bipolar_coefficients
from topodask.inference.so3.wigner import MARGIN, EulerGrid
from topodask.sphere.symmetry import unturn

RESOLVED = 2.0  # the second difference at which a plain sum is good to 3e-4, by Eq. 18
HIGH_ROWS, PEAKS, NEWTON_STEPS = 2000, 24, 8
STENCIL = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


class Case(NamedTuple):
    name: str
    manifold: td.Manifold
    lmax: int
    fields: str
    rotations: int | None  # that keep the manifold, and so the copies of each peak; None for ridges
    points_per_wave: float  # of the reference's grid, where topodask's has 2.9


SKEW = {"alpha": 70, "beta": 65, "gamma": 10}
CASES = [
    Case("Cube, L = 1.1", td.manifold("E1", L=1.1), 30, "T", 24, 8),
    Case("Cube, L = 1.01", td.manifold("E1", L=1.01), 30, "T", 24, 16),
    Case("Cube, L = 0.5", td.manifold("E1", L=0.5), 30, "T", 24, 8),
    Case("Cube, L = 0.05", td.manifold("E1", L=0.05), 30, "T", 24, 6),
    Case("Cube, L = 0.02", td.manifold("E1", L=0.02), 20, "T", 24, 6),
    Case("Cube, L = 0.9", td.manifold("E1", L=0.9), 16, "TE", 24, 16),
    Case("Cube, L = 0.5", td.manifold("E1", L=0.5), 24, "TE", 24, 6),
    Case("Cube, L = 0.1", td.manifold("E1", L=0.1), 20, "TE", 24, 6),
    Case("Cube, L = 0.7", td.manifold("E1", L=0.7), 4, "T", 24, 40),
    Case("Skew E1, L = 0.9", td.manifold("E1", L=0.9, **SKEW), 12, "T", 1, 18),
    Case("Skew E1, L = 0.05", td.manifold("E1", L=0.05, **SKEW), 12, "T", 1, 6),
    Case("E3 off its axis, L = 0.7", td.manifold("E3", L=0.7, observer=(0.1, 0.23, 0)), 10, "T", 1, 14),
    Case("E4, L = 0.7", td.manifold("E4", L=0.7), 16, "T", 12, 14),
    Case("Slab, L = 0.7", td.manifold("E16", L=0.7), 30, "T", None, 40),
]


def plain_sum(values, grid):
    """ln mean exp(values), or None if the grid does not resolve the highest peak."""
    inner = values[MARGIN:-MARGIN]
    top = np.add(np.unravel_index(inner.argmax(), inner.shape), (MARGIN, 0, 0))
    highest = float(values[*top])
    if (2 * highest - neighbours(values, top[None]).sum(axis=0)).max() > RESOLVED:
        return None
    sines = np.sin((np.arange(len(inner)) + 0.5) * grid.steps[0])
    means = [np.exp(np.maximum(ring - highest, -50)).mean(dtype=float) for ring in inner]
    return highest + np.log(np.average(means, weights=sines))


def neighbours(values, points):
    """The values next to points (n, 3), as (before or after, n, axis)."""
    steps = np.multiply.outer([-1, 1], np.eye(3, dtype=int))
    return values[*np.moveaxis((points[:, None] + steps[:, None]) % values.shape, -1, 0)]


def high_peaks(values, grid, apart):
    """The angles of the grid's highest local maxima, at least `apart` radians from each other."""
    inner = values[MARGIN:-MARGIN]
    level = np.sort(inner.max(axis=2), axis=None)[-HIGH_ROWS:][0]
    points = np.argwhere(inner >= level) + np.array([MARGIN, 0, 0])
    points = points[values[*points.T] >= neighbours(values, points).max(axis=(0, 2))]
    left, chosen = grid.angles(points[np.argsort(-values[*points.T])]), []
    while len(left) and len(chosen) < PEAKS:
        chosen.append(left[0])
        turns = Rotation.from_euler("zyz", left)
        left = left[(turns[0].inv() * turns).magnitude() > apart]
    return chosen


def integrate_peak(log_ratio, angles, step):
    """A peak's height and ln of its share of the mean: Newton's method, then a Gauss–Hermite sum.

    With a single node that sum would be Laplace's method.
    """

    turn = Rotation.from_euler("zyz", angles)

    def moved(offsets):
        return (turn * Rotation.from_rotvec(offsets)).as_euler("zyz")

    x, y, z = STENCIL.T
    terms = np.column_stack([x**0, x, y, z, x * x / 2, x * y, x * z, y * y / 2, y * z, z * z / 2])
    for _ in range(NEWTON_STEPS):
        fit = np.linalg.lstsq(terms, log_ratio(moved(step * STENCIL)))[0]
        hessian = fit[[[4, 5, 6], [5, 7, 8], [6, 8, 9]]]
        move = -np.linalg.solve(hessian, fit[1:4])
        turn = turn * Rotation.from_rotvec(step * move)
        if converged := abs(move).max() < 0.01:
            break
    curvatures, axes = np.linalg.eigh(-hessian)
    if not converged or curvatures.min() <= 0:
        return -np.inf, -np.inf
    nodes, weights = np.polynomial.hermite_e.hermegauss(4)
    points = np.array(list(itertools.product(nodes, repeat=3)))
    weights = np.prod(list(itertools.product(weights, repeat=3)), axis=1)
    widths = step / np.sqrt(curvatures)
    logs = log_ratio(moved((points * widths) @ axes.T)) + (points**2).sum(axis=1) / 2
    return log_ratio(moved(np.zeros((1, 3))))[0], logsumexp(logs, b=weights) + np.log(
        widths.prod() / (8 * np.pi**2)
    )


def reference(sky, template, grid, rotations):
    """ln B for one sky (field, real), and whether a plain sum gave it."""
    sky, hands, plain = sky[None].astype(float), [], True
    scans = template.scans(bipolar_coefficients(sky, template.lmax, template.bipolar), grid)
    for mirrored, values in enumerate(scans):
        if (log_mean := plain_sum(values, grid)) is not None:
            hands.append(log_mean + template.form.offset)
            continue

        def log_ratio(angles, mirrored=mirrored):
            turned = unturn(np.repeat(sky, len(angles), axis=0), angles, mirrored)
            return template.form(turned.reshape(len(angles), -1))

        step, apart = 1e-3 / template.lmax, 0.5 / template.lmax
        peaks = [integrate_peak(log_ratio, angles, step) for angles in high_peaks(values, grid, apart)]
        heights, shares = np.array(sorted(peak for peak in peaks if peak[0] > -np.inf)).T
        is_new = np.diff(heights, prepend=-np.inf) > 1e-4 + 1e-10 * abs(heights)  # copies are equally high
        hands.append(logsumexp(shares[is_new]) + np.log(rotations))
        plain = False
    return logsumexp(hands) - np.log(len(hands)), plain


def compare(case, count, seed=11):
    """topodask's ln B, its `error`, the reference, and whether that is a plain sum, each as (class, sky)."""
    likelihood = SkyLikelihood(td.Cosmology(), case.lmax, case.fields)
    template = Template(likelihood.form(case.manifold), case.lmax)
    grid = EulerGrid(2 * case.lmax, *template.symmetry, case.points_per_wave)
    rows = []
    for source in (case.manifold, td.manifold("E18")):
        skies = td.simulate({"skies": source}, n=count, lmax=case.lmax, fields=case.fields, seed=seed)
        real = likelihood.data(td.rotate(skies, seed=seed + 1).alm.values)
        found = average_over_orientations(real, [template])
        by_field = real.reshape(count, len(case.fields), -1)
        expected = [reference(sky, template, grid, case.rotations) for sky in by_field]
        rows.append([found.log_mean[:, 0], found.error[:, 0], *np.transpose(expected)])
    return np.swapaxes(rows, 0, 1)


def main(count=25):
    print("| Manifold | Fields, ℓmax | Plain sums | Median ln B | Median error | Largest gap | Gap/error |")
    ratios = []
    for case in CASES:
        found, error, expected, plain = compare(case, count)
        gap = expected - found
        ratios.extend(ratio := (gap / error).ravel())
        columns = [
            case.name,
            f"{case.fields}, {case.lmax}",
            f"{plain.sum():.0f}",
            "{:.3g}; {:.3g}".format(*np.median(found, axis=1)),
            "{:.2g}; {:.2g}".format(*np.median(error, axis=1)),
            "{:.2g}; {:.2g}".format(*abs(gap).max(axis=1)),
            f"{ratio.min():.2f} to {ratio.max():.2f}",
        ]
        print("|", " | ".join(columns), "|", flush=True)
    within = [np.sum(np.abs(ratios) <= times) for times in (1, 2)]
    print(f"Of {len(ratios)} skies, {within[0]} are within `error`, and {within[1]} within twice that.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
