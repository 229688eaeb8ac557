"""Stratified splits that keep the rotated copies of a sky on one side.

A unit's side follows from the seed and the units of its class alone, so the order of the rows does not
matter, and aligned skies split exactly as their rotated copies do.
"""

from collections.abc import Sequence

import numpy as np

from ..aliases import Array, Integers
from ..errors import InputError

SPLITS = ("parent", "manifold", "row")


def shuffled_ranks(truth: Array, units: Array, seed: int) -> tuple[Integers, Integers]:
    """For each row, its unit's place in a seeded order of its class's units, and the number of those units.

    A unit that appears in several classes is ranked once, in the first of them.
    """
    from pandas.util import hash_array  # one-to-one on 64-bit integers

    keys = hash_array(units.astype(np.uint64) ^ np.random.SeedSequence(seed).generate_state(1, np.uint64))
    distinct, unit_of_row = np.unique(keys, return_inverse=True)
    home = np.full(len(distinct), truth.max())
    np.minimum.at(home, unit_of_row, truth)
    sizes = np.bincount(home)
    ranks = np.empty(len(distinct), np.int64)
    ranks[np.argsort(home, kind="stable")] = np.concatenate([np.arange(size) for size in sizes])
    return ranks[unit_of_row], sizes[home][unit_of_row]


def assign(truth: Array, units: Array, fractions: Sequence[float], seed: int) -> Integers:
    """Each row's part: i for the share `fractions[i]` of its class's units, len(fractions) for the rest."""
    ranks, sizes = shuffled_ranks(truth, units, seed)
    counts = np.maximum(1, np.rint(np.multiply.outer(fractions, sizes)))
    return (ranks >= np.cumsum(counts, axis=0)).sum(axis=0)


def split_rows(
    truth: Array,
    parents: Array,
    manifolds: Array,
    *,
    classes: Sequence[str],
    by: str,
    fractions: Sequence[float],
    seed: int,
) -> Integers:
    """The part of each row, as in `assign`, with every class in every part.

    `by="manifold"` holds out whole manifolds of the classes that have several: `manifolds` holds a key
    that equal ones share, in any class. `by="row"` LEAKS: it puts copies of one sky on both sides, and
    exists to measure what that is worth.
    """
    parts = assign(truth, np.arange(len(truth)) if by == "row" else parents, fractions, seed)
    if by == "manifold":
        several = [len(np.unique(manifolds[truth == index])) > 1 for index in range(len(classes))]
        if not any(several):
            raise InputError("split: 'manifold' needs a class of several manifolds that differ; use 'parent'")
        mixed = np.array(several)[truth]
        parts[mixed] = assign(truth[mixed], manifolds[mixed], fractions, seed)
        if len(np.unique(parents)) != np.unique([parents.astype(np.int64), parts], axis=1).shape[1]:
            raise InputError("split: 'manifold' needs classes that share no parents; use 'parent'")
    for index, name in enumerate(classes):
        if len(np.unique(parts[truth == index])) <= len(fractions):
            shares = " and ".join(f"{share:g}" for share in fractions)
            raise InputError(
                f"class {name!r} has too few {by}s to hold out {shares} of them and train on the rest"
            )
    return parts
