import numpy as np
import pytest
import xarray as xr

import topodask as td

MODELS = {
    "invariant": {},
    "xgboost": {"features": "invariant", "n_estimators": 40, "max_depth": 3, "max_bin": 32},
}
TORUS, COVER = td.manifold("E1", L=0.3), td.manifold("E18")


def rotated(classes, n, seed):
    return td.rotate(td.simulate(classes, n=n, lmax=6, seed=seed), seed=seed).persist()


@pytest.fixture(scope="module")
def skies():
    return rotated({"torus": TORUS, "cover": COVER}, 600, 1)


@pytest.fixture(scope="module")
def models(skies):
    return {kind: td.train(skies, kind, **settings) for kind, settings in MODELS.items()}


@pytest.mark.parametrize("kind", MODELS)
def test_rotated_skies_are_classified_about_as_well_as_by_the_bayes_factor(models, skies, kind):
    tested = models[kind].held_out(skies)
    limit = np.mean(
        (td.evidence(tested, TORUS).log_bayes_factor.values > 0) == (tested["label"].values == "torus")
    )
    assert limit > 0.85
    assert models[kind].scores.accuracy == pytest.approx(limit, abs=0.05)


@pytest.mark.parametrize("kind", MODELS)
def test_predictions_need_no_angles_and_ignore_rotation(models, skies, kind, tmp_path):
    models[kind].save(tmp_path / "model")
    model, some = td.load_model(tmp_path / "model"), skies.isel(sample=slice(None, None, 12))
    before = models[kind].predict_proba(some).values
    after = model.predict_proba(td.as_skies(td.rotate(some, seed=5).alm.values)).values
    # A feature within the scan's error of a tree's threshold may cross it.
    assert np.quantile(abs(before - after), 1 if kind == "invariant" else 0.9) < 0.03
    assert sum(model.to_dict()["importance"]["other"].values()) == pytest.approx(1)


@pytest.mark.parametrize("kind", MODELS)
def test_a_screw_is_told_from_its_mirror_image_about_as_well_as_by_the_bayes_factor(kind):
    hands = {str(flag): td.manifold("E3", Lx=1.4, Lz=0.3, mirrored=flag) for flag in (False, True)}
    skies = rotated(hands, 2000, 1)
    model = td.train(skies, kind, **MODELS[kind])
    tested = model.held_out(skies)
    factors = td.evidence(tested, hands, mirror_images=False).log_bayes_factor.compute()
    limit = (factors.idxmax("model") == tested["label"]).mean().item()
    assert limit > 0.8
    assert model.scores.accuracy == pytest.approx(limit, abs=0.05)


def test_the_stored_angles_turn_skies_back_whatever_the_chunks_and_copies(models):
    aligned = td.simulate({"torus": TORUS, "cover": COVER}, n=600, lmax=6, seed=1)
    for other in (aligned.chunk(sample=77), td.rotate(aligned, copies=2, seed=9)):
        arrays = td.train(other, "invariant", test_fraction=0.2, scanned=96).classifier.arrays
        expected = models["invariant"].classifier.arrays
        np.testing.assert_allclose(arrays["template/0/blocks"], expected["template/0/blocks"], atol=1e-3)


def test_each_manifold_of_a_class_gets_a_template_up_to_the_limit(skies):
    other = rotated({"torus": td.manifold("E1", L=0.5)}, 200, 2)
    joined = xr.concat([skies, other], "sample")
    both, one = (td.train(joined, "invariant", scanned=10, test_fraction=0.02, templates=n) for n in (2, 1))
    assert both.classifier.arrays["template_class"].tolist() == [0, 0, 1]
    assert one.notes == ["only 1 of the 2 manifolds of 'torus' have a template (templates=)"]


def test_skies_that_lost_their_angles_are_noted(skies):
    bare = td.as_skies(skies.alm.values, skies["label"].values.tolist())
    assert "lack their angles" in td.train(bare, "invariant").notes[0]


@pytest.mark.parametrize(
    "angles", [(0, 0, 0), [(0, 0, 0), (1, 2, 3)] * 80, np.outer(np.linspace(0, 2 * np.pi, 160), [1, 0, 0])]
)
def test_masked_skies_that_were_not_rotated_at_random_get_no_templates(angles):
    skies = td.simulate(
        {"torus": td.manifold("E1", L=0.3), "cover": td.manifold("E18")}, n=80, lmax=6, seed=1
    )
    masked = td.observe(td.rotate(skies, angles=angles), td.Instrument(mask=np.arange(768) > 100), seed=1)
    with pytest.raises(td.InputError, match="would learn the mask"):
        td.train(masked, "invariant")
    model = td.train(masked, "forest", features="invariant", n_estimators=5)
    assert model.importance["other"].sel(feature="orientation scan") == 0


def test_settings_that_would_be_ignored_or_cannot_work_are_refused(skies, toy_skies):
    cases = [
        (skies, "forest", {"scanned": 5}, "no meaning with features='alm'"),
        (skies, "forest", {"features": "invariant", "ordering": "ml"}, "no meaning"),
        (skies, "invariant", {"scanned": 480}, "below the 480 training parents"),
        (toy_skies(5, lmax=61), "invariant", {"lmax": 61}, "from 2 to 60"),
    ]
    for data, kind, settings, message in cases:
        with pytest.raises(td.InputError, match=message):
            td.train(data, kind, **settings)


@pytest.mark.parametrize(
    ("fields", "stored"),
    [("T", 7), pytest.param("TE", 6, marks=pytest.mark.slow), pytest.param("T", 12, marks=pytest.mark.slow)],
)
def test_through_a_mask_it_nears_the_exact_likelihood(fields, stored, tmp_path):
    """The model reads up to ℓ = 8 at most, so the last skies are cut."""
    classes, lmax = {"torus": td.manifold("E1", L=0.7), "cover": td.manifold("E18")}, min(stored, 8)
    instrument = td.Instrument(mask=(np.arange(3072) < 1200) | (np.arange(3072) > 1900), noise_uk_arcmin=20)

    def seen(count, seed, to=stored):
        skies = td.rotate(td.simulate(classes, n=count, lmax=stored, fields=fields, seed=seed), seed=seed)
        return td.observe(skies.isel(lm=skies.ell <= to), instrument, seed=seed)

    td.train(seen(3000, 1), "invariant", lmax=lmax, scanned=40, test_fraction=0.01).save(tmp_path / "model")
    scores, test = td.evaluate(td.load_model(tmp_path / "model"), seen(60, 2)), seen(60, 2, lmax)
    factors = td.evidence(test, classes, tolerance=0.5).log_bayes_factor.values[:, 0]
    least_loss = np.logaddexp(0, np.where(test.label == "torus", -factors, factors)).mean()
    assert scores.log_loss == pytest.approx(least_loss, abs=0.06)
    assert least_loss < 0.5
