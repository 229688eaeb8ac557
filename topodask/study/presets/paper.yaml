description: >-
  The whole of Tamosiunas et al. (COMPACT), arXiv:2404.01236, at full size, with exact skies and splits by
  parent. It needs a cluster with GPUs, and CPU workers of 16 GB.
seed: 1
side_by_side: 8

datasets:
  # Figures 1 to 4
  universes:
    lmax: 100
    n: 10000
    classes:
      L={L}: {manifold: E1, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18
  large:
    lmax: 30
    n: 100000
    classes:
      L=1.01: {manifold: E1, L: 1.01}
      cover: E18
  # Figures 11 and 12. The paper does not say which torus it compared.
  generators:
    lmax: 30
    n: 50000
    classes:
      "{method}": {manifold: E1, L: 0.5, sweep: {method: [cholesky, modes]}}

# Every model's default settings are the paper's.
experiments:
  # Tables 1 and 2, and Figures 5 to 8
  aligned:
    dataset: universes
    models: &all
      forest:
      xgboost:
      cnn1d: {lmax: 50, norm: false}
      resnet:
      cvnn:
  rotated:
    dataset: universes
    n: 2500
    rotation: random
    copies: 10
    bayes_limit: {n: 500, lmax: 30}
    models:
      forest:
      xgboost:
      cnn1d: {lmax: 50, norm: true}
      invariant: {lmax: 30}
  rotated once:
    dataset: universes
    rotation: random
    models: [resnet, cvnn]

  # The control of section 5
  fixed rotation:
    dataset: universes
    rotation: [0.7, 1.1, 2.3]
    baseline: aligned
    models: *all

  # Figure 9. The paper gives the smallest and the largest of its six sizes, and two between.
  size:
    dataset: large
    sweep:
      rotation: [none, random]
      n: [100, 1000, 10000, 15000, 50000, 100000]
    bayes_limit: {n: 3000}
    models: [forest, invariant]

  # Appendix A.2
  scan:
    dataset: universes
    n: 2500
    rotation: random
    copies: 10
    sweep: {lmax: [10, 20, 30, 50, 100]}
    models:
      cnn1d: {lmax: "{lmax}", norm: true, sweep: {ordering: [lm, ml]}}
  layouts:
    dataset: universes
    n: 2500
    lmax: 50
    rotation: random
    copies: 10
    models:
      cnn1d: {norm: true, sweep: {layout: [appended, interleaved, channels]}}

  # Appendix B
  two generators:
    dataset: generators
    models: [forest, cnn1d]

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
  size rotation=none n=15000: {forest: {accuracy: 0.90, source: "section 4.2, roughly"}}
  size rotation=none n=100000: {forest: {accuracy: 0.98, source: section 4.2}}
  size rotation=random n=10000: {forest: {accuracy: 0.52, source: section 4.2}}
  size rotation=random n=100000: {forest: {accuracy: 0.52, source: section 4.2}}
  two generators:
    forest: {accuracy: 0.50, source: "Appendix B, roughly"}
    cnn1d: {accuracy: 0.50, source: "Appendix B, roughly"}
