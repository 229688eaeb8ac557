import itertools

import dask
import healpy
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

import topodask as td
from topodask.sphere.rotation import matrix_to_euler, rotate_alm

COVER = td.manifold("E18")
SCREW = td.manifold("E3", Lx=0.6, Lz=0.25, observer=(0.05, 0.12, 0))


def cube(size):
    return td.manifold("E1", L=size)


def log_ratio(alm, space, fields="T"):
    """The Gaussian log likelihood ratio of healpy rows (n, [field,] lm), from the complex covariances."""
    lmax = healpy.Alm.getlmax(alm.shape[-1])
    total = 0
    for sign, matrix in (
        (1, td.covariance(space, lmax, fields=fields)),
        (-1, td.covariance(COVER, lmax, fields=fields)),
    ):
        ell, m = matrix.ell.values, matrix.m.values
        stored = alm.reshape(len(alm), len(fields), -1)[
            :, (matrix.field.values == "E") * 1, healpy.Alm.getidx(lmax, ell, abs(m))
        ]
        full = np.where(m >= 0, stored, (-1.0) ** m * stored.conj())
        square = np.sum(full.conj() * np.linalg.solve(matrix.values, full.T).T, axis=1).real
        total = total - sign * (square + np.linalg.slogdet(matrix.values)[1]) / 2
    return total


@pytest.mark.parametrize("fields", ["T", "TE"])
def test_a_known_orientation_is_the_gaussian_ratio(fields):
    skies = td.simulate({"screw": SCREW, "cover": COVER}, n=3, lmax=7, seed=1, fields=fields)
    found = td.evidence(skies, SCREW, orientation="known").log_bayes_factor
    np.testing.assert_allclose(found, log_ratio(skies.alm.values, SCREW, fields), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("space", "fields"), [(SCREW, "T"), (cube(0.9), "TE"), (td.manifold("E16", L=0.5), "T")], ids=str
)
def test_an_unknown_orientation_against_brute_force(space, fields):
    sky = td.rotate(td.simulate({"own": space}, n=1, lmax=4, seed=2, fields=fields), seed=3)
    cosines, weights = np.polynomial.legendre.leggauss(18)
    circle = np.arange(36) * np.pi / 18
    angles = np.array(list(itertools.product(circle, np.arccos(cosines), circle)))
    turned = rotate_alm(sky.alm.values, angles, rows=np.zeros(len(angles), int))
    logs = log_ratio(np.concatenate([turned, turned * (-1.0) ** sky.ell.values]), space, fields)
    expected = logsumexp(logs.reshape(2, 36, 18, 36), b=weights[:, None] / (4 * 36**2))
    found = td.evidence(sky, space).compute()
    assert found.log_bayes_factor.item() == pytest.approx(expected, abs=0.03)
    assert logs.max() - 1e-3 < found.log_max_ratio.item() < logs.max() + 1


@pytest.mark.parametrize(("size", "rtol", "atol"), [(0.05, 1e-3, 0), (0.5, 0, 0.1), (1.01, 0, 0.1)])
def test_rotating_a_sky_changes_nothing(size, rtol, atol):
    skies = td.simulate({"torus": cube(size), "cover": COVER}, n=4, lmax=30, seed=4)
    before, after = (
        td.evidence(each, cube(size)).log_bayes_factor for each in (skies, td.rotate(skies, seed=5))
    )
    np.testing.assert_allclose(after, before, rtol=rtol, atol=atol, equal_nan=False)


def test_a_needle_of_a_peak_against_laplaces_method():
    sky, step = td.simulate({"torus": cube(0.05)}, n=1, lmax=30, seed=6), 2e-5
    offsets = step * np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    angles = matrix_to_euler(Rotation.from_rotvec(offsets).as_matrix())
    alm = [healpy.rotate_alm(row := sky.alm.values[0].astype(complex), *turn) or row for turn in angles]
    x, y, z = offsets.T / step
    terms = np.column_stack([x**0, x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])
    c = np.linalg.lstsq(terms, log_ratio(np.array(alm), cube(0.05)))[0]
    bend = -np.array([[2 * c[4], c[7], c[8]], [c[7], 2 * c[5], c[9]], [c[8], c[9], 2 * c[6]]])
    volume = np.sqrt((2 * np.pi) ** 3 / np.linalg.det(bend)) * step**3
    expected = c[0] + c[1:4] @ np.linalg.solve(bend, c[1:4]) / 2 + np.log(24 * volume / (8 * np.pi**2))
    assert td.evidence(sky, cube(0.05)).log_bayes_factor.values[0] == pytest.approx(expected, abs=0.3)


def test_the_bayes_factor_averages_to_one_in_the_covering_space():
    skies = td.simulate({"cover": COVER}, n=1500, lmax=12, seed=7)
    factors = np.exp(td.evidence(skies, cube(1.05)).log_bayes_factor.values)
    assert abs(factors.mean() - 1) < 3 * factors.std() / np.sqrt(len(factors)) < 0.1


def test_an_injected_orientation_is_found_up_to_the_cubes_symmetry():
    skies = td.rotate(td.simulate({"torus": cube(0.5)}, n=6, lmax=20, seed=8), seed=9)
    true, found = (
        Rotation.from_euler("zyz", np.column_stack([each.psi, each.theta, each.phi]))
        for each in (skies, td.evidence(skies, cube(0.5)).compute())
    )
    assert np.degrees((true.inv() * found).reduce(Rotation.create_group("O")).magnitude()).max() < 1.5


