description: >-
  The audit at lmax = 30 with smaller models, on the two classes that the paper's models confuse. The numbers of
  parents and copies are the paper's.
seed: 1

datasets:
  exact:
    lmax: 30
    n: 2500
    classes:
      L=0.5: {manifold: E1, L: 0.5}
      cover: E18
  cut:
    lmax: 30
    n: 2500
    classes:
      L=0.5: {manifold: E1, L: 0.5, method: modes, power_fraction: 0.99}
      cover: E18
  # Two names for the same universe, so that any score above 50% is a leak.
  twins:
    lmax: 30
    n: 2500
    classes: {one: E18, other: E18}

experiments:
  clean: &clean
    dataset: exact
    rotation: random
    copies: 10
    models:
      xgboost: {n_estimators: 150, learning_rate: 0.2}
  power leak: {<<: *clean, dataset: cut, baseline: clean}
  parent leak: {<<: *clean, split: row, baseline: clean}
  both leaks: {<<: *clean, dataset: cut, split: row, baseline: clean}
  twins: {<<: *clean, dataset: twins}
  twins with the parent leak: {<<: *clean, dataset: twins, split: row, baseline: twins}
