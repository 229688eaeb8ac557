"""Which sky each row of a lazy array is, found without computing it.

An operation that makes skies vouches for its array with a key for each row. Dask's selections are followed
by running their own tasks on stand-ins, which can be indexed and joined and nothing else. Any other task
fails on them, and then its rows are unknown.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task

from ..aliases import Array, Integers
from ..sphere import harmonics
from ..sphere.fields import FIELDS, fields_in
from .keys import Keys

UNKNOWN = np.uint64(0)


class _StandIn:
    """A block of skies without its numbers: the key of each row, and a code for each column."""

    __array_ufunc__ = None

    def __init__(self, rows: Keys, columns: Integers) -> None:
        self.rows, self.columns = rows, columns
        self.shape = (len(rows), *columns.shape)
        self.ndim = len(self.shape)

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError("a stand-in has no numbers")

    def __getitem__(self, index: tuple[Any, ...]) -> _StandIn:
        first, *rest = index
        if any(each is None or each is Ellipsis for each in index):
            raise TypeError("the axes must stay in their places")
        if not isinstance(first, slice) and not all(isinstance(each, slice) for each in rest):
            raise TypeError("rows and columns must be chosen separately")
        if (rows := self.rows[first]).ndim != 1:
            raise TypeError("the rows must stay one axis")
        return _StandIn(rows, self.columns[tuple(rest)])

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        allowed: dict[Any, Any] = {np.take: _take, np.concatenate: _concatenate}
        return allowed[function](*args, **kwargs) if function in allowed else NotImplemented


def _take(block: _StandIn, indices: Integers, axis: int) -> _StandIn:
    return block[tuple(indices if each == axis % block.ndim else slice(None) for each in range(block.ndim))]


def _concatenate(blocks: Sequence[_StandIn], axis: int = 0) -> _StandIn:
    first = blocks[0]
    axis %= first.ndim
    if axis == 0 and all(np.array_equal(block.columns, first.columns) for block in blocks):
        return _StandIn(np.concatenate([block.rows for block in blocks]), first.columns)
    if axis > 0 and all(np.array_equal(block.rows, first.rows) for block in blocks):
        return _StandIn(first.rows, np.concatenate([block.columns for block in blocks], axis - 1))
    raise ValueError("these blocks would make skies of pieces of several")


def _columns(alm: da.Array) -> Integers:
    """A code for each field, ℓ and m of whole skies, which is the same at any ℓmax."""
    ell, m = harmonics.healpy_lm(harmonics.lmax_of(alm.shape[-1]))
    places = len(FIELDS) * (ell.astype(np.int64) ** 2 + m)
    return (places + np.arange(len(fields_in(alm)))[:, None]).reshape(alm.shape[1:])


def _blocks(alm: da.Array) -> dict[Any, slice]:
    """The rows of each block, by the block's key in the graph."""
    spans = itertools.pairwise(np.cumsum((0, *alm.chunks[0])))
    return {(alm.name, number, *[0] * (alm.ndim - 1)): slice(*span) for number, span in enumerate(spans)}


class _VouchedLayer(MaterializedLayer):
    """An array's tasks, with a stand-in for the result of each."""

    stand_ins: dict[Any, _StandIn]

    def __reduce__(self) -> tuple[Any, ...]:
        # The keys grow with the skies, and the scheduler has no use for them.
        return MaterializedLayer, (self.mapping, self.annotations, self.collection_annotations)


def vouch(alm: da.Array, keys: Keys) -> da.Array:
    """The same array, whose rows are known to be the skies `keys`. It is chunked along the rows alone."""
    plain, columns = alm.dask.layers[alm.name], _columns(alm)
    layer = _VouchedLayer(dict(plain), plain.annotations, plain.collection_annotations)
    layer.stand_ins = {key: _StandIn(keys[rows], columns) for key, rows in _blocks(alm).items()}
    graph = HighLevelGraph({**alm.dask.layers, alm.name: layer}, alm.dask.dependencies)
    return da.Array(graph, alm.name, alm.chunks, meta=alm)


def trace(alm: da.Array) -> Keys:
    """The key of each row that is surely a sky that was vouched for, and UNKNOWN for the others."""
    nodes: dict[Any, Any] = {}
    for layer in alm.dask.layers.values():
        if isinstance(layer, MaterializedLayer):
            nodes.update(layer.stand_ins if isinstance(layer, _VouchedLayer) else layer.mapping)

    @functools.cache
    def result(key: Any) -> Any:
        node = nodes.get(key)
        if isinstance(node, _StandIn):
            return node
        if isinstance(node, DataNode):
            return node.value
        if isinstance(node, Alias):
            return result(node.target)
        if isinstance(node, tuple) and isinstance(node[0], str):  # an alias, as a bare key
            return result(node)
        if isinstance(node, Task) and str(getattr(node.func, "__module__", "")).startswith("dask.array."):
            return _rehearse(node, {needed: result(needed) for needed in node.dependencies})
        return None

    keys, columns = np.full(len(alm), UNKNOWN), _columns(alm)
    for key, rows in _blocks(alm).items():
        block = result(key)
        if isinstance(block, _StandIn) and np.array_equal(block.columns, columns):
            keys[rows] = block.rows
    return keys


def _rehearse(task: Task, inputs: dict[Any, Any]) -> _StandIn | None:
    """What one of Dask's own tasks makes of stand-ins, or None if it does more than select from them."""
    if not any(isinstance(value, _StandIn) for value in inputs.values()):
        return None
    try:
        block = task(inputs)
    except Exception:
        return None
    return block if isinstance(block, _StandIn) else None
