"""`circles` on maps that healpy makes, behind a mask: python benchmarks/circles.py MASK KIND COUNT

cover       the p-values of skies of the covering space, for any --motions
slabs       injected slabs: where they come back, and how strongly
cubes       injected cubes at the limit: how often they are excluded
twisted     twisted slabs: where they come back, and how strongly
classical   the same with their p-values, beside the classical statistic
off-axis    E3 and E7, on the motions around the truth
exclusions  each turn and the mirror, seen from off the axis: how often the grid's nearest point is excluded
shards      the time of `all`, from so many of its shards
"""

import argparse
import functools
import math
import resource
import time

import dask
import healpy as hp
import numpy as np
from circles_skies import COSMOLOGY, Skies
from scipy import stats

import topodask as td
from topodask.inference.circles.cells import Cells, cells_for
from topodask.inference.circles.grids import distances_for
from topodask.inference.circles.limits import threshold
from topodask.inference.circles.motions import Motions, frames_of
from topodask.inference.circles.null import p_value
from topodask.inference.circles.off_axis import OffAxisScan, box_for, deviation_for
from topodask.inference.circles.rigid import motions_of
from topodask.inference.circles.rough import ROUGH_SHARE
from topodask.inference.circles.search import plan_circles
from topodask.inference.circles.sharded import ShardedSearch
from topodask.inference.circles.shards import Layout, Shard, peaks_in
from topodask.inference.circles.translations import translation_scan

RADII = np.radians(np.arange(10, 80, 0.4))  # of the classical search
CUBE, TWIST = 0.995, 73
OFF_AXIS = (
    td.manifold("E3", Lx=1.1, Lz=0.55, observer=(0.25, 0.15, 0)),
    td.manifold("E7", LAx=0.7, L1y=1.3, L2z=1.1, observer=(0, 0.2, 0)),
)
OTHER_TURNS = (
    td.manifold("E2", Lx=1.1, Ly=1.2, Lz=0.55, observer=(0.2, 0.1, 0)),
    td.manifold("E4", Lx=1.2, Lz=0.55, observer=(0.2, 0.1, 0)),
    td.manifold("E5", Lx=1.2, Lz=0.55, observer=(0.3, 0.15, 0)),
)


def cover(skies, count, rng, **options):
    results = []
    for _ in range(count):
        sky, start = skies.read(), time.process_time()
        results.append(td.circles(sky, **options).p_value.item())
        print(f"p = {results[-1]:.3f} in {time.process_time() - start:.1f} CPU s", flush=True)
    print(f"Kolmogorov–Smirnov p = {stats.kstest(results, 'uniform').pvalue:.2f}")


def plain_slabs(skies, count, rng):
    results = []
    for distance in (0.7711, 0.9713):
        for own in skies.slabs(distance, 0, count, rng):
            sky, turn = skies.read_turned(own, rng)
            results.append(report_slab(skies, sky, distance, turn[:, 2]))
    found, expected = np.transpose(results)
    share = found @ expected / (expected @ expected)
    print(f"found / expected = {share:.2f}, with a scatter of {np.std(found - share * expected):.2f}σ")


def report_slab(skies, sky, distance, direction):
    """Returns the significance at the grid's nearest point, and its expectation."""
    calibration, cells, distances = (
        plan_circles(sky).calibration,
        cells_for(skies.lmax),
        distances_for(skies.lmax),
    )
    scanner, null = calibration.scanner, calibration.null()
    filtered = scanner.levelled(scanner.filtered(sky.alm.values), calibration.usual_power)[0]
    row, point = abs(distances - distance).argmin(), abs(cells.directions @ direction).argmax()
    best = -np.inf, 0, 0
    for place, values in enumerate(translation_scan(COSMOLOGY, skies.lmax, skies.fields)(filtered)):
        mean, deviation = null.mean[place, cells.of_directions], null.deviation[place, cells.of_directions]
        significance = (values - mean) / deviation
        best = max(best, (significance.max(), place, significance.argmax()))
        if place == row:
            at_truth = significance[point]
    where = row, cells.of_directions[point]
    print(
        f"d {distance}: expected {null.expected[where]:4.1f}σ, found {at_truth:4.1f}σ,"
        f" excluded {at_truth < threshold(null.least_expected[where])}; best {best[0]:4.1f}σ,"
        f" off by {distances[best[1]] - distance:+.4f}"
        f" and {degrees(cells.directions[best[2]], direction):.2f}°",
        flush=True,
    )
    return at_truth, null.expected[where]


def degrees(first, second):
    return np.degrees(np.arccos(np.minimum(abs(first @ second), 1)))


