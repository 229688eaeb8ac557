description: A build of cubic tori at and beyond the last-scattering surface, with the covering space.
seed: 1

# Adding a size or raising n, and running again in the same folder, computes only what is new.
datasets:
  large:
    lmax: 30
    n: 100000
    classes:
      L={L}: {manifold: E1, sweep: {L: {from: 1.0, to: 1.3, step: 0.05}}}
      cover: E18

experiments:
  # With no models, this stores each sky's angles. `save: true` writes the rotated coefficients instead.
  rotated: {rotation: random}
