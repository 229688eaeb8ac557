import itertools
import json

import dask
import numpy as np
import pytest
import threadpoolctl
import xarray as xr
import xgboost
from sklearn.ensemble import RandomForestClassifier

import topodask as td
from topodask.learn import boosting, checkpoint, trees
from topodask.learn.features import feature_map
from topodask.learn.training.grid_search import grid_search
from topodask.learn.training.kinds import check_options
from topodask.resources import Capacity
from topodask.skies import schema

SMALL = {"forest": {"n_estimators": 40}, "xgboost": {"n_estimators": 25, "max_bin": 16, "learning_rate": 0.3}}
both_kinds = pytest.mark.parametrize("kind", SMALL)


@pytest.fixture(scope="module")
def skies(toy_skies):
    return toy_skies()


@pytest.fixture(scope="module")
def models(skies):
    return {kind: td.train(skies, kind, **settings) for kind, settings in SMALL.items()}


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("computed")


@both_kinds
def test_learns_and_generalises(models, toy_skies, kind):
    model, fresh = models[kind], toy_skies(seed=1)
    assert model.scores.accuracy > 0.9
    assert (model.scores.rows, model.training_rows) == (90, 360)
    assert model.training_scores.accuracy > 0.99
    predicted = model.predict(fresh)
    assert predicted.dims == ("sample",)
    assert td.evaluate(model, fresh).accuracy == np.mean(predicted.values == fresh["label"].values) > 0.9
    np.testing.assert_allclose(model.predict_proba(fresh).sum("class"), 1, rtol=1e-5)


@both_kinds
def test_scores_are_those_of_the_held_out_parents(models, skies, kind):
    model = models[kind]
    assert td.evaluate(model, model.held_out(skies)).to_dict() == model.scores.to_dict()


def training_set(model, skies):
    """The features of all skies, and the features and classes of those that `model` trained on."""
    features = feature_map(model.classifier.design, {})(skies.alm.values[:, None])
    trained = np.isin(skies["parent"], model.seen_parents)
    return features, (features[trained], schema.classes_of(skies)[1][trained])


def test_the_scikit_learn_backend_spreads_scikit_learns_own_forest(skies, monkeypatch):
    monkeypatch.setattr("topodask.learn.training.forests._SECONDS_A_TASK", 0)
    model = td.train(skies, "forest", backend="scikit-learn", **SMALL["forest"])
    features, training = training_set(model, skies)
    whole = RandomForestClassifier(40, random_state=model.classifier.design.library_seed).fit(*training)
    np.testing.assert_array_equal(model.predict_proba(skies), whole.predict_proba(features))
    np.testing.assert_allclose(model.estimator.feature_importances_, whole.feature_importances_, atol=1e-12)


@pytest.mark.parametrize("waiting_bytes", [0, 2**28])
def test_the_spread_forest_is_the_one_that_a_grid_search_fits(toy_skies, monkeypatch, waiting_bytes):
    monkeypatch.setattr("topodask.learn.training.forests._SECONDS_A_TASK", 0)
    monkeypatch.setattr("topodask.learn.costs.MOST_WAITING_BYTES", waiting_bytes)
    monkeypatch.setattr("topodask.learn.forest.bins.sample_size", lambda count: 300)
    skies = toy_skies().isel(
        sample=slice(400)
    )  # the sample skips rows of two classes and repeats the third's
    model = td.train(skies, "forest", n_estimators=9, seed=3, min_samples_leaf=2, criterion="entropy")
    features, training = training_set(model, skies)
    np.testing.assert_equal(
        model.classifier.arrays, trees.new_forest(model.classifier.design).fit(*training).arrays_
    )

    assert isinstance(model.estimator, RandomForestClassifier)
    np.testing.assert_allclose(
        model.predict_proba(skies), model.estimator.predict_proba(features), atol=1e-15
    )
    assert model.importance["other"].item() == pytest.approx(model.estimator.feature_importances_[-1])


def test_the_booster_is_xgboosts_own_unless_its_bins_would_take_too_much_memory(models, skies, monkeypatch):
    model = models["xgboost"]
    features, training = training_set(model, skies)
    plain = trees.new_booster(model.classifier.design).fit(*training)
    np.testing.assert_array_equal(model.predict_proba(skies), plain.predict_proba(features))

    monkeypatch.setattr("topodask.learn.costs._MOST_SKETCH_BYTES", 2**17)
    sampled = td.train(skies, "xgboost", **SMALL["xgboost"])
    assert (sampled.predict_proba(skies) != model.predict_proba(skies)).any()
    assert sampled.scores.accuracy > 0.9
    rechunked = td.train(skies.chunk(sample=7), "xgboost", **SMALL["xgboost"])
    np.testing.assert_array_equal(rechunked.predict_proba(skies), sampled.predict_proba(skies))


