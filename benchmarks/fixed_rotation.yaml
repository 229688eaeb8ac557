description: >-
  Why the forest loses accuracy when every sky has the same rotation, which section 5 of the paper says it does not.
  It tries the paper's 99% cutoff, and other rotations. The angles are (ψ, θ, φ), and θ tilts the cube's axis from the pole.
seed: 1
side_by_side: 1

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

experiments:
  aligned: {dataset: exact, models: [forest]}
  tilt:
    dataset: exact
    sweep: {theta: [0, 0.1, 0.4, 1.1, 1.5708]}
    rotation: [0.7, "{theta}", 2.3]
    baseline: aligned
    models: [forest]
  cutoff, aligned: {dataset: cut, models: [forest]}
  cutoff, fixed rotation:
    dataset: cut
    rotation: [0.7, 1.1, 2.3]
    baseline: cutoff, aligned
    models: [forest]
