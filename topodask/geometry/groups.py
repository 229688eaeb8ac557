"""Discrete groups of isometries of flat space: their lattices, cosets, clones and symmetries."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..aliases import Array, Floats, Integers
from ..errors import InputError

Isometry = tuple[Floats, Floats]
"""(M, T), acting as x → Mx + T."""

TOLERANCE = 1e-7
_MAX_COSETS = 48


def lattice_points(basis: Floats, radius: float, centre: Floats | float = 0.0) -> Integers:
    """All integer n, as (count, rank), with |(n − centre) · basis| ≤ radius, in lexicographic order."""
    rank = len(basis)
    # With this triangular form of the metric, each coordinate's range follows from the earlier ones.
    factor = np.linalg.cholesky((basis @ basis.T)[::-1, ::-1]).T[::-1, ::-1]
    shifts = factor @ np.broadcast_to(centre, rank)
    points, room = np.zeros((1, 0), np.int64), np.array([radius**2 * (1 + 1e-12)])
    for axis in range(rank):
        step, offset = factor[axis, axis], points @ factor[axis, :axis] - shifts[axis]
        reach = np.sqrt(np.maximum(room, 0))
        first = np.ceil((-reach - offset) / step).astype(np.int64)
        counts = np.floor((reach - offset) / step).astype(np.int64) - first + 1
        values = np.arange(counts.sum()) + np.repeat(first + counts - np.cumsum(counts), counts)
        points = np.column_stack([np.repeat(points, counts, axis=0), values])
        if axis < rank - 1:
            room = np.repeat(room, counts) - (np.repeat(offset, counts) + step * values) ** 2
    return points


def _remainder(vectors: Floats, basis: Floats, dual: Floats | None = None) -> Floats:
    """What is left of vectors after taking away a nearby lattice point. Rounding never decides a tie."""
    steps = vectors @ (np.linalg.pinv(basis) if dual is None else dual)
    return vectors - np.floor(steps + 0.5 - TOLERANCE) @ basis


def _reduced(basis: Floats) -> Floats:
    """Short, nearly orthogonal vectors that span the same lattice."""
    basis = basis.copy()
    while True:
        before = basis.copy()
        for row in range(len(basis)):
            others = np.delete(basis, row, axis=0)
            for partners in [others, *others[:, None]]:
                shorter = _remainder(basis[row], partners)
                if shorter @ shorter < basis[row] @ basis[row] * (1 - TOLERANCE):
                    basis[row] = shorter
        if (basis == before).all():
            return basis


def _lattice_basis(vectors: Sequence[Floats], zero: float) -> Floats:
    """A basis of the vectors' lattice, by Euclid's algorithm. Lengths below `zero` are rounding."""
    basis = np.zeros((0, 3))
    for vector in vectors:
        if np.linalg.norm(vector - vector @ np.linalg.pinv(basis) @ basis) > zero:
            basis = _reduced(np.vstack([basis, vector]))
            continue
        for _ in range(8):  # each pass at least halves the cell, which cannot go on in a discrete group
            vector = _remainder(vector, basis)
            if np.linalg.norm(vector) <= zero:
                break
            row = np.argmax(abs(vector @ np.linalg.pinv(basis)).round(6))
            vector, basis[row] = basis[row].copy(), vector
            basis = _reduced(basis)
        else:
            raise InputError(
                "the group is not discrete: its translations have no common lattice to 1 part in 1e7"
            )
    return basis


@dataclass(frozen=True, eq=False)
class Group:
    """A lattice of pure translations (rows), and one element x → Mx + T of each coset, the identity first.

    A screw through an awkward angle has no useful lattice: its "cosets" are the powers that matter.
    """

    lattice: Floats
    rotations: Floats
    translations: Floats

    @property
    def rank(self) -> int:
        """The number of independent pure translations."""
        return len(self.lattice)

    @property
    def cell_volume(self) -> float:
        """The volume, area or length of the lattice's cell."""
        return math.sqrt(np.linalg.det(self.lattice @ self.lattice.T))

    @functools.cached_property
    def _dual(self) -> Array:
        return np.linalg.pinv(self.lattice)

    @property
    def reciprocal(self) -> Floats:
        """The rows b_i in the lattice's span with b_i · a_j = 2π δ_ij."""
        return 2 * np.pi * self._dual.T

    def seen_from(self, observer: Floats, scale: float = 1.0) -> Group:
        """The same group with the origin at `observer` and then all lengths times `scale`. −1 mirrors it."""
        translations = _remainder(self.rotations @ observer + self.translations - observer, self.lattice)
        return Group(abs(scale) * self.lattice, self.rotations, scale * translations)

    def clones(self, coset: int, radius: float) -> Floats:
        """The origin's images under one coset, within `radius` of it, as (count, 3)."""
        shift = self.translations[coset]
        # With the longest vector first, a long thin cell has few layers to search.
        basis = self.lattice[np.argsort(-np.linalg.norm(self.lattice, axis=1).round(6), kind="stable")]
        centre = -shift @ np.linalg.pinv(basis)
        slack = 1 + TOLERANCE  # a clone on the sphere itself is left to the exact test
        points = lattice_points(basis, slack * radius, centre) @ basis + shift
        return points[np.linalg.norm(points, axis=1) <= radius]

    def nearest_clone(self) -> float:
        """The distance from the origin to its nearest image."""
        lengths = np.linalg.norm(np.vstack([self.lattice, self.translations[1:]]), axis=1)
        if self.rank == 0:
            return float(lengths.min(initial=math.inf))
        clones = [self.clones(coset, lengths.min() * (1 + TOLERANCE)) for coset in range(len(self.rotations))]
        distances = np.linalg.norm(np.vstack(clones), axis=1)
        return float(distances[distances > 0].min())

    def nearest_clones(self, most: int, reach: float = 1 + TOLERANCE) -> Floats:
        """The origin's nearest images (n, 3), in order, within `reach` times the distance of the first."""
        radius = reach * self.nearest_clone()
        clones = np.vstack([self.clones(coset, radius) for coset in range(len(self.rotations))])
        return clones[np.argsort(np.linalg.norm(clones, axis=1), kind="stable")][1 : 1 + most]

    def shape(self) -> Floats:
        """Lengths and angles that equal groups share, however they are generated, turned or mirrored.

        They are the lattice's successive minima and its cell, and for each coset the trace of its matrix
        and the distance of its nearest clone.
        """
        cosets = []
        for coset in range(1, min(len(self.rotations), _MAX_COSETS + 1)):
            clones = self.clones(coset, (1 + TOLERANCE) * np.linalg.norm(self.translations[coset]).item())
            cosets.append([np.trace(self.rotations[coset]), np.linalg.norm(clones, axis=1).min()])
        minima = np.sort(np.linalg.norm(self.lattice, axis=1))
        cell = self.cell_volume ** (1 / max(self.rank, 1))
        return np.concatenate([minima, [cell], np.sort(np.reshape(cosets, (-1, 2)), axis=0).ravel()])

    def holds(self, translations: Floats) -> NDArray[np.bool_]:
        """Whether each vector (..., 3) is one of the lattice's."""
        lengths = np.linalg.norm(np.vstack([self.lattice, self.translations[1:]]), axis=1)
        zero = TOLERANCE * (lengths[: self.rank] if self.rank else lengths).min(initial=math.inf)
        return np.linalg.norm(_remainder(translations, self.lattice, self._dual), axis=-1) <= zero

    def keeps_clones(self, turn: Floats, coset: int) -> bool:
        """Whether an orthogonal map takes the origin's images under one coset to themselves."""
        shift = self.translations[coset]
        return bool(self.holds(np.vstack([self.lattice @ turn.T, turn @ shift - shift])).all())

    def has_symmetry(self, turn: Floats) -> bool:
        """Whether an orthogonal map about the origin keeps the group, and so the covariance."""
        if not self.holds(self.lattice @ turn.T).all():
            return False
        # Without a lattice the list is a screw's powers, and its first step decides.
        for rotation, shift in zip(self.rotations[: _MAX_COSETS + 1], self.translations, strict=False):
            alike = abs(self.rotations - turn @ rotation @ turn.T).max(axis=(1, 2)) < TOLERANCE
            if not self.holds(self.translations[alike] - turn @ shift).any():
                return False
        return True


