"""A forest made again from its arrays is the forest that scikit-learn fitted, in whichever version."""

import pickle

import numpy as np
import pytest

import topodask as td
from topodask.learn import trees
from topodask.learn.classifier import Design
from topodask.learn.features import feature_map
from topodask.learn.settings import ForestSettings


def fitted_and_rebuilt(n_classes, **settings):
    settings = ForestSettings(**{"n_estimators": 5} | settings).model_dump()
    design = Design(n_classes=n_classes, lmax=4, fields="T", seed=1, settings=settings)
    alm = np.random.default_rng(0).normal(size=(300, *design.sky_shape, 2)).view(complex)[..., 0]
    features = feature_map(design, {})(alm)
    fitted = trees.new_forest(design).fit(features[:200], np.arange(200) % n_classes)
    return fitted, trees.Forest(design, trees.forest_arrays(fitted)), features


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [
        (2, {}),
        (25, {"max_features": 1, "criterion": "entropy"}),
        (3, {"min_samples_leaf": 9, "min_samples_split": 20, "max_samples": 0.5, "max_depth": 3}),
        (2, {"min_samples_split": 1000}),  # trees of one leaf
    ],
)
def test_a_rebuilt_forest_is_scikit_learns_own(n_classes, settings):
    fitted, forest, features = fitted_and_rebuilt(n_classes, **settings)
    for rebuilt in (forest.estimator, pickle.loads(pickle.dumps(forest.estimator))):
        assert rebuilt.get_params() == fitted.get_params()
        np.testing.assert_array_equal(rebuilt.apply(features), fitted.apply(features))
        np.testing.assert_allclose(rebuilt.predict_proba(features), fitted.predict_proba(features), atol=1e-7)
        np.testing.assert_allclose(rebuilt.feature_importances_, fitted.feature_importances_, atol=1e-6)
        assert not hasattr(rebuilt, "estimators_samples_")  # the training rows are not stored


@pytest.mark.parametrize(("field", "value"), [("left_child", 0), ("right_child", 10**6), ("feature", 10**6)])
def test_a_tree_that_points_outside_itself_is_refused(field, value):
    _, forest, _ = fitted_and_rebuilt(2)
    forest.arrays[field][0] = value
    with pytest.raises(td.InputError, match="a tree points outside itself"):
        forest.build()
