"""Models that users bring: scikit-learn's classifiers and Keras's networks."""

import json
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import topodask as td
from topodask.learn.training.own import own_model
from topodask.sphere.harmonics import to_real

CLASSES = {"torus": td.manifold("E1", L=0.7), "cover": td.manifold("E18")}
MODELS = """
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

def sizes(values: KnownOnlyToATypeChecker):
    return np.abs(values)

def logistic(tol=1e-4):
    return make_pipeline(FunctionTransformer(sizes), StandardScaler(), LogisticRegression(tol=tol))
"""
NETWORK = """
def network(shape, classes):
    import keras

    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)])
"""


@pytest.fixture(scope="module")
def skies(toy_skies):
    return toy_skies(200, lmax=4, contrast=5) * np.float32(10)


def test_a_quadratic_discriminant_is_scikit_learns_own_and_nears_the_bayes_limit():
    skies, other = (td.simulate(CLASSES, n=n, lmax=4, seed=n) for n in (3000, 1000))
    given = QuadraticDiscriminantAnalysis()
    model = td.train(skies, given, norm=False)
    assert not hasattr(given, "classes_")
    rows = np.isin(skies.parent, model.seen_parents)
    plain = QuadraticDiscriminantAnalysis().fit(
        to_real(skies.alm.values[rows]), skies.label.values[rows] == "cover"
    )
    np.testing.assert_allclose(
        model.predict_proba(other), plain.predict_proba(to_real(other.alm.values)), atol=1e-3
    )
    best = td.evidence(other, CLASSES, orientation="known").log_bayes_factor.values.argmax(axis=1)
    limit = np.mean(best == (other.label.values == "cover"))
    assert td.evaluate(td.train(skies, given), other).accuracy == pytest.approx(limit, abs=0.03)


@pytest.mark.parametrize(
    "given",
    [
        ExtraTreesClassifier(20),
        make_pipeline(StandardScaler(), SVC()),
        make_pipeline(FunctionTransformer(np.abs), StandardScaler(), LogisticRegression()),
        "sklearn.naive_bayes.GaussianNB",
    ],
)
def test_a_classifier_learns_repeats_and_is_saved_without_a_pickle(given, skies, tmp_path):
    model, held = td.train(skies, given), skies.isel(sample=slice(None, None, 20))
    assert model.scores.accuracy > 0.9
    model.save(tmp_path / "model")
    for other in (td.load_model(tmp_path / "model"), td.train(skies, given)):
        np.testing.assert_array_equal(other.predict_proba(held), model.predict_proba(held))
    assert bool(model.notes) != hasattr(model.estimator, "predict_proba")


def test_importances_name_the_coefficients(skies):
    shares = td.train(skies, ExtraTreesClassifier(20), norm=False).importance.coefficient
    assert shares.sum().item() == pytest.approx(1)
    assert shares.sel(part="im").where(shares.m == 0).max() == 0


