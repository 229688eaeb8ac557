description: >-
  What two leaks are worth on the paper's rotated skies. Each is opened in turn: tori cut off at 99% of the
  power against a covering space that keeps all of it, and rotated copies of one sky on both sides of the split.
seed: 1

datasets:
  exact:
    lmax: 100
    n: 2500
    classes:
      L={L}: {manifold: E1, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18
  cut:
    lmax: 100
    n: 2500
    classes:
      L={L}: {manifold: E1, method: modes, power_fraction: 0.99, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18
  # Two names for the same universe, so that any score above 50% is a leak.
  twins:
    lmax: 100
    n: 2500
    classes: {one: E18, other: E18}

experiments:
  clean: &clean
    dataset: exact
    rotation: random
    copies: 10
    models: [forest, xgboost]
  power leak: {<<: *clean, dataset: cut, baseline: clean}
  parent leak: {<<: *clean, split: row, baseline: clean}
  both leaks: {<<: *clean, dataset: cut, split: row, baseline: clean}
  twins: {<<: *clean, dataset: twins, bayes_limit: {n: 2500}}
  twins with the parent leak: {<<: *clean, dataset: twins, bayes_limit: {n: 2500}, split: row, baseline: twins}

published:
  clean: &table
    forest: {accuracy: 0.914, training: 1, source: Table 1}
    xgboost: {accuracy: 0.942, training: 1, source: Table 1}
  both leaks: *table