@pytest.mark.parametrize("sampling", [{}, {"subsample": 0.7, "colsample_bytree": 0.5}])
def test_an_interrupted_booster_resumes_exactly(models, skies, monkeypatch, tmp_path, sampling):
    settings = SMALL["xgboost"] | sampling | {"checkpoint": tmp_path}
    _, (features, _) = training_set(models["xgboost"], skies)
    monkeypatch.setattr(boosting, "_CELLS_A_STRETCH", 10 * features.size * len(models["xgboost"].classes))
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)
    whole = td.train(skies, "xgboost", **settings).classifier.arrays["booster"]
    if not sampling:  # then the stretches leave no trace
        np.testing.assert_array_equal(whole, models["xgboost"].classifier.arrays["booster"])
    rounds, update = [], xgboost.Booster.update

    def stop_twice(booster, matrix, number):
        rounds.append(number)
        if len(rounds) in (14, 28):
            raise RuntimeError("stopped")
        update(booster, matrix, number)

    monkeypatch.setattr(xgboost.Booster, "update", stop_twice)
    for given in (skies * np.float32(2), skies):  # the first one's checkpoint is not the second one's
        with pytest.raises(RuntimeError, match="stopped"):
            td.train(given, "xgboost", **settings)
    resumed = td.train(skies.chunk(sample=37), "xgboost", **settings)
    assert rounds == [*range(14), *range(14), *range(10, 25)]
    assert resumed.notes == ["resumed after round 10"]
    np.testing.assert_array_equal(resumed.classifier.arrays["booster"], whole)
    assert not list(tmp_path.iterdir())


def test_a_booster_takes_idle_threads_and_stays_the_same(models, skies, monkeypatch, tmp_path):
    classifier, update, threads = models["xgboost"].classifier, xgboost.Booster.update, []

    def counting(*arguments):
        libraries = threadpoolctl.threadpool_info()
        threads.append(min(each["num_threads"] for each in libraries if each["user_api"] == "openmp"))
        update(*arguments)

    monkeypatch.setattr(xgboost.Booster, "update", counting)
    monkeypatch.setattr(boosting, "_SECONDS_BETWEEN_LOOKS", -1)
    _, (features, truth) = training_set(models["xgboost"], skies)
    idle = itertools.cycle([0, 1])
    arrays, _ = boosting.boost([features], truth, classifier.design, tmp_path, lambda: next(idle))

    assert np.diff(threads[:3]).tolist() == [1, -1]
    np.testing.assert_array_equal(arrays["booster"], classifier.arrays["booster"])


@both_kinds
def test_chunks_and_scheduler_change_nothing(models, skies, kind):
    with dask.config.set(scheduler="synchronous"):
        rechunked = td.train(skies.chunk(sample=7, lm=5), kind, **SMALL[kind])
    in_memory = td.train(skies.compute(), kind, **SMALL[kind])
    for other in (rechunked, in_memory):
        np.testing.assert_array_equal(other.predict_proba(skies), models[kind].predict_proba(skies))


def test_a_workers_threads_change_nothing(models, skies, monkeypatch):
    monkeypatch.setattr("topodask.learn.training.forests.current_capacity", lambda: Capacity(1, 3, np.inf))
    monkeypatch.setattr(
        trees, "new_booster", lambda design, new=trees.new_booster: new(design).set_params(n_jobs=2)
    )
    for kind, settings in SMALL.items():
        threaded = td.train(skies, kind, **settings)
        np.testing.assert_array_equal(threaded.predict_proba(skies), models[kind].predict_proba(skies))


@both_kinds
def test_each_sky_is_made_once(skies, kind):
    made = []
    counted = skies.alm.data.map_blocks(
        lambda block: made.append(len(block)) or block, meta=skies.alm.data._meta
    )
    td.train(skies.copy(data={"alm": counted}), kind, n_estimators=2)
    assert sum(made) == skies.sizes["sample"]


@both_kinds
def test_identical_classes_with_ten_rotations_score_at_chance_unless_split_by_row(toy_skies, kind):
    rotated = td.rotate(toy_skies(150, classes=2, lmax=2, contrast=1), copies=10, seed=1).persist()
    settings = {"n_estimators": 30, "test_fraction": 0.4} | (
        {"max_bin": 1024, "max_depth": 20} if kind == "xgboost" else {"max_features": 1.0}
    )
    honest = td.train(rotated, kind, **settings)
    assert honest.scores.interval[0] < 0.5 < honest.scores.interval[1]
    assert (honest.scores.rows, honest.scores.parents) == (1200, 120)
    assert not honest.leaky
    leaky = td.train(rotated, kind, split="row", **settings)
    assert leaky.scores.accuracy > 0.65
    assert leaky.to_dict()["leaky"]
    assert all("LEAKY" in text for text in (repr(leaky), str(leaky.scores), leaky._repr_html_()))
    with pytest.raises(td.InputError, match="split by row"):
        leaky.held_out(rotated)


