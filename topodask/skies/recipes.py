"""How one class of skies is to be made, decided from the inputs alone, and what that will cost."""

import math
from dataclasses import dataclass
from typing import Any

from ..aliases import Record
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import MAX_LMAX, transfer_functions
from ..cost import Cost
from ..errors import InputError, one_of, real_number, whole_number
from ..geometry.manifolds import Manifold
from ..sphere.fields import checked_fields
from ..sphere.harmonics import LMIN, real_size
from ..theory.covariance import MAX_COVARIANCE_LMAX, block_indices
from ..theory.cutoffs import bare_cutoff, converged_cutoff
from ..theory.modes import TILE_BYTES, ModeSum, count_modes
from ..theory.sampling import factor_bytes
from ..theory.wavevectors import lattice_mirrors
from .schema import block_size, physics_entry

METHODS = ("auto", "cholesky", "modes")
MAX_SKIES = 10**8
MAX_MODES = 1e10
"""Wavevectors in one mode sum. A block of skies then takes some core-days at ℓmax = 100."""
MAX_SLABS = 10**6
"""Tasks in the mode sum of one class, about as many as Dask's scheduler handles."""

# Rough rates of one core, which size the tasks and the estimates. They never change a sky.
_SECONDS_PER_FLOP = 1e-11
_SECONDS_PER_NORMAL = 3e-9
_SECONDS_PER_HARMONIC = 2e-9
_SECONDS_PER_ORBIT = 2e-6
_SECONDS_PER_ENTRY = 2.5e-7  # of a covariance
_SECONDS_PER_COSET = 0.03
_SLAB_SECONDS = 2.0


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that determines a class but its name and seed. Sky i is of manifold i mod their number."""

    manifolds: tuple[Manifold, ...]
    cosmology: Cosmology
    lmax: int
    fields: str
    method: str
    power_fraction: float | None
    mode_sums: dict[Manifold, ModeSum]

    def record(self, seed: int) -> Record:
        """The recipe as the class's provenance holds it."""
        record = {
            "cosmology": self.cosmology.to_dict(),
            "manifolds": [manifold.to_dict() for manifold in self.manifolds],
            "lmax": self.lmax,
            "fields": self.fields,
            "method": self.method,
            "seed": seed,
            **physics_entry(),
        }
        if self.method == "modes":
            cutoffs = [None if each.is_cover else self.mode_sums[each].cutoff.kmax for each in self.manifolds]
            record |= {"power_fraction": self.power_fraction, "kmax": cutoffs}
        return record

    def cost(self, n: int) -> Cost:
        """Roughly what `n` skies take, from a cold cache but after CAMB. Too large a job is refused."""
        n = whole_number("n", n, 1, MAX_SKIES)
        size, block = len(self.fields) * real_size(self.lmax), min(n, block_size(self.lmax, self.fields))
        batch, share = math.ceil(block / len(self.manifolds)), n / len(self.manifolds)
        block_bytes = 4 * size * block
        seconds, peak, slabs = 3 * _SECONDS_PER_NORMAL * size * n, 4.0 * block_bytes, 0.0
        for manifold in self.manifolds[:n]:
            if manifold in self.mode_sums:
                slabs += count_slabs(self.mode_sums[manifold], batch) * share / batch
                seconds += mode_sum_seconds(self.mode_sums[manifold], batch) * share / batch
                peak = max(peak, 10 * block_bytes + 3 * max(TILE_BYTES, 512 * size))
            elif not manifold.is_cover:
                group = manifold.group(self.cosmology)
                seconds += _SECONDS_PER_COSET * min(len(group.rotations), 6)
                for rows in block_indices(group, self.lmax, len(self.fields)):
                    factoring = _SECONDS_PER_ENTRY + 2 * len(rows) * _SECONDS_PER_FLOP
                    seconds += len(rows) ** 2 * (factoring + 2 * share * _SECONDS_PER_FLOP)
                peak = max(peak, factor_bytes(manifold, self.cosmology, self.lmax, self.fields))
        if slabs > MAX_SLABS:
            raise InputError(
                f"n: {n:,} skies by the mode sum would take {seconds / 3600:,.0f} core-hours in {slabs:.1e}"
                f" tasks, and the limit is {MAX_SLABS:.0e} tasks; lower n or lmax{_exact_hint(self.lmax)}"
            )
        return Cost(seconds, peak)


def mode_sum_seconds(mode_sum: ModeSum, skies: int) -> float:
    """Roughly the CPU time of one batch of skies."""
    size, group = real_size(mode_sum.lmax), mode_sum.group
    orbits = mode_sum.modes / (2 * len(lattice_mirrors(group.reciprocal)))
    per_row = _SECONDS_PER_HARMONIC + 2 * skies * _SECONDS_PER_FLOP
    random = mode_sum.modes * len(group.rotations) * skies * _SECONDS_PER_NORMAL
    return orbits * (_SECONDS_PER_ORBIT + len(mode_sum.fields) * size * per_row) + random


