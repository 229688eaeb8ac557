"""A search of turned and mirrored clones, shard by shard on the cluster, which goes on after a kill."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import dask
import numpy as np
from dask.delayed import Delayed

from ...aliases import Array, Arrays, Record
from ...resources import current_capacity, current_client
from .. import journal
from .calibration import Calibration
from .matcher import Matcher
from .shards import Layout, peaks_in

_SHARE_SIMULATED = 1 / 48  # of the shards, on each simulation

Entry = tuple[int, int]
"""The number of a simulation, or −1 for the real sky, and that of a shard."""


def simulated_shards(layout: Layout, simulations: int) -> list[Entry]:
    """They lie evenly over the sky."""
    count = simulations * math.ceil(_SHARE_SIMULATED * len(layout))
    return [(place % simulations, int((place + 0.5) * len(layout) / count)) for place in range(count)]


class ShardedSearch:
    def __init__(
        self,
        calibration: Calibration,
        layout: Layout,
        checkpoint: Path | None,
        identity: str,
        on_progress: Callable[[int, int], None],
    ) -> None:
        self._calibration, self._layout = calibration, layout
        self._checkpoint, self._on_progress = checkpoint, on_progress
        self._done = {(line["sky"], line["shard"]): line for line in journal.opened(checkpoint, identity)}

    def of_the_sky(self, filtered: Delayed) -> list[Record]:
        """What `Layout.search` gives for each shard."""
        entries = [(-1, number) for number in range(len(self._layout))]
        return self._searched({-1: self._calibration.whitened(filtered)}, entries)

    def simulated_maxima(self) -> Array:
        """The highest significance in each of the `simulated_shards`."""

        def compute() -> Arrays:
            entries = simulated_shards(self._layout, self._calibration.simulations)
            records = self._searched(dict(enumerate(self._calibration.other_skies())), entries)
            return {"maxima": np.array([peaks_in(record).significance[0] for record in records])}

        return self._calibration.cached("all" if self._layout.is_off_axis else "back to back", compute)[
            "maxima"
        ]

    def _searched(self, skies: Mapping[int, Delayed], entries: list[Entry]) -> list[Record]:
        missing = [entry for entry in entries if entry not in self._done]
        (skies,) = dask.persist({number: skies[number] for number, _ in missing})
        task, matcher = dask.delayed(_search_shard, name="search-shard"), self._calibration.matcher
        layout = dask.delayed(self._layout, traverse=False)
        tasks = [task(layout, matcher, skies[entry[0]], *entry) for entry in missing]
        for done, line in enumerate(_as_they_end(tasks), len(entries) - len(missing) + 1):
            self._done[line["sky"], line["shard"]] = line
            journal.append(self._checkpoint, [line])
            self._on_progress(done, len(entries))
        return [self._done[entry] for entry in entries]


def _search_shard(layout: Layout, matcher: Matcher, sky: Array, which: int, number: int) -> Record:
    found = layout.search(matcher, sky, layout.shard(number))
    return {"sky": which, "shard": number} | (found if which < 0 else {"peaks": found["peaks"]})


def _as_they_end(tasks: list[Delayed]) -> Iterator[Record]:
    from distributed import as_completed

    if client := current_client():
        return (future.result() for future in as_completed(client.compute(tasks)))
    step = current_capacity().workers
    return itertools.chain.from_iterable(
        dask.compute(*tasks[n : n + step]) for n in range(0, len(tasks), step)
    )
