"""64-bit keys for skies, and a form of them that is small enough for a task graph."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..aliases import Array, Integers
from ..files import digest

Keys = NDArray[np.uint64]

# The finaliser of SplitMix64 (Steele et al. 2014): three xor-shifts with two odd multipliers between them.
_SHIFTS = (30, 27, 31)
_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def key_of(value: object) -> int:
    """A 64-bit hash of anything that JSON can hold."""
    return int(digest(value)[:16], 16)


def scramble(keys: Keys) -> Keys:
    """A one-to-one hash of each key."""
    for shift, multiplier in zip(_SHIFTS, (*_MULTIPLIERS, 1), strict=True):
        keys = (keys ^ (keys >> shift)) * multiplier
    return keys


def unscramble(keys: Keys) -> Keys:
    """The inverse of `scramble`. It turns the parents of a simulated class into consecutive numbers."""
    for shift, multiplier in zip(_SHIFTS[::-1], (1, *_MULTIPLIERS[::-1]), strict=True):
        keys = keys * pow(multiplier, -1, 2**64)
        keys ^= (keys >> shift) ^ (keys >> 2 * shift)
    return keys


def run_starts(values: Array) -> Integers:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]])[: len(values)])


def factorize(values: Array) -> tuple[list[Any], Integers]:
    """The distinct values in order of appearance, and each entry's place among them.

    pandas would hash every copy of a long text again, where this hashes one for each run.
    """
    starts = run_starts(values)
    places: dict[Any, int] = {}
    codes = [places.setdefault(value, len(places)) for value in values[starts].tolist()]
    return list(places), np.repeat(np.array(codes, np.int64), np.diff(starts, append=len(values)))


@dataclass(frozen=True)
class PackedKeys:
    """Keys held as runs of equal steps, so that consecutive ones take a few bytes in all."""

    steps: Keys
    counts: Integers

    @classmethod
    def pack(cls, keys: Keys) -> Self:
        steps = np.diff(keys, prepend=np.uint64(0))
        starts = run_starts(steps)
        return cls(steps[starts], np.diff(starts, append=len(keys)))

    def unpack(self) -> Keys:
        return np.cumsum(np.repeat(self.steps, self.counts), dtype=np.uint64)
