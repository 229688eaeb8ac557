"""What must hold for every flat manifold, on seeded shapes and observers, with no outside values.

Matrices are compared in units of √(C_ℓ C_ℓ′), for temperature and polarization together.
"""

import functools
import itertools

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import sph_harm_y
from scipy.stats import ortho_group

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.sphere.harmonics import real_harmonics, real_lm, real_size
from topodask.theory.covariance import inverse_amplitudes, normalized, real_covariance

COSMOLOGY, LMAX = td.Cosmology(), 4
TOLERANCE = 1e-4
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]
NAMES = [f"E{number}" for number in range(1, 18)]
SHAPES = {"alpha": (60, 120), "beta": (60, 120), "gamma": (0, 360), "twist": (10, 170)}
OFFSETS = {"LAy", "L2x", "LBx"}

for_each_seed = pytest.mark.parametrize("seed", SEEDS)
for_each_manifold = pytest.mark.parametrize("name", NAMES)


@functools.cache
def drawn(name, seed, size=0.6):
    """A manifold of general shape, seen from a general position."""
    rng = np.random.default_rng([seed, int(name[1:])])
    values = {}
    for key, _ in td.manifold(name, L=1).parameters:
        bounds = (-size / 2, size / 2) if key in OFFSETS else (0.7 * size, 1.3 * size)
        values[key] = rng.uniform(*SHAPES.get(key, (0, 1) if key.startswith("r_") else bounds))
    return td.manifold(name, observer=rng.uniform(-size / 2, size / 2, 3), **values)


@functools.cache
def whitened(space, split=None):
    matrix = real_covariance(space, COSMOLOGY, LMAX, "TE", split=split)
    return normalized(matrix, transfer_functions(COSMOLOGY, LMAX, "TE")).dense()


def changed(space, **changes):
    return td.Manifold.from_dict(space.to_dict() | changes)


def affine_generators(space):
    return [
        np.block([[np.array(turn), np.c_[list(shift)]], [0, 0, 0, 1]]) for turn, shift in space.generators
    ]


def from_affine(maps, observer):
    return td.manifold(generators=[(each[:3, :3], each[:3, 3]) for each in maps], observer=observer)


def elements(space, length):
    """All products of up to `length` generators and inverses, the identity first."""
    steps = np.array(affine_generators(space))
    steps, found = np.concatenate([steps, np.linalg.inv(steps)]), np.eye(4)[None]
    for _ in range(length):
        found = np.concatenate([found, (steps[:, None] @ found).reshape(-1, 4, 4)])
        found = found[np.sort(np.unique(found.round(7) + 0.0, axis=0, return_index=True)[1])]
    return found


def turned(matrix, turn):
    """The covariance of T(turnᵀn), with the harmonics' transformation fitted on the sphere."""
    directions = np.random.default_rng(0).normal(size=(200, 3))
    before, after = real_harmonics(directions, LMAX), real_harmonics(directions @ turn.T, LMAX)
    wigner = block_diag(*[np.linalg.lstsq(before.T, after.T)[0].T] * 2)
    return wigner @ matrix @ wigner.T


def distance(first, second):
    return abs(first - second).max()


@for_each_seed
@for_each_manifold
def test_the_matrix_is_positive_and_shows_the_topology(name, seed):
    matrix = whitened(drawn(name, seed))
    assert np.linalg.eigvalsh(matrix)[0] > 0
    assert distance(matrix, whitened(td.manifold("E18"))) > 100 * TOLERANCE


@pytest.mark.parametrize("name", ["E1", "E2", "E12", "E17"])
def test_a_small_manifold_has_no_negative_variance(name):
    assert np.linalg.eigvalsh(whitened(drawn(name, 0, size=0.06)))[0] > -1e-9


@for_each_seed
@pytest.mark.parametrize("name", NAMES[:15])  # a slab has no split
def test_the_matrix_does_not_depend_on_the_split(name, seed):
    space = drawn(name, seed)
    assert distance(whitened(space, 0.9), whitened(space, 2.1)) < TOLERANCE
    assert distance(whitened(space, 0.9), whitened(space)) < TOLERANCE


@for_each_seed
@for_each_manifold
def test_moving_the_observer_to_a_clone_only_turns_the_matrix(name, seed):
    space, rng = drawn(name, seed), np.random.default_rng(seed)
    nearby = elements(space, 3)[1:]
    turning = nearby[abs(nearby[:, :3, :3] - np.eye(3)).max(axis=(1, 2)) > 1e-6]
    element = rng.choice(turning if len(turning) else nearby)
    moved = changed(space, observer=(element @ [*space.observer, 1])[:3])
    assert distance(whitened(moved), turned(whitened(space), element[:3, :3])) < TOLERANCE


