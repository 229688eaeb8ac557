# `topodask plan THIS_FILE` checks a study and sizes it; `topodask run THIS_FILE --out DIR` runs it.
description: The paper's four universes at lmax = 30, aligned and randomly rotated.
seed: 1

datasets:
  universes:
    lmax: 30
    n: 1000  # skies a class
    classes:
      # Lengths are in units of the diameter of the last-scattering surface.
      L=0.05: {manifold: E1, L: 0.05, method: modes}
      L=0.1: {manifold: E1, L: 0.1}
      L=0.5: {manifold: E1, L: 0.5}
      cover: E18

experiments:
  aligned:
    bayes_limit: true  # the accuracy of the exact likelihood
    models:
      forest: {n_estimators: 300}
      xgboost: &xgboost {n_estimators: 40, learning_rate: 0.3, max_bin: 32, colsample_bytree: 0.3}
  rotated:
    rotation: random
    copies: 1  # rotations of each sky
    bayes_limit: {n: 200}
    models:
      forest: {n_estimators: 150}
      xgboost: *xgboost
      invariant: {lmax: 16}
