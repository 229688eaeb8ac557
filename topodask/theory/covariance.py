"""The exact covariance of any flat manifold (Eq. 2.6), in the real basis, in µK²."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator

import numba
import numpy as np

from ..aliases import Floats, Integers
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import Transfer, transfer_functions
from ..errors import InputError, whole_number
from ..geometry.groups import Group
from ..geometry.manifolds import Manifold
from ..sphere.blocks import BlockMatrix
from ..sphere.harmonics import LMIN, real_index, real_lm, real_size
from ..sphere.symmetry import AxialSymmetry, turning
from . import ewald
from .pairs import PairFunctions

MAX_COVARIANCE_LMAX = 100

_MAY_BE_TOO_NARROW = 0.05  # the nearest clone, in L_LSS

Term = tuple[Floats, PairFunctions]
"""A coset's rotation, and its sum."""


def real_covariance(
    manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str = "T", *, split: float | None = None
) -> BlockMatrix:
    """⟨x xᵀ⟩ with no cutoff in k. `split` is Ewald's range in L_LSS, which changes only the cost."""
    lmax = whole_number("lmax", lmax, LMIN, MAX_COVARIANCE_LMAX)
    transfer, group = transfer_functions(cosmology, lmax, fields), manifold.group(cosmology)

    def within(horizon: float) -> BlockMatrix:
        if split is not None and group.rank >= 2:
            cheap = precise = split * cosmology.lss_diameter
        else:
            cheap, precise = _splits(group, transfer, horizon)
        matrix = _assemble(group, transfer, _ewald_terms(group, transfer, cheap, horizon))
        # The split's small errors would swamp the smallest eigenvalues. They vanish with its range.
        if precise < cheap and _is_ill_conditioned(normalized(matrix, transfer)):
            del matrix
            return _assemble(group, transfer, _ewald_terms(group, transfer, precise, horizon))
        return matrix

    matrix = within(cosmology.horizon_diameter)
    if cosmology.primordial is None or manifold.is_cover:
        return matrix
    # Features in a tabulated spectrum correlate points beyond each other's horizons.
    for stretch in (2, 4, 8, 16):
        previous, matrix = normalized(matrix, transfer), within(stretch * cosmology.horizon_diameter)
        pairs = zip(previous.blocks, normalized(matrix, transfer).blocks, strict=True)
        if max(abs(old - new).max() for old, new in pairs) < 5e-4:
            return matrix
    raise InputError(
        "primordial: the table's features are too sharp for the covariance to converge; smooth them"
    )


def require_affordable(manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str) -> None:
    """Refuse a cell so narrow and so long that `real_covariance` would. It runs CAMB only for narrow ones."""
    group = manifold.group(cosmology)
    if group.nearest_clone() < _MAY_BE_TOO_NARROW * cosmology.lss_diameter:
        _splits(group, transfer_functions(cosmology, lmax, fields), cosmology.horizon_diameter)


def _splits(group: Group, transfer: Transfer, horizon: float) -> tuple[float, float]:
    """The cheapest range and the most precise, from sizes alone. A covariance out of reach is refused."""
    symmetry = _coset_symmetry(group, 0)
    return ewald.choose_splits(
        group, PairFunctions(transfer, transfer.lmax, symmetry), symmetry.size, horizon
    )


def lattice_sum(
    group: Group, transfer: Transfer, weight: Callable[[Floats], Floats], kmax: float
) -> BlockMatrix:
    """The covariance of a compact manifold's modes up to `kmax`, each with its power times `weight(k)`."""

    def terms() -> Iterator[Term]:
        for coset, rotation in enumerate(group.rotations):
            symmetry = _coset_symmetry(group, coset)
            functions = PairFunctions(transfer, transfer.lmax, symmetry)
            ewald.add_long_waves(functions, group, coset, symmetry, weight, kmax)
            yield rotation, functions

    return _assemble(group, transfer, terms())


def covariance_bytes(manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str = "T") -> int:
    """About the most memory that `real_covariance` takes."""
    indices = block_indices(manifold.group(cosmology), lmax, len(fields))
    return 14 * sum(len(index) ** 2 for index in indices) + 2**28


