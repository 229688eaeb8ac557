"""`posterior`, against plain means over the prior, and on skies whose manifold is known."""

import json

import healpy as hp
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import topodask as td
from topodask.inference import posterior as module
from topodask.sphere.rotation import euler_to_matrix, uniform_angles

MASK = np.abs(hp.pix2vec(32, np.arange(12 * 32**2))[2]) > 0.2
CUBES = {"name": "E1", "L": {"uniform": [0.5, 1.0]}}
QUICK = {"draws": 16, "tolerance": 0.5}


def sky_of(space, lmax, seed=1, fields="T", **instrument):
    skies = td.rotate(td.simulate({"sky": space}, n=1, lmax=lmax, seed=seed, fields=fields), seed=seed)
    return td.observe(skies, td.Instrument(**instrument), seed=seed).compute()


def mean_and_spread(found, name):
    mean = (found.weight * found[name]).sum().item()
    return mean, np.sqrt((found.weight * (found[name] - mean) ** 2).sum().item())


@pytest.mark.parametrize("instrument", [{}, {"mask": MASK}])
def test_cubes_have_the_mean_and_the_sizes_of_a_grid(instrument):
    sky, sizes = sky_of(td.manifold("E1", L=0.6), 5, **instrument), 0.5 + (np.arange(25) + 0.5) / 50
    logs = td.evidence(sky, {size: td.manifold("E1", L=size) for size in sizes}).log_bayes_factor.values[0]
    found = td.posterior(sky, CUBES, seed=1)
    assert found.converged.item()
    assert found.error.item() < 0.12
    assert found.log_bayes_factor.item() == pytest.approx(
        logsumexp(logs, b=1 / 25), abs=2.5 * found.error.item()
    )
    assert mean_and_spread(found, "Lx")[0] == pytest.approx(softmax(logs) @ sizes, abs=0.02)
    for band in (found.isel(family=0, band=place) for place in range(found.sizes["band"])):
        within = logs[(band.near.item() < sizes) & (sizes < band.far.item())]
        assert band.band_log_bayes_factor.item() == pytest.approx(
            logsumexp(within, b=1 / len(within)), abs=0.5
        )


@pytest.mark.slow
@pytest.mark.parametrize("instrument", [{}, {"mask": MASK}])
def test_shapes_and_observers_have_the_plain_mean_of_the_unfolded_prior(instrument):
    prior = {"name": "E3", "Lx": 1, "Lz": {"uniform": [0.4, 1]}, "observer": "uniform"}
    prior["clone_distance"] = {"uniform": [0.5, 0.8]}
    sky, spaces = (
        sky_of(td.manifold("E3", Lx=0.7, Lz=0.4, observer=(0.2, 0.1, 0)), 4, **instrument),
        td.draw_manifolds(prior | {"draws": 150}, seed=5),
    )
    factors = np.exp(td.evidence(sky, dict(enumerate(spaces)), tolerance=0.3).log_bayes_factor.values[0])
    found = td.posterior(sky, prior, seed=1)
    error = np.hypot(found.error.item(), stats.sem(factors) / factors.mean())
    assert error < 0.15
    assert found.log_bayes_factor.item() == pytest.approx(np.log(factors.mean()), abs=3 * error)


@pytest.mark.parametrize("instrument", [{}, {"mask": MASK}])
def test_the_orientations_are_those_of_the_exact_ratio(instrument):
    """A screw seen from its axis has a hand, and its clones a direction."""
    screw = td.manifold("E16", Lz=0.3, twist=60)
    sky, points = sky_of(screw, 4, seed=3, **instrument), stats.qmc.Sobol(3, seed=1).random(2**9)
    like, angles, hands = td.Likelihood(sky), uniform_angles(points), np.arange(len(points)) % 2 == 1
    weights = softmax(
        [like(screw, angles=turn, mirrored=hand) for turn, hand in zip(angles, hands, strict=True)]
    )
    axes = euler_to_matrix(angles)[:, :, 2]
    found = td.posterior(sky, screw, draws=32)
    clones = hp.ang2vec(found.clone_longitude.values, found.clone_latitude.values, lonlat=True)
    expected = axes.T * weights @ axes
    assert np.linalg.eigvalsh(expected).max() > 0.55
    np.testing.assert_allclose(clones.T * found.weight.values @ clones, expected, atol=0.12)
    assert (found.weight * found.mirrored).sum() == pytest.approx(weights @ hands, abs=0.2)


