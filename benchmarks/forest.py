"""The forest beside scikit-learn's and oneDAL's, on one thread.

python benchmarks/forest.py [--lmax 30 100] [--classes 2 4 50]    CPU time a tree
python benchmarks/forest.py --agreement [--classes 2 4 50]        accuracy and importances

oneDAL is timed if scikit-learn-intelex is installed. It runs on x86 only, and topodask does not need it.
"""

import argparse
import importlib.util

import dask
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from timing import cpu_seconds, show

import topodask as td
from topodask.learn.classifier import Design
from topodask.learn.features import CoefficientFeatures
from topodask.learn.forest.bins import Bins, sampled_rows
from topodask.learn.forest.estimator import BinnedForest
from topodask.learn.forest.growth import Binned, grow_trees
from topodask.learn.forest.nodes import importances

SIZES = {2: [1.01], 4: [0.05, 0.1, 0.5], 50: np.linspace(0.05, 1.1, 49).round(3)}  # beside the covering space
TRAINING_ROWS = {30: 24_000, 100: 12_000}


def skies(n_classes, lmax, rows, seed=1):
    """The features and classes of aligned cubes and the covering space."""
    classes = {f"L={size}": td.manifold("E1", L=size) for size in SIZES[n_classes]}
    made = td.simulate(classes | {"cover": td.manifold("E18")}, n=rows // n_classes, lmax=lmax, seed=seed)
    features = CoefficientFeatures(Design(n_classes, lmax, "T", 0, {"ordering": "lm", "norm": True}))
    values = np.concatenate([features(block.compute()[:, None]) for block in made.alm.data.blocks])
    return values, np.unique(made.label.values, return_inverse=True)[1]


def seconds_a_tree(forest, values, truth, trees):
    """Without what a fit spends once, such as oneDAL's own binning."""
    one, more = (
        cpu_seconds(
            lambda n=n: forest(n_estimators=n, n_jobs=1, random_state=0).fit(values, truth), repeats=1
        )
        for n in (1, 1 + trees)
    )
    return (more - one) / trees


def speed(n_classes, lmax):
    values, truth = skies(n_classes, lmax, TRAINING_ROWS[lmax])
    settings, made = BinnedForest().get_params(), []

    def prepare():
        bins = Bins.of(values[sampled_rows(truth, values.shape[1])])
        made[:] = [Binned.of(bins, bins(values), truth)]

    binning = cpu_seconds(prepare, repeats=2)
    grow_trees(made[0], settings, 0, range(1))  # compiles
    ours = cpu_seconds(lambda: grow_trees(made[0], settings, 0, range(20)), repeats=1) / 20
    name = f"a tree, {len(truth):,} skies, ℓmax={lmax}, {n_classes} classes"
    by_feature = np.asfortranarray(values)  # scikit-learn's faster layout
    show(name, ours, seconds_a_tree(RandomForestClassifier, by_feature, truth, 3), "scikit-learn")
    if importlib.util.find_spec("sklearnex"):
        from sklearnex.ensemble import RandomForestClassifier as OneDal

        OneDal(n_estimators=1, n_jobs=1).fit(values[::100], truth[::100])  # loads its libraries
        show("", ours, seconds_a_tree(OneDal, values, truth, 20), "oneDAL")
    show("  binning, once", binning)


def agreement(n_classes, rows=6000, trees=20, seeds=6):
    (values, truth), tested = skies(n_classes, 30, rows), skies(n_classes, 30, rows, seed=2)
    accuracies, shares = np.empty((2, seeds)), np.empty((2, seeds, values.shape[1]))
    for seed in range(seeds):
        ours = BinnedForest(n_estimators=trees, seed=seed).fit(values, truth)
        theirs = RandomForestClassifier(trees, random_state=seed).fit(values, truth)
        accuracies[:, seed] = ours.score(*tested), theirs.score(*tested)
        shares[0, seed] = importances(ours.arrays_, values.shape[1], n_classes, "gini")
        shares[1, seed] = theirs.feature_importances_
    scores = [f"{row.mean():.1%} ± {row.std(ddof=1):.1%}" for row in accuracies]
    print(f"{n_classes} classes, {rows:,} skies, {trees} trees: {scores[0]}; scikit-learn {scores[1]}")
    difference = np.linalg.norm(shares[0].mean(axis=0) - shares[1].mean(axis=0))
    by_chance = np.sqrt(shares.var(axis=1, ddof=1).sum() / seeds)
    print(
        f"  the importances differ by {difference / by_chance:.2f} of what the seeds account for", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lmax", type=int, nargs="+", choices=TRAINING_ROWS, default=list(TRAINING_ROWS))
    parser.add_argument("--classes", type=int, nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--agreement", action="store_true")
    arguments = parser.parse_args()
    with dask.config.set(scheduler="synchronous"):
        for n_classes in arguments.classes:
            if arguments.agreement:
                agreement(n_classes)
            else:
                for lmax in arguments.lmax:
                    speed(n_classes, lmax)
