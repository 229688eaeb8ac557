"""The mean of exp(f) over SO(3), from a band-limited f on an Euler grid: Eqs. 15 to 19 of docs/methods.md.

    ⟨exp f⟩ = Σ_cells (the cell's mean of exp(f) sin θ) / Σ_cells sin θ

The peaks of exp(f) can be a thousand times narrower than a cell, though f itself is smooth. So this is an
adaptive midpoint rule. Most cells count by their centres. In those that may hold much, largest first, f is
interpolated by a polynomial and the cell is split into boxes until its peaks are resolved.

`values[i, j, k]` is f at the centre of a cell, with the axes (θ, ψ, φ) of `EulerGrid`. Lengths are in steps
of that grid. A curvature is a second difference of −f, so a Gaussian peak of width σ has the curvature 1/σ².

Constants marked "tuned" have no derivation. `benchmarks/evidence_error.py` measures what they give together.
All the kernels stay in this file, since Numba's cache does not notice a change in another.
"""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np

from ...aliases import Array, Floats, Singles
from .wigner import MARGIN, POINTS_PER_WAVE, EulerGrid

Cell = tuple[int, int, int]

# How finely a cell is split.
_PARTS = 4  # along each axis, at each level; so a level divides the curvature by _PARTS²
_RESOLVED_CURVATURE = 3.0  # Eq. 18 gives an aliasing of 0.8% there
_CURVATURE_MARGIN = 1.3  # tuned: other peaks may be sharper than the highest
_CLIMBS = 6  # halvings of the search for the maximum, which leave it within 1% of the finest box

# How far f may rise above a centre, in curvatures. A round peak at a corner gives 3/8; these are tuned.
_RISE_IN_A_CELL = 0.5
_RISE_IN_A_BOX = 0.6
_RISE_OFF_THE_AXES = 0.1  # beyond what three parabolas along the axes predict, Eq. 16

# Depths below the highest point, in ln. All are tuned but the first.
_NEGLIGIBLE_ROW = 30  # the largest grid has 2e7 points, and 2e7 exp(−30) = 2e-6
_EXTRA_DEPTH_IF_UNRESOLVED = 3
_MINOR_CELL = 5
_NEGLIGIBLE_BOX = 7  # below the sum so far: a thousandth of it

# When to stop (Eq. 17), and the error (Eq. 19). All are tuned.
_LEAST_REFINED = 8
_UNREFINED_SHARE = 0.16
_UNREFINED_SCATTER = 0.3
_SHARE_OF_CHANGE = 1 / 3  # of ε, which is mostly the error of the cruder interpolation
_LEAST_ERROR = 0.01  # for the interpolation of low peaks, and the boxes that are dropped

# The interpolation, as (samples, terms of the polynomial) along each axis. All are tuned.
_FOR_LOW_PEAKS = 10, 6
_FOR_TALL_PEAKS = 2 * MARGIN, 8
_TO_CHECK_TALL_PEAKS = 2 * MARGIN - 2, 8
_SPECTRUM_DECAY = 5  # f's amplitude is taken to fall to exp(−5) at its band limit

_SQUARINGS = 7  # exp(x) = exp(x/2⁷)^(2⁷), and four terms of Taylor's series give the inner one
_LOWEST_EXPONENT = -60  # keeps that series in range, and its powers above the denormals


class Average(NamedTuple):
    """What `log_mean_exp` finds."""

    log_mean: float
    error: float
    """Of `log_mean`: Eq. 19 without its last term."""
    highest: float
    """The interpolated maximum of f, which lies at the three angles."""
    psi: float
    theta: float
    phi: float


def log_mean_exp(values: Singles, grid: EulerGrid) -> Average:
    """ln ⟨exp f⟩ over SO(3), from f on the `grid`, margins included."""
    matrices = (_interpolation(*size) for size in (_FOR_LOW_PEAKS, _FOR_TALL_PEAKS, _TO_CHECK_TALL_PEAKS))
    log_mean, error, highest, place = _integrate(values, grid.steps[0], *matrices)
    return Average(log_mean, error, highest, *grid.angles(place))


