"""The forest with scikit-learn's interface, through which dask-ml searches a grid and trains on blocks."""

import dataclasses

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from ...aliases import Array, Floats, Integers, Singles
from .bins import Bins, sampled_rows
from .growth import Binned, grow_trees
from .votes import vote


@dataclasses.dataclass(eq=False, repr=False)
class BinnedForest(ClassifierMixin, BaseEstimator):
    """Given the same rows and seed, it grows the trees that `train` grows. Classes are 0, 1, and so on."""

    n_estimators: int = 100
    max_depth: int | None = None
    max_features: str | float = "sqrt"
    criterion: str = "gini"
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    max_samples: float | None = None
    seed: int = 0
    n_jobs: int = 1

    def fit(self, values: Singles, truth: Array) -> BinnedForest:
        bins = Bins.of(values[sampled_rows(truth, values.shape[1])])
        data = Binned.of(bins, bins(values), truth)
        self.classes_ = np.arange(truth.max() + 1)
        self.arrays_ = grow_trees(data, self.get_params(), self.seed, range(self.n_estimators), self.n_jobs)
        return self

    def predict_proba(self, values: Singles) -> Floats:
        return vote(self.arrays_, values, len(self.classes_))

    def predict(self, values: Singles) -> Integers:
        return self.predict_proba(values).argmax(axis=1)
