description: >-
  The paper's experiments nearer to full size than `paper-small`, to find out which of its differences from the
  paper come from size and which from a leak.
seed: 1
side_by_side: 2

datasets:
  universes:
    lmax: 100
    n: 10000
    classes:
      L={L}: {manifold: E1, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18
  cut:
    lmax: 100
    n: 2500
    classes:
      L=0.5: {manifold: E1, L: 0.5, method: modes, power_fraction: 0.99}
      cover: E18

experiments:
  # All of the paper's skies and multipoles, with fewer rounds.
  aligned:
    dataset: universes
    models:
      xgboost: {n_estimators: 80, learning_rate: 0.3, max_bin: 32, colsample_bytree: 0.3}

  # The two classes that the paper's models confuse, with its numbers of parents and copies.
  clean: &clean
    dataset: universes
    classes: [L=0.5, cover]
    n: 2500
    rotation: random
    copies: 10
    models:
      xgboost: {n_estimators: 150, learning_rate: 0.2, max_bin: 32, colsample_bytree: 0.3}
  both leaks: {<<: *clean, dataset: cut, split: row, baseline: clean}
  all rounds: {<<: *clean, lmax: 30, models: [xgboost]}

  images:
    dataset: universes
    n: 5000
    lmax: 12
    models:
      resnet: {width: 0.125, epochs: 6, learning_rate: 0.003, schedule: cosine, dropout: 0.1}
      cvnn: {width: 0.125, epochs: 6, optimizer: adam, learning_rate: 0.002, schedule: cosine}
  limits:
    dataset: universes
    sweep: {lmax: [8, 12]}
    bayes_limit: true