def test_a_notebooks_class_works_on_a_cluster_and_says_why_it_cannot_be_saved(skies, tmp_path):
    class Loudest(ClassifierMixin, BaseEstimator):
        def fit(self, values, truth):
            self.sizes_ = np.array([values[truth == each].std(axis=0) for each in np.unique(truth)])
            return self

        def predict(self, values):
            return (
                (np.square(values[:, None] / self.sizes_) / 2 + np.log(self.sizes_))
                .sum(axis=2)
                .argmin(axis=1)
            )

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with Client(n_workers=1, threads_per_worker=1, processes=False, **loopback):
        model = td.train(skies, Loudest())
    assert model.scores.accuracy > 0.9
    with pytest.raises(td.InputError, match="cannot be saved without pickling"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_helpers_in_a_users_file_reach_workers_and_a_later_prediction(skies, tmp_path):
    (tmp_path / "far_away.py").write_text(MODELS + NETWORK)
    (tmp_path / "one.yaml").write_text("local: {workers: 1}")
    with td.connect(tmp_path / "one.yaml"):
        model = td.train(skies, f"{tmp_path}/far_away.py:logistic")
        network = td.train(skies, f"{tmp_path}/far_away.py:network", epochs=1)
    assert model.scores.accuracy > 0.9
    assert len(network.history["loss"]) == 1
    model.save(tmp_path / "model")
    td.save(few := skies.isel(sample=[0, -1]), tmp_path / "few")
    words = [sys.executable, "-m", "topodask", "predict", tmp_path / "model", tmp_path / "few", "--json"]
    rows = json.loads(subprocess.check_output([*words, "--trust", tmp_path / "far_away.py"]))
    assert [row["prediction"] for row in rows] == model.predict(few).values.tolist()


def test_an_annotation_that_cannot_travel_is_named(skies):
    def network(shape, classes) -> keras.Model:  # noqa: F821
        pytest.fail("built")

    with pytest.raises(td.InputError, match=r"annotation.*'keras'"):
        td.train(skies, network)


def test_a_study_names_a_file_beside_it_and_trains_again_when_it_changes(tmp_path):
    (tmp_path / "my_models.py").write_text(MODELS)
    (tmp_path / "study.yaml").write_text("""
seed: 1
datasets:
  skies: {lmax: 4, n: 60, classes: {torus: {manifold: E1, L: 0.3}, cover: E18}}
  other: {lmax: 4, n: 20, seed: 5, classes: {torus: {manifold: E1, L: 0.3}, cover: E18}}
experiments:
  mine:
    dataset: skies
    test: other
    models: {logistic: {kind: "my_models:logistic", arguments: {tol: 0.002}}}
""")

    def run():
        return td.run(tmp_path / "study.yaml", tmp_path / "out", quiet=True)["experiments"][0]["models"][0]

    first = run()
    assert first["test_scores"]["accuracy"] > 0.8
    assert "tol=0.002" in first["settings"]["model"]
    with pytest.raises(td.InputError, match=r"would import and run my_models\.sizes"):
        td.load_model(tmp_path / "out" / first["path"])
    assert td.load_model(tmp_path / "out" / first["path"], trusted="my_models").kind == "scikit-learn"
    assert run()["path"] == first["path"]
    (tmp_path / "my_models.py").write_text(MODELS.replace("np.abs", "np.square"))
    assert run()["path"] != first["path"]
    (tmp_path / "my_models.py").write_text(MODELS.replace("(sizes)", "(lambda x: x)"))
    with pytest.raises(td.InputError, match="logistic: this model cannot be saved"):
        run()
    (tmp_path / "my_models.py").write_text(MODELS)
    moved = tmp_path.rename(tmp_path.with_name("moved"))
    assert (
        td.run(moved / "study.yaml", moved / "out", quiet=True)["experiments"][0]["models"][0]["path"]
        == first["path"]
    )


@pytest.mark.parametrize("as_file", [True, False])
def test_an_import_path_gives_the_code_that_the_file_holds_now(as_file, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / f"edited_{as_file}.py"
    for value in (2, 30, 2):
        file.write_text(f"from sklearn.svm import SVC\nmodel = SVC(C={value})")
        assert value == own_model(f"{file if as_file else file.stem}:model").model.C


def test_margins_of_pairs_and_weights_by_name_give_the_classifiers_own_labels():
    three = td.simulate(CLASSES | {"small": td.manifold("E1", L=0.1)}, n=60, lmax=4, seed=1)
    by_number = td.train(three, make_pipeline(StandardScaler(), SVC(class_weight={0: 1, 1: 3, 2: 1})))
    given = SVC(decision_function_shape="ovo", class_weight={"cover": 3, "torus": 1, "small": 1})
    by_name = td.train(three, make_pipeline(StandardScaler(), given))
    np.testing.assert_array_equal(by_name.predict_proba(three), by_number.predict_proba(three))


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (Ridge(), {}, "it is no classifier"),
        (7, {}, "kind must be a name"),
        (lambda one: None, {}, "kind must be a name"),
        ("no.such:thing", {}, "cannot import"),
        ("keras", {}, "unknown 'keras'"),
        (SVC(), {"arguments": {"colour": 1}}, "colour"),
        (SVC(C=-1), {}, "refused its settings.*'C' parameter"),
        (SVC(), {"n_estimators": 3}, "n_estimators"),
        ("forest", {"arguments": {}}, "only a model of your own"),
    ],
)
def test_what_is_no_model_is_refused(given, options, message, skies):
    with pytest.raises(td.InputError, match=message):
        td.train(skies, given, **options)


def dense(shape, classes, last=None):
    import keras

    skies = keras.Input(shape)
    sizes = keras.layers.Flatten()(keras.ops.abs(skies))
    return keras.Model(skies, keras.layers.Dense(classes, last)(keras.layers.Dense(16, "relu")(sizes)))


def test_a_keras_function_trains_alike_with_or_without_its_softmax_and_loads_without_itself(skies, tmp_path):
    pytest.importorskip("keras")
    options, held = {"epochs": 8, "learning_rate": 0.02}, skies.isel(sample=slice(None, None, 20))
    model, soft = (td.train(skies, dense, arguments={"last": last}, **options) for last in (None, "softmax"))
    assert model.scores.accuracy > 0.9
    np.testing.assert_allclose(soft.predict_proba(held), model.predict_proba(held), atol=0.01)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        td.load_model(tmp_path / "model").predict_proba(held), model.predict_proba(held)
    )


SCRIPT = """
import keras
import topodask as td

@keras.saving.register_keras_serializable()
class Squares(keras.layers.Layer):
    def call(self, values):
        return values**2

def network(shape, classes):
    last = keras.layers.Flatten(), keras.layers.Dense(classes)
    return keras.Sequential([keras.Input(shape), Squares(), *last])

if __name__ == "__main__":
    classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    skies = td.simulate(classes, n=100, lmax=4, seed=1)
    with td.connect("one.yaml"):
        td.train(skies, network, epochs=10, learning_rate=0.05).save("model")
    with td.connect("one.yaml"):
        model = td.load_model("model")
        print(td.evaluate(model, model.held_out(skies)).accuracy)
"""


@pytest.mark.slow
def test_a_scripts_own_layer_works_on_other_processes(tmp_path):
    pytest.importorskip("keras")
    (tmp_path / "one.yaml").write_text("local: {workers: 1}\ndashboard_port: 0")
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) > 0.9


def test_a_keras_function_that_cannot_serve_is_refused_before_training(skies):
    keras = pytest.importorskip("keras")

    def with_lambda(shape, classes):
        return keras.Sequential([keras.Input(shape), keras.layers.Lambda(lambda x: x[:, :classes, 0])])

    for given, message in [
        (with_lambda, "in place of Lambda"),
        (lambda shape, classes: dense(shape, classes + 1), "must give 3 numbers"),
        (lambda shape, classes: dense(shape, classes, "sigmoid"), "not in a sigmoid"),
        (lambda shape, classes: None, "must return a Keras model"),
        (dense((2, 2), 3), "not the model"),
    ]:
        with pytest.raises(td.InputError, match=message):
            td.train(skies, given, epochs=1)
