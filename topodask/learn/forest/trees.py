"""How trees are stored: 16 bytes for a fork and its leaf, from which all else about them follows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...aliases import Array, Arrays
from ...errors import InputError

DAMAGED = "the model is damaged: a tree points outside itself"


class Tree(NamedTuple):
    """Forks, depth first from the root, and the leaves' tallies: one for each class that a leaf holds.

    A child c ≥ 0 is fork c. A child c < 0 is the leaf whose first tally is ~c, or −1 − c.
    A tree without forks is one leaf.
    """

    feature: Array  # (fork,)
    threshold: Array  # (fork,): a value up to this goes left
    children: Array  # (fork, left or right)
    tally_class: Array  # (tally,)
    tally_weight: Array  # (tally,): the class's training rows, each as often as the bootstrap drew it
    tally_rows: Array  # (tally,): in a leaf's first tally its distinct rows, and 0 in its others

    @classmethod
    def of(cls, threshold: Array, **whole_numbers: Array) -> Tree:
        """With copies of the whole numbers, each array in 16 bits if it fits."""
        return cls(threshold=threshold, **{name: _narrow(array) for name, array in whole_numbers.items()})


# Each array that says how long the trees are, and the fields that it measures.
_LENGTHS = {"fork_count": Tree._fields[:3], "tally_count": Tree._fields[3:]}


def _narrow(array: Array) -> Array:
    fits = np.abs(array).max(initial=0) <= np.iinfo(np.int16).max
    return array.astype(np.int16 if fits else np.int32)


def pack(trees: Iterable[Tree]) -> Arrays:
    """The arrays of a forest: tree after tree."""
    return join(tree._asdict() | _lengths(tree) for tree in trees)


def _lengths(tree: Tree) -> Arrays:
    return {name: np.array([len(getattr(tree, fields[0]))]) for name, fields in _LENGTHS.items()}


def join(parts: Iterable[Arrays]) -> Arrays:
    """One forest of several. It grows in place as they come, so that the trees are never held twice."""
    parts = iter(parts)
    forest = {name: array.copy() for name, array in next(parts).items()}
    for part in parts:
        for name, array in part.items():
            start = len(forest[name])
            forest[name] = forest[name].astype(np.result_type(forest[name], array), copy=False)
            forest[name].resize((start + len(array), *array.shape[1:]), refcheck=False)
            forest[name][start:] = array
    return forest


def trees_of(arrays: Arrays) -> Iterator[Tree]:
    """Views of each tree."""
    fork = tally = 0
    for forks, tallies in zip(arrays["fork_count"].tolist(), arrays["tally_count"].tolist(), strict=True):
        yield Tree(
            *(arrays[name][fork : fork + forks] for name in _LENGTHS["fork_count"]),
            *(arrays[name][tally : tally + tallies] for name in _LENGTHS["tally_count"]),
        )
        fork, tally = fork + forks, tally + tallies


def require_sound(arrays: Arrays, n_features: int, n_classes: int) -> None:
    """Refuse arrays that are no forest. Compiled code follows their indices unchecked."""
    if not (_has_shapes(arrays) and all(_is_sound(tree, n_features, n_classes) for tree in trees_of(arrays))):
        raise InputError(DAMAGED)


def _has_shapes(arrays: Arrays) -> bool:
    kinds = {name: "f" if name == "threshold" else "i" for name in (*Tree._fields, *_LENGTHS)}
    if any(arrays[name].dtype.kind != kind for name, kind in kinds.items()):
        return False
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_LENGTHS, (arrays["fork_count"].size,))
    shapes |= {field: (arrays[name].sum(),) for name, fields in _LENGTHS.items() for field in fields}
    shapes["children"] += (2,)
    is_filled = arrays["fork_count"].size > 0 and all((arrays[name] >= 0).all() for name in _LENGTHS)
    return is_filled and all(arrays[name].shape == shape for name, shape in shapes.items())


def _is_sound(tree: Tree, n_features: int, n_classes: int) -> bool:
    forks, (leaves,) = np.arange(len(tree.feature)), np.nonzero(tree.tally_rows)
    # Every node but the root is the child of one fork, which comes before it.
    nodes = np.concatenate([~leaves[::-1], forks])
    root = 0 if len(forks) else ~0
    return bool(
        len(leaves)
        and leaves[0] == 0
        and np.array_equal(np.sort(tree.children, axis=None), nodes[nodes != root])
        and all(((side < 0) | (side > forks)).all() for side in tree.children.T)
        and ((tree.feature >= 0) & (tree.feature < n_features)).all()
        and ((tree.tally_class >= 0) & (tree.tally_class < n_classes)).all()
        and (tree.tally_weight > 0).all()
    )
