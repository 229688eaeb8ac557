"""`plan` refuses what a run would meet later, and computes no sky for that."""

import importlib.util

import dask
import numpy as np
import pytest

import topodask as td
from topodask.study.plan import plan_study
from topodask.study.presets import PRESETS

TORUS = {"manifold": "E1", "L": 0.3}
NOISE = {"noise_uk_arcmin": 50}


def study(torus=TORUS, n=100, lmax=6, fields="T", **experiment):
    dataset = {"lmax": lmax, "n": n, "fields": fields, "classes": {"torus": torus, "cover": "E18"}}
    return {"seed": 1, "datasets": {"d": dataset}, "experiments": {"e": experiment}}


@pytest.fixture
def no_computing():
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("a plan computed skies")):
        yield


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (study(n=1, models=["forest"]), r"experiments\.e: models\.forest: class 'torus' has too few parents"),
        (study(n=2, models=["cnn1d"]), "too few parents"),
        (study(split="manifold", models=["forest"]), "needs a class of several manifolds"),
        (study(n=8, models=["invariant"]), "a template needs about 30 parents"),
        (study(n=12, models={"xgboost": {"features": "invariant"}}), "a template needs about 30 parents"),
        (study(models={"invariant": {"scanned": 80}}), "scanned must be below the 80"),
        (study(models=["sklearn.svm:SVR"]), "it is no classifier"),
        (study(instrument=NOISE, models={"cnn1d": {"fresh_rotations": True}}), "fresh_rotations would"),
        (study(models={"forest": {"backend": "blockwise", "blocks": 81}}), "blocks must be at most 80"),
        (
            study(models={"forest": {"backend": "blockwise", "blocks": 41, "features": "invariant"}}),
            "blocks must be at most 40",
        ),
        (study(models={"xgboost": {"backend": "xgboost.dask"}}), "needs a cluster"),
        (study(models={"xgboost": {"max_depth": 2**31}}), "max_depth must be at most"),
        (study(models={"xgboost": {"subsample": 1e-60}}), "subsample must be from"),
        (study(lmax=70, models={"invariant": {"lmax": 61}}), "train e: invariant: lmax must be .* to 60"),
        (
            study({"manifold": "E1", "L": 0.01}, lmax=20, fields="TE", bayes_limit=True),
            "bayes_limit: the covariance .* is singular",
        ),
    ],
)
def test_a_run_is_refused_before_any_work(given, message, tmp_path, no_computing):
    with pytest.raises(td.InputError, match=message):
        plan_study(given)
    with pytest.raises(td.InputError, match=message):
        td.run(given, tmp_path / "out", quiet=True)
    assert not (tmp_path / "out").exists()


def test_the_fewest_skies_that_plan_takes_are_the_fewest_that_train():
    def is_planned(n):
        try:
            return bool(plan_study(study(n=n, lmax=4, models=["invariant"])))
        except td.InputError:
            return False

    def train(n):
        classes = {"torus": td.manifold("E1", L=0.3), "cover": td.manifold("E18")}
        return td.train(td.simulate(classes, n=n, lmax=4, seed=1), "invariant", seed=1)

    fewest = next(n for n in range(10, 100) if is_planned(n))
    assert train(fewest).training_parents < 2 * fewest
    with pytest.raises(td.InputError, match="a template needs"):
        train(fewest - 1)


def test_a_covariance_out_of_reach_is_refused(monkeypatch):
    monkeypatch.setattr("topodask.theory.ewald._MAX_FLOPS", 1e9)
    with pytest.raises(td.InputError, match=r"classes\.torus: this manifold is too narrow"):
        plan_study(study({"manifold": "E1", "L": 0.01, "Lz": 5}, lmax=60))


def test_networks_need_keras_where_they_train(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *_: None if name == "keras" else find(name))
    with pytest.raises(td.TopodaskError, match="need Keras"):
        plan_study(study(models=["cnn1d"]))


@pytest.mark.slow
def test_weights_are_tried_on_the_network(tmp_path):
    from topodask.learn.networks.network import ResNet
    from topodask.learn.training.kinds import check_options

    design = check_options("resnet", width=0.03).design(2, 6, "T")
    path = str(tmp_path / "base.weights.h5")
    ResNet.untrained(design, np.ones((1, 7))).get_layer("resnet50").save_weights(path)
    assert plan_study(study(models={"resnet": {"width": 0.03, "weights": path}})).remaining
    with pytest.raises(td.InputError, match="does not hold a ResNet-50 base of this width"):
        plan_study(study(models={"resnet": {"width": 0.06, "weights": path}}))


def test_a_folder_that_cannot_be_made_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write anywhere
    with pytest.raises(td.InputError, match="cannot write the study's folder"):
        plan_study(study(), tmp_path / "out").require_fit()


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_passes(preset, no_computing):
    assert plan_study(preset).remaining
