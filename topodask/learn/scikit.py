"""A user's scikit-learn classifier, on the trees' features. skops stores it, and runs no pickle."""

from collections.abc import Collection, Sequence
from typing import Any

import cloudpickle
import numpy as np

from ..aliases import Array, Arrays, Record
from ..errors import InputError
from .classifier import Design, Importance
from .features import OnFeatures

# Beyond what skops trusts. These hold numbers, or compute with them, and nothing else.
_TRUSTED = {
    *("sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"),
    *("sklearn.neighbors._kd_tree.KDTree", "sklearn.neighbors._ball_tree.BallTree"),
    *("sklearn.metrics._dist_metrics.EuclideanDistance64", "sklearn.metrics._scorer._PassthroughScorer"),
    *("sklearn.calibration._CalibratedClassifier", "sklearn.calibration._SigmoidCalibration"),
    *(f"sklearn.neural_network._stochastic_optimizers.{name}Optimizer" for name in ("Adam", "SGD")),
    *(f"sklearn.gaussian_process.kernels.{name}" for name in ("ConstantKernel", "Product", "RBF", "Sum")),
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    *("sklearn.model_selection._split.StratifiedKFold", "sklearn.model_selection._split.KFold"),
    "sklearn.feature_selection._univariate_selection.f_classif",
    *("xgboost.core.Booster", "xgboost.sklearn.XGBClassifier"),
}


def _adapted(settings: Record, classes: Sequence[str], seed: int) -> Record:
    """The settings that must change, by their names in a classifier or in any of its parts."""
    numbers, changes = {name: number for number, name in enumerate(classes)}, dict[str, Any]()
    for name, value in settings.items():
        if name.endswith("random_state") and value is None:
            changes[name] = seed
        elif name.endswith("decision_function_shape"):
            changes[name] = "ovr"  # the margins of three pairs would pass for those of three classes
        elif name.endswith("class_weight") and isinstance(value, dict):
            changes[name] = {numbers.get(label, label): weight for label, weight in value.items()}
    return changes


def fitted(
    pickled: bytes, blocks: list[Array], truth: Array, classes: Sequence[str], design: Design
) -> tuple[Any, Array]:
    """A fitted copy, and its columns. Constant ones, such as Im a_ℓ0, would make a covariance singular."""
    columns = np.flatnonzero(np.any([(block != blocks[0][0]).any(axis=0) for block in blocks], axis=0))
    estimator = cloudpickle.loads(pickled)
    estimator.set_params(**_adapted(estimator.get_params(), classes, design.library_seed))
    # Datasets are sorted by class, and some classifiers hold out or visit rows in the order given.
    order = np.random.default_rng(design.seed).permutation(len(truth))
    values = np.concatenate([block[:, columns] for block in blocks])[order]
    try:
        return estimator.fit(values, truth[order]), columns
    except ValueError as error:
        raise InputError(f"kind: the classifier refused its settings or its features: {error}") from error


class Scikit(OnFeatures):
    """Its arrays are `columns`, the feature map's, and in a file the `estimator`'s bytes."""

    _pickled: bytes | None = None  # on a worker

    def build(self) -> Any:
        if self._pickled:
            return cloudpickle.loads(self._pickled)
        return _loaded(self.arrays["estimator"].tobytes())

    def stored(self) -> Arrays:
        return self.arrays | {"estimator": np.frombuffer(as_bytes(self.estimator), np.uint8)}

    def require_trusted(self, trusted: Collection[str]) -> None:
        import skops.io

        names = skops.io.get_untrusted_types(data=self.arrays["estimator"].tobytes())
        if unknown := [
            n for n in names if n not in {*_TRUSTED, *trusted} and n.rpartition(".")[0] not in trusted
        ]:
            raise InputError(
                f"this model would import and run {', '.join(unknown)};"
                f" if you trust that, pass trusted={unknown} (--trust)"
            )
        try:
            _ = self.estimator
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"this model needs code that cannot be imported here ({error}); trust its file.py"
            ) from error

    def probabilities(self, alm: Array) -> Array:
        from scipy.special import softmax

        values, estimator = self.features(alm)[:, self.arrays["columns"]], self.estimator
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(values)
        if hasattr(estimator, "decision_function"):
            margins = estimator.decision_function(values).reshape(len(values), -1)
            if margins.shape[1] in (1, self.design.n_classes):
                return softmax(
                    np.pad(margins, [(0, 0), (self.design.n_classes - margins.shape[1], 0)]), axis=1
                )
        return np.eye(self.design.n_classes)[estimator.predict(values)]

    def importance(self) -> Importance:
        if (own := getattr(self.estimator, "feature_importances_", None)) is None:
            return Importance(None, {})
        shares = np.zeros(self.features.count)
        shares[self.arrays["columns"]] = own / (own.sum() or 1)
        return self.features.explain(shares)

    def __getstate__(self) -> dict[str, Any]:
        """Workers get the object, since they may be unable to import a notebook's classes."""
        arrays = {name: array for name, array in self.arrays.items() if name != "estimator"}
        return super().__getstate__() | {
            "arrays": arrays,
            "_pickled": self._pickled or cloudpickle.dumps(self.estimator),
        }


def as_bytes(estimator: Any) -> bytes:
    """Refused unless they can be read again."""
    import skops.io

    try:
        data = bytes(skops.io.dumps(estimator))
        _loaded(data)
    except Exception as error:  # which depends on the part that skops stumbles over
        raise InputError(
            f"this model cannot be saved without pickling its code ({error}); define its functions and"
            " classes by name at the top of a module, not as lambdas or within functions"
        ) from error
    return data


def _loaded(data: bytes) -> Any:
    import skops.io

    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
