description: >-
  The trees of the paper's Table 1, its fixed rotation, its Figure 9 and the forest's audit, at full size. The skies, the
  seed and the settings are those of the presets `paper` and `audit`, but XGBoost has only the rounds that two core-hours allow.
seed: 1
side_by_side: 1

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
      L={L}: {manifold: E1, method: modes, power_fraction: 0.99, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18
  large:
    lmax: 30
    n: 100000
    classes:
      L=1.01: {manifold: E1, L: 1.01}
      cover: E18

experiments:
  aligned:
    dataset: universes
    models:
      forest:
      xgboost: {n_estimators: 945}
  rotated:
    dataset: universes
    n: 2500
    rotation: random
    copies: 10
    models:
      forest:
      xgboost: {n_estimators: 319}
  both leaks: &leaky
    dataset: cut
    n: 2500
    rotation: random
    copies: 10
    split: row
    baseline: rotated
    models: [forest]
  power leak: {<<: *leaky, split: parent}
  parent leak: {<<: *leaky, dataset: universes}
  fixed rotation:
    dataset: universes
    rotation: [0.7, 1.1, 2.3]
    baseline: aligned
    models: [forest]
  size:
    dataset: large
    sweep:
      rotation: [none, random]
      n: [100, 1000, 10000, 15000, 50000, 100000]
    models: [forest]

published:
  aligned:
    forest: {accuracy: 0.998, training: 1, source: Table 1}
    xgboost: {accuracy: 0.998, training: 1, source: Table 1}
  rotated:
    forest: {accuracy: 0.914, training: 1, source: Table 1}
    xgboost: {accuracy: 0.942, training: 1, source: Table 1}
