"""The mean of exp(f) over SO(3), from a band-limited f on an Euler grid.

The peaks of exp(f) can be thousands of times narrower than the grid. So the cells that may matter are taken
in order of promise, f is interpolated in each by a polynomial, and the cell is split until its peaks are
resolved. That ends when the cells that are left cannot change the sum.
"""

import functools
import math

import numba
import numpy as np

from ...aliases import Array, Floats, Singles
from .wigner import MARGIN, POINTS_PER_WAVE, EulerGrid

_RESOLVED = 3.0  # a second difference of f at which the midpoint rule gets a Gaussian to 1%
_TOLERANCE = 0.16


def log_mean_exp(values: Singles, grid: EulerGrid) -> tuple[float, ...]:
    """ln mean exp(f), an estimate of its error, the maximum of f, and its place (ψ, θ, φ)."""
    matrices = _interpolation(10, 6), _interpolation(2 * MARGIN, 8)
    log_mean, error, highest, place = _integrate(values, grid.steps[0], *matrices)
    theta, psi, phi = place * grid.steps
    return log_mean, error, highest, psi, theta, phi


@functools.cache
def _interpolation(taps: int, terms: int) -> Singles:
    """The matrix from `taps` samples around a cell to the coefficients of 1, t, t², … within it, |t| ≤ ½."""
    edge = 2 * np.pi / POINTS_PER_WAVE
    frequency = edge * np.cos(np.linspace(0, np.pi, 201))
    # The least-squares fit to plane waves, weighted as the spectrum falls: few terms have M near 2ℓmax.
    weight = np.exp(-5 * (frequency / edge) ** 2)[:, None]
    nodes = np.polynomial.chebyshev.chebpts1(terms) / 2
    samples, wanted = (
        weight * np.exp(1j * np.outer(frequency, t)) for t in (np.arange(taps) - taps // 2 + 1, nodes)
    )
    return np.polynomial.polynomial.polyfit(
        nodes, np.linalg.lstsq(samples, wanted)[0].real.T, terms - 1
    ).astype(np.float32)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _survey(values: Singles) -> tuple[Singles, int, int, int]:
    """The maximum along φ of each row, and the place of the highest point."""
    tops = np.full(values.shape[:2], -1e38, np.float32)
    bits = values.view(np.int32)
    for i in range(MARGIN, len(values) - MARGIN):
        for j in range(values.shape[1]):
            # Floats order as these integers do, and only the integer maximum vectorises.
            row, top = bits[i, j], np.int32(-(2**31))
            for k in range(len(row)):
                top = max(top, np.int32(row[k] ^ ((row[k] >> 31) & 0x7FFFFFFF)))
            tops.view(np.int32)[i, j] = top ^ ((top >> 31) & 0x7FFFFFFF)
    i, j = divmod(tops.argmax(), values.shape[1])
    return tops, i, j, values[i, j].argmax()


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sum_exp(row: Singles, reference: float, ceiling: float) -> float:
    """Σ exp(f − reference) over the f ≤ ceiling, by a polynomial that vectorises."""
    total, shift, limit = np.float32(0), np.float32(reference), np.float32(ceiling)
    for k in range(len(row)):
        y = max(row[k] - shift, np.float32(-60)) * np.float32(1 / 128)
        term = np.float32(1) + y * (
            np.float32(1) + y * (np.float32(1 / 2) + y * (np.float32(1 / 6) + y * np.float32(1 / 24)))
        )
        for _ in range(7):
            term *= term
        total += term if row[k] <= limit else np.float32(0)
    return float(total)


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _rise(values: Singles, i: int, j: int, k: int) -> tuple[float, float]:
    """How far f rises within a cell by parabolas along the axes, and their sharpest second difference."""
    rows, columns = values.shape[1:]
    rise = sharpest = 0.0
    for before, after in (
        (values[i - 1, j, k], values[i + 1, j, k]),
        (values[i, j - 1, k], values[i, j + 1 - rows, k]),
        (values[i, j, k - 1], values[i, j, k + 1 - columns]),
    ):
        slope, bend = abs(after - before) / 2, 2 * values[i, j, k] - before - after
        rise += slope**2 / (2 * bend) if bend > 2 * slope else slope / 2 - bend / 8
        sharpest = max(sharpest, bend)
    return rise, sharpest


@numba.njit(cache=True, nogil=True, fastmath=True)
def _polynomial(values: Singles, i: int, j: int, k: int, matrix: Singles) -> Floats:
    """f less its central value within a cell, as coefficients of the powers of (θ, ψ, φ) in steps."""
    (rows, columns), taps = values.shape[1:], matrix.shape[1]
    patch, centre, back = np.empty((taps, taps, taps), np.float32), values[i, j, k], taps // 2 - 1
    # Unsigned indices spare the test for negative ones.
    places = np.empty((2, taps), np.uint64)
    for tap in range(taps):
        places[0, tap], places[1, tap] = (j + tap - back) % rows, (k + tap - back) % columns
    for a in range(taps):
        ring = values[i + a - back]
        for b in range(taps):
            row = places[0, b]
            for c in range(taps):
                patch[a, b, c] = ring[row, places[1, c]] - centre
    return _along_each_axis(patch, matrix, matrix, matrix).astype(np.float64)


@numba.njit(cache=True, nogil=True)
def _along_each_axis(tensor: Array, first: Array, second: Array, third: Array) -> Array:
    size = len(tensor)
    turned = np.dot(tensor.reshape(size, -1).T, first.T)
    turned = np.dot(turned.reshape(size, -1).T, second.T)
    return np.dot(turned.reshape(size, -1).T, third.T).reshape(len(first), len(second), len(third))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _split(polynomial: Floats, centre: Floats, width: float, psi_parts: int) -> tuple[Floats, Floats]:
    """The centres (axis, part) of a box's 4 × `psi_parts` × 4 parts, and the polynomial there."""
    places, powers = np.empty((3, 4)), np.ones((3, 4, len(polynomial)))
    for axis in range(3):
        for part in range(4):
            places[axis, part] = centre[axis] + (
                width * (part - 1.5) / 4 if axis != 1 or psi_parts > 1 else 0.0
            )
            for term in range(1, len(polynomial)):
                powers[axis, part, term] = powers[axis, part, term - 1] * places[axis, part]
    return places, _along_each_axis(polynomial, powers[0], powers[1, :psi_parts], powers[2])


@numba.njit(cache=True, nogil=True)
def _cell(
    polynomial: Floats, ring: float, step: float, sharpness: float, levels: int, psi_parts: int, floor: float
) -> tuple[float, float, Floats]:
    """ln mean exp(polynomial) sin θ over the cell, less parts below `floor`; the top value; its place."""
    log_sum, highest, place = -np.inf, -np.inf, np.zeros(3)
    boxes = [(np.inf, 1, 0.0, 0.0, 0.0)]
    while boxes:
        bound, level, theta, psi, phi = boxes.pop()
        if bound < max(floor, log_sum - 7):
            continue
        places, parts = _split(polynomial, np.array([theta, psi, phi]), 0.25 ** (level - 1), psi_parts)
        top, share = parts.max(), -level * math.log(16 * psi_parts)
        if top > highest:
            a, b, c = parts.argmax() // (4 * psi_parts), parts.argmax() // 4 % psi_parts, parts.argmax() % 4
            highest, place = top, np.array([places[0, a], places[1, b], places[2, c]])
        sines = np.sin((ring + places[0]) * step)
        if level == levels:
            total, heights = 0.0, parts.reshape(4, -1).astype(np.float32)
            for row in range(4):
                total += sines[row] * _sum_exp(heights[row], top, top + 1)
            log_sum = np.logaddexp(log_sum, top + share + math.log(total))
            continue
        # Within a part, a peak lies at most 0.6 of a second difference above the centre.
        slack = share + 0.6 * sharpness / 16**level + math.log(sines.max())
        for index in np.argsort(parts.ravel()):
            a, b, c = index // (4 * psi_parts), index // 4 % psi_parts, index % 4
            if parts[a, b, c] + slack > floor:
                boxes.append((parts[a, b, c] + slack, level + 1, places[0, a], places[1, b], places[2, c]))
    return log_sum, highest, place


@numba.njit(cache=True, nogil=True)
def _summit(polynomial: Floats, place: Floats, width: float, psi_parts: int) -> tuple[float, Floats]:
    """Climb from a place to the polynomial's nearest maximum."""
    for _ in range(6):
        places, parts = _split(polynomial, place, width, psi_parts)
        index = parts.argmax()
        place = np.array(
            [places[0, index // (4 * psi_parts)], places[1, index // 4 % psi_parts], places[2, index % 4]]
        )
        width /= 2
    return parts.max(), place


@numba.njit(cache=True, nogil=True)
def _integrate(
    values: Singles, step: float, quick: Singles, precise: Singles
) -> tuple[float, float, float, Floats]:
    rings, rows, columns = values.shape
    tops, i, j, k = _survey(values)
    best_cell, best_place = (i, j, k), np.zeros(3)
    top, sharpness = float(values[i, j, k]), 1.3 * _rise(values, i, j, k)[1]
    levels = max(1, math.ceil(math.log(max(sharpness, 1.0) / _RESOLVED) / math.log(16)))
    matrix = quick if levels == 1 else precise  # interpolation errs in proportion to the peaks' height
    sines = np.sin((np.arange(rings) + 0.5 - MARGIN) * step)
    psi_parts = 4 if rows > 1 else 1

    # Cells below the ceiling count by their centres. So do those above it that promise little.
    ceiling = float(np.float32(top - 0.5 * sharpness - (3 if sharpness > _RESOLVED else 0)))
    rest, cells, promises = 0.0, [(i, j, k)][:0], [0.0][:0]
    for i in range(MARGIN, rings - MARGIN):
        for j in range(rows):
            if tops[i, j] > top - 30:
                rest += sines[i] * _sum_exp(values[i, j], top, ceiling)
            if tops[i, j] <= ceiling:
                continue
            for k in range(columns):
                if values[i, j, k] > ceiling:
                    promise = values[i, j, k] + _rise(values, i, j, k)[0] + 0.1 * sharpness
                    if promise < top - 5:
                        rest += sines[i] * math.exp(values[i, j, k] - top)
                    else:
                        cells.append((i, j, k))
                        promises.append(promise + math.log(sines[i]))

    # What the cells from each one onwards hold by their centres, and the squares of what they might hold.
    order = np.argsort(-np.array(promises))
    coarse, doubt = np.full(len(order) + 1, -np.inf), np.full(len(order) + 1, -np.inf)
    coarse[-1] = top + math.log(max(rest, 1e-300))
    for n in range(len(order) - 1, -1, -1):
        i, j, k = cells[order[n]]
        coarse[n] = np.logaddexp(coarse[n + 1], values[i, j, k] + math.log(sines[i]))
        doubt[n] = np.logaddexp(doubt[n + 1], 2 * promises[order[n]])

    refined, highest, done = -np.inf, -np.inf, 0
    while done < len(order) and (
        done < 8 or doubt[done] / 2 > np.logaddexp(refined, coarse[done]) + math.log(_TOLERANCE)
    ):
        i, j, k = cells[order[done]]
        centre = float(values[i, j, k])
        polynomial = _polynomial(values, i, j, k, matrix)
        log_sum, high, place = _cell(
            polynomial, i + 0.5 - MARGIN, step, sharpness, levels, psi_parts, refined - 7 - centre
        )
        refined, done = np.logaddexp(refined, centre + log_sum), done + 1
        if centre + high > highest:
            highest, best_cell, best_place = centre + high, (i, j, k), place

    total = np.logaddexp(refined, coarse[done])
    aliasing = 6 * math.exp(-2 * np.pi**2 * 16**levels / max(sharpness, 1e-9))
    error = 0.01 + aliasing + 0.3 * math.exp(doubt[done] / 2 - total)
    i, j, k = best_cell
    high, place = _summit(_polynomial(values, i, j, k, matrix), best_place, 2 * 0.25**levels, psi_parts)
    log_volume = math.log(sines[MARGIN:-MARGIN].sum() * rows * columns)
    return total - log_volume, error, values[i, j, k] + high, place + np.array([i + 0.5 - MARGIN, j, k])
