description: >-
  Whether the paper's 99% cutoff changes what the small `resnet` and `cvnn` of `paper-small` learn from rotated skies.
seed: 1
side_by_side: 1

datasets:
  exact:
    lmax: 8
    n: 2500
    classes:
      L={L}: {manifold: E1, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18
  cut:
    lmax: 8
    n: 2500
    classes:
      L={L}: {manifold: E1, method: modes, power_fraction: 0.99, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18

experiments:
  exact: &exact
    dataset: exact
    rotation: random
    bayes_limit: true
    models:
      resnet: {width: 0.125, epochs: 10, learning_rate: 0.003, schedule: cosine, dropout: 0.1}
      cvnn: {width: 0.125, epochs: 8, optimizer: adam, learning_rate: 0.002, schedule: cosine}
  cutoff: {<<: *exact, dataset: cut, bayes_limit: false, baseline: exact}