def count_slabs(mode_sum: ModeSum, skies: int) -> int:
    """Into how many tasks the wavevectors are cut for one batch of skies."""
    return max(1, math.ceil(mode_sum_seconds(mode_sum, skies) / _SLAB_SECONDS))


def choose_method(
    manifolds: Any, *, lmax: int, method: str = "auto", power_fraction: float | None = None
) -> str:
    """How `simulate` makes one class: "cholesky", "modes", or "spectra" for the covering space.

    "auto" is the exact Cholesky wherever it exists, unless `power_fraction` asks for the mode sum.
    """
    manifolds, lmax = _as_manifolds(manifolds), whole_number("lmax", lmax, LMIN, MAX_LMAX)
    method = one_of("method", method, METHODS)
    if all(manifold.is_cover for manifold in manifolds):
        return "spectra"
    if method == "auto":
        method = "cholesky" if lmax <= MAX_COVARIANCE_LMAX and power_fraction is None else "modes"
    if method == "modes":
        for manifold in manifolds:
            if not (manifold.is_compact or manifold.is_cover):
                raise InputError(
                    f"method: {manifold} is not compact, so it has no mode sum; it needs method='cholesky',"
                    f" lmax from {LMIN} to {MAX_COVARIANCE_LMAX} and no power_fraction"
                )
    elif power_fraction is not None:
        raise InputError("power_fraction needs method='modes' or 'auto'; 'cholesky' has no cutoff")
    elif lmax > MAX_COVARIANCE_LMAX:
        raise InputError(
            f"lmax must be from {LMIN} to {MAX_COVARIANCE_LMAX} for method='cholesky', not {lmax};"
            f" method='modes' goes up to {MAX_LMAX}"
        )
    return method


def make_recipe(
    manifolds: Any,
    *,
    lmax: int,
    cosmology: Cosmology | None = None,
    fields: str = "T",
    method: str = "auto",
    power_fraction: float | None = None,
) -> Recipe:
    """Check the inputs for one class and make every automatic choice. Only a mode sum's cutoff needs CAMB."""
    manifolds, lmax = _as_manifolds(manifolds), whole_number("lmax", lmax, LMIN, MAX_LMAX)
    fields, cosmology = checked_fields(fields), Cosmology() if cosmology is None else cosmology
    if not isinstance(cosmology, Cosmology):
        raise InputError(f"cosmology must be a Cosmology, not {cosmology!r}")
    if power_fraction is not None:
        power_fraction = real_number("power_fraction", power_fraction, high=1, positive=True)
    method = choose_method(manifolds, lmax=lmax, method=method, power_fraction=power_fraction)
    summed = [manifold for manifold in manifolds if method == "modes" and not manifold.is_cover]
    mode_sums = {each: _mode_sum(each, cosmology, lmax, fields, power_fraction) for each in summed}
    return Recipe(manifolds, cosmology, lmax, fields, method, power_fraction, mode_sums)


def _as_manifolds(given: Any) -> tuple[Manifold, ...]:
    manifolds = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not manifolds or not all(isinstance(manifold, Manifold) for manifold in manifolds):
        raise InputError(
            f"a class must be a manifold, as in manifold('E1', L=1), or a list of them, not {given!r}"
        )
    return manifolds


def _mode_sum(
    manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str, power_fraction: float | None
) -> ModeSum:
    group = manifold.group(cosmology)

    def require_few_modes(kmax: float) -> None:
        if (modes := count_modes(group, kmax)) > MAX_MODES:
            raise InputError(
                f"the mode sum of {manifold} at lmax={lmax} needs over {modes:.1e} wavevectors, and the limit"
                f" is {MAX_MODES:.0e}; take a smaller manifold or lmax{_exact_hint(lmax)}"
            )

    require_few_modes(2 * lmax / cosmology.horizon_diameter)  # the least that reaches ℓmax, known before CAMB
    transfer = transfer_functions(cosmology, lmax, fields)
    cutoff = (
        converged_cutoff(group, transfer) if power_fraction is None else bare_cutoff(transfer, power_fraction)
    )
    require_few_modes(cutoff.kmax)
    if power_fraction and cutoff.kmax < min(math.hypot(*row) for row in group.reciprocal):
        raise InputError(
            f"power_fraction={power_fraction:g} leaves {manifold} without modes at lmax={lmax};"
            " raise it, or leave it out"
        )
    return ModeSum(group, cosmology, lmax, fields, cutoff)


def _exact_hint(lmax: int) -> str:
    return ", or use method='cholesky'" if lmax <= MAX_COVARIANCE_LMAX else ""
