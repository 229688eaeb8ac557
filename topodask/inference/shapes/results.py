"""The dataset that `posterior` returns."""

import json
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from ...aliases import Floats, Record
from ...sphere.rotation import in_the_sky
from ...sphere.turns import direction_of
from ..so3.importance import log_mean, log_mean_variance
from ..verdicts import EXCLUSION_LEVEL, bayes_bound, combined
from .exploration import Outcome, lower_limit
from .families import Family
from .weighing import Weighed

BANDS = 6
"""The ranges of the nearest clone's distance, each of which holds about as much of a family's prior."""
ORIENTATION = ("psi", "theta", "phi", "mirrored", "clone_longitude", "clone_latitude")
NO_PARAMETERS = ("sample_family", "weight", "sample_log_bayes_factor", "manifold")

_LEAST_WEIGHT = 1e-12  # of a sample that is kept
_DECIMALS = 6  # to which two distances are the same


def as_dataset(families: Sequence[Family], outcomes: Sequence[Outcome]) -> xr.Dataset:
    log_factor = np.array([log_mean(each.log_weights) for each in outcomes])
    error, converged = (
        np.array([getattr(each, name) for each in outcomes]) for name in ("error", "converged")
    )
    by_family = {
        "log_bayes_factor": log_factor,
        "error": error,
        "converged": converged,
        "excluded": converged & (bayes_bound(log_factor, error) <= EXCLUSION_LEVEL),
        "draws": [len(each.weighed) for each in outcomes],
        "effective_draws": [1 / np.square(softmax(each.log_weights)).sum() for each in outcomes],
        "prior": [json.dumps(family.description) for family in families],
    }
    near, far, band_log_factor, band_error = np.stack([_bands(each) for each in outcomes], axis=1)
    by_band = {"near": near, "far": far, "band_log_bayes_factor": band_log_factor, "band_error": band_error}
    samples = pd.DataFrame([row for pair in zip(families, outcomes, strict=True) for row in _samples(*pair)])
    total = float(combined(log_factor))
    return xr.Dataset(
        {name: ("family", values) for name, values in by_family.items()}
        | {name: (("family", "band"), values) for name, values in by_band.items()}
        | {str(name): ("sample", np.array(values.tolist())) for name, values in samples.items()}
        | {"combined": total, "p_value_bound": math.exp(-max(total, 0))},
        {"family": [family.label for family in families]},
    )


def _distance(weighed: Weighed) -> float:
    return round(float(np.linalg.norm(weighed.clone)), _DECIMALS) if weighed.manifold else math.nan


def _bands(outcome: Outcome) -> Floats:
    """The ends of each band, its ln B and the error of that, as (4, band). Spare bands are NaN."""
    distances = np.array([_distance(each) for each in outcome.weighed])
    plain = np.flatnonzero(~np.isnan(distances[: outcome.plain]))
    edges = np.unique(np.quantile(distances[plain], np.arange(1, BANDS) / BANDS, method="inverted_cdf"))
    edges = edges[edges < distances[plain].max()]
    band_of = np.searchsorted(edges, distances)
    ends = [np.nanmin(distances), *edges, np.nanmax(distances)]
    table = np.full((4, BANDS), np.nan)
    for band in range(len(edges) + 1):
        own = plain[band_of[plain] == band]
        candidates = [np.array([outcome.weighed[place].log_ratio for place in own])]
        if outcome.counted[-1] >= outcome.plain and (is_own := band_of[outcome.counted] == band).any():
            # The adapted draws describe the peak, and the prior's own describe the rest.
            candidates.append(
                np.where(is_own, outcome.log_weights, -np.inf) - math.log(len(own) / len(plain))
            )
        estimates = [
            (log_mean(logs), math.sqrt(log_mean_variance(logs)) if len(logs) > 1 else 1.0)
            for logs in candidates
            if np.isfinite(logs).any()
        ]
        table[:, band] = ends[band], ends[band + 1], *max(estimates, key=lambda each: lower_limit(*each))
    return table


def _samples(family: Family, outcome: Outcome) -> list[Record]:
    rows = []
    for place, weight in zip(outcome.counted, softmax(outcome.log_weights), strict=True):
        weighed = outcome.weighed[place]
        if weight < _LEAST_WEIGHT or weighed.manifold is None:
            continue
        shape = {name: value for name, value in weighed.manifold.items() if isinstance(value, float)}
        shape |= {f"observer_{axis}": x for axis, x in zip("xyz", weighed.manifold["observer"], strict=True)}
        shape |= {"amplitude": weighed.amplitude} if "amplitude" in family.description else {}
        for *angles, mirrored, share in weighed.orientations:
            longitude, latitude = direction_of(in_the_sky(np.array(weighed.clone), angles, bool(mirrored)))
            about = family.label, weight * share, weighed.log_ratio, json.dumps(weighed.manifold)
            orientation = *angles, bool(mirrored), longitude, latitude
            rows.append(
                dict(zip(NO_PARAMETERS, about, strict=True))
                | {"clone_distance": _distance(weighed), **shape}
                | dict(zip(ORIENTATION, orientation, strict=True))
            )
    return rows


def samples_of(found: xr.Dataset, family: str) -> pd.DataFrame:
    """One family's samples: the `weight`, the draw's ln B, and the parameters that vary."""
    own = found[[name for name in found if found[name].dims == ("sample",)]]
    table = own.isel(sample=(found["sample_family"] == family).values).to_dataframe().dropna(axis=1)
    is_wanted = [
        name in NO_PARAMETERS or table[name].astype(float).round(_DECIMALS).nunique() > 1 for name in table
    ]
    return table.loc[:, is_wanted].drop(columns="sample_family")
