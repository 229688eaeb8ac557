"""The accuracy of a study's XGBoost models against their number of rounds.

python benchmarks/rounds.py FOLDER
"""

import sys

import numpy as np

import topodask as td
from topodask.learn.scores import score
from topodask.study import views, workflow
from topodask.study.folder import StudyFolder
from topodask.study.load import load_study

ROUNDS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000)


def report(booster, features, tested, classes):
    total = booster.get_booster().num_boosted_rounds()
    for rounds in sorted({min(rounds, total) for rounds in ROUNDS}):
        found = booster.predict_proba(features, iteration_range=(0, rounds))
        print(f"{rounds:>6} rounds: {score(tested['label'].values, found, tested['parent'].values, classes)}")


if __name__ == "__main__":
    folder = StudyFolder(sys.argv[1])
    study = load_study(folder.study_path)
    for name, experiment in study.experiments.items():
        if "xgboost" in experiment.models:
            print(name)
            model = td.load_model(workflow.model_stage(study, folder, name, "xgboost").output)
            counts = experiment.counts(study.datasets[experiment.dataset])
            tested = model.held_out(views.seen(study, folder, experiment, experiment.dataset, counts))
            features = model.classifier.features(np.asarray(tested.alm)[:, None])
            report(model.estimator, features, tested, model.classes)