@pytest.mark.slow
def test_credible_regions_cover_the_truth_of_skies_from_the_prior():
    prior = {"name": "E1", "L": {"uniform": [0.4, 0.9]}, "Lz": {"uniform": [0.4, 0.9]}}
    ranks, narrowing = [], []
    for seed, truth in enumerate(td.draw_manifolds(prior | {"draws": 30}, seed=2)):
        found = td.posterior(sky_of(truth, 4, seed), prior, seed=seed, draws=16, tolerance=0.25)
        ranks.append(
            [found.weight[found[name] < dict(truth.parameters)[name]].sum() for name in ("Lx", "Lz")]
        )
        narrowing.append(mean_and_spread(found, "Lx")[1] / (0.5 / np.sqrt(12)))
    assert np.mean(narrowing) < 0.9  # so the prior alone would not pass
    for column in np.transpose(ranks):
        assert stats.kstest(column, "uniform").pvalue > 0.01
    outward = 2 * abs(np.ravel(ranks) - 0.5)
    assert np.mean(outward < 0.68) == pytest.approx(0.68, abs=0.18)  # three standard errors
    assert np.mean(outward < 0.95) > 0.85


@pytest.mark.slow
def test_a_narrow_peak_gives_the_family_the_shape_and_the_observer():
    truth = td.manifold("E3", Lx=0.8, Lz=0.6, observer=(0.25, 0.08, 0))
    sky = sky_of(truth, 8, fields="TE", noise_uk_arcmin=5)
    ranges = {"Lx": {"uniform": [0.7, 1.0]}, "Lz": {"uniform": [0.5, 0.7]}, "observer": "uniform"}
    found = td.posterior(sky, {"name": "E3", **ranges}, seed=1, draws=24, tolerance=0.3)
    rival = td.posterior(sky, {"name": "E4", **ranges}, seed=1, draws=24, max_draws=200)
    assert found.converged.item()
    assert found.log_bayes_factor.item() > max(rival.log_bayes_factor.item(), 0) + 10
    for name, value in (("Lx", 0.8), ("Lz", 0.6), ("observer_x", 0.25), ("observer_y", 0.08)):
        mean, spread = mean_and_spread(found, name)
        assert spread < 0.02
        assert mean == pytest.approx(value, abs=3.5 * spread)


@pytest.fixture(scope="module")
def sky():
    return sky_of(td.manifold("E18"), 3)


def test_a_familys_result_does_not_depend_on_its_company_and_the_amplitude_is_sampled(sky):
    louder = CUBES | {"amplitude": {"log_uniform": [0.5, 2]}}
    alone, both = td.posterior(sky, CUBES, **QUICK), td.posterior(sky, [louder, CUBES], **QUICK)
    assert both.family.values.tolist() == ["E1", "E1 (2)"]
    assert both.log_bayes_factor[1].item() == alone.log_bayes_factor.item()
    assert both.combined == pytest.approx(logsumexp(both.log_bayes_factor, b=0.5))
    np.testing.assert_allclose(both.weight.groupby(both.sample_family).sum(), 1)
    sample = both.isel(sample=0)
    space = td.Manifold.from_dict(json.loads(sample.manifold.item()))
    like, grid = td.Likelihood(sky), 0.5 * 4 ** ((np.arange(100) + 0.5) / 100)
    cover = logsumexp([like(td.manifold("E18"), amplitude=each) for each in grid], b=1 / 100)
    expected = like(space, amplitude=sample.amplitude.item()) - cover
    assert sample.sample_log_bayes_factor.item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("amplitude", [{"uniform": [0.05, 1.2]}, {"choice": [0.2, 1]}, 0.2])
