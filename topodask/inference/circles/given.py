"""`score_clones`: the circles of one given manifold, at its given orientation and near it."""

from collections.abc import Sequence

import dask
import numpy as np
import xarray as xr

from ...cosmology.parameters import Cosmology
from ...errors import InputError, brief, real_number, true_or_false
from ...geometry.manifolds import Manifold
from ...resources import current_capacity
from ...skies import schema
from ...sphere.rotation import euler_to_matrix, matrix_to_euler
from ..evidence import known_angles
from .calibration import SIMULATIONS, checked
from .costs import cost_of_terms
from .null import p_value
from .results import described
from .rigid import MOST_SLACK_TIMES_LMAX, best_near, combined, motions_of

_CROWDED = 14  # the nearest clone times ℓmax, below which clones take from each other's signal


def score_clones(
    sky: xr.Dataset,
    manifold: Manifold,
    angles: Sequence[float] = (0, 0, 0),
    *,
    mirrored: bool = False,
    slack: float = 0.03,
    simulations: int = SIMULATIONS,
    seed: int = 0,
    cosmology: Cosmology | None = None,
) -> xr.Dataset:
    """Test one manifold in one orientation by its matched circles, at an ℓmax that no likelihood reaches.

    Parameters
    ----------
    sky, simulations, seed, cosmology
        As for `circles`.
    manifold
        With a clone from 0.1 to 1.03 L_LSS away. Up to six nearest pairs count.
    angles, mirrored
        As `search` and `evidence` give them: an inversion if `mirrored`, and then (psi, theta, phi).
    slack
        How far a candidate may be off: in radians for its orientation, and as a share of its size. A peak is
        only 1/ℓmax wide, so one from a low ℓmax needs this. At most 20/ℓmax.

    Returns
    -------
    xarray.Dataset
        `as_given` is the clones' combined significance in σ. `combined` is the best within the slack, at
        `psi`, `theta`, `phi` and `scale` times the size, and its `p_value` pays for the slack. The manifold's
        own skies would give `combined_if_real`, which is NaN if its clones are too crowded to tell. Over
        `clone`: the variables of `circles`' candidates, with `glide` in place of their `mirrored`.

    Examples
    --------
    >>> cube = td.manifold("E1", L=0.5)
    >>> sky = td.simulate({"cube": cube}, n=1, lmax=24, seed=1)
    >>> bool(td.score_clones(sky, cube).p_value < 0.01)
    True
    """
    sky, calibration = checked(sky, simulations, seed, cosmology)
    scanner, turn = calibration.scanner, known_angles(angles)
    if not isinstance(manifold, Manifold) or turn is None:
        raise InputError(
            f"score_clones needs a manifold and three angles, not {brief(manifold)} and {brief(angles)}"
        )
    slack = real_number("slack", slack, low=0, high=MOST_SLACK_TIMES_LMAX / scanner.lmax)
    hand = -1 if true_or_false("mirrored", mirrored) else 1
    given = motions_of(manifold, scanner.cosmology).turned(hand * euler_to_matrix(turn))
    current_capacity().require(f"circles at lmax={scanner.lmax}", cost_of_terms(scanner).memory, "lower lmax")

    own = calibration.whitened(calibration.filtered(sky)).persist()
    matcher, motions = calibration.matcher, dask.delayed(given, traverse=False)
    tasks = [
        dask.delayed(best_near)(matcher, each, motions, slack) for each in (own, *calibration.other_skies())
    ]
    as_given, (best, change, scale), *simulated = dask.compute(matcher(own, motions), *tasks)
    maxima = np.array([combined(each) for each, *_ in simulated])
    group = manifold.group(scanner.cosmology)
    is_crowded = (
        group.rank > 1 and group.nearest_clone() * scanner.lmax < _CROWDED * scanner.cosmology.lss_diameter
    )
    variables = {
        **{"glide" if name == "mirrored" else name: each for name, each in described(best, "clone").items()},
        "as_given": combined(as_given),
        "combined": combined(best),
        "combined_if_real": np.nan if is_crowded else np.linalg.norm(best.expected),
        "mirrored": hand < 0,
        "p_value": p_value(np.array(combined(best)), maxima),
        **dict(zip(schema.ANGLES, matrix_to_euler(change @ euler_to_matrix(turn)), strict=True)),
        "scale": scale,
        "simulated_maxima": ("simulation", maxima),
    }
    return xr.Dataset(variables, {"axis": list("xyz")}, {"manifold": str(manifold), "lmax": scanner.lmax})
