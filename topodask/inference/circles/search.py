"""`circles`: one sky searched for a pair of clones at every distance and in every direction."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from ...aliases import Arrays, Floats, Record, Singles
from ...cache import cached_arrays
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import MAX_LMAX
from ...cost import Cost
from ...errors import InputError, brief, one_of, whole_number
from ...geometry.groups import TOLERANCE, Group
from ...geometry.manifolds import Manifold, manifold
from ...resources import current_capacity, current_client
from ...skies import schema
from ...skies.instrument.observe import response_of
from ...sphere.fields import by_field
from ..verdicts import EXCLUSION_LEVEL
from .cells import Cells, cells_for
from .limits import confidence, nearest_excluded
from .null import Null, null_of, p_value
from .scanner import Scanned, Scanner
from .translations import distances_for

MOTIONS = ("translations",)
SIMULATIONS = 24
LEAST_LMAX = 20

_SIMULATIONS_ALLOWED = 16, 200
_CANDIDATES = 10
_SAME_PEAK = 8  # steps of the grid, in distance and in direction
_MOST_PAIRS, _PAIRS_REACH = 6, 1.2  # of a family's clones: how many count, and how far beyond the nearest
_SECONDS, _BYTES, _MEASURED_LMAX = 2.8, 8e8, 200  # of one scan, on an x86 core
_REVISION = 1  # of the statistic, for the cache


def circles(
    sky: xr.Dataset,
    motions: str = "translations",
    *,
    family: str | Manifold = "E1",
    simulations: int = SIMULATIONS,
    seed: int = 0,
    cosmology: Cosmology | None = None,
) -> xr.Dataset:
    """Search one sky for matched circles with the optimal statistic, for clones from 0.1 to 1.03 L_LSS away.

    Parameters
    ----------
    sky
        A dataset of one sky, with ℓmax from 20 to 300. It may have a mask and noise.
    motions
        "translations": clones that are not turned.
    family
        The shape whose size is to be limited, by its pure translations: a manifold, or a topology's name for
        its default shape. "E1" is the cube.
    simulations
        Skies of the covering space through the same instrument, from 16 to 200. They give the statistic's
        mean and scatter, and the p-value, and are cached.
    seed
        Fixes them.
    cosmology
        By default the one that the sky was simulated in, or else Planck 2018.

    Returns
    -------
    xarray.Dataset
        Over `candidate`, best first: `distance` in L_LSS, `direction` as a unit vector to one of the pair,
        `twist` in radians, and `significance` in σ before any trials factor. `p_value` is that of the best,
        for the whole search. The family's sizes from `limit_from` to `limit` are excluded at 95%. Over
        `radius`: the share of `directions_excluded`. The manual's "Matched circles" lists the rest.

    Examples
    --------
    >>> sky = td.simulate({"slab": td.manifold("E16", L=0.15)}, n=1, lmax=40, seed=1)
    >>> best = td.circles(sky).isel(candidate=0)
    >>> round(best.distance.item(), 2), best.direction.values.round().astype(int).tolist()
    (0.15, [0, 0, 1])
    """
    return plan_circles(
        sky, motions, family=family, simulations=simulations, seed=seed, cosmology=cosmology
    ).run()


@dataclass(frozen=True)
class CirclesPlan:
    """A search for circles whose inputs are checked."""

    sky: xr.Dataset
    scanner: Scanner
    family: Manifold
    simulations: int
    seed: int

    @property
    def cost(self) -> Cost:
        size = (self.scanner.lmax / _MEASURED_LMAX) ** 3
        return Cost((self.simulations + 1) * _SECONDS * size, _BYTES * size * (1 + self.simulations / 100))

    def run(self) -> xr.Dataset:
        """Call it where the search is to run."""
        current_capacity().require(f"circles at lmax={self.scanner.lmax}", self.cost.memory, "lower lmax")
        usual = self.usual_power()
        filtered = self._task(Scanner.filtered, by_field(self.sky.alm.values)[0]).persist()
        self._task(Scanner.levelled, filtered, usual).compute()  # which refuses a sky of the wrong power
        null = self.null(usual)
        client = current_client()  # a graph is no place for megabytes
        parts = client.scatter(list(null), hash=False) if client else null
        scanned = self._task(Scanner.scanned, filtered, usual, dask.delayed(Null)(*parts))
        return self._result(scanned.compute(), null)

    def usual_power(self) -> Floats:
        """The mean band powers of the filtered simulations."""
        powers = [self._task(Scanner.band_powers, each) for each in self._simulated]
        return self._cached("power", lambda: {"usual": np.mean(dask.compute(*powers), axis=0)})["usual"]

    def null(self, usual: Floats) -> Null:
        moments = [self._task(Scanner.moments, each, usual) for each in self._simulated]
        return Null(**self._cached("null", dask.delayed(_null_arrays)(moments, self.scanner.lmax).compute))

    @functools.cached_property
    def _shared(self) -> Delayed:
        return dask.delayed(self.scanner, traverse=False)

    @property
    def _simulated(self) -> list[Delayed]:
        return [self._task(Scanner.simulated, self.seed, number) for number in range(self.simulations)]

    def _task(self, method: Callable[..., Any], *arguments: Any) -> Delayed:
        return dask.delayed(method)(self._shared, *arguments)

    def _cached(self, kind: str, compute: Callable[[], Arrays]) -> Arrays:
        scanner, response = self.scanner, self.scanner.response and self.scanner.response.to_dict()
        model = scanner.cosmology.to_dict(), scanner.lmax, scanner.fields, response
        return cached_arrays("circles", [kind, _REVISION, model, self.simulations, self.seed], compute)

    def _result(self, scanned: Scanned, null: Null) -> xr.Dataset:
        lmax = self.scanner.lmax
        cells, distances = cells_for(lmax), distances_for(lmax)
        lattice = _nearest_translations(self.family, self.scanner.cosmology)
        sure = confidence(lattice, scanned.highest, null.expected, lmax)
        is_tested = distances >= nearest_excluded(lmax)
        ruled_out = distances[is_tested][np.logical_and.accumulate(sure[is_tested] >= 1 - EXCLUSION_LEVEL)]
        by_radius = {
            "highest": scanned.highest.max(axis=1),
            "directions_excluded": scanned.excluded.mean(axis=1),
            "confidence": sure,
        }
        variables: Record = {
            **_candidates(scanned, distances, cells, lmax),
            "p_value": p_value(scanned.highest.max(), null.maxima),
            "limit": ruled_out[-1] if len(ruled_out) else np.nan,
            "limit_from": nearest_excluded(lmax),
            **{name: ("radius", values) for name, values in by_radius.items()},
            "expected": (("radius", "pixel"), null.expected[:, cells.of_pixels]),
            "excluded": (("radius", "pixel"), scanned.excluded[:, cells.of_pixels]),
            "power": (("field", "band"), scanned.power),
            "simulated_maxima": ("simulation", null.maxima),
        }
        coords = {
            "radius": distances,
            "axis": list("xyz"),
            "field": list(self.scanner.fields),
            "band": self.scanner.band_edges[:-1],
        }
        attrs = {
            "motions": MOTIONS[0],
            "family": str(self.family),
            "lmax": lmax,
            "simulations": self.simulations,
            "seed": self.seed,
        }
        return xr.Dataset(variables, coords, attrs)


def plan_circles(
    sky: xr.Dataset,
    motions: str = "translations",
    *,
    family: str | Manifold = "E1",
    simulations: int = SIMULATIONS,
    seed: int = 0,
    cosmology: Cosmology | None = None,
) -> CirclesPlan:
    """Check the inputs of `circles`."""
    sky = schema.validate(sky)
    one_of("motions", motions, MOTIONS)
    schema.require_one_sky(sky)
    lmax, response = whole_number("lmax", schema.lmax_of(sky), LEAST_LMAX, MAX_LMAX), response_of(sky)
    if response:
        response.require_uncut(lmax)
    cosmology = cosmology or schema.cosmology_of(sky) or Cosmology()
    space = manifold(family, L=1) if isinstance(family, str) and family.upper() != "E18" else family
    if not isinstance(space, Manifold) or not space.group(cosmology).rank:
        raise InputError(
            f"family must be a topology or a manifold with a pure translation, not {brief(family)}"
        )
    simulations, seed = (
        whole_number("simulations", simulations, *_SIMULATIONS_ALLOWED),
        whole_number("seed", seed, 0),
    )
    sky = sky.compute()
    if not np.isfinite(sky.alm.values).all():
        raise InputError("alm must be finite, and this sky holds NaN or infinity")
    return CirclesPlan(
        sky, Scanner(cosmology, lmax, schema.fields_of(sky), response), space, simulations, seed
    )


def _null_arrays(moments: list[Singles], lmax: int) -> Arrays:
    return null_of(moments, cells_for(lmax))._asdict()


def _nearest_translations(family: Manifold, cosmology: Cosmology) -> Floats:
    """One of each pair, in units of the shortest."""
    lattice = Group(family.group(cosmology).lattice, np.eye(3)[None], np.zeros((1, 3)))
    clones = lattice.nearest_clones(2 * _MOST_PAIRS, _PAIRS_REACH)
    clones /= np.linalg.norm(clones[0])
    is_opposite = np.linalg.norm(clones + clones[:, None], axis=-1) < TOLERANCE
    return clones[~np.tril(is_opposite).any(axis=1)]


def _candidates(scanned: Scanned, distances: Floats, cells: Cells, lmax: int) -> Record:
    """The highest peaks, without those that are the flanks of higher ones."""
    rows, columns = np.unravel_index(
        np.argsort(-scanned.highest, axis=None)[: 100 * _CANDIDATES], scanned.highest.shape
    )
    directions, chosen = cells.directions[scanned.direction[rows, columns]], list[int]()
    for place in range(len(rows)):
        is_near = abs(directions[chosen] @ directions[place]) > np.cos(_SAME_PEAK / lmax)
        if (
            len(chosen) < _CANDIDATES
            and not (is_near & (abs(rows[chosen] - rows[place]) <= _SAME_PEAK)).any()
        ):
            chosen.append(place)
    return {
        "distance": ("candidate", distances[rows[chosen]]),
        "direction": (("candidate", "axis"), directions[chosen]),
        "twist": ("candidate", np.zeros(len(chosen))),
        "significance": ("candidate", scanned.highest[rows, columns][chosen].astype(float)),
    }
