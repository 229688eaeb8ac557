"""The skies that a model may be asked about: of the cosmology, axes and spectra that it was trained on."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import xarray as xr

from ...aliases import Arrays, Floats
from ...errors import InputError, one_of
from ...inference.envelope import Envelope
from ...inference.fit import own_hypotheses
from ...inference.goodness import SIMULATIONS, FitTest
from ...skies.origins import RANDOM_AXES, REAL_AXES, origins_of
from ..classifier import Design
from .job import Job

CHECKS = ("cosmology", "orientation", "spectrum")
UNRECORDED_AXES = "unrecorded"

_PREFIX = "envelope/"


def allowed(allow: str | Iterable[str]) -> set[str]:
    """The checks that a user has waived."""
    return {one_of("allow", name, CHECKS) for name in ([allow] if isinstance(allow, str) else allow)}


@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """What is known of the training skies. An empty list sets no condition."""

    cosmologies: list[dict[str, Any]]
    axes: list[str]  # as `Origin.axes` names them; empty unless the model depends on them
    envelopes: list[Envelope]  # one for each class

    @classmethod
    def of_training(cls, job: Job, spectra: Floats) -> Self:
        """`spectra` are the measured ones of the job's scored skies."""
        origins, codes = origins_of(job.skies)
        cosmologies = {origin.cosmology for origin in origins if origin.arguments}
        parents, truth = job.skies["parent"].values[job.scored], job.truth[job.scored]
        by_class, envelopes = [], []
        for number in range(len(job.classes)):
            own = [origins[code] for code in np.unique(codes[job.truth == number])]
            by_class.append({origin.axes for origin in own if origin.axes})
            (rows,) = np.nonzero(truth == number)
            one_a_parent = rows[np.unique(parents[rows], return_index=True)[1]]
            envelopes.append(Envelope.around(spectra[one_a_parent[: 4 * SIMULATIONS]]))
        aligned = any(axes and not axes & {RANDOM_AXES, REAL_AXES} for axes in by_class)
        axes = set().union(*by_class) if aligned and not job.design.ignores_orientation else set()
        return cls([each.to_dict() for each in sorted(cosmologies, key=repr)], sorted(axes), envelopes)

    @classmethod
    def of_format_1(cls, design: Design, has_rotated_copies: bool) -> Self:
        """What can be told of a model whose file holds no domain."""
        return cls([], [] if design.ignores_orientation or has_rotated_copies else [UNRECORDED_AXES], [])

    def require(self, skies: xr.Dataset, allow: set[str]) -> None:
        """Refuse skies whose provenance shows another cosmology or other axes."""
        for origin in origins_of(skies)[0]:
            if self.cosmologies and origin.arguments and "cosmology" not in allow:
                self._require_cosmology(origin.record["cosmology"])
            if self.axes and origin.axes and "orientation" not in allow:
                self._require_axes(origin.axes)

    def _require_cosmology(self, given: dict[str, Any]) -> None:
        if given in self.cosmologies:
            return
        trained = self.cosmologies[0]
        name = next(name for name in trained | given if trained.get(name) != given.get(name))
        raise InputError(
            f"cosmology: the model was trained with {name} = {trained.get(name)!r:.40}, and these skies have"
            f" {given.get(name)!r:.40}; to test it on them all the same, {_waiver('cosmology')}"
        )

    def _require_axes(self, axes: str) -> None:
        if self.axes == [UNRECORDED_AXES]:
            if axes == REAL_AXES:
                raise InputError(
                    "orientation: this model's file does not say whether it was trained on rotated skies,"
                    f" as a real sky needs; train it again or, if it was, {_waiver('orientation')}"
                )
        elif axes not in self.axes:
            raise InputError(
                f"orientation: the model was trained on aligned skies (axes: {'; '.join(self.axes)}), and"
                f" says nothing of these (axes: {axes}); train it on td.rotate(skies, seed=...), or to test"
                f" it on them all the same, {_waiver('orientation')}"
            )

    def fit_test(self, skies: xr.Dataset, lmax: int) -> FitTest:
        """The test that one of the classes, or their own provenance, made the skies."""
        others = own_hypotheses(skies, lmax)
        return FitTest(self.envelopes, others, skies.sizes["sample"], "none of the model's classes")

    def to_parts(self) -> tuple[dict[str, Any], Arrays]:
        """A record for JSON, and arrays."""
        names = [field.name for field in dataclasses.fields(Envelope)]
        arrays = {
            _PREFIX + name: np.array([getattr(each, name) for each in self.envelopes]) for name in names
        }
        return {"cosmologies": self.cosmologies, "axes": self.axes}, arrays

    @classmethod
    def from_parts(cls, record: dict[str, Any], arrays: Arrays) -> Self:
        """The inverse of `to_parts`. It takes its own entries out of `arrays`."""
        columns = [arrays.pop(_PREFIX + field.name) for field in dataclasses.fields(Envelope)]
        return cls(**record, envelopes=[Envelope(*row) for row in zip(*columns, strict=True)])


def _waiver(check: str) -> str:
    return f"pass allow={check!r} (--allow {check})"