@numba.njit(cache=True, nogil=True)
def _integrate(
    values: Singles, step: float, for_low_peaks: Singles, for_tall_peaks: Singles, to_check: Singles
) -> tuple[float, float, float, Floats]:
    """ln ⟨exp f⟩, its error, the maximum of f, and its place as a fractional index. `step` is θ's."""
    rings, rows, columns = values.shape
    thetas = (np.arange(rings) + 0.5 - MARGIN) * step
    sines = np.sin(thetas)
    psi_parts = _PARTS if rows > 1 else 1  # with one row, f does not depend on ψ

    # The highest grid point sets the depth of the splitting for all cells.
    row_maxima, best_cell = _row_maxima(values)
    curvature = _CURVATURE_MARGIN * _rise_and_curvature(values, best_cell)[1]
    levels = max(1, math.ceil(math.log(max(curvature, 1.0) / _RESOLVED_CURVATURE) / math.log(_PARTS**2)))
    interpolation = for_low_peaks if levels == 1 else for_tall_peaks  # it errs in proportion to f's range

    cells, log_bounds, log_others = _candidates(values, sines, row_maxima, values[best_cell], curvature)
    log_centres = np.array([values[cell] + math.log(sines[cell[0]]) for cell in cells])
    # If only the first n candidates are refined, entry n is what the rest add, and how uncertain that is.
    log_unrefined = _log_tail_sums(log_centres, log_others)
    log_uncertainty = _log_tail_sums(2 * log_bounds, -np.inf) / 2

    log_refined, log_total, refined = -np.inf, log_unrefined[0], 0
    highest, best_place = -np.inf, np.zeros(3)
    for cell in cells:
        if refined >= _LEAST_REFINED and log_uncertainty[refined] <= log_total + math.log(_UNREFINED_SHARE):
            break
        centre, polynomial = float(values[cell]), _polynomial(values, cell, interpolation)
        floor = log_refined - _NEGLIGIBLE_BOX - centre
        log_mean, rise, place = _refine(
            polynomial, thetas[cell[0]], step, curvature, levels, psi_parts, floor
        )
        refined += 1
        log_refined = np.logaddexp(log_refined, centre + log_mean)
        log_total = np.logaddexp(log_refined, log_unrefined[refined])
        if centre + rise > highest:
            highest, best_cell, best_place = centre + rise, cell, place

    finest = 1 / _PARTS**levels
    polynomial = _polynomial(values, best_cell, interpolation)
    rise, place = _climb(polynomial, best_place, 2 * finest, psi_parts)

    error = _LEAST_ERROR + _aliasing(curvature * finest**2)
    error += _UNREFINED_SCATTER * math.exp(log_uncertainty[refined] - log_total)
    if levels > 1:  # ε: how much the best cell changes if it is interpolated from fewer samples
        change = polynomial - _polynomial(values, best_cell, to_check)
        error += _SHARE_OF_CHANGE * np.abs(_split(change, np.zeros(3), 1.0, psi_parts)[1]).max()

    log_volume = math.log(sines[MARGIN:-MARGIN].sum() * rows * columns)
    return log_total - log_volume, error, values[best_cell] + rise, np.array(best_cell) + place


@numba.njit(cache=True, nogil=True)
def _aliasing(curvature: float) -> float:
    """Eq. 18: the midpoint rule's relative error on a Gaussian, from two aliases along each of three axes."""
    return 2 * 3 * math.exp(-2 * np.pi**2 / curvature) if curvature > 0 else 0.0


@numba.njit(cache=True, nogil=True)
def _log_tail_sums(log_terms: Floats, log_last: float) -> Floats:
    """ln of the sum from each term onwards, with one more term at the end."""
    sums = np.append(log_terms, log_last)
    for n in range(len(log_terms) - 1, -1, -1):
        sums[n] = np.logaddexp(sums[n + 1], sums[n])
    return sums


# Choosing the cells.