def cubes(skies, count, rng):
    for own in skies.compact(td.manifold("E1", L=CUBE), count, rng):
        found = td.circles(skies.read_turned(own, rng)[0])
        sure = found.confidence.sel(radius=CUBE, method="nearest").item()
        print(f"limit {found.limit:.4f}, confidence {sure:.3f}, p = {found.p_value:.2g}", flush=True)


def classical(sky, directions):
    """Cornish, Spergel and Starkman (1998), weighted by m as in Cornish et al. (2004).

    The highest S at each radius, over the directions, the twists and both senses.
    """
    values, around = (
        hp.alm2map(np.atleast_2d(sky.alm.values[0])[0].astype(complex), 512),
        np.arange(512) * 2 * np.pi / 512,
    )
    circles = np.sin(RADII)[:, None, None] * np.column_stack([np.cos(around), np.sin(around), 0 * around])
    heights, m, highest = np.cos(RADII)[:, None, None] * [0, 0, 1], np.arange(257), np.zeros(len(RADII))
    for frame in frames_of(directions):
        near, far = (
            np.fft.rfft(values[hp.vec2pix(512, *np.moveaxis((circles + side * heights) @ frame.T, -1, 0))])
            for side in (1, -1)
        )
        norm = (m * (abs(near) ** 2 + abs(far) ** 2)).sum(axis=1)
        for other in (far, far.conj()):
            highest = np.maximum(highest, 512 * np.fft.irfft(m * near * other).max(axis=1) / norm)
    return highest


def whitened(sky):
    calibration = plan_circles(sky).calibration
    return dask.compute(calibration.matcher, calibration.whitened(calibration.filtered(sky)))


def shard_with(layout, direction):
    return layout.shard(Cells(math.ceil(layout.lmax / 25)).of(direction)[0])


def twisted(skies, count, rng):
    """Yields each sky, the shard that holds the truth, its highest peak, and the CPU time of its search."""
    layout = Layout(skies.lmax, False)
    for distance in (0.5113, 0.7711, 0.9713):
        for own in skies.slabs(distance, np.radians(TWIST), count, rng):
            sky, turn = skies.read_turned(own, rng)
            shard, (matcher, white) = shard_with(layout, turn[None, :, 2]), whitened(sky)
            slab = td.manifold("E16", L=distance, twist=TWIST)
            truth, start = matcher(white, motions_of(slab, COSMOLOGY).turned(turn)), time.process_time()
            best = peaks_in(layout.search(matcher, white, shard)).take([0])
            seconds = time.process_time() - start
            print(
                f"d {distance}: at the truth {truth.significance[0]:4.1f}σ of {truth.expected[0]:4.1f};"
                f" best {best.significance[0]:4.1f}σ, off by {best.motions.distances[0] - distance:+.4f},"
                f" {degrees(best.motions.directions[0], turn[:, 2]):.2f}°"
                f" and a twist of {np.degrees(best.motions.twists[0]) - TWIST:+.2f}°; {seconds:.1f} CPU s",
                flush=True,
            )
            yield sky, shard, best.significance[0], seconds


def beside_the_classical(skies, count, rng):
    """Both search one shard. Their p-values are those of a whole search."""
    layout, times = Layout(skies.lmax, False), np.zeros(2)
    calibration = plan_circles(skies.read()).calibration
    maxima = ShardedSearch(calibration, layout, None, "", lambda *_: None).simulated_maxima()
    numbers = np.linspace(0, len(layout) - 1, 32).astype(int)
    null = np.array([classical(skies.read(), np.vstack(layout.shard(n).directions)) for n in numbers])
    mean, deviation = (np.polyval(np.polyfit(RADII, each, 4), RADII) for each in (null.mean(0), null.std(0)))
    for sky, shard, best, seconds in twisted(skies, count, rng):
        start = time.process_time()
        highest = classical(sky, np.vstack(shard.directions))
        times += seconds, time.process_time() - start
        theirs = p_value(
            ((highest - mean) / deviation).max(), ((null - mean) / deviation).max(1), len(layout)
        )
        print(f"    p = {p_value(best**2, maxima**2, len(layout)):.2g}, classical {theirs:.2g}")
    print("CPU s a shard: {:.2f}, classical {:.2f}".format(*times / 3 / count))