@both_kinds
def test_two_covering_spaces_score_at_chance(kind):
    cover = td.manifold("E18")
    skies = td.simulate({"a": cover, "b": cover}, n=400, lmax=4, seed=1)
    scores = td.train(td.rotate(skies, copies=10, seed=2), kind, n_estimators=15, test_fraction=0.5).scores
    assert scores.interval[0] < 0.5 < scores.interval[1]


def test_evaluate_refuses_training_skies_however_they_come(models, skies, toy_skies):
    model = models["forest"]
    one_seen = skies.isel(sample=np.isin(skies["parent"], model.seen_parents[:1]))
    for seen in (skies, td.rotate(skies, seed=3), xr.concat([toy_skies(seed=1), one_seen], "sample")):
        with pytest.raises(td.InputError, match="was trained on"):
            td.evaluate(model, seen)


def test_evaluate_matches_classes_by_name(models, toy_skies):
    fresh = toy_skies(seed=1)
    last = td.evaluate(models["forest"], fresh.isel(sample=slice(None, 299, -1)))
    assert last.accuracy > 0.85
    assert list(last.per_class) == ["class 2"]
    with pytest.raises(td.InputError, match="'other' is not a class"):
        td.evaluate(models["forest"], fresh.assign_coords(label="other"))


def test_predict_refuses_other_skies(models, skies, toy_skies):
    masked = schema.amend_provenance(
        skies, lambda _: {"instrument": td.Instrument(noise_uk_arcmin=5).response(6).to_dict()}
    )
    others = {
        "lmax": [toy_skies(5, lmax=5), toy_skies(5, lmax=7)],
        "fields": [toy_skies(5, fields="TE")],
        "instrument": [skies.assign_coords(provenance=schema.along_sample(masked))],
    }
    for name, datasets in others.items():
        for other in datasets:
            with pytest.raises(td.InputError, match=f"^{name}:"):
                models["forest"].predict(other)


def test_a_lower_lmax_reads_only_those_multipoles(skies):
    model = td.train(skies, "forest", lmax=4, n_estimators=5)
    cut = schema.truncate(skies, 4)
    np.testing.assert_array_equal(
        model.predict_proba(skies), td.train(cut, "forest", n_estimators=5).predict_proba(cut)
    )
    np.testing.assert_array_equal(model.predict_proba(skies), model.predict_proba(cut))
    assert model.predict(skies.isel(sample=0)).shape == (1,)


@both_kinds
@pytest.mark.parametrize("ordering", ["lm", "ml"])
def test_importance_points_at_the_coefficient_that_differs(toy_skies, kind, ordering):
    skies = toy_skies(60, classes=2, fields="TE", contrast=1).compute()
    skies.alm.values[:60, 1, (skies["ell"] == 5) & (skies["m"] == 3)] += 6j
    model = td.train(skies, kind, ordering=ordering, n_estimators=20)
    plain = json.loads(json.dumps(model.to_dict(), allow_nan=False))["importance"]
    top = np.argmax(plain["value"])
    assert [plain[name][top] for name in ("field", "part", "ell", "m")] == ["E", "im", 5, 3]
    assert list(plain["other"]) == ["norm T", "norm E"]
    assert sum(plain["value"]) + sum(plain["other"].values()) == pytest.approx(1)


def test_whole_manifolds_can_be_held_out(skies):
    mixed = skies.assign_coords(manifold=("sample", np.arange(450) % 10 * (np.arange(450) < 300)))
    model = td.train(mixed, "forest", split="manifold", n_estimators=2)
    tested = np.isin(mixed["parent"], model.test_parents)
    for rows in (slice(150), slice(150, 300)):
        manifolds, out = mixed["manifold"].values[rows], tested[rows]
        assert len(set(manifolds[out])) == 2
        assert not set(manifolds[out]) & set(manifolds[~out])
    assert tested[300:].sum() == 30


def test_blockwise_forest_matches_the_default_on_class_sorted_chunks(toy_skies):
    skies, fresh = toy_skies(400), toy_skies(400, seed=1)
    default = td.train(skies, "forest", n_estimators=60)
    blockwise = td.train(skies, "forest", n_estimators=60, backend="blockwise", blocks=4)
    assert (default.backend, blockwise.backend) == ("default", "blockwise")
    assert {tree.tree_.weighted_n_node_samples[0] for tree in blockwise.estimator.estimators_} == {240}
    assert td.evaluate(blockwise, fresh).accuracy > td.evaluate(default, fresh).accuracy - 0.03


