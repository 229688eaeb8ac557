"""The skies that a model may be asked about: of the cosmology, axes and spectra that it was trained on."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import dask
import numpy as np
import xarray as xr

from ...aliases import Array, Arrays, Floats, Integers, Record
from ...errors import InputError, one_of
from ...inference.envelope import Envelope
from ...inference.fit import hypotheses_of
from ...inference.goodness import SIMULATIONS, FitTest, Hypothesis
from ...skies import schema
from ...skies.origins import RANDOM_AXES, REAL_AXES, Origin, origins_of
from ..classifier import Design
from .job import Job

CHECKS = ("cosmology", "orientation", "spectrum")
UNRECORDED_AXES = "unrecorded"

_PREFIX = "envelope/"
_FEWEST_FOR_AN_ENVELOPE = 100  # parents; Student's correction then widens it by a tenth


def allowed(allow: str | Iterable[str] | None) -> set[str]:
    """The checks that a user has waived."""
    return {one_of("allow", name, CHECKS) for name in ([allow] if isinstance(allow, str) else allow or ())}


@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """What is known of the training skies. An empty list sets no condition."""

    cosmologies: list[dict[str, Any]]
    axes: list[str]  # as `Origin.axes` names them; empty unless the model depends on them
    envelopes: list[Envelope]  # measured on the skies of a class
    recipes: list[Record]  # of the other classes, whose spectra are simulated instead

    @classmethod
    def of_training(cls, job: Job, spectra: Floats) -> Self:
        """`spectra` are the measured ones of the job's scored skies."""
        origins, codes = origins_of(job.skies)
        cosmologies = {origin.cosmology for origin in origins if origin.arguments}
        parents, truth = job.skies["parent"].values[job.scored], job.truth[job.scored]
        envelopes, recipes, aligned = [], [], False
        for number in range(len(job.classes)):
            own = [origins[code] for code in np.unique(codes[job.truth == number])]
            aligned |= _is_aligned(job.skies, job.truth == number, origins, codes)
            (rows,) = np.nonzero(truth == number)
            sample = spectra[rows[np.unique(parents[rows], return_index=True)[1]][: 4 * SIMULATIONS]]
            if _is_better_simulated(job, number, own, sample):
                records = {id(origin.record): origin.record for origin in own}
                recipes += [each for each in map(_recipe, records.values()) if each not in recipes]
            else:
                envelopes.append(Envelope.around(sample))
        axes = {origin.axes for origin in origins if origin.axes and aligned}
        return cls(
            [each.to_dict() for each in sorted(cosmologies, key=repr)],
            [] if job.design.ignores_orientation else sorted(axes),
            envelopes,
            recipes,
        )

    @classmethod
    def of_format_1(cls, design: Design, has_rotated_copies: bool) -> Self:
        """What can be told of a model whose file holds no domain."""
        return cls([], [] if design.ignores_orientation or has_rotated_copies else [UNRECORDED_AXES], [], [])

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
                    f" as a real sky needs; if it was, {_waiver('orientation')}. Otherwise train it again"
                )
        elif axes not in self.axes:
            raise InputError(
                f"orientation: the model was trained on aligned skies (axes: {'; '.join(self.axes)}), and"
                f" says nothing of these (axes: {axes}); train it on td.rotate(skies, seed=...), or to test"
                f" it on them all the same, {_waiver('orientation')}"
            )

    def fit_test(self, skies: xr.Dataset, lmax: int) -> FitTest | None:
        """The test that one of the classes, or their own provenance, made the skies; None for format 1."""
        simulated = [Origin(each, place) for each in self.recipes for place in range(len(each["manifolds"]))]
        expected: list[Envelope | Hypothesis] = [*self.envelopes, *hypotheses_of(simulated, skies, lmax)]
        if not expected:
            return None
        others = hypotheses_of(origins_of(skies)[0], skies, lmax)
        return FitTest(expected, others, skies.sizes["sample"], "none of the model's classes")

    def to_parts(self) -> tuple[dict[str, Any], Arrays]:
        """A record for JSON, and arrays."""
        names = [field.name for field in dataclasses.fields(Envelope)]
        arrays = {
            _PREFIX + name: np.array([getattr(each, name) for each in self.envelopes]) for name in names
        }
        return {"cosmologies": self.cosmologies, "axes": self.axes, "recipes": self.recipes}, arrays

    @classmethod
    def from_parts(cls, record: dict[str, Any], arrays: Arrays) -> Self:
        """The inverse of `to_parts`. It takes its own entries out of `arrays`."""
        columns = [arrays.pop(_PREFIX + field.name) for field in dataclasses.fields(Envelope)]
        return cls(**record, envelopes=[Envelope(*row) for row in zip(*columns, strict=True)])


def _is_aligned(skies: xr.Dataset, of_class: Array, origins: list[Origin], codes: Integers) -> bool:
    """Whether most of a class's skies that have known axes have the same ones."""
    has_axes = np.array([bool(origin.axes) for origin in origins])[codes] & of_class
    is_turned = np.array([origin.axes == RANDOM_AXES for origin in origins])[codes] & of_class
    is_real = np.array([origin.axes == REAL_AXES for origin in origins])[codes] & of_class
    # Angles that a user gave for each sky may all be the same.
    orientations = len(np.unique(schema.angles_of(skies)[is_turned].round(6), axis=0))
    varied = is_real.sum() + (is_turned.sum() if orientations > 1 else 0)
    return bool(2 * varied < has_axes.sum())


def _is_better_simulated(job: Job, number: int, origins: list[Origin], spectra: Floats) -> bool:
    """Whether a class's own `spectra` would give too wide an envelope, and its provenance can stand in.

    They would if they are few, or of several manifolds. It cannot if the skies were edited since.
    """
    if not all(origin.arguments for origin in origins):
        return False
    if len({origin.manifold for origin in origins}) == 1 and len(spectra) >= _FEWEST_FOR_AN_ENVELOPE:
        return False
    if not (hypotheses := hypotheses_of(origins, job.skies, job.design.lmax)):
        return False
    if schema.as_described(job.skies)[job.truth == number].all():
        return True
    test = FitTest(hypotheses, [], len(spectra), "")
    return not len(dask.delayed(test.misfits)(spectra).compute())


def _recipe(record: Record) -> Record:
    """The part of a provenance record that decides the spectra of ideal skies."""
    return {name: record.get(name) for name in ("manifolds", "cosmology", "method", "power_fraction")}


def _waiver(check: str) -> str:
    return f"pass allow={check!r} (--allow {check})"
