"""`Likelihood` and `Prior`, as a sampler meets them."""

import pickle

import healpy as hp
import numpy as np
import pytest
from scipy import integrate, stats

import topodask as td
from topodask.sphere import harmonics
from topodask.theory.covariance import real_covariance

LMAX, ANGLES = 5, (0.4, 1.2, 2.9)
COVER, SCREW = td.manifold("E18"), td.manifold("E3", L=0.6, observer=[0.1, 0.2, 0.05])
MASK = np.abs(hp.pix2vec(32, np.arange(12 * 32**2))[2]) > 0.2


@pytest.fixture(scope="module")
def whole():
    return td.rotate(td.simulate({"sky": SCREW}, n=1, lmax=LMAX, seed=1), angles=ANGLES).compute()


@pytest.mark.parametrize("masked", [False, True])
def test_it_is_the_evidence_and_survives_a_pickle(whole, masked):
    sky = td.observe(whole, td.Instrument(mask=MASK), seed=1) if masked else whole
    like, found = td.Likelihood(sky), td.evidence(sky, SCREW).isel(sample=0).compute()
    assert like(SCREW) == pytest.approx(found.log_bayes_factor.item(), abs=1e-6)
    best = {
        "angles": [found[name].item() for name in ("psi", "theta", "phi")],
        "mirrored": found.mirrored.item(),
    }
    assert like(SCREW, **best) == pytest.approx(found.log_max_ratio.item(), abs=1e-3)
    assert like(SCREW, **best | {"mirrored": not best["mirrored"]}) < like(SCREW, **best) - 1
    sent = pickle.dumps(like)
    assert len(sent) < 20_000
    assert pickle.loads(sent)(SCREW, angles=ANGLES) == like(SCREW, angles=ANGLES)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("space", [SCREW, COVER])
def test_the_amplitude_scales_the_manifolds_covariance(space, masked):
    sky, cosmology = td.simulate({"sky": SCREW}, n=1, lmax=LMAX, seed=1), td.Cosmology()
    own, cover = (real_covariance(each, cosmology, LMAX).dense() for each in (space, COVER))
    coupling, noise = np.eye(len(own)), 0
    if masked:
        sky = td.observe(sky, instrument := td.Instrument(mask=MASK), seed=1)
        coupling, factor = instrument.response(LMAX).matrices(cosmology, "T")
        noise = factor @ factor.T + 1e-3 * cover
    data = harmonics.to_real(sky.alm.values[0])
    first, second = (
        stats.multivariate_normal.logpdf(data, cov=coupling @ each @ coupling.T + noise)
        for each in (1.3 * own, cover)
    )
    assert td.Likelihood(sky)(space, angles=(0, 0, 0), amplitude=1.3) == pytest.approx(
        first - second, abs=0.01
    )


def test_what_is_impossible_gives_minus_infinity(whole):
    like = td.Likelihood(whole)
    prior = td.Prior(
        {"name": "E1", "L": 1, "alpha": {"uniform": [1, 179]}, "beta": 60, "gamma": {"uniform": [-180, 180]}}
    )
    flat = td.Prior({"name": "E1", "L": {"uniform": [-1, 1]}})
    assert np.isfinite(like(**prior.arguments([80, 10])))
    for arguments in (prior.arguments([200, 10]), prior.arguments([np.nan, 0]), flat.arguments([-0.5])):
        assert like(**arguments) == -np.inf
    assert like(SCREW, amplitude=-1) == -np.inf


def test_bad_input_is_refused(whole):
    for call, message in [
        (lambda: td.Likelihood(whole.isel(sample=[0, 0])), "one sky, not 2"),
        (lambda: td.Likelihood(whole * np.float32(1e-6)), "neither the covering space"),
        (lambda: td.Likelihood(whole)("E1"), "manifold"),
        (lambda: td.Likelihood(whole)(SCREW, angles=(1, 2)), "three angles"),
        (lambda: td.Prior({"name": "E1", "Lq": {"uniform": [1, 2]}}), "Lq"),
        (lambda: td.Prior({"name": "E1", "L": {"uniform": [2, 1]}}), "low below high"),
        (lambda: td.Prior({"name": "E1", "L": {"uniform": [1, 2]}}).transform([0.1, 0.2]), "each of L"),
    ]:
        with pytest.raises(td.InputError, match=message):
            call()


def test_the_transform_draws_what_draw_manifolds_does():
    description = {
        "name": {"choice": ["E2", "E3"]},
        "Lz": {"log_uniform": [0.3, 3]},
        "L": 1,
        "observer": "uniform",
    }
    prior, rng = td.Prior(description | {"orientation": "uniform"}), np.random.default_rng(0)
    assert prior.names == (
        "name",
        "Lz",
        "observer_0",
        "observer_1",
        "observer_2",
        "psi",
        "cos_theta",
        "phi",
        "hand",
    )
    drawn = [prior.arguments(prior.transform(cube)) for cube in rng.random((150, len(prior.names)))]
    expected = td.draw_manifolds(description | {"draws": 150}, seed=1)
    for measure in (
        lambda space: space.nearest_clone,
        lambda space: space.observer[0],
        lambda space: space.observer[2],
    ):
        assert (
            stats.ks_2samp([measure(each["manifold"]) for each in drawn], list(map(measure, expected))).pvalue
            > 0.005
        )
    assert stats.kstest([np.cos(each["angles"][1]) for each in drawn], "uniform", (-1, 2)).pvalue > 0.005
    assert np.mean([each["mirrored"] for each in drawn]) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("kind", ["uniform", "log_uniform"])
def test_the_density_is_the_transforms(kind):
    prior = td.Prior({"name": "E18", "amplitude": {kind: [0.5, 4]}})
    (value,) = prior.transform([0.3])
    assert integrate.quad(lambda x: np.exp(prior.log_density([x])), 0.5, value)[0] == pytest.approx(0.3)
    assert prior.arguments([value])["amplitude"] == pytest.approx(value)
