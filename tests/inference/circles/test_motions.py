"""The statistic of any motion, against dense covariances."""

import healpy as hp
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.inference.circles import motions as geometry
from topodask.inference.circles.back_to_back import scan_back_to_back
from topodask.inference.circles.grids import nearest_of
from topodask.inference.circles.matcher import _traces, full_sky_mean, matcher_of, statistic, together
from topodask.inference.circles.motions import Motions
from topodask.inference.circles.off_axis import TWISTS, OffAxisScan, box_for
from topodask.inference.circles.rough import ROUGH_SHARE
from topodask.inference.circles.scanner import Scanner
from topodask.inference.circles.terms import dense_blocks, terms_of
from topodask.sphere import harmonics
from topodask.theory.covariance import real_covariance

COSMOLOGY, COVER = td.Cosmology(), td.manifold("E18")
AXIS = np.array([[2.0, -1, 2]]) / 3
ACROSS = np.array([1.0, 2, 0]) / 5**0.5
CASES = {
    "translation": (np.eye(3), 0.7 * AXIS[0]),
    "screw": (geometry.about_axes(AXIS, 2 * np.pi / 5)[0], 0.45 * AXIS[0]),
    "screw off its axis": (geometry.about_axes(AXIS, -np.pi / 2)[0], 0.5 * AXIS[0] + 0.4 * ACROSS),
    "glide off its mirror": (geometry.about_axes(AXIS, 0)[0], 0.3 * AXIS[0] + 0.45 * ACROSS),
}


def powers_of(matrix, shift, farthest):
    powers = [(matrix, shift)]
    while np.linalg.norm(following := matrix @ powers[-1][1] + shift) < farthest:
        powers.append((matrix @ powers[-1][0], following))
    return Motions(*map(np.array, zip(*powers, strict=True)))


