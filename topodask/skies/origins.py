"""What the provenance of skies says of them: their manifolds and their axes."""

import functools
import json
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..aliases import Integers, Record
from ..cosmology.parameters import Cosmology
from ..geometry.manifolds import Manifold
from . import schema
from .keys import Keys, factorize, key_of

REAL_AXES, RANDOM_AXES, OWN_AXES = "those of a real sky", "random", "the manifold's"

_SHAPE_DECIMALS = 6  # of L_LSS


class Origin(NamedTuple):
    """One manifold of one provenance record. For a user's own skies, `place` is all that is known of it."""

    record: Record
    place: int

    @property
    def arguments(self) -> dict[str, object] | None:
        """Those of `manifold`, if the skies were simulated."""
        listed = self.record.get("manifolds") or []
        return listed[self.place] if self.place < len(listed) else None

    @property
    def manifold(self) -> Manifold | None:
        return _manifold(json.dumps(self.arguments)) if self.arguments else None

    @property
    def cosmology(self) -> Cosmology:
        return Cosmology.from_dict(self.record.get("cosmology") or {})

    @property
    def shape_key(self) -> int:
        if (space := self.manifold) is None:
            return key_of([schema.recipe_of(schema.record_text(self.record)), self.place])
        cosmology = self.cosmology
        group = space.group(cosmology).seen_from(np.zeros(3), 1 / cosmology.lss_diameter)
        return key_of((group.shape().round(_SHAPE_DECIMALS) + 0.0).tolist())

    @property
    def axes(self) -> str | None:
        """How the skies are oriented, in words. None if that is not known, or means nothing, as in E18."""
        if self.record.get("method") == "read":
            axes: str | None = REAL_AXES
        else:
            axes = OWN_AXES if self.arguments and self.arguments["name"] != "E18" else None
        for step in self.record.get("rotations", []):
            if "aligned_to" in step:
                axes = f"aligned to {', '.join(str(Manifold.from_dict(each)) for each in step['aligned_to'])}"
            elif axes is None or axes == REAL_AXES:
                continue
            elif "seed" in step or isinstance(step["angles"], str):
                axes = RANDOM_AXES
            elif axes != RANDOM_AXES and any(step["angles"]):
                axes += f", turned by {step['angles']}"
        return axes


@functools.lru_cache(maxsize=4096)
def _manifold(arguments: str) -> Manifold:
    return Manifold.from_dict(json.loads(arguments))


def origins_of(skies: xr.Dataset) -> tuple[list[Origin], Integers]:
    """The distinct origins, and each sky's place among them."""
    texts, sources = factorize(skies["provenance"].values)
    records = [json.loads(text) for text in texts]
    pairs, codes = np.unique(
        skies["manifold"].values.astype(np.int64) * len(texts) + sources, return_inverse=True
    )
    return [Origin(records[pair % len(texts)], pair // len(texts)) for pair in pairs.tolist()], codes


def shape_keys(skies: xr.Dataset) -> Keys:
    """A key for each sky that is the same for equal manifolds, however they were written or turned."""
    origins, codes = origins_of(skies)
    return np.array([origin.shape_key for origin in origins], np.uint64)[codes]
