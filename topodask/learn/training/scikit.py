"""The backend of a user's scikit-learn classifier: one task, which holds all the features."""

import dask

from ..scikit import fitted
from .job import Fit, Job
from .trees import require_room, training_features
from .workers import compute_with_model, task

_UNCALIBRATED = "it has no predict_proba, so its probabilities only rank the classes"


def classifier(job: Job) -> Fit:
    resources = require_room(job)
    features = training_features(job)
    blocks = list(job.hold(features.values).to_delayed().ravel())
    with dask.annotate(resources=resources):
        training = task(
            "train-classifier", fitted, job.own, blocks, features.rows.truth, job.classes, job.design
        )
    estimator, columns = compute_with_model(training)
    notes = [] if hasattr(estimator, "predict_proba") else [_UNCALIBRATED]
    return features.fit({"columns": columns}, *notes)._replace(estimator=estimator)
