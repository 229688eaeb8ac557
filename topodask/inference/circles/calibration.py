"""The simulations through a sky's instrument, as tasks, and what is cached of them."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from ...aliases import Arrays, Floats, Singles
from ...cache import cached_arrays
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import MAX_LMAX
from ...errors import InputError, whole_number
from ...skies import schema
from ...skies.instrument.observe import response_of
from ...sphere.fields import by_field
from .cells import cells_for
from .grids import REVISION
from .matcher import Matcher, matcher_of
from .null import Null, null_of
from .scanner import Scanner

SIMULATIONS = 24
LEAST_LMAX = 20

_SIMULATIONS_ALLOWED = 16, 200


@dataclass(frozen=True)
class Calibration:
    scanner: Scanner
    simulations: int
    seed: int

    @property
    def key(self) -> list[Any]:
        scanner, response = self.scanner, self.scanner.response and self.scanner.response.to_dict()
        model = scanner.cosmology.to_dict(), scanner.lmax, scanner.fields, response
        return [REVISION, model, self.simulations, self.seed]

    def task(self, method: Callable[..., Any], *arguments: Any) -> Delayed:
        """Of a function whose first argument is the scanner."""
        return dask.delayed(method)(self._shared, *arguments)

    def cached(self, kind: str, compute: Callable[[], Arrays]) -> Arrays:
        return cached_arrays("circles", [kind, *self.key], compute)

    def filtered(self, sky: xr.Dataset) -> Delayed:
        """A real sky, which is refused if its power is wrong."""
        filtered = self.task(Scanner.filtered, by_field(sky.alm.values)[0]).persist()
        self.task(Scanner.levelled, filtered, self.usual_power).compute()
        return filtered

    @functools.cached_property
    def usual_power(self) -> Floats:
        """The mean band powers of the filtered simulations."""

        def compute() -> Arrays:
            powers = [self.task(Scanner.band_powers, each) for each in self._simulated]
            return {"usual": np.mean(dask.compute(*powers), axis=0)}

        return self.cached("power", compute)["usual"]

    def null(self) -> Null:
        """That of the translations."""

        def compute() -> Arrays:
            moments = [self.task(Scanner.moments, each, self.usual_power) for each in self._simulated]
            return dict(dask.delayed(_null_arrays)(moments, self.scanner.lmax).compute())

        return Null(**self.cached("null", compute))

    @functools.cached_property
    def matcher(self) -> Delayed:
        def compute() -> Arrays:
            return dict(self.task(matcher_of, self._simulated).to_arrays().compute())

        return self.task(Matcher.from_arrays, self.cached("coverage", compute)).persist()

    def whitened(self, filtered: Delayed) -> Delayed:
        return dask.delayed(Matcher.sky)(self.matcher, filtered)

    def other_skies(self) -> list[Delayed]:
        """Whitened simulations. Not those that made the `matcher`, which would suit them too well."""
        return list(map(self.whitened, self._numbered(range(self.simulations, 2 * self.simulations))))

    @functools.cached_property
    def _shared(self) -> Delayed:
        return dask.delayed(self.scanner, traverse=False)

    @functools.cached_property
    def _simulated(self) -> list[Delayed]:
        return list(dask.persist(*self._numbered(range(self.simulations))))

    def _numbered(self, numbers: Iterable[int]) -> list[Delayed]:
        return [self.task(Scanner.simulated, self.seed, number) for number in numbers]


def checked(
    sky: xr.Dataset, simulations: int, seed: int, cosmology: Cosmology | None
) -> tuple[xr.Dataset, Calibration]:
    """The sky, computed, or a refusal."""
    sky = schema.validate(sky)
    schema.require_one_sky(sky)
    lmax, response = whole_number("lmax", schema.lmax_of(sky), LEAST_LMAX, MAX_LMAX), response_of(sky)
    if response:
        response.require_uncut(lmax)
    scanner = Scanner(
        cosmology or schema.cosmology_of(sky) or Cosmology(), lmax, schema.fields_of(sky), response
    )
    simulations = whole_number("simulations", simulations, *_SIMULATIONS_ALLOWED)
    calibration = Calibration(scanner, simulations, whole_number("seed", seed, 0))
    sky = sky.compute()
    if not np.isfinite(sky.alm.values).all():
        raise InputError("alm must be finite, and this sky holds NaN or infinity")
    return sky, calibration


def _null_arrays(moments: list[Singles], lmax: int) -> Arrays:
    return null_of(moments, cells_for(lmax))._asdict()
