"""How a stored dataset of angles is tied to the coefficients of its parents, which another folder holds.

For each sky the index keeps its parent's fingerprint, and a seal. While the parent has the same seal it is
unchanged, and need not be read. A parent with another seal may have been mended or saved again, so then the
fingerprints decide.
"""

import dataclasses
import json
from pathlib import Path
from typing import Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ...aliases import Array, Floats, Integers
from ...errors import InputError
from ...sphere.fields import by_field
from .. import schema
from ..keys import factorize, scramble
from ..rotate import rotate
from .manifest import FINGERPRINTS, SEAL, SHARD, Header, Table
from .merge import ROUNDING, is_unproven_mark
from .shards import Shard

# A seal is the checksum of the parent's shard, or one of these.
_AS_DESCRIBED = -1  # the parent is what its provenance says
_UNTIED = -2  # the angles were stored without their parents' fingerprints


def with_ties(table: Table, fields: str) -> Table:
    """The table of a dataset of angles, with blank ties if it was stored without any."""
    count = len(table["parent"])
    blank = {FINGERPRINTS[field]: np.zeros(count, np.complex64) for field in fields}
    return table if SEAL in table else table | {SEAL: np.full(count, _UNTIED, np.int64)} | blank


@dataclasses.dataclass(frozen=True)
class Parents:
    """The stored parents of the skies in `table`."""

    folder: Path
    table: Table
    skies: xr.Dataset  # all that the folder holds, cut to the ℓmax of the rotated ones
    rows: Integers  # of each sky's parent there
    shards: list[Shard]
    homes: NDArray[np.int32]  # the shard of each sky's parent

    @classmethod
    def find(
        cls, folder: Path, skies: xr.Dataset, index: Table, shards: list[Shard], header: Header, table: Table
    ) -> Self:
        """Look the parents up among the `skies` of `folder`, which has this `index` and these `shards`."""
        records, codes = factorize(index["provenance"])
        ideal = np.flatnonzero(np.array([not schema.recipe_of(r).get("instrument") for r in records])[codes])
        known, first = np.unique(index["parent"][ideal], return_index=True)
        places = pd.Index(known).get_indexer(table["parent"])
        if len(missing := table["parent"][places < 0]):
            observed = np.isin(missing, index["parent"]).any()
            remark = "; it holds them only with a mask or noise" if observed else ""
            raise InputError(
                f"parents: {folder} lacks the parents of {len(missing):,} of the rotated skies{remark}"
            )
        rows = ideal[first[places]]
        drawn, rotated = _first_physics(index)[rows], _first_physics(table)
        if ((drawn != rotated) & (drawn > 0)).any():
            raise InputError(
                f"parents: {folder} was simulated with another version of topodask's physics than the parents"
                " of the rotated skies; put those back, or save the rotated skies to a new folder"
            )
        return cls(folder, table, schema.truncate(skies, header.lmax), rows, shards, index[SHARD][rows])

    @property
    def seals(self) -> Integers:
        seals = [_AS_DESCRIBED if shard.edited is None else shard.crc32 for shard in self.shards]
        return np.array(seals, np.int64)[self.homes]

    @property
    def as_described(self) -> NDArray[np.bool_]:
        """For each sky, whether its parent is surely what the parent's provenance says."""
        return np.asarray(self.seals == _AS_DESCRIBED)

    def rotated(self) -> da.Array:
        """The coefficients of the skies."""
        angles = np.stack([self.table[name] for name in schema.ANGLES], axis=1)
        return rotate(self.skies.isel(sample=self.rows), angles=angles).alm.data

    def ties(self) -> Table:
        """The columns that tie the skies to their parents as these are today."""
        prints, _ = self._measure(self.rows)
        return {SEAL: self.seals} | dict(zip(self._columns, prints.T.astype(np.complex64), strict=True))

    def require_unchanged(self) -> None:
        """Refuse parents whose coefficients are not those that the skies were tied to."""
        seals = self.table[SEAL]
        doubtful = np.flatnonzero((seals != self.seals) & (seals != _UNTIED))
        if not len(doubtful):
            return
        prints, norms = self._measure(self.rows[doubtful])
        before = np.stack([self.table[name][doubtful] for name in self._columns], axis=1)
        if changed := np.count_nonzero((abs(prints - before) > ROUNDING * norms).any(axis=1)):
            raise InputError(
                f"parents: {self.folder} holds other coefficients for the parents of {changed:,} of the"
                " rotated skies than when their angles were saved; put those parents back"
            )

    def require_plausible(self) -> None:
        """Refuse parents that are newer than angles without ties, unless their provenance proves them."""
        newer = np.array([is_unproven_mark(shard.edited) for shard in self.shards])[self.homes]
        if (newer & (self.table[SEAL] == _UNTIED)).any():
            raise InputError(
                f"parents: {self.folder} was written again after the angles were saved, and may hold other"
                " coefficients; put the parents back, or save the rotated skies to a new folder"
            )

    @property
    def _columns(self) -> list[str]:
        return [FINGERPRINTS[field] for field in schema.fields_of(self.skies)]

    def _measure(self, rows: Integers) -> tuple[NDArray[np.complex128], Floats]:
        """The fingerprints and the norms of these rows, as (sky, field)."""
        distinct, places = np.unique(rows, return_inverse=True)
        alm = schema.lazy_alm(self.skies.isel(sample=distinct))
        alm = by_field(alm)
        both = alm.map_blocks(_fingerprints, chunks=(*alm.chunks[:2], 2), dtype=complex).compute()[places]
        return both[..., 0], both[..., 1].real


def _first_physics(table: Table) -> Integers:
    """For each sky, the version that first worked on it, or 0."""
    records, codes = factorize(table["provenance"])
    return np.array([min(schema.physics_of(json.loads(each)), default=0) for each in records])[codes]


def _fingerprints(alm: NDArray[np.complex64]) -> Array:
    """Σ a_ℓm exp(iφ_ℓm) with fixed random phases, and the norm of a_ℓm, along a last axis.

    A change δa moves the sum by about |δa|. So rounding, which would change a hash, hardly moves it.
    """
    turns = scramble(np.arange(1, alm.shape[-1] + 1, dtype=np.uint64)) / 2.0**64
    return np.stack([alm @ np.exp(2j * np.pi * turns), np.linalg.norm(alm, axis=-1)], axis=-1)
