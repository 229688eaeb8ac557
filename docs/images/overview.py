"""Draws overview.png, the README's figure."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import topodask as td

torus, cover = td.manifold("E1", L=1.01), td.manifold("E18")
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.3), width_ratios=(1, 1.4), layout="constrained")

matrix = td.covariance(td.manifold("E1", L=0.5), lmax=9)
scale = np.sqrt(np.diag(td.covariance(cover, lmax=9)).real)
image = left.imshow(abs(matrix.values) / np.outer(scale, scale), vmax=0.4, cmap="Blues")
centres = np.flatnonzero(matrix.m == 0)
left.set(xticks=centres, yticks=centres, xticklabels=range(2, 10), yticklabels=range(2, 10))
left.set(xlabel="ℓ′", ylabel="ℓ", title="Correlations in a 3-torus, L = 0.5")
figure.colorbar(image, label=r"$|C| / \sqrt{C_\ell C_{\ell'}}$", extend="max")

skies = td.simulate({"3-torus, L = 1.01": torus, "infinite space": cover}, n=500, lmax=30, seed=1)
found = td.evidence(td.rotate(skies, seed=2), torus).compute()
for label, group in found.log_bayes_factor.groupby("label"):
    right.hist(group, np.arange(-10, 28, 1), alpha=0.7, label=label)
right.set(xlabel="ln Bayes factor", ylabel="skies", title="Skies of unknown orientation, ℓ ≤ 30")
right.legend(frameon=False)
right.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
