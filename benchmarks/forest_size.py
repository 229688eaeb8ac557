"""How a forest's accuracy grows with its number of trees.

    python benchmarks/forest_size.py SKIES_A_CLASS TREES    on aligned L = 1.01 skies (the paper's Figure 9)
    python benchmarks/forest_size.py MODEL DATASET          a saved forest, on its last two classes

A forest's vote is a mean over trees, so its variance within a class is a + b/trees. That projects a small
forest to the paper's 3,500 trees; the rows for fewer trees show how well the projection holds.
"""

import sys

import numpy as np
from scipy.stats import norm

import topodask as td
from topodask.learn.features import feature_map

PAPER_TREES = 3500


def projected(votes, is_torus, trees):
    """The accuracy of a forest of `trees`, from the votes (tree, sky) of a smaller one, taken as Gaussian."""
    accuracies = []
    for rows, side in ((is_torus, 1), (~is_torus, -1)):
        own = votes[:, rows]
        between_trees = own.var(axis=0, ddof=1).mean()
        variance = own.mean(axis=0).var() + between_trees * (1 / trees - 1 / len(votes))
        accuracies.append(norm.cdf(side * own.mean() / np.sqrt(variance)))
    return np.mean(accuracies)


def report(model, skies):
    tested = model.held_out(skies)
    tested = tested.isel(sample=np.isin(tested.label, model.classes[-2:]))
    is_torus = tested.label.values == model.classes[-2]
    features = feature_map(model.classifier.design, model.classifier.arrays)(tested.alm.values[:, None])
    votes = np.array([tree.predict_proba(features)[:, -2:] @ [1, -1] for tree in model.estimator.estimators_])
    print(f"{len(votes)} trees: {model.scores}")
    for count in sorted({len(votes) // 8, len(votes) // 4, len(votes) // 2, len(votes)} - {0, 1}):
        measured = np.mean((votes[:count].mean(axis=0) >= 0) == is_torus)
        whole, paper = (projected(votes[:count], is_torus, trees) for trees in (len(votes), PAPER_TREES))
        print(
            f"{count:>5} trees: {measured:.1%}; projected to {len(votes)}: {whole:.1%}, to 3,500: {paper:.1%}"
        )


def figure_9(n, n_trees):
    classes = {"L=1.01": td.manifold("E1", L=1.01), "cover": td.manifold("E18")}
    universes = td.simulate(classes, n=n, lmax=30, seed=1)
    report(td.train(universes, "forest", seed=1, n_estimators=n_trees), universes)


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        figure_9(*map(int, sys.argv[1:]))
    else:
        report(td.load_model(sys.argv[1]), td.open_dataset(sys.argv[2]))