def test_a_mirror_image_is_recognised_and_aligned():
    skies = td.simulate({"screw": SCREW}, n=4, lmax=14, seed=10).compute()
    mirrored = np.array([False, True, False, True])
    seen = td.rotate(
        td.as_skies(skies.alm.values * np.where(mirrored[:, None], (-1.0) ** skies.ell.values, 1)), seed=11
    )
    found = td.evidence(seen, SCREW).compute()
    np.testing.assert_array_equal(found.mirrored, mirrored)
    inverted = td.as_skies(seen.alm.values * (-1.0) ** skies.ell.values)
    hands = [
        td.evidence(each, SCREW, mirror_images=False).log_bayes_factor.values for each in (seen, inverted)
    ]
    np.testing.assert_array_equal(hands[1] > hands[0], mirrored)
    np.testing.assert_allclose(np.logaddexp(*hands) - np.log(2), found.log_bayes_factor, atol=0.01)
    aligned = td.align(seen, SCREW)
    np.testing.assert_allclose(log_ratio(aligned.alm.values, SCREW), found.log_max_ratio, atol=0.01)
    assert (
        np.linalg.norm(aligned.alm - skies.alm.values, axis=1) < 0.2 * np.linalg.norm(skies.alm, axis=1)
    ).all()
    assert "psi" not in aligned.coords


def test_aligned_skies_are_stored_as_they_are(tmp_path):
    aligned = td.align(td.rotate(td.simulate({"torus": cube(0.5)}, n=3, lmax=6, seed=1), seed=1), cube(0.5))
    td.save(aligned, tmp_path / "aligned")
    np.testing.assert_array_equal(td.open_dataset(tmp_path / "aligned").alm, aligned.alm)


def test_mixtures_and_named_models():
    skies = td.simulate({"torus": cube(0.7)}, n=40, lmax=8, seed=12)
    models = {"small": cube(0.6), "large": cube(0.7), "either": [cube(0.6), cube(0.7)], "none": COVER}
    found = td.evidence(skies, models).compute()
    small, large, either, none = found.log_bayes_factor.values.T
    np.testing.assert_allclose(either, np.logaddexp(small, large) - np.log(2))
    np.testing.assert_array_equal(found.member.sel(model="either"), large > small)
    np.testing.assert_allclose(
        large, td.evidence(skies.chunk(sample=7), cube(0.7)).log_bayes_factor, atol=1e-3
    )
    np.testing.assert_allclose(none, 0, atol=1e-3)


def test_evidence_is_lazy():
    def refuse(*arguments, **options):
        raise AssertionError("computed")

    skies = td.simulate({"torus": cube(0.7)}, n=10_000, lmax=8, seed=12)
    with dask.config.set(scheduler=refuse):
        assert td.evidence(skies, cube(0.7)).log_bayes_factor.shape == (10_000,)
        assert td.align(skies, cube(0.7)).alm.chunks
        assert td.size_posterior(skies, "E1", [0.6, 0.7]).best.chunks


def test_what_has_no_likelihood_is_refused():
    skies = td.simulate({"cover": COVER}, n=1, lmax=61, seed=0)
    with pytest.raises(td.InputError, match="at most 60"):
        td.evidence(skies, cube(1))
    with pytest.raises(td.InputError, match=r"singular.*without noise"):
        td.evidence(skies, cube(0.005), lmax=30)
    with pytest.raises(td.InputError, match="at least one manifold"):
        td.evidence(skies, [], lmax=30)
    with pytest.raises(td.InputError, match="NaN"):
        td.evidence(skies.assign(alm=skies.alm * np.nan), cube(1), lmax=4).compute()


def test_credible_sets_cover_the_true_size():
    sizes = np.round(np.arange(0.8, 1.0, 0.025), 3)
    skies = td.rotate(td.simulate({str(size): cube(size) for size in sizes}, n=40, lmax=8, seed=13), seed=14)
    found = td.size_posterior(skies, "E1", sizes, level=0.68).compute()
    covered = found.credible.sel(L=xr.DataArray(skies.label.values.astype(float), dims="sample")).mean()
    # On a grid the sets hold a little more than was asked, and should cover just as often as they hold.
    held = found.posterior.where(found.credible).sum("L")
    assert held.min() >= 0.68
    assert covered == pytest.approx(held.mean(), abs=3 * np.sqrt(0.25 * 0.75 / 320))
    assert ((found.lower <= found.best) & (found.best <= found.upper)).all()


def test_a_prior_weights_the_posterior():
    sky = td.simulate({"cover": COVER}, n=1, lmax=6, seed=1)
    flat, tilted = (
        td.size_posterior(sky, cube, [0.9, 1], prior=prior).posterior.values[0] for prior in (None, [1, 3])
    )
    assert tilted[1] / tilted[0] == pytest.approx(3 * flat[1] / flat[0])


def test_a_forecast_against_counted_skies():
    found = td.forecast("E1", [1.05], lmax=[10, 30], n=2000, orientation="known", false_alarm=0.05).sel(
        L=1.05
    )
    assert found.kl_forward.sel(lmax=10) == td.kl_divergence(cube(1.05), 10)[0]
    found = found.sel(lmax=30)
    assert found.accuracy == pytest.approx(0.951, abs=0.01)  # from an independent prototype
    skies = td.simulate({"torus": cube(1.05), "cover": COVER}, n=4000, lmax=30, seed=15)
    logs = td.evidence(skies, cube(1.05), orientation="known").log_bayes_factor.values.reshape(2, -1)
    assert (logs > found.threshold.item()).mean(axis=1) == pytest.approx(
        [found.detection_rate.item(), 0.05], abs=0.015
    )