@pytest.fixture(scope="module", params=["T", "TE"])
def exact(request):
    """Nothing is cut from these terms, and they reach far enough for all of a slab's clones."""
    scanner, distances = Scanner(COSMOLOGY, 6, request.param, None), np.append(np.arange(0.4, 3.2, 0.002), 5)
    dense = dense_blocks(transfer_functions(COSMOLOGY, 6, request.param), scanner.root, 350, distances)
    return scanner, terms_of(dense, distances, 6, least=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_the_statistic_and_its_mean_are_those_of_the_clones_own_term(exact, case):
    """A slab's covariance less the covering space's is the sum of the terms of its motion's powers."""
    (scanner, terms), powers = exact, powers_of(*CASES[case], 3.1)
    slab, cover = (
        real_covariance(space, COSMOLOGY, 6, scanner.fields).dense()
        for space in (td.manifold(generators=[CASES[case]]), COVER)
    )
    scatter = 2 * np.interp(powers.distances[0], terms.distances, terms.deviation)
    for number in range(3):
        filtered = scanner.simulated(0, number)
        real, sky = harmonics.to_real(filtered).ravel(), scanner.whitened(filtered).astype(np.complex64)
        found = 2 * statistic(terms, sky, powers, powers.distances[:, None]).sum()
        assert found == pytest.approx(real @ (slab - cover) @ real, abs=0.02 * scatter)
    mean = np.trace(np.linalg.solve(cover, slab - cover))
    assert 2 * full_sky_mean(terms, powers).sum() == pytest.approx(mean, abs=0.02 * scatter)


@pytest.mark.parametrize("tilt", [1.0, 3.0, np.pi])
def test_the_mean_holds_to_the_highest_lmax(tilt):
    """With ones on the diagonal it is a sum of characters, and a turn's is sin((ℓ + ½)θ) / sin(θ/2)."""
    both_signs = np.where(harmonics.healpy_lm(300)[1] > 0, 2, 1).astype(np.float32)
    weights = np.eye(6)[:1]
    found = _traces(
        np.tile(both_signs, (6, 1)), 300, np.zeros(1, int), weights, np.zeros(1), np.array([tilt]), np.ones(1)
    )
    assert found.item() == pytest.approx(
        np.sin((np.arange(301) + 0.5) * tilt).sum() / np.sin(tilt / 2), abs=1e-6
    )


@pytest.fixture(scope="module")
def masked():
    """A matcher behind a mask that no turn or mirror keeps, and its skies."""
    x, y, z = hp.pix2vec(32, np.arange(12 * 32**2))
    mask = (np.abs(z + 0.3 * x) > 0.25) & (y < 0.8)
    scanner = Scanner(COSMOLOGY, 40, "T", td.Instrument(mask=mask).response(40, "T"))
    matcher = matcher_of(scanner, [scanner.simulated(0, number) for number in range(24)])
    return matcher, [matcher.sky(scanner.simulated(1, number)) for number in range(30)]


def random_motions(count, rng):
    matrices = Rotation.random(count, rng=rng).as_matrix() * rng.choice([-1, 1], (count, 1, 1))
    directions = Rotation.random(count, rng=rng).as_matrix()[:, 0]
    motions = Motions(matrices, directions * rng.uniform(0.1, 1.03, (count, 1)))
    return motions.take(motions.are_searched)


def test_significances_are_standard_whether_the_mask_hides_much_or_little(masked):
    (matcher, skies), motions = masked, random_motions(1500, np.random.default_rng(0))
    found, overlap = np.array([matcher(sky, motions).significance for sky in skies]), matcher.overlap(motions)
    for low, high in [(0.25, 0.4), (0.4, 0.6), (0.6, 1.2)]:
        for is_near in (True, False):
            own = found[:, (overlap > low) & (overlap < high) & ((motions.distances < 0.8) == is_near)]
            assert (own.mean(), own.std()) == pytest.approx((0, 1), abs=0.07)


def test_a_normal_significance_is_as_rare_as_a_gaussians(masked):
    (matcher, skies), rng = masked, np.random.default_rng(0)
    motions = random_motions(30_000, rng)
    motions = motions.take((motions.distances > 0.85) & (matcher.overlap(motions) > 0.25))
    _, found, expected = together([matcher(sky, motions) for sky in skies[:20]])
    chance, normal = 2 * stats.norm.sf(3.5), matcher.normal(found, expected, np.tile(motions.distances, 20))
    assert 0.5 < np.mean(abs(normal) > 3.5) / chance < 1.5 < np.mean(abs(found) > 3.5) / chance


@pytest.mark.parametrize("is_off_axis", [False, True])
def test_the_grids_nearest_point_has_the_share_of_the_signal_that_is_counted_on(is_off_axis):
    """On the covering space's skies, that share is the correlation of the two statistics."""
    lmax, count, rng = 50, 1500, np.random.default_rng(0)
    scanner = Scanner(COSMOLOGY, lmax, "T", None)
    matcher, truths = matcher_of(scanner, []), random_motions(count, rng)
    sky, errors = matcher.sky(scanner.simulated(0, 0)), rng.uniform(-0.5, 0.5, (len(truths.clones), 4))
    if is_off_axis:
        scan, matrix = OffAxisScan(matcher, sky), geometry.about_axes(AXIS, np.pi)[0]
        scan.statistic(matrix)
        axes = (geometry.frames_of(AXIS)[0] @ np.c_[errors[:, :2] * 2 / lmax, np.ones(len(errors))].T).T
        truths = truths._replace(
            matrices=geometry.about_axes(axes / np.linalg.norm(axes, axis=1)[:, None], np.pi)
        )
        centred = truths.clones - np.einsum("nij,nj->ni", matrix - truths.matrices, truths.partners / 2)
        found = scan.judged(matrix, np.rint(centred / box_for(scanner).spacing).astype(int))[1]
    else:
        frames, table = geometry.frames_of(truths.directions), matcher.terms.distances
        twists, mirrored = rng.uniform(0, 2 * np.pi, len(frames)), truths.mirrored
        places = nearest_of(table, truths.distances)
        truths = geometry.back_to_back(frames, truths.distances, twists, mirrored)
        frames = frames @ geometry.turns_by(errors[:, :3] * [1.6, 1.6, 0] / lmax)
        twists += errors[:, 3] * 2 * np.pi / (2.5 * matcher.terms.orders[places])
        found = matcher(sky, geometry.back_to_back(frames, table[places], twists, mirrored)).significance
    exact = matcher(sky, truths).significance
    for own in (truths.distances < 0.9, truths.distances > 0.9):
        own &= truths.are_searched
        assert np.corrcoef(found[own], exact[own])[0, 1] > ROUGH_SHARE + 0.05


def test_the_back_to_back_scan_gives_what_its_peaks_give_one_by_one(masked):
    matcher, skies = masked
    for centre in ([0, 0, 1], [0.5, -0.7, 0.2]):
        directions = centre + 0.03 * np.random.default_rng(0).standard_normal((20, 3))
        rough = scan_back_to_back(matcher, skies[0], directions / np.linalg.norm(directions, axis=1)[:, None])
        assert 0 < rough.peaks.mirrored.mean() < 1
        _, *exact = matcher(skies[0], rough.peaks)
        np.testing.assert_allclose(rough.heights, matcher.normal(*exact, rough.peaks.distances), rtol=0.1)


@pytest.mark.parametrize("twist", TWISTS)
def test_the_fourier_scan_follows_the_exact_statistic(masked, twist):
    (matcher, skies), rng = masked, np.random.default_rng(0)
    scan, matrix = OffAxisScan(matcher, skies[0]), geometry.about_axes(AXIS, twist)[0]
    scan.statistic(matrix)
    points = np.rint(random_motions(800, rng).clones / box_for(matcher.scanner).spacing).astype(int)
    motions, found, _ = scan.judged(matrix, points)
    exact = matcher(skies[0], motions)
    is_fair = motions.are_searched & (matcher.overlap(motions) > 0.25)
    correlation = np.corrcoef(found[is_fair], exact.significance[is_fair])[0, 1]
    assert correlation > 0.9
    assert found[is_fair].std() == pytest.approx(1, abs=0.12)
