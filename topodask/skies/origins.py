"""What the provenance of skies says of them: their manifolds, their axes, and how they could come about."""

import dataclasses
import functools
import json
from collections.abc import Iterable
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from numpy.typing import NDArray

from ..cosmology.parameters import Cosmology
from ..geometry.manifolds import Manifold, manifold
from ..inference.goodness import FitTest, Hypothesis
from . import schema
from .instrument.response import Telescope
from .keys import Keys, factorize, key_of

REAL_AXES, RANDOM_AXES, OWN_AXES = "those of a real sky", "random", "the manifold's"

_SHAPE_DECIMALS = 6  # of L_LSS


class Origin(NamedTuple):
    """One manifold of one provenance record. For a user's own skies, `place` is all that is known of it."""

    record: schema.Record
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


def origins_of(skies: xr.Dataset) -> tuple[list[Origin], NDArray[np.int64]]:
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


def own_hypotheses(skies: xr.Dataset, lmax: int) -> list[Hypothesis]:
    """The ways in which the simulated ones among these skies were made, by their own account."""
    fields, telescope = schema.fields_of(skies), telescope_of(skies)
    hypotheses = [
        Hypothesis(space, origin.cosmology, lmax, fields, telescope, origin.record.get("power_fraction"))
        for origin in origins_of(skies)[0]
        if (space := origin.manifold)
    ]
    return list(dict.fromkeys(hypotheses))


def telescope_of(skies: xr.Dataset) -> Telescope | None:
    """What the skies were seen through; None for ideal skies."""
    record = schema.instrument_of(skies)
    return Telescope.from_dict(record) if record else None


def hypothesis_for(skies: xr.Dataset, space: Manifold, cosmology: Cosmology) -> Hypothesis:
    """That skies of this shape and instrument come from `space`."""
    return Hypothesis(space, cosmology, schema.lmax_of(skies), schema.fields_of(skies), telescope_of(skies))


def fit_test(skies: xr.Dataset, manifolds: Iterable[Manifold], cosmology: Cosmology) -> FitTest:
    """The test that the covering space, one of `manifolds`, or their own provenance made the skies."""
    cover = hypothesis_for(skies, manifold("E18"), cosmology)
    tried = [dataclasses.replace(cover, manifold=space) for space in manifolds]
    others = dict.fromkeys([*own_hypotheses(skies, cover.lmax), *tried])
    subject = "neither the covering space nor any manifold tried"
    return FitTest([cover], list(others), skies.sizes["sample"], subject)


def checked_alm(alm: da.Array, test: FitTest) -> da.Array:
    """The same lazy skies, each block of which must pass `test` before anything can use it."""
    return alm.map_blocks(test, meta=alm._meta, name=f"test-fit-{tokenize(alm, test)}")