@numba.njit(cache=True, nogil=True)
def _candidates(
    values: Singles, sines: Floats, row_maxima: Singles, top: float, curvature: float
) -> tuple[list[Cell], Floats, float]:
    """The cells that may need refining, largest first; ln of their u (Eq. 16); and ln of the others' sum."""
    extra_depth = _EXTRA_DEPTH_IF_UNRESOLVED if curvature > _RESOLVED_CURVATURE else 0
    threshold = float(np.float32(top - _RISE_IN_A_CELL * curvature - extra_depth))
    cells, log_bounds, others = [], [], 0.0  # `others` is in units of exp(top)
    for i in range(MARGIN, len(values) - MARGIN):
        for j in range(values.shape[1]):
            if row_maxima[i, j] > top - _NEGLIGIBLE_ROW:
                others += sines[i] * _sum_exp(values[i, j], top, threshold)
            if row_maxima[i, j] <= threshold:
                continue
            for k in range(values.shape[2]):
                if values[i, j, k] <= threshold:
                    continue
                rise = _rise_and_curvature(values, (i, j, k))[0]
                bound = values[i, j, k] + rise + _RISE_OFF_THE_AXES * curvature
                if bound < top - _MINOR_CELL:
                    others += sines[i] * math.exp(values[i, j, k] - top)
                else:
                    cells.append((i, j, k))
                    log_bounds.append(bound + math.log(sines[i]))
    order = np.argsort(-np.array(log_bounds))
    return [cells[n] for n in order], np.array(log_bounds)[order], top + np.log(others)


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _ordered(bits: np.int32) -> np.int32:
    """Turns a float's bits into an integer that sorts as the float does, and back again."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _row_maxima(values: Singles) -> tuple[Singles, Cell]:
    """The maximum along φ as (θ, ψ), and the highest cell. The margins do not count."""
    maxima = np.full(values.shape[:2], np.finfo(np.float32).min, np.float32)
    bits = values.view(np.int32)  # only the maximum of integers vectorises
    for i in range(MARGIN, len(values) - MARGIN):
        for j in range(values.shape[1]):
            row, top = bits[i, j], np.int32(-(2**31))
            for k in range(len(row)):
                top = max(top, _ordered(row[k]))
            maxima.view(np.int32)[i, j] = _ordered(top)
    i, j = divmod(maxima.argmax(), values.shape[1])
    return maxima, (i, j, values[i, j].argmax())


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sum_exp(row: Singles, reference: float, threshold: float) -> float:
    """Σ exp(f − reference) over the f ≤ `threshold`, by a polynomial, since `exp` does not vectorise."""
    single = np.float32
    total, shift, limit = single(0), single(reference), single(threshold)
    for k in range(len(row)):
        x = max(row[k] - shift, single(_LOWEST_EXPONENT)) * single(1 / 2**_SQUARINGS)
        term = single(1) + x * (single(1) + x * (single(1 / 2) + x * (single(1 / 6) + x * single(1 / 24))))
        for _ in range(_SQUARINGS):
            term *= term
        total += term if row[k] <= limit else single(0)
    return float(total)


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _rise_and_curvature(values: Singles, cell: Cell) -> tuple[float, float]:
    """How far f rises within a cell, by a parabola along each axis, and their largest curvature."""
    i, j, k = cell
    rows, columns = values.shape[1:]
    rise = largest = 0.0
    for before, after in (
        (values[i - 1, j, k], values[i + 1, j, k]),
        (values[i, j - 1, k], values[i, j + 1 - rows, k]),  # ψ and φ wrap round, by negative indices
        (values[i, j, k - 1], values[i, j, k + 1 - columns]),
    ):
        slope = abs(after - before) / 2
        curvature = 2 * values[i, j, k] - before - after
        # The parabola is highest at its vertex, slope/curvature, or else at the cell's edge, ½.
        rise += slope**2 / (2 * curvature) if curvature > 2 * slope else slope / 2 - curvature / 8
        largest = max(largest, curvature)
    return rise, largest


# Within one cell. Places run from −½ to ½, and heights are counted from f at the cell's centre.


@functools.cache
def _interpolation(samples: int, terms: int) -> Singles:
    """The matrix (term, sample) from f along one axis to the coefficients of 1, t, t², … within a cell.

    It is the least-squares fit to the plane waves that f can hold, weighted as f's spectrum falls.
    """
    band_limit = 2 * np.pi / POINTS_PER_WAVE
    frequencies = band_limit * np.cos(np.linspace(0, np.pi, 201))[:, None]
    amplitudes = np.exp(-_SPECTRUM_DECAY * (frequencies / band_limit) ** 2)
    grid_points = np.arange(samples) - samples // 2 + 1
    nodes = np.polynomial.chebyshev.chebpts1(terms) / 2
    known, wanted = (amplitudes * np.exp(1j * frequencies * t) for t in (grid_points, nodes))
    to_nodes = np.linalg.lstsq(known, wanted)[0].real.T
    return np.polynomial.polynomial.polyfit(nodes, to_nodes, terms - 1).astype(np.float32)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _polynomial(values: Singles, cell: Cell, interpolation: Singles) -> Floats:
    """f within a cell, as the coefficients [a, b, c] of θ^a ψ^b φ^c."""
    i, j, k = cell
    centre, samples = values[cell], interpolation.shape[1]
    offsets = np.arange(samples) - samples // 2 + 1
    rows = ((j + offsets) % values.shape[1]).astype(np.uint64)  # unsigned indices spare a test of the sign
    columns = ((k + offsets) % values.shape[2]).astype(np.uint64)
    patch = np.empty((samples, samples, samples), np.float32)
    for a in range(samples):
        ring = values[i + offsets[a]]
        for b in range(samples):
            row = rows[b]
            for c in range(samples):
                patch[a, b, c] = ring[row, columns[c]] - centre
    return _along_each_axis(patch, interpolation, interpolation, interpolation).astype(np.float64)


@numba.njit(cache=True, nogil=True)
def _along_each_axis(tensor: Array, first: Array, second: Array, third: Array) -> Array:
    """Σ_abc first[i, a] second[j, b] third[k, c] tensor[a, b, c]. Each product moves its axis to the end."""
    size = len(tensor)
    turned = np.dot(tensor.reshape(size, -1).T, first.T)
    turned = np.dot(turned.reshape(size, -1).T, second.T)
    return np.dot(turned.reshape(size, -1).T, third.T).reshape(len(first), len(second), len(third))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _split(polynomial: Floats, centre: Floats, width: float, psi_parts: int) -> tuple[Floats, Floats]:
    """The centres of a box's parts as (axis, part), and the heights there as (θ, ψ, φ)."""
    places, powers = np.empty((3, _PARTS)), np.ones((3, _PARTS, len(polynomial)))
    for axis, parts in enumerate((_PARTS, psi_parts, _PARTS)):
        for part in range(parts):
            places[axis, part] = centre[axis] + width * ((part + 0.5) / parts - 0.5)
            for term in range(1, len(polynomial)):
                powers[axis, part, term] = powers[axis, part, term - 1] * places[axis, part]
    return places, _along_each_axis(polynomial, powers[0], powers[1, :psi_parts], powers[2])