def _compose(outer: Isometry, inner: Isometry) -> Isometry:
    return outer[0] @ inner[0], outer[0] @ inner[1] + outer[1]


def _axis_projector(rotation: Floats) -> Floats:
    """The projector on the directions that an orthogonal map leaves alone."""
    _, values, rows = np.linalg.svd(rotation - np.eye(3))
    return rows[values < TOLERANCE].T @ rows[values < TOLERANCE]


def open_reach(step: float) -> float:
    """How far, in L_LSS, a line of clones `step` apart is followed. Their terms fall as distance⁻⁴."""
    return max(4.0, (2e4 / step) ** (1 / 3))


def generate(generators: Sequence[Isometry], lss_diameter: float) -> Group:
    """The group of these generators, refused unless it is discrete and moves every point.

    `lss_diameter`, in the generators' unit, need only be rough: it says how far to follow a screw.
    """
    zero = TOLERANCE * max((np.linalg.norm(shift).item() for _, shift in generators), default=1.0)
    cosets, translations = [(np.eye(3), np.zeros(3))], []
    for coset in cosets:  # grows as it goes; by Schreier's lemma the leftovers generate the lattice
        for generator in generators:
            rotation, shift = _compose(generator, coset)
            known = [known for turn, known in cosets if abs(turn - rotation).max() < TOLERANCE]
            if known:
                translations.append(rotation.T @ (shift - known[0]))
            elif len(cosets) < _MAX_COSETS:
                cosets.append((rotation, shift))
            elif len(generators) == 1:
                return _screw_powers(generators[0], lss_diameter, zero)
            else:
                raise InputError(
                    "the group is not discrete: its rotations never repeat (give a screw as one generator)"
                )
    lattice = _lattice_basis(translations, zero)
    for rotation, shift in cosets[1:]:
        along = _axis_projector(rotation)
        if np.linalg.norm(_remainder(along @ shift, _lattice_basis(list(lattice @ along), zero))) <= zero:
            raise _fixed_points(rotation)
    rotations, shifts = map(np.array, zip(*cosets, strict=True))
    return Group(lattice, rotations, _remainder(shifts, lattice))


def _fixed_points(rotation: Floats) -> InputError:
    return InputError(
        f"the group has fixed points, so it gives no manifold: an element with the matrix "
        f"{(rotation.round(3) + 0.0).tolist()} does not advance along its axis or mirror"
    )


def _screw_powers(screw: Isometry, lss_diameter: float, zero: float) -> Group:
    step = np.linalg.norm(_axis_projector(screw[0]) @ screw[1]).item()
    if step <= zero:
        raise _fixed_points(screw[0])
    count = math.ceil(open_reach(step / lss_diameter) * lss_diameter / step)
    if count > 10_000:
        raise InputError(
            "a screw whose angle is no simple fraction of a turn must advance by at least 0.012 L_LSS"
        )
    inverse = screw[0].T, -screw[0].T @ screw[1]
    powers = [(np.eye(3), np.zeros(3)), screw, inverse]
    for _ in range(count):
        powers += [_compose(screw, powers[-2]), _compose(inverse, powers[-1])]
    return Group(np.zeros((0, 3)), *map(np.array, zip(*powers, strict=True)))
