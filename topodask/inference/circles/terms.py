"""A clone's term of the covariance at each distance, in few numbers: Eq. 29 of docs/methods.md.

Take the clone along z. Its term then couples only equal m. Whitened, and with the sign (−1)^ℓ on its rows,
each m's block is a symmetric matrix Σ λ u uᵀ. Few λ matter, since the two skies meet only near one circle.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numba
import numpy as np

from ...aliases import Array, Arrays, Floats, Integers, Singles
from ...cosmology.transfer import Transfer
from ...sphere import harmonics
from .grids import legendre_of, singles, step_of_k

LEAST_EIGENVALUE = 0.12
"""Of the largest at that distance, for m = 0. A near clone has signal to spare, so up to twice this."""

_FAR = 0.9  # in L_LSS
_SPARE_NODES = 12
_SPARE_RANK, _DISTANCES_A_BATCH = 5, 24  # of the random subspace in which the eigenvectors are sought
_ANGLES_AN_ELL, _QUANTILES = 2, 8


class Block(NamedTuple):
    """One m. Each row is one λ and its u, and the rows are sorted by distance."""

    even: Singles  # u at the even ℓ, as (row, (ℓ, field))
    odd: Singles
    values: Singles  # λ, twice over for m > 0, which stands for −m too
    starts: Integers  # each distance's first row, and then the end


class Terms(NamedTuple):
    distances: Floats
    deviation: Floats  # of the statistic on the full sky, at each distance
    typical: Floats  # √(Σλ⁴/Σλ²), which says how long its tails are
    diagonal: Singles  # (distance, lm), summed over the fields. It gives the statistic's mean
    traces: Singles  # (distance, m): its sums over ℓ
    orders: Integers  # how many m have rows, at each distance
    radii: Floats  # (distance, quantile): the angles from the clone at which the variance arises
    shares: Floats  # of the variance, for each field
    blocks: list[Block]

    def to_arrays(self) -> Arrays:
        whole = {name: getattr(self, name) for name in self._fields[:-1]}
        parts = ((m, *part) for m, block in enumerate(self.blocks) for part in block._asdict().items())
        return whole | {f"{name}{m}": array for m, name, array in parts}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Terms:
        orders = range(harmonics.lmax_of(arrays["diagonal"].shape[1]) + 1)
        blocks = [Block(*(arrays[f"{name}{m}"] for name in Block._fields)) for m in orders]
        return cls(**{name: arrays[name] for name in cls._fields[:-1]}, blocks=blocks)


def dense_blocks(transfer: Transfer, root: Floats, reach: float, distances: Floats) -> Iterator[Singles]:
    """For each m the symmetric matrices (distance, (ℓ, field), (ℓ′, field′)), with ℓ from m on.

    `root` (ℓ, field, field) is the square root of the spectra that whiten the sky. kχ ends at `reach`.
    """
    cosmology, lmax = transfer.cosmology, transfer.lmax
    highest, step = 2 * reach / cosmology.lss_diameter, step_of_k(cosmology, distances[-1])
    along = np.arange(step / 2, highest, step)
    # Gauss–Legendre needs a node for every four radians.
    count = math.ceil(highest * cosmology.horizon_diameter / 4) + _SPARE_NODES
    nodes, weights = np.polynomial.legendre.leggauss(count)
    half_widths = np.sqrt(highest**2 - along**2)[:, None] / 2
    across = half_widths * (1 + nodes)
    k = np.hypot(along[:, None], across)
    measure = 16 * np.pi**2 * step * half_widths * weights * across / k**3
    whitening = np.linalg.inv(root) * (-1) ** (np.arange(lmax + 1) // 2)[:, None, None]
    whitening[: harmonics.LMIN] = 0
    radial = np.array(  # (along, ℓ, field, across)
        [
            singles(whitening @ transfer.at(row).swapaxes(0, 1) * np.sqrt(own))
            for row, own in zip(k, measure, strict=True)
        ]
    )

    phases = np.outer(distances * cosmology.lss_diameter, along)
    cosine, sine = np.cos(phases).astype(np.float32), np.sin(phases).astype(np.float32)
    for m in range(lmax + 1):
        products = _products(radial, along[:, None] / k, m)
        is_odd = np.repeat(np.arange(m, lmax + 1) % 2 == 1, len(transfer.fields))
        even, odd = np.flatnonzero(~is_odd), np.flatnonzero(is_odd)
        block = np.empty((len(distances), len(is_odd), len(is_odd)), np.float32)
        for rows, columns, waves in ((even, even, cosine), (odd, odd, -cosine), (even, odd, -sine)):
            part = np.tensordot(waves, products[:, rows[:, None], columns], 1)
            block[:, rows[:, None], columns], block[:, columns[:, None], rows] = part, part.mT
        yield block


@numba.njit(cache=True, nogil=True, fastmath=True)
def _products(radial: Singles, cosines: Floats, m: int) -> Singles:
    """Σ w wᵀ across k for each k along z, where w is `radial` times Y_ℓm."""
    count, degrees, fields, across = radial.shape
    size = (degrees - m) * fields
    products, waves = np.empty((count, size, size), np.float32), np.empty((size, across), np.float32)
    corner = math.sqrt(np.prod(1 + 0.5 / np.arange(1, m + 1)) / (4 * np.pi))
    for place, z in enumerate(cosines):
        previous, current = np.zeros(across), corner * np.maximum((1 - z**2) ** (m / 2), 1e-200)
        for ell in range(m, degrees):
            if ell > m:
                a = math.sqrt((4 * ell * ell - 1) / (ell * ell - m * m))
                b = math.sqrt(((ell - 1) ** 2 - m * m) / (4 * (ell - 1) ** 2 - 1))
                for i in range(across):
                    previous[i] = a * (z[i] * current[i] - b * previous[i])
                previous, current = current, previous
            for field in range(fields):
                source, target = radial[place, ell, field], waves[(ell - m) * fields + field]
                for i in range(across):
                    value = source[i] * current[i]
                    target[i] = value if abs(value) > 1e-12 else 0  # denormals are slow
        np.dot(waves, waves.T, products[place])
    return products


def terms_of(
    dense: Iterable[Singles], distances: Floats, lmax: int, least: float = LEAST_EIGENVALUE
) -> Terms:
    """The leading part of `dense_blocks`."""
    angles = (np.arange(_ANGLES_AN_ELL * lmax) + 0.5) * np.pi / (_ANGLES_AN_ELL * lmax)
    profile, shares = np.zeros((len(distances), len(angles))), np.zeros(1)
    blocks, diagonals, moments = [], [], np.zeros((2, len(distances)))
    for m, matrices in enumerate(dense):
        if m == 0:
            cuts = least * (2 - distances / _FAR).clip(min=1) * abs(np.linalg.eigvalsh(matrices)).max(axis=1)
            ranks = np.full(len(distances), matrices.shape[1])
        places, values, vectors = _leading(matrices, cuts, ranks)
        ranks = np.bincount(places, minlength=len(distances))
        vectors = vectors.reshape(len(values), lmax + 1 - m, matrices.shape[1] // (lmax + 1 - m))
        both_signs, is_odd = np.float32(2 if m else 1), np.arange(m, lmax + 1) % 2 == 1
        even, odd = (
            vectors[:, own].reshape(len(values), own.sum() * vectors.shape[2]).copy()
            for own in (~is_odd, is_odd)
        )
        blocks.append(Block(even, odd, both_signs * values, np.append(0, np.cumsum(ranks))))

        of_distance = both_signs * (places == np.arange(len(distances))[:, None])
        diagonals.append(of_distance * values @ (vectors**2).sum(axis=2) * np.where(is_odd, -1, 1))
        moments += [of_distance @ values**2, of_distance @ values**4]
        shares = shares + both_signs * values**2 @ (vectors**2).sum(axis=1)
        on_rings = np.tensordot(vectors, legendre_of(np.cos(angles), lmax, m), (1, 0))
        profile += of_distance * values**2 @ (on_rings**2).sum(axis=1)
    # u lies around the partner, which is at the south pole.
    within = np.cumsum(profile[:, ::-1] * np.sin(angles), axis=1)
    quantiles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    radii = np.array([angles[np.searchsorted(own, own[-1] * quantiles)] for own in within])
    traces = singles(np.transpose([diagonal.sum(axis=1) for diagonal in diagonals]))
    orders = np.max([(m + 1) * (np.diff(block.starts) > 0) for m, block in enumerate(blocks)], axis=0)
    diagonal, deviation = singles(np.hstack(diagonals)), np.sqrt(moments[0])
    typical = np.sqrt(moments[1]) / deviation
    return Terms(
        distances, deviation, typical, diagonal, traces, orders, radii, shares / shares.sum(), blocks
    )


def _leading(matrices: Singles, cuts: Floats, ranks: Integers) -> tuple[Integers, Singles, Singles]:
    """The distance's place, λ and u, for each |λ| above the cut. `ranks` says about how many there are."""
    found, size, rng = [], matrices.shape[1], np.random.default_rng(0)
    for first in range(0, len(matrices), _DISTANCES_A_BATCH):
        batch = slice(first, first + _DISTANCES_A_BATCH)
        own, trials = matrices[batch], min(size, ranks[batch].max() + _SPARE_RANK)
        image = own @ (own @ (own @ rng.standard_normal((size, trials), np.float32)))
        basis = np.linalg.qr(image).Q
        values, vectors = np.linalg.eigh(basis.mT @ own @ basis)
        is_kept = abs(values) > cuts[batch, None]
        found.append((first + is_kept.nonzero()[0], values[is_kept], (basis @ vectors).mT[is_kept]))
    places, values, vectors = map(np.concatenate, zip(*found, strict=True))
    return places, values, singles(vectors)


