description: The six compact orientable flat manifolds, each with its nearest clone at 0.9 L_LSS.
seed: 1

datasets:
  manifolds:
    lmax: 20
    n: 10000
    classes:
      "{manifold}": {clone_distance: 0.9, sweep: {manifold: [E1, E2, E3, E4, E5, E6]}}

experiments:
  aligned:
    bayes_limit: {n: 2000}
    models:
      xgboost: {n_estimators: 100, learning_rate: 0.3, max_bin: 32, colsample_bytree: 0.3}
  rotated:
    rotation: random
    bayes_limit: {n: 200}
    models:
      invariant: {test_fraction: 0.05, scanned: 200}
