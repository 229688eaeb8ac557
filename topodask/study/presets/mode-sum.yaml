description: The paper's 40,000 skies and their 400,000 rotations, made by the sharded mode sum (Eq. 2.4).
seed: 1

datasets:
  universes:
    lmax: 100
    n: 10000
    classes:
      # The cutoff has converged. `power_fraction: 0.99` gives the paper's, which leaks.
      L={L}: {manifold: E1, method: modes, sweep: {L: [0.05, 0.1, 0.5]}}
      cover: E18

experiments:
  # Only the angles are stored. `save: true` writes the rotated coefficients, 16.5 GB.
  rotated: {rotation: random, copies: 10}
