"""Skies of manifolds at ℓmax = 200, drawn from their own modes, and read from healpy's maps behind a mask."""

import ducc0
import healpy as hp
import numpy as np

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.inference.circles.grids import legendre_of, singles
from topodask.sphere import harmonics
from topodask.sphere.pixels import pixel_window
from topodask.sphere.rotation import euler_to_matrix, uniform_angles

LMAX, TAIL, NSIDE, FWHM = 200, 300, 128, 60
COSMOLOGY = td.Cosmology()
CHI = COSMOLOGY.lss_diameter / 2
REACH = 500 / CHI  # of k. The little power beyond is added as isotropic
ELL, SIGNS = harmonics.healpy_lm(LMAX)[0], (-1) ** (np.arange(LMAX + 1) // 2)


def normals(rng, *shape):
    return (rng.standard_normal(shape, np.float32) + 1j * rng.standard_normal(shape, np.float32)) / 2**0.5


def completed(alm):
    transfer = transfer_functions(COSMOLOGY, LMAX)
    return alm * (ELL >= 2) + hp.synalm(transfer.spectra(lambda k: k > REACH)[0, 0])


def slabs(distance, twist, count, rng):
    """Healpy rows of a slab along z. For each m, k_z = (2πn − m·twist)/L, and k is any beyond that."""
    length, step = 2 * distance * CHI, 1 / CHI
    grid = np.arange(1, 20 * REACH / step) * step / 20
    table = singles(transfer_functions(COSMOLOGY, LMAX).at(grid)[0] * SIGNS[:, None])
    rows, most = [], round(REACH * length / (2 * np.pi))
    for m in range(LMAX + 1):
        along = (2 * np.pi * np.arange(-most, most + 1) - m * twist % (2 * np.pi)) / length
        k = abs(along)[:, None] + np.arange(step / 2, REACH, step)
        along, k = np.broadcast_to(along[:, None], k.shape)[k < grid[-1]], k[k < grid[-1]]
        modes = legendre_of(along / k, LMAX, m) * table[m:, np.searchsorted(grid, k)]
        amplitudes = (
            normals(rng, len(k), count) * np.float32(np.sqrt(16 * np.pi**3 * step / length) / k)[:, None]
        )
        row = (singles(modes) @ amplitudes.view(np.float32)).view(np.complex64)
        row = row * 1j ** (np.arange(m, LMAX + 1) % 2)[:, None]
        rows.append(row if m else 2**0.5 * row.real)
    return [completed(alm) for alm in np.vstack(rows).T]


def compact(space, count, rng):
    """Healpy rows of a compact manifold: the field of its lattice, summed over its cosets."""
    group, step = space.group(COSMOLOGY), 0.25 / CHI
    most = np.ceil(REACH * np.linalg.norm(group.lattice, axis=1) / (2 * np.pi)).astype(np.int16)
    points = np.mgrid[0 : most[0] + 1, -most[1] : most[1] + 1, -most[2] : most[2] + 1].astype(np.int16)
    points = points.reshape(3, -1).T[points[0, 0].size // 2 + 1 :]  # one of each ±k
    shells = np.rint(np.linalg.norm(points @ np.float32(group.reciprocal), axis=1) / step).astype(np.int16)
    points, shells = points[shells * step < REACH], shells[shells * step < REACH]
    numbers, sizes = np.unique(shells, return_counts=True)
    radial = (
        transfer_functions(COSMOLOGY, LMAX).at(numbers * step)[0] * SIGNS[:, None] / (numbers * step) ** 1.5
    )
    radial *= 4 * np.pi * np.sqrt(2 * np.pi**2 / group.cell_volume / len(group.rotations))
    by_shell = np.split(points[np.argsort(shells, kind="stable")], np.cumsum(sizes)[:-1])
    for _ in range(count):
        alm = np.zeros(len(ELL), complex)
        for own, transfer in zip(by_shell, radial.T, strict=True):
            k = own @ group.reciprocal
            waves = (normals(rng, len(k)) * np.exp(1j * group.translations @ k.T)).ravel()
            turned = (k @ group.rotations).reshape(-1, 3)
            values = np.float32(np.concatenate([waves.real - waves.imag, waves.real + waves.imag]))
            places = ducc0.healpix.vec2ang(np.concatenate([turned, -turned]))
            options = {"spin": 0, "lmax": LMAX, "loc": places, "epsilon": 1e-3}
            alm += transfer[ELL] * ducc0.sht.adjoint_synthesis_general(map=values[None], **options)[0]
        yield completed(alm)


def turned_at_random(alm, rng):
    angles, alm = uniform_angles(rng.random(3)), alm.astype(complex)
    hp.rotate_alm(alm, *angles)
    return alm, euler_to_matrix(angles)


def read(alm, mask, lmax=LMAX):
    """With the covering space's sky beyond, or everywhere if `alm` is None."""
    whole = hp.synalm(transfer_functions(COSMOLOGY, TAIL).spectra()[0, 0])
    if alm is not None:
        whole[harmonics.ordering_index(LMAX, "ml", stored_lmax=TAIL)] = alm
    pixels = hp.alm2map(hp.almxfl(whole, pixel_window(NSIDE, TAIL)), NSIDE, fwhm=np.radians(FWHM / 60))
    return td.read_sky(pixels, lmax=lmax, unit="uK", fwhm_arcmin=FWHM, mask=mask)