@numba.njit(cache=True, nogil=True)
def _place_of(part: np.intp, places: Floats, psi_parts: int) -> tuple[float, float, float]:
    """The centre of one of `_split`'s parts, from its flat index."""
    row, along_phi = divmod(part, _PARTS)
    along_theta, along_psi = divmod(row, psi_parts)
    return places[0, along_theta], places[1, along_psi], places[2, along_phi]


@numba.njit(cache=True, nogil=True)
def _refine(
    polynomial: Floats, theta: float, step: float, curvature: float, levels: int, psi_parts: int, floor: float
) -> tuple[float, float, Floats]:
    """ln of a cell's mean of exp(height) sin θ, the greatest height met, and its place.

    It goes depth first, highest box first, and drops the boxes that cannot add exp(`floor`).
    """
    log_sum, highest, place = -np.inf, -np.inf, (0.0, 0.0, 0.0)
    boxes = [(np.inf, 1, place)]  # (ln of the most that it can add, the level of its parts, its centre)
    while boxes:
        log_bound, level, centre = boxes.pop()
        if log_bound < max(floor, log_sum - _NEGLIGIBLE_BOX):
            continue
        places, heights = _split(polynomial, np.array(centre), 1 / _PARTS ** (level - 1), psi_parts)
        top = heights.max()
        if top > highest:
            highest, place = top, _place_of(heights.argmax(), places, psi_parts)
        log_volume = -level * math.log(heights.size)  # of one part
        sines = np.sin(theta + places[0] * step)
        if level == levels:
            total, by_theta = 0.0, heights.reshape(_PARTS, -1).astype(np.float32)
            for row in range(_PARTS):
                total += sines[row] * _sum_exp(by_theta[row], top, top + 1)
            log_sum = np.logaddexp(log_sum, top + log_volume + math.log(total))
            continue
        rise = _RISE_IN_A_BOX * curvature / _PARTS ** (2 * level)
        log_bounds = heights.ravel() + (log_volume + rise + math.log(sines.max()))
        for part in np.argsort(log_bounds):
            if log_bounds[part] > floor:
                boxes.append((log_bounds[part], level + 1, _place_of(part, places, psi_parts)))
    return log_sum, highest, np.array(place)


@numba.njit(cache=True, nogil=True)
def _climb(polynomial: Floats, place: Floats, width: float, psi_parts: int) -> tuple[float, Floats]:
    """The polynomial's maximum near a place, and where it is, by ever smaller boxes."""
    for _ in range(_CLIMBS):
        places, heights = _split(polynomial, place, width, psi_parts)
        place = np.array(_place_of(heights.argmax(), places, psi_parts), np.float64)
        width /= 2
    return heights.max(), place
