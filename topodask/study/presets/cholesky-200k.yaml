description: >-
  The paper's Figure 9: a torus just larger than the last-scattering surface against the covering space,
  with 200 to 200,000 skies.
seed: 1

datasets:
  large:
    lmax: 30
    n: 100000
    classes:
      L=1.01: {manifold: E1, L: 1.01, method: cholesky}
      cover: E18

experiments:
  size:
    sweep:
      rotation: [none, random]
      n: [100, 1000, 10000, 15000, 50000, 100000]  # skies a class
    bayes_limit: {n: 3000}
    models:
      forest: {n_estimators: 3500}
      invariant:

published:
  size rotation=none n=15000: {forest: {accuracy: 0.90, source: "section 4.2, roughly"}}
  size rotation=none n=100000: {forest: {accuracy: 0.98, source: section 4.2}}
  size rotation=random n=10000: {forest: {accuracy: 0.52, source: section 4.2}}
  size rotation=random n=100000: {forest: {accuracy: 0.52, source: section 4.2}}
