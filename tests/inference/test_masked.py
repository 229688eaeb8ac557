"""The exact Bayes factor through a mask, against Gaussians in pixel space and sums over orientations."""

import healpy as hp
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.spatial.transform import Rotation
from scipy.special import expit, logsumexp

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.inference.filtering import DOUBT
from topodask.inference.masked import MaskedRatio
from topodask.inference.methods import AtOrientation
from topodask.inference.scoring import likelihood_for
from topodask.sphere import harmonics
from topodask.sphere.pixels import pixel_window
from topodask.sphere.rotation import uniform_angles
from topodask.theory.covariance import real_covariance

COSMOLOGY, COVER = td.Cosmology(), td.manifold("E18")
SCREW = td.manifold("E3", L=0.6, observer=[0.1, 0.2, 0.05])  # no symmetry, and a hand


def mask(nside):
    x, _, z = hp.pix2vec(nside, np.arange(12 * nside**2))
    return (np.abs(z + 0.2 * x) > 0.22) & (x < 0.9)


class Pixels:
    """Maps of nside 4 that are read to ℓ = 6, and their covariance from healpy's transforms."""

    NSIDE, LMAX, REACH = 4, 6, 12

    def __init__(self, fields, noise):
        self.fields, self.noise, self.stokes = fields, noise, 2 * len(fields) - 1
        self.size = self.stokes * 12 * self.NSIDE**2
        # Reading is linear, so this matrix is all that the data keep of a map.
        maps = 100 * stats.ortho_group.rvs(self.size, random_state=0)
        self.compression = self.data(xr.concat(map(self.read, maps), "sample")).T @ maps / 100**2

    def read(self, pixels):
        options = {"unit": "uK", "fwhm_arcmin": 0, "pixel_window": False, "noise_uk_arcmin": self.noise}
        maps = pixels.reshape(self.stokes, -1).squeeze()
        return td.read_sky(maps, lmax=self.LMAX, fields=self.fields, mask=mask(self.NSIDE), **options)

    def data(self, skies):
        return harmonics.to_real(skies.alm.values).reshape(skies.sizes["sample"], -1).astype(float)

    def synthesis(self, lmax, angles=(0, 0, 0)):
        """The map of each real coefficient, as (pixel, coefficient)."""
        columns = []
        for unit in np.eye(len(self.fields) * harmonics.real_size(lmax)):
            alm = harmonics.from_real(unit.reshape(len(self.fields), -1))
            for row in alm:
                hp.rotate_alm(row, *angles)
            columns.append(
                hp.alm2map(alm[0] if self.fields == "T" else [*alm, 0 * alm[0]], self.NSIDE).ravel()
            )
        return np.transpose(columns)

    def covariance(self, space, angles):
        own, far = self.synthesis(self.LMAX, angles), self.synthesis(self.REACH)
        is_beyond = np.tile(harmonics.real_lm(self.REACH)[0] > self.LMAX, len(self.fields))
        beyond = real_covariance(COVER, COSMOLOGY, self.REACH, self.fields).dense() * is_beyond
        variances = np.repeat([1, 2, 2][: self.stokes], self.size // self.stokes)
        noise = np.diag(variances * (self.noise / hp.nside2resol(self.NSIDE, arcmin=True)) ** 2)
        return (
            own @ real_covariance(space, COSMOLOGY, self.LMAX, self.fields).dense() @ own.T
            + far @ beyond @ far.T
            + noise
        )

    def of_the_data(self, space, angles):
        floor = DOUBT * real_covariance(COVER, COSMOLOGY, self.LMAX, self.fields).dense()
        return self.compression @ self.covariance(space, angles) @ self.compression.T + floor


@pytest.mark.parametrize(("fields", "noise"), [("T", 0), ("T", 8000), ("TE", 60)])
def test_the_ratio_is_that_of_a_gaussian_in_pixel_space(fields, noise):
    pixels, angles = Pixels(fields, noise), (0.4, 1.2, 2.9)
    maps = np.random.default_rng(0).multivariate_normal(
        np.zeros(pixels.size), pixels.covariance(SCREW, angles), 4, method="eigh"
    )
    skies = xr.concat([pixels.read(each) for each in maps], "sample")
    for orientation, turn in (("known", (0, 0, 0)), (angles, angles)):
        own, cover = (
            stats.multivariate_normal.logpdf(pixels.data(skies), cov=pixels.of_the_data(space, turn))
            for space in (SCREW, COVER)
        )
        found = td.evidence(skies, SCREW, orientation=orientation).log_bayes_factor
        np.testing.assert_allclose(found, own - cover, atol=0.01)
    assert np.mean(own - cover) > 1


def seen(space, n, lmax, fields="T", noise=0):
    skies = td.rotate(td.simulate({"sky": space}, n=n, lmax=lmax, seed=3, fields=fields), seed=4)
    return td.observe(skies, td.Instrument(mask=mask(32), noise_uk_arcmin=noise), seed=5).compute()


def ratio_of(skies, space):
    likelihood = likelihood_for(skies, [space], None, orientation_known=False)
    completion = AtOrientation(likelihood).filters(likelihood.response.matrices(COSMOLOGY, likelihood.fields))
    return MaskedRatio.whole(likelihood.form(space, completion), completion), likelihood.data(
        skies.alm.values, completion
    )


@pytest.mark.parametrize(
    ("space", "fields", "noise"),
    [(SCREW, "T", 0), (td.manifold("E1", L=1), "TE", 100), (td.manifold("E16", L=0.5), "T", 3000)],
)
def test_the_average_is_a_plain_mean_over_orientations_within_its_error(space, fields, noise):
    skies = xr.concat([seen(space, 3, 4, fields, noise), seen(COVER, 3, 4, fields, noise)], "sample")
    ratio, means = ratio_of(skies, space)
    points = stats.qmc.Sobol(4, seed=1).random(2**13)
    logs = [ratio.at(uniform_angles(point[:3]), point[3] < 0.5)(means) for point in points]
    found = td.evidence(skies, space, tolerance=0.05).compute()
    assert (found.error < 0.06).all()
    assert (
        abs(found.log_bayes_factor - (logsumexp(logs, axis=0) - np.log(len(logs)))) < 3.5 * found.error
    ).all()
    assert (found.log_max_ratio > np.max(logs, axis=0) - 0.3).all()


@pytest.mark.parametrize(("size", "reach"), [(0.4, 0.15), (0.1, 0.08)])
def test_a_peak_far_narrower_than_the_grid_is_found_and_weighed(size, reach):
    """A cube has 24 equal peaks, and the true one is integrated on a small grid of its own."""
    cube = td.manifold("E1", L=size)
    sky = seen(cube, 1, 14)
    found = td.evidence(sky, cube).isel(sample=0).compute()
    ratio, (mean,) = ratio_of(sky, cube)
    truth = Rotation.from_euler("zyz", [sky[name].item() for name in ("psi", "theta", "phi")])
    offsets = reach * (2 * stats.qmc.Sobol(3, seed=1).random(2**11) - 1)
    logs = np.array(
        [
            ratio.at(angles)(mean[None])[0]
            for angles in (truth * Rotation.from_rotvec(offsets)).as_euler("zyz")
        ]
    )
    assert logs[abs(offsets).max(axis=1) > 0.9 * reach].max() < logs.max() - 3
    expected = logsumexp(logs) + np.log(24 * (2 * reach) ** 3 / len(logs) / (8 * np.pi**2))
    assert expected > 20
    assert found.error < 0.15
    assert found.log_bayes_factor == pytest.approx(expected, abs=0.3)
    best = Rotation.from_euler("zyz", [found[name].item() for name in ("psi", "theta", "phi")])
    assert min((truth * Rotation.create_group("O") * best.inv()).magnitude()) < reach


def test_the_chunks_change_nothing_and_the_covering_space_scores_zero():
    skies, spaces = seen(COVER, 5, 6), {"cube": td.manifold("E1", L=0.8), "cover": COVER}
    found = td.evidence(skies, spaces, tolerance=0.3).compute()
    xr.testing.assert_identical(td.evidence(skies.chunk(sample=2), spaces, tolerance=0.3).compute(), found)
    assert (found.log_bayes_factor.sel(model="cover") == 0).all()


@pytest.mark.parametrize("instrument", [{"mask": mask(32)}, {"noise_uk_arcmin": 25_000}])
def test_the_divergences_are_the_mean_log_ratios(instrument):
    instrument, cube, lmax = td.Instrument(**instrument), td.manifold("E1", L=0.6), 6
    logs = {cube: [], COVER: []}
    for seed, angles in enumerate(uniform_angles(stats.qmc.Sobol(3, seed=2).random(8))):
        for space, found in logs.items():
            skies = td.rotate(td.simulate({"sky": space}, n=500, lmax=lmax, seed=seed), angles=tuple(angles))
            found.append(
                td.evidence(
                    td.observe(skies, instrument, seed=seed), cube, orientation=angles
                ).log_bayes_factor
            )
    forward, reverse = td.kl_divergence(cube, lmax, instrument=instrument)
    assert (forward, reverse) == pytest.approx((np.mean(logs[cube]), -np.mean(logs[COVER])), rel=0.08)
    assert forward < 0.85 * td.kl_divergence(cube, lmax)[0]


def test_a_forecast_through_a_mask_is_less_hopeful():
    whole, masked = (
        td.forecast("E1", [0.5], lmax=5, n=40, instrument=each).squeeze()
        for each in (None, td.Instrument(mask=mask(32) & mask(32)[::-1]))
    )
    assert 0.55 < masked.accuracy < whole.accuracy
    assert masked.kl_forward < whole.kl_forward


def planck(shared):
    return {
        "unit": "uK",
        "fwhm_arcmin": 60,
        "mask": hp.read_map(shared / "data/com_mask_cutoff_0.9_nside_128.fits"),
    }


@pytest.mark.slow
def test_masked_smica_has_the_reference_values(shared):
    sky = td.read_sky(shared / "data/map_smica_nside_128.fits", **planck(shared))
    # From a separate prototype, with a stated error of 0.15. At L = 1 it gives −0.97, where the plain mean of
    # benchmarks/masked.py agrees with topodask.
    expected = {0.8: -1.07, 0.9: -2.34, 0.95: -2.10, 0.97: -1.72, 1.01: 0.74, 1.05: 0.17}
    found = td.search(sky, "E1", list(expected), simulations=0).isel(sample=0)
    assert (abs(found.log_bayes_factor - list(expected.values())) < 3 * np.hypot(0.15, found.error)).all()
    instrument = td.Instrument(mask=planck(shared)["mask"], fwhm_arcmin=60)
    assert td.kl_divergence(td.manifold("E1", L=0.97), instrument=instrument)[0] == pytest.approx(
        13.6, abs=0.5
    )


@pytest.mark.slow
def test_it_is_calibrated_on_healpys_maps_behind_plancks_mask(shared):
    cube, count, reach, options = td.manifold("E1", L=1.01), 100, 300, planck(shared)
    smooth = hp.gauss_beam(np.radians(1), reach) * pixel_window(128, reach)
    spectrum, rng = transfer_functions(COSMOLOGY, reach).spectra()[0, 0], np.random.default_rng(1)
    low = td.rotate(td.simulate({"cube": cube, "cover": COVER}, n=count, lmax=30, seed=1), seed=2).alm.values
    skies = []
    for row in low:
        alm = hp.almxfl(
            harmonics.from_real(rng.standard_normal(harmonics.real_size(reach))), np.sqrt(spectrum)
        )
        alm[harmonics.ordering_index(30, "ml", stored_lmax=reach)] = row
        skies.append(td.read_sky(hp.alm2map(hp.almxfl(alm, smooth), 128), **options))
    chances = expit(td.evidence(xr.concat(skies, "sample"), cube, tolerance=0.3).log_bayes_factor.values)
    is_torus = np.arange(2 * count) < count
    for rows in (chances < 0.3, (chances >= 0.3) & (chances < 0.7), chances >= 0.7):
        assert rows.sum() > 20
        deviation = np.sqrt(np.sum(chances[rows] * (1 - chances[rows])))
        assert abs(is_torus[rows].sum() - chances[rows].sum()) < 3 * deviation