def off_axis(skies, count, rng):
    """The 30 matrices of the search's own grid whose axes are nearest the truth, each with every clone."""
    layout = Layout(skies.lmax, True)
    for space in OFF_AXIS:
        for own in skies.compact(space, count, rng):
            sky, turn = skies.read_turned(own, rng)
            truth, (matcher, white) = motions_of(space, COSMOLOGY).turned(turn).take([0]), whitened(sky)
            shard = shard_with(layout, truth.axes)
            axes = Motions(shard.matrices, np.ones((len(shard.matrices), 3))).axes
            patch = Shard(shard.directions[:1], shard.matrices[np.argsort(degrees(axes, truth.axes[0]))[:30]])
            best, exact = peaks_in(layout.search(matcher, white, patch)).take([0]), matcher(white, truth)
            angle = min(
                degrees(best.motions.directions[0], each[0] / truth.distances)
                for each in (truth.clones, truth.partners)
            )
            print(
                f"{space.name}: at the truth {exact.significance[0]:.1f}σ of {exact.expected[0]:.1f};"
                f" best {best.significance[0]:.1f}σ,"
                f" off by {best.motions.distances[0] - truth.distances[0]:+.4f}"
                f" and {angle:.2f}°, its axis by {degrees(best.motions.axes[0], truth.axes[0]):.2f}°;"
                f" twist {np.degrees(best.motions.twists[0]):.0f}°, mirrored {best.motions.mirrored[0]}",
                flush=True,
            )


def nearest_on_the_grid(matrices, spacing, truth):
    """The matrix and the point of the box that are nearest a motion or its inverse, and keep its circles."""
    both = Motions(np.vstack([truth.matrices, truth.matrices.mT]), np.vstack([truth.clones, truth.partners]))
    gaps = np.linalg.norm(matrices - both.matrices[:, None], axis=(2, 3))
    which, nearest = np.unravel_index(gaps.argmin(), gaps.shape)
    clone = (both.clones[which] - matrices[nearest] @ both.partners[which]) / 2
    return matrices[nearest], np.rint(clone[None] / spacing).astype(int)


def exclusions(skies, count, rng):
    layout = Layout(skies.lmax, True)
    matrices = np.concatenate([layout.shard(number).matrices for number in range(len(layout))])
    for space in (*OFF_AXIS, *OTHER_TURNS):
        results = []
        for own in skies.compact(space, count, rng):
            sky, turn = skies.read_turned(own, rng)
            truth, (matcher, white) = motions_of(space, COSMOLOGY).turned(turn).take([0]), whitened(sky)
            matrix, point = nearest_on_the_grid(matrices, box_for(matcher.scanner).spacing, truth)
            scan = OffAxisScan(matcher, white)
            scan.statistic(matrix)
            results.append(np.ravel(scan.judged(matrix, point)[1:]))
        found, expected = np.transpose(results)
        limits, share = threshold(expected, ROUGH_SHARE), found @ expected / (expected @ expected)
        print(
            f"{space.name} at {truth.distances[0]:.2f}: {np.sum(found < limits)} wrongly excluded,"
            f" of {np.sum(limits > 0)} that could be; expected {expected.mean():.1f}σ,"
            f" found / expected = {share:.2f}, with a scatter of {np.std(found - share * expected):.2f}σ",
            flush=True,
        )


def shards(skies, count, rng):
    layout, (matcher, white) = Layout(skies.lmax, True), whitened(skies.read())
    deviation_for(matcher.scanner)
    for number in rng.choice(len(layout), count, replace=False):
        start = time.process_time()
        best = peaks_in(layout.search(matcher, white, layout.shard(number))).significance[0]
        seconds, memory = (
            time.process_time() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        )
        print(
            f"{best:.1f}σ in {seconds:.0f} CPU s and {memory:.1f} GB;"
            f" all take {seconds * len(layout) / 3600:.0f} h"
        )


if __name__ == "__main__":
    kinds = {
        "cover": cover,
        "slabs": plain_slabs,
        "cubes": cubes,
        "twisted": lambda *arguments: list(twisted(*arguments)),
        "classical": beside_the_classical,
        "off-axis": off_axis,
        "exclusions": exclusions,
        "shards": shards,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mask")
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("count", type=int)
    parser.add_argument("--lmax", type=int, default=200)
    parser.add_argument("--fields", default="T")
    parser.add_argument("--motions", default="translations")
    parser.add_argument("--simulations", type=int, default=24)
    given = parser.parse_args()
    kinds["cover"] = functools.partial(cover, motions=given.motions, simulations=given.simulations)
    dask.config.set(scheduler="sync")
    np.random.seed(1)  # noqa: NPY002, since healpy draws from it
    kinds[given.kind](Skies(given.mask, given.lmax, given.fields), given.count, np.random.default_rng(1))