def with_other_generators(space, seed, moves=3):
    maps, rng = affine_generators(space), np.random.default_rng(seed)
    for _ in range(moves):  # Nielsen's moves keep the group
        maps = list(rng.permutation(maps))
        maps[0] = np.linalg.inv(maps[0]) @ (maps[1] if len(maps) > 1 else np.eye(4))
    if space.name != "E16":  # a screw that never closes must be given alone
        maps.insert(0, maps[0] @ maps[-1] @ maps[0])
    return from_affine(maps, space.observer)


@for_each_seed
@for_each_manifold
def test_other_generators_of_the_group_give_the_same_matrix(name, seed):
    space = drawn(name, seed)
    assert distance(whitened(with_other_generators(space, seed)), whitened(space)) < TOLERANCE


@pytest.mark.parametrize("name", NAMES[:15])
def test_other_generators_never_lose_a_translation(name):
    for seed in range(8):
        space = drawn(name, seed)
        other = with_other_generators(space, seed, moves=3 + seed // 4)
        assert other.group(COSMOLOGY).cell_volume == pytest.approx(space.group(COSMOLOGY).cell_volume)


@for_each_seed
@for_each_manifold
def test_turning_a_symmetric_manifold_off_the_axes_only_turns_the_matrix(name, seed):
    observer = 0.15 * np.random.default_rng(seed).integers(3, size=3) * (seed > 0)  # special positions too
    space, motion = td.manifold(name, L=0.6, observer=observer), np.eye(4)
    motion[:3, :3], motion[:3, 3] = ortho_group.rvs(3, random_state=seed), (0.3, -0.2, 0.1)
    maps = motion @ affine_generators(space) @ np.linalg.inv(motion)
    askew = from_affine(maps, (motion @ [*observer, 1])[:3])
    assert distance(whitened(askew), turned(whitened(space), motion[:3, :3])) < TOLERANCE


@pytest.mark.parametrize("name", ["E3", "E7", "E16"])
def test_the_mirror_image_inverts_the_sky(name):
    space = drawn(name, 0)
    assert distance(whitened(changed(space, mirrored=True)), turned(whitened(space), -np.eye(3))) < TOLERANCE
    assert distance(whitened(changed(space, mirrored=True)), whitened(space)) > 10 * TOLERANCE


@for_each_seed
@for_each_manifold
def test_the_nearest_clone_is_the_nearest_image(name, seed):
    space = drawn(name, seed)
    images = (elements(space, 6)[1:] @ [*space.observer, 1])[:, :3]
    assert space.nearest_clone == pytest.approx(np.linalg.norm(images - space.observer, axis=1).min())


@for_each_seed
@for_each_manifold
def test_a_growing_manifold_tends_to_the_covering_space(name, seed):
    near, far = (
        distance(whitened(drawn(name, seed, size)), whitened(td.manifold("E18"))) for size in (5, 20)
    )
    assert far < min(near / 100, TOLERANCE)  # a clone's terms fall as distance⁻⁴


SCREW = {"Lz": 0.4, "beta": 80, "gamma": 30}
GLIDE = {"LAx": 0.4, "LAy": 0.1}
LIMITS = [  # the compact manifold, the sides that grow, its limit, and the parameters that they share
    ("E1", "Lz", "E11", {"Lx": 0.5, "Ly": 0.6, "alpha": 70}, {}),
    ("E2", "Ly", "E12", {"Lx": 0.6, **SCREW}, {}),
    ("E7", "L1y", "E13", {**GLIDE, "L2x": 0.2, "L2z": 0.6}, {}),
    ("E7", "L2z", "E14", {**GLIDE, "L1y": 0.6}, {}),
    ("E9", "L2z", "E14", {**GLIDE, "L1y": 0.6}, {}),
    ("E8", "LCy", "E15", {**GLIDE, "LBx": 0.2, "LBz": 0.4}, {}),
    ("E1", "L", "E16", SCREW, {}),
    *(
        (name, "L", "E16", SCREW, {"twist": twist})
        for name, twist in [("E2", 180), ("E3", 90), ("E4", 120), ("E5", 60)]
    ),
]


@pytest.mark.parametrize(("compact", "side", "limit", "shared", "own"), LIMITS)
def test_growing_sides_lead_to_the_chimney_or_slab(compact, side, limit, shared, own):
    shared = shared | {"observer": (0.1, 0.15, -0.05)}
    expected = whitened(td.manifold(limit, **shared, **own))
    near, far = (whitened(td.manifold(compact, **shared, **{side: size})) for size in (12, 24))
    # The far clones' sum falls as side⁻² for a chimney and side⁻³ for a slab, times the spectrum's tilt.
    ratio = 2 ** ((3 if limit == "E16" else 2) + COSMOLOGY.ns - 1)
    assert distance(far, expected) < distance(near, expected) / (0.9 * ratio)
    # Only the temperature can be extrapolated: at these k, CAMB's E quadrupole is no clean power of k.
    residual = (ratio * far - near) / (ratio - 1) - expected
    assert abs(residual[: real_size(LMAX), : real_size(LMAX)]).max() < TOLERANCE


def test_growing_sides_lead_to_the_slab_with_a_flip():
    slab = drawn("E17", 0)
    closed = td.manifold(generators=[*slab.generators, (40, 0, 0), (0, 40, 0)], observer=slab.observer)
    assert distance(whitened(closed), whitened(slab)) < TOLERANCE


def test_a_twist_that_never_closes_is_close_to_one_that_does():
    closing = changed(drawn("E16", 0), twist=72)
    assert distance(whitened(changed(closing, twist=72.001)), whitened(closing)) < TOLERANCE


def invariant_waves(space, kmax):
    """Fields Σ exp(ik·gx)/√N over the cosets g, found from the generators alone.

    Returns wavevectors (coset, field, 3), amplitudes (coset, field) and the volume of the lattice's cell,
    with lengths in L_LSS.
    """
    words = elements(space, 6)
    cosets = words[np.unique(words[:, :3, :3].round(7) + 0.0, axis=0, return_index=True)[1]]
    shifts = words[abs(words[:, :3, :3] - np.eye(3)).max(axis=(1, 2)) < 1e-7][1:, :3, 3]
    basis = np.zeros((0, 3))
    for shift in shifts[np.argsort(np.linalg.norm(shifts, axis=1))]:
        if np.linalg.matrix_rank(np.vstack([basis, shift]), tol=1e-7) > len(basis):
            basis = np.vstack([basis, shift])
    reach = (kmax * np.linalg.norm(basis, axis=1) / (2 * np.pi)).astype(int)
    k = np.array([*itertools.product(*(range(-n, n + 1) for n in reach))]) @ (
        2 * np.pi * np.linalg.inv(basis).T
    )
    k = k[(np.linalg.norm(k, axis=1) < kmax) & k.any(axis=1)]
    return (
        k @ cosets[:, :3, :3],
        np.exp(1j * cosets[:, :3, 3] @ k.T) / np.sqrt(len(cosets)),
        abs(np.linalg.det(basis)),
    )


@for_each_seed
@pytest.mark.parametrize("name", NAMES[:10])
def test_the_matrix_is_that_of_the_skies_of_an_invariant_field(name, seed):
    space, fading = drawn(name, seed, size=0.4), 90  # in 1/L_LSS
    waves, amplitudes, volume = invariant_waves(space, 2 * fading)

    def fields_at(point):
        return amplitudes * np.exp(1j * waves @ point[:3])

    point = np.array([0.11, -0.23, 0.37, 1])
    for generator in affine_generators(space):
        assert distance(fields_at(generator @ point).sum(axis=0), fields_at(point).sum(axis=0)) < 1e-9

    def summed_share(k):  # the short waves, which are all but isotropic, come from the spectra
        return np.cos(np.pi / 2 * np.clip(k * COSMOLOGY.lss_diameter / fading - 1, 0, 1)) ** 2

    transfer, (ell, m) = transfer_functions(COSMOLOGY, LMAX, "TE"), real_lm(LMAX)
    length = np.linalg.norm(waves[0], axis=1)
    k = length / COSMOLOGY.lss_diameter
    x, y, z = np.moveaxis(waves, -1, 0)
    harmonics = sph_harm_y(
        ell[:, None, None], m[:, None, None], np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    )
    angular = 4 * np.pi * 1j ** ell[:, None] * (harmonics.conj() * fields_at(space.observer)).sum(axis=1)
    radial = transfer.at(k)[:, ell] * np.sqrt(2 * np.pi**2 / volume / length**3 * summed_share(k))
    skies = (radial * angular).reshape(-1, len(k))  # one for each field; a random sky is their random sum
    tail = transfer.spectra(lambda k: 1 - summed_share(k))[..., ell]
    expected = skies @ skies.conj().T + np.block([[np.diag(pair) for pair in row] for row in tail])

    unit = np.outer(inverse_amplitudes(transfer), inverse_amplitudes(transfer))
    assert distance(td.covariance(space, lmax=LMAX, fields="TE").values * unit, expected * unit) < 5e-3
