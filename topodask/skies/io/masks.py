"""A mask, from a file or an array."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...sphere import pixels
from . import columns, ordering, sources
from .columns import Choice, Column

_KEPT_FROM = 0.9  # of a mask with soft edges
_ROUNDING = 0.01  # by which smoothing may take a mask below 0 or above 1
_NO_MASKS = {"n_obs", "hits"}  # WMAP's masks have the columns of its maps


@dataclasses.dataclass(frozen=True, eq=False)
class Mask:
    name: str
    kept: NDArray[np.bool_]  # NESTED
    frame: str | None

    @property
    def nside(self) -> int:
        return pixels.nside_of(len(self.kept))


def read_masks(
    mask: sources.Source | Mask | None,
    mask_column: Choice,
    polarization_mask: sources.Source | Mask | None,
    polarization_mask_column: Choice,
    nested: bool | None,
    *,
    map_is_nested: bool = False,
) -> tuple[Mask | None, Mask | None]:
    """The masks of temperature and of polarization, where given. `nested` overrules their headers."""
    if nested is not None and mask is None and polarization_mask is None:
        raise InputError("mask_nested describes a mask, and mask= (--mask) gives none")
    return (
        _read(mask, mask_column, "mask", nested, map_is_nested),
        _read(polarization_mask, polarization_mask_column, "polarization_mask", nested, map_is_nested),
    )


def _read(
    source: sources.Source | Mask | None,
    column: Choice,
    option: str,
    nested: bool | None,
    map_is_nested: bool,
) -> Mask | None:
    if source is None and column is not None:
        raise InputError(f"{option}_column describes a mask, and {option}= ({_flag(option)}) gives none")
    if source is None or isinstance(source, Mask):
        return source
    with sources.opened(source, option) as (name, found):
        found = sources.rows_of(name, found) if isinstance(found, np.ndarray) else found
        if column is None:
            chosen, kept = found[0], _only_mask(name, found, option)
        else:
            chosen = found[columns.place_of(column, found, f"{option}_column", name)]
            kept = _kept(chosen, option)
    if kept is None:
        raise InputError(f"{option}: {name} must be a map of values from 0 (masked) to 1 (kept)")
    sources.require_nestable(name, pixels.nside_of(len(kept)))
    if nested is None:
        nested = _is_nested(name, kept, chosen.header.is_nested(name), map_is_nested)
    title = Path(name).name if sources.is_file(source) else "an array"
    return Mask(title, kept if nested else pixels.reorder(kept, to_nested=True), chosen.header.frame)


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _kept(column: Column, option: str) -> NDArray[np.bool_] | None:
    """The pixels that a column keeps; None if it is no mask."""
    if not column.is_map:
        return None
    values = column.read_within_limit(option)
    seen = pixels.is_seen(values)
    if (seen & ((values < -_ROUNDING) | (values > 1 + _ROUNDING))).any():
        return None
    return seen & (values >= _KEPT_FROM)


def _only_mask(name: str, found: Sequence[Column], option: str) -> NDArray[np.bool_] | None:
    """The pixels that the first column keeps, provided that the others keep the same."""
    kept = _kept(found[0], option)
    for other in found[1:]:
        if other.is_map and other.name.casefold() not in _NO_MASKS and not _same(kept, _kept(other, option)):
            raise InputError(
                f"{option}: the columns of {name} differ;"
                f" choose one with {option}_column= ({_flag(option)}-column) from {columns.listing(found)}"
            )
    return kept


def _same(first: NDArray[np.bool_] | None, second: NDArray[np.bool_] | None) -> bool:
    return first is not None and second is not None and np.array_equal(first, second)


def _is_nested(name: str, kept: NDArray[np.bool_], stated: bool | None, map_is_nested: bool) -> bool:
    seems = ordering.of_mask(kept)
    options = "give its ordering as mask_nested=True or False (--mask-nested or --mask-ring)"
    if stated is None and map_is_nested:
        # Both are usual beside a NESTED map: healpy.read_map turns a mask to RING unless it is told not to.
        if seems is None and kept.any() and not kept.all():
            raise InputError(f"mask: {name} could be NESTED like the map, or RING; {options}")
        return bool(seems)
    taken = bool(stated)
    if seems not in (None, taken):
        raise InputError(
            f"mask: {name} looks {ordering.word(not taken)}, not {ordering.word(taken)}; {options}"
        )
    return taken
