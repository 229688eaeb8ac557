description: >-
  Does a model learn a topology, or one box? Each class is 40 manifolds drawn from priors, and the models are
  scored again on 40 others that they never saw.
seed: 1

datasets:
  training: &training
    lmax: 16
    n: 8000
    classes:
      "{manifold}":
        sweep: {manifold: [E1, E2]}
        L: {uniform: [0.3, 0.6]}
        observer: uniform
        draws: 40
      cover: E18
  unseen: {<<: *training, seed: 2, n: 2000}

experiments:
  aligned:
    dataset: training
    test: unseen
    bayes_limit: {n: 2000}
    models:
      xgboost: {n_estimators: 200, learning_rate: 0.3, max_bin: 32, colsample_bytree: 0.3}
