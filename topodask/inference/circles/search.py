"""`circles`: one sky searched for a pair of clones at every distance and in every direction."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import dask
import xarray as xr

from ...aliases import PathLike
from ...cosmology.parameters import Cosmology
from ...cost import Cost
from ...errors import InputError, brief, one_of
from ...files import digest
from ...geometry.manifolds import Manifold, manifold
from ...resources import current_capacity, current_client
from ...versions import physics_version
from . import results
from .calibration import SIMULATIONS, Calibration, checked
from .costs import cost_of_search
from .grids import distances_for
from .null import Null
from .scanner import Scanner
from .sharded import ShardedSearch
from .shards import Layout

MOTIONS = ("translations", "back-to-back", "all")


def circles(
    sky: xr.Dataset,
    motions: str = "translations",
    *,
    family: str | Manifold = "E1",
    simulations: int = SIMULATIONS,
    seed: int = 0,
    cosmology: Cosmology | None = None,
    checkpoint: PathLike | None = None,
) -> xr.Dataset:
    """Search one sky for matched circles with the optimal statistic, for clones from 0.1 to 1.03 L_LSS away.

    Parameters
    ----------
    sky
        A dataset of one sky, with ℓmax from 20 to 300. It may have a mask and noise.
    motions
        "translations": clones that are not turned. "back-to-back": also those that are turned about their own
        direction, or mirrored in a plane through it. "all": also the turns and mirrors that a lattice allows,
        about any axis. At ℓmax = 200 they take seconds, minutes and days of CPU time.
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
    checkpoint
        A file that keeps each finished shard of "back-to-back" or "all", from which the search goes on.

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
    plan = plan_circles(sky, motions, family=family, simulations=simulations, seed=seed, cosmology=cosmology)
    if checkpoint is not None and plan.layout is None:
        raise InputError("checkpoint: only 'back-to-back' and 'all' keep one")
    return plan.run(None if checkpoint is None else Path(checkpoint).expanduser())


@dataclass(frozen=True)
class CirclesPlan:
    """A search for circles whose inputs are checked."""

    sky: xr.Dataset
    motions: str
    family: Manifold
    calibration: Calibration

    @property
    def layout(self) -> Layout | None:
        """Of the shards. The translations need none."""
        return (
            None
            if self.motions == "translations"
            else Layout(self.calibration.scanner.lmax, self.motions == "all")
        )

    @property
    def identity(self) -> str:
        """Of all that a shard's result depends on."""
        alm = self.sky.alm.values
        return digest([physics_version(), self.motions, self.calibration.key, alm.tobytes().hex()])

    @property
    def cost(self) -> Cost:
        return cost_of_search(self.calibration.scanner, self.calibration.simulations, self.layout)

    def run(
        self, checkpoint: Path | None = None, on_progress: Callable[[int, int], None] = lambda *_: None
    ) -> xr.Dataset:
        """Call it where the search is to run. `on_progress` is told the shards done, and of how many."""
        calibration, scanner, layout = self.calibration, self.calibration.scanner, self.layout
        current_capacity().require(f"circles at lmax={scanner.lmax}", self.cost.memory, "lower lmax")
        if layout:
            shards = ShardedSearch(calibration, layout, checkpoint, self.identity, on_progress)
        filtered, null = calibration.filtered(self.sky), calibration.null()
        client = current_client()  # a graph is no place for megabytes
        parts = client.scatter(list(null), hash=False) if client else null
        scanned = calibration.task(
            Scanner.scanned, filtered, calibration.usual_power, dask.delayed(Null)(*parts)
        ).compute()
        if layout:
            variables = results.of_shards(layout, shards.of_the_sky(filtered), shards.simulated_maxima())
        else:
            variables = results.of_translations(scanned, null, scanner.lmax)
        variables |= results.of_the_family(self.family, scanner.cosmology, scanned, null, scanner.lmax)
        variables["power"] = ("field", "band"), scanned.power
        coords = {
            "radius": distances_for(scanner.lmax),
            "axis": list("xyz"),
            "field": list(scanner.fields),
            "band": scanner.band_edges[:-1],
        }
        attrs = {
            "motions": self.motions,
            "family": str(self.family),
            "lmax": scanner.lmax,
            "simulations": calibration.simulations,
            "seed": calibration.seed,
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
    motions = one_of("motions", motions, MOTIONS)
    sky, calibration = checked(sky, simulations, seed, cosmology)
    space = manifold(family, L=1) if isinstance(family, str) and family.upper() != "E18" else family
    if not isinstance(space, Manifold) or not space.group(calibration.scanner.cosmology).rank:
        raise InputError(
            f"family must be a topology or a manifold with a pure translation, not {brief(family)}"
        )
    return CirclesPlan(sky, motions, space, calibration)