def by_order(skies: Array) -> Singles:
    """Skies (sky, field, lm) as ((m, parity of ℓ, ℓ, field), (Re or Im, sky)), as the blocks run."""
    count, fields, size = skies.shape
    ell, m = harmonics.healpy_lm(harmonics.lmax_of(size))
    order = (np.argsort(2 * m + ell % 2, kind="stable")[:, None] + size * np.arange(fields)).ravel()
    ordered = np.take(skies.reshape(count, -1), order, axis=1)
    return np.concatenate([ordered.real, ordered.imag]).T


def twist_spectra(terms: Terms, skies: Singles, places: slice, shift: int = 0) -> Array:
    """c_m of Eq. 30, as (distance, m, whether mirrored, pair), at the distances `places`.

    The `skies` are whitened, `by_order`, and have the clone along z. Each is paired with the one `shift` on.
    """
    count, column = skies.shape[1] // 2, 0
    spectra = np.zeros((places.stop - places.start, len(terms.blocks), 2, count - shift), np.complex64)
    for m, block in enumerate(terms.blocks):
        starts = block.starts[places.start : places.stop + 1]
        rows, middle = slice(starts[0], starts[-1]), column + block.even.shape[1]
        end = middle + block.odd.shape[1]
        if starts[0] < starts[-1]:
            even, odd = block.even[rows] @ skies[column:middle], block.odd[rows] @ skies[middle:end]
            _add_products(even, odd, block.values[rows], starts - starts[0], shift, spectra, m)
        column = end
    return spectra


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_products(
    even: Singles, odd: Singles, values: Singles, starts: Integers, shift: int, spectra: Array, m: int
) -> None:
    """Σ λ (e − o)* (e′ + o′), and the same with the second conjugated. Columns are (Re or Im, sky)."""
    count = even.shape[1] // 2
    pairs = count - shift
    sums = np.empty((4, pairs), np.float32)
    real_real, imag_imag, real_imag, imag_real = sums[0], sums[1], sums[2], sums[3]
    for place in range(len(starts) - 1):
        if starts[place] == starts[place + 1]:
            continue
        sums[:] = 0
        for row in range(starts[place], starts[place + 1]):
            e, o, value = even[row], odd[row], values[row]
            e_imag, o_imag = e[count:], o[count:]
            e_next, o_next, e_next_imag, o_next_imag = e[shift:], o[shift:], e_imag[shift:], o_imag[shift:]
            for i in range(pairs):
                x, y = value * (e[i] - o[i]), value * (e_imag[i] - o_imag[i])
                u, v = e_next[i] + o_next[i], e_next_imag[i] + o_next_imag[i]
                real_real[i] += x * u
                imag_imag[i] += y * v
                real_imag[i] += x * v
                imag_real[i] += y * u
        direct, mirrored = spectra[place, m, 0], spectra[place, m, 1]
        for i in range(pairs):
            direct[i] = complex(real_real[i] + imag_imag[i], real_imag[i] - imag_real[i])
            mirrored[i] = complex(real_real[i] - imag_imag[i], -real_imag[i] - imag_real[i])