@pytest.mark.parametrize(
    ("kind", "backend"), [("forest", None), ("forest", "scikit-learn"), ("xgboost", None)]
)
def test_grid_search_prefers_the_better_setting(skies, kind, backend):
    search = grid_search(skies, kind, {"n_estimators": [1, 12], "max_depth": [2]}, folds=2, backend=backend)
    assert search.best == {"n_estimators": 12, "max_depth": 2}
    assert search.table[0]["accuracy"] > search.table[1]["accuracy"] + 0.05


def test_grid_search_folds_by_parent_and_never_sees_the_test_skies(toy_skies):
    skies = toy_skies(100, classes=2, contrast=1).compute()
    tested = np.isin(skies["parent"], td.train(skies, "forest", seed=5, n_estimators=1).test_parents)
    skies.alm.values[tested] = 1e25  # whose ‖a‖² overflows, which the forest refuses
    copies = skies.isel(sample=np.repeat(np.arange(200), 5))
    assert grid_search(copies, "forest", {"n_estimators": [10]}, seed=5).table[0]["accuracy"] < 0.62


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("forrest", {}, "did you mean 'forest'"),
        ("forest", {"n_estimator": 5}, "did you mean 'n_estimators'"),
        ("forest", {"sed": 5}, "did you mean 'seed'"),
        ("forest", {"learning_rate": 0.1}, "unknown 'learning_rate'"),
        ("forest", {"n_estimators": 0}, "n_estimators must be a whole number of at least 1"),
        ("forest", {"lmax": 7}, "lmax must be a whole number from 2 to 6"),
        ("forest", {"backend": "xgboost.dask"}, "allowed: default, blockwise"),
        ("forest", {"blocks": 2}, "only backend='blockwise'"),
        ("forest", {"backend": "blockwise", "blocks": 500}, "blocks must be at most 120"),
        ("forest", {"split": "manifold"}, "several manifolds"),
        ("forest", {"norm": "no"}, "true or false"),
        ("xgboost", {"learning_rate": float("nan")}, "learning_rate must be a finite"),
        ("xgboost", {"test_fraction": 1}, "test_fraction"),
        ("forest", {"checkpoint": "x"}, "only networks and XGBoost"),
        ("xgboost", {"backend": "xgboost.dask"}, "needs a cluster"),
    ],
)
def test_bad_options_are_refused_before_any_work(skies, kind, options, message):
    with dask.config.set(scheduler=refuse_to_compute), pytest.raises(td.InputError, match=message):
        td.train(skies, kind, **options)


def test_unusable_skies_are_refused(skies, toy_skies):
    with pytest.raises(td.InputError, match="at least two classes"):
        td.train(toy_skies(classes=1), "forest")
    with pytest.raises(td.InputError, match="'class 2' has too few parents"):
        td.train(skies.isel(sample=slice(301)), "forest")
    with pytest.raises(td.InputError, match="finite"):
        td.train(skies * np.complex64("nan"), "xgboost", n_estimators=1)


@pytest.mark.parametrize(
    ("kind", "backend"), [("forest", None), ("forest", "scikit-learn"), ("xgboost", None)]
)
def test_data_past_memory_is_refused_and_no_backend_is_chosen_silently(skies, kind, backend, monkeypatch):
    options = check_options(kind, backend=backend)
    needed = options.cost(options.design(3, 6, "T"), 450).memory
    monkeypatch.setattr("distributed.system.memory_limit", lambda: needed - 1)
    with dask.config.set(scheduler=refuse_to_compute), pytest.raises(td.InputError, match="choose backend="):
        td.train(skies, kind, backend=backend)


def test_class_names_stay_text_in_jupyter(skies):
    named = skies.assign_coords(label=("sample", np.repeat(["<b>é</b>", "a&b", "c"], 150)))
    page = td.train(named, "forest", n_estimators=1)._repr_html_()
    assert "&lt;b&gt;é&lt;/b&gt;" in page
    assert "<b>" not in page


def test_scikit_learns_form_of_a_forest_is_refused_where_it_would_not_fit(skies, monkeypatch):
    model = td.train(skies, "forest", n_estimators=3)
    monkeypatch.setattr("topodask.learn.training.model.own_capacity", lambda: Capacity(1, 1, memory=20))
    with pytest.raises(td.InputError, match="predictions do not need it"):
        _ = model.estimator
    assert model.predict(skies).sizes == skies.label.sizes