def test_a_faint_sky_is_no_evidence_for_a_manifold_with_a_free_amplitude(amplitude):
    faint = td.as_skies(0.45 * sky_of(td.manifold("E18"), 4).alm.values)
    found = td.posterior(faint, {"name": "E1", "L": 5, "amplitude": amplitude}, draws=16, tolerance=0.2)
    assert found.log_bayes_factor.item() == pytest.approx(0, abs=3 * found.error.item())


def test_a_prior_whose_keys_are_reordered_takes_no_draw_for_another(sky, tmp_path):
    ranges = {"Lx": {"uniform": [1, 1.1]}, "Ly": {"uniform": [2, 3]}}
    first, second = ({"name": "E11", **dict(order)} for order in (ranges.items(), reversed(ranges.items())))
    td.posterior(sky, first, checkpoint=tmp_path / "draws", **QUICK)
    xr.testing.assert_identical(
        td.posterior(sky, second, checkpoint=tmp_path / "draws", **QUICK), td.posterior(sky, second, **QUICK)
    )


def test_a_killed_search_goes_on_to_the_same_result(sky, tmp_path, monkeypatch):
    journal, calls, weigh = tmp_path / "journal.jsonl", [], module.weigh
    whole = td.posterior(sky, CUBES, checkpoint=journal, **QUICK)
    lines = journal.read_text().splitlines()
    journal.write_text("\n".join(lines[:11])[:-40])
    monkeypatch.setattr(module, "weigh", lambda *arguments: calls.append(1) or weigh(*arguments))
    for _ in range(2):
        xr.testing.assert_identical(td.posterior(sky, CUBES, checkpoint=journal, **QUICK), whole)
        assert len(calls) == len(lines) - 10

    with pytest.raises(td.InputError, match="another sky, instrument, cosmology or seed"):
        td.posterior(sky, CUBES, checkpoint=journal, seed=2)
    journal.write_text("my notes")
    with pytest.raises(td.InputError, match="something else"):
        td.posterior(sky, CUBES, checkpoint=journal)
    assert journal.read_text() == "my notes"


def test_every_default_prior_has_its_clone_in_range(sky):
    plan = module.plan_posterior(sky, "ALL")
    assert [family.label for family in plan.families] == [f"E{number}" for number in range(1, 18)]
    for family in plan.families:
        assert [space.name for space in family.probes] == 8 * [family.label]
        assert all(0.98 <= space.nearest_clone <= 1.15 for space in family.probes)


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        ("E19", {}, "prior: unknown 'E19'"),
        ({"name": "E18"}, {}, "compared with"),
        ({"L": {"uniform": [0.5, 1]}}, {}, 'with its "name"'),
        ({"mine": {"name": "E1", "L": {"uniform": [1, 0.5]}}}, {}, "prior of mine: L"),
        ([], {}, "from 1 to 100 families"),
        (101 * ["E1"], {}, "not 101"),
        ({"name": "E1", "L": {"choice": 1001 * [1]}}, {}, "at most 1,000 values"),
        ({"name": {"choice": ["E1", "E33"]}, "L": 1}, {}, "unknown 'E33'"),
        ({"name": "E1", "L": {"uniform": [-30, 1.5]}}, {}, "of its shapes are possible"),
        ({"name": "E1", "L": 1, "amplitude": [0.8, 1.2]}, {}, "amplitude must be"),
        ("E1", {"max_draws": 10**6}, "max_draws"),
        ("E1", {"tolerance": 0}, "tolerance"),
    ],
)
def test_bad_input_is_refused(sky, prior, options, message):
    with pytest.raises(td.InputError, match=message):
        td.posterior(sky, prior, **options)


def test_a_sky_that_fits_nothing_is_refused_before_any_draw(monkeypatch):
    monkeypatch.setattr(module, "weigh", None)
    loud = td.as_skies(5 * sky_of(td.manifold("E18"), 8).alm.values)
    with pytest.raises(td.InputError, match="could have made this sky"):
        td.posterior(loud, "E1")
