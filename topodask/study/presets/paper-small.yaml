description: >-
  The experiments of the `paper` preset with fewer skies, lower multipoles and smaller models, for two cores.
  The published numbers are for the full sizes.
seed: 1

datasets:
  # Figures 1 to 4
  universes:
    lmax: 30
    n: 2500
    classes:
      L={L}: {manifold: E1, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18
  large:
    lmax: 30
    n: 10000
    classes:
      L=1.01: {manifold: E1, L: 1.01}
      cover: E18
  # Figures 11 and 12
  generators:
    lmax: 14
    n: 2500
    classes:
      "{method}": {manifold: E1, L: 0.5, sweep: {method: [cholesky, modes]}}

experiments:
  # Tables 1 and 2, and Figures 5 to 8
  aligned:
    dataset: universes
    models: &all
      forest: &forest {n_estimators: 150}
      xgboost: &xgboost {n_estimators: 100, learning_rate: 0.3, max_bin: 32, colsample_bytree: 0.3}
      cnn1d: &cnn1d {lmax: 14, width: 0.125, epochs: 6, learning_rate: 0.002, schedule: cosine}
      resnet: &resnet {lmax: 8, width: 0.125, epochs: 10, learning_rate: 0.003, schedule: cosine, dropout: 0.1}
      cvnn: &cvnn {lmax: 8, width: 0.125, epochs: 8, optimizer: adam, learning_rate: 0.002, schedule: cosine}
  rotated:
    dataset: universes
    n: 1000
    rotation: random
    copies: 4
    bayes_limit: {n: 200}
    models:
      forest: *forest
      xgboost: *xgboost
      cnn1d: {<<: *cnn1d, norm: true}
      invariant: {lmax: 20}
  rotated once:
    dataset: universes
    rotation: random
    models: {resnet: *resnet, cvnn: *cvnn}

  # The control of section 5
  fixed rotation:
    dataset: universes
    rotation: [0.7, 1.1, 2.3]
    baseline: aligned
    models: *all

  # Figure 9
  size:
    dataset: large
    sweep:
      rotation: [none, random]
      n: [100, 200, 500, 1000, 3000, 10000]
    bayes_limit: {n: 1000}
    models:
      forest: {n_estimators: 100}
      invariant:

  # Appendix A.2
  scan:
    dataset: universes
    n: 1000
    rotation: random
    sweep: {lmax: [10, 20, 30]}
    models:
      cnn1d: {<<: *cnn1d, lmax: "{lmax}", norm: true, sweep: {ordering: [lm, ml]}}
  layouts:
    dataset: universes
    n: 1000
    rotation: random
    models:
      cnn1d: {<<: *cnn1d, norm: true, sweep: {layout: [appended, interleaved, channels]}}

  # Appendix B
  two generators:
    dataset: generators
    models: {forest: *forest, cnn1d: *cnn1d}

published:
  aligned:
    forest: {accuracy: 0.998, training: 1, source: Table 1}
    xgboost: {accuracy: 0.998, training: 1, source: Table 1}
    cnn1d: {accuracy: 0.998, training: 1, source: Table 2}
    resnet: {accuracy: 0.994, training: 0.999, source: Table 2}
    cvnn: {accuracy: 0.993, training: 1, source: Table 2}
  rotated:
    forest: {accuracy: 0.914, training: 1, source: Table 1}
    xgboost: {accuracy: 0.942, training: 1, source: Table 1}
    cnn1d: {accuracy: 0.937, training: 0.988, source: Table 2}
  rotated once:
    resnet: {accuracy: 0.925, training: 0.984, source: Table 2}
    cvnn: {accuracy: 0.918, training: 0.986, source: Table 2}
  size rotation=random n=10000: {forest: {accuracy: 0.52, source: section 4.2}}
  two generators:
    forest: {accuracy: 0.50, source: "Appendix B, roughly"}
    cnn1d: {accuracy: 0.50, source: "Appendix B, roughly"}