def block_indices(group: Group, lmax: int, field_count: int) -> list[Integers]:
    """The sets of real coefficients that the manifold's symmetry keeps uncorrelated."""
    labels = np.tile(AxialSymmetry.found_by(group.has_symmetry).labels(*real_lm(lmax)), field_count)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def normalized(matrix: BlockMatrix, transfer: Transfer) -> BlockMatrix:
    """C / √(C_ℓ C_ℓ′), with each field's own spectrum."""
    scale = inverse_amplitudes(transfer)
    blocks = [
        block * scale[index] * scale[index, None]
        for index, block in zip(matrix.indices, matrix.blocks, strict=True)
    ]
    return BlockMatrix(matrix.size, matrix.indices, blocks)


def inverse_amplitudes(transfer: Transfer) -> Floats:
    """1/√C_ℓ along a real vector."""
    return 1 / np.sqrt(np.einsum("ffl->fl", transfer.spectra())[:, real_lm(transfer.lmax)[0]]).ravel()


def _coset_symmetry(group: Group, coset: int) -> AxialSymmetry:
    return AxialSymmetry.found_by(functools.partial(group.keeps_clones, coset=coset))


def _is_ill_conditioned(whitened: BlockMatrix) -> bool:
    from scipy.linalg.lapack import dpotrf

    return any(dpotrf(block - 1e-5 * np.eye(len(block)))[1] for block in whitened.blocks)


def _ewald_terms(group: Group, transfer: Transfer, split: float, horizon: float) -> Iterator[Term]:
    radius = ewald.clone_radius(group, split, horizon)
    for coset, rotation in enumerate(group.rotations):
        clones = group.clones(coset, radius) if split else np.zeros((0, 3))
        lmax = transfer.lmax
        if split == math.inf:
            if not len(clones):
                continue
            # Beyond the horizon a clone's terms fall as (horizon / distance)^(ℓ + ℓ′).
            clearance = np.linalg.norm(clones, axis=1).min() / horizon
            lmax = min(lmax, LMIN + int(14 / math.log(clearance))) if clearance > 1.5 else lmax
        symmetry = _coset_symmetry(group, coset)
        functions = PairFunctions(transfer, lmax, symmetry)
        if split < math.inf:
            window = functools.partial(ewald.window, split=split)
            ewald.add_long_waves(functions, group, coset, symmetry, window, ewald.window_end(split, transfer))
        ewald.add_short_waves(functions, clones, symmetry, split, horizon)
        yield rotation, functions


def _assemble(group: Group, transfer: Transfer, terms: Iterable[Term]) -> BlockMatrix:
    """Σ K D(M) over the cosets, where D(M) turns the second index."""
    field_size, field_count = real_size(transfer.lmax), len(transfer.fields)
    indices = block_indices(group, transfer.lmax, field_count)
    blocks = [np.zeros((len(index), len(index))) for index in indices]
    block_of, place = np.empty((2, field_count * field_size), int)
    for number, index in enumerate(indices):
        block_of[index], place[index] = number, np.arange(len(index))
    for rotation, functions in terms:
        columns = (
            np.arange(field_count)[:, None] * field_size + np.arange(real_size(functions.lmax))
        ).ravel()
        members = [np.flatnonzero(block_of[columns] == number) for number in range(len(blocks))]
        turned = turning(rotation.T)
        for field, ell, strip in functions.strips():
            source = turned(strip).reshape(len(strip), -1)
            rows = field * field_size + real_index(ell, np.arange(-ell, ell + 1))
            for number, block in enumerate(blocks):
                mine = np.flatnonzero(block_of[rows] == number)
                _add_upper(
                    source, mine, members[number], place[rows[mine]], place[columns[members[number]]], block
                )
    for block in blocks:
        block += np.triu(block, 1).T
    return BlockMatrix(field_count * field_size, indices, blocks)


@numba.njit(cache=True, nogil=True)
def _add_upper(
    source: Floats, rows: Integers, columns: Integers, to_rows: Integers, to_columns: Integers, block: Floats
) -> None:
    for i in range(len(rows)):
        for j in range(np.searchsorted(to_columns, to_rows[i]), len(columns)):
            block[to_rows[i], to_columns[j]] += source[rows[i], columns[j]]
