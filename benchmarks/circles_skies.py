"""Skies of manifolds at high ℓmax, drawn from their own modes, and read from healpy's maps behind a mask."""

import ducc0
import healpy as hp
import numpy as np

import topodask as td
from topodask.cosmology.transfer import transfer_functions
from topodask.inference.circles.grids import legendre_of, singles
from topodask.sphere import harmonics
from topodask.sphere.pixels import pixel_window
from topodask.sphere.rotation import euler_to_matrix, uniform_angles

COSMOLOGY = td.Cosmology()
CHI = COSMOLOGY.lss_diameter / 2
TAIL = 300  # the maps have power to this ℓ
# For polarization, about Planck's noise, and a beam that leaves some of it above that.
INSTRUMENTS = {"T": {"fwhm_arcmin": 60}, "TE": {"fwhm_arcmin": 20, "noise_uk_arcmin": 40}}


def normals(rng, *shape):
    return (rng.standard_normal(shape, np.float32) + 1j * rng.standard_normal(shape, np.float32)) / 2**0.5


def isotropic(spectra):
    """Healpy rows (field, lm) with these spectra (field, field, ℓ)."""
    if len(spectra) == 1:
        return hp.synalm(spectra[0, 0])[None]
    return hp.synalm([spectra[0, 0], spectra[1, 1], spectra[0, 1]], new=True)


class Skies:
    """Its skies are healpy rows (field, lm)."""

    def __init__(self, mask, lmax, fields):
        self.mask, self.lmax, self.fields = mask, lmax, fields
        self.transfer, self.ell = transfer_functions(COSMOLOGY, lmax, fields), harmonics.healpy_lm(lmax)[0]
        self.reach = 2.5 * lmax / CHI  # of k. The little power beyond is added as isotropic

    def completed(self, alm):
        return alm * (self.ell >= 2) + isotropic(self.transfer.spectra(lambda k: k > self.reach))

    def signed_transfer(self, k):
        return self.transfer.at(k) * (-1) ** (np.arange(self.lmax + 1)[:, None] // 2)

    def slabs(self, distance, twist, count, rng):
        """A slab along z. For each m, k_z = (2πn − m·twist)/L, and k is any beyond that."""
        length, step = 2 * distance * CHI, 1 / CHI
        grid = np.arange(1, 20 * self.reach / step) * step / 20
        table, rows, most = singles(self.signed_transfer(grid)), [], round(self.reach * length / (2 * np.pi))
        for m in range(self.lmax + 1):
            along = (2 * np.pi * np.arange(-most, most + 1) - m * twist % (2 * np.pi)) / length
            k = abs(along)[:, None] + np.arange(step / 2, self.reach, step)
            along, k = np.broadcast_to(along[:, None], k.shape)[k < grid[-1]], k[k < grid[-1]]
            modes = legendre_of(along / k, self.lmax, m) * table[:, m:, np.searchsorted(grid, k)]
            scales = np.float32(np.sqrt(16 * np.pi**3 * step / length) / k)
            amplitudes = normals(rng, len(k), count) * scales[:, None]
            row = (singles(modes) @ amplitudes.view(np.float32)).view(np.complex64)
            row = row * 1j ** (np.arange(m, self.lmax + 1) % 2)[:, None]
            rows.append(row if m else 2**0.5 * row.real)
        return [self.completed(alm) for alm in np.moveaxis(np.hstack(rows), -1, 0)]

    def compact(self, space, count, rng):
        """A compact manifold: the field of its lattice, summed over its cosets."""
        group, step = space.group(COSMOLOGY), 0.25 / CHI
        most = np.ceil(self.reach * np.linalg.norm(group.lattice, axis=1) / (2 * np.pi)).astype(np.int16)
        points = np.mgrid[0 : most[0] + 1, -most[1] : most[1] + 1, -most[2] : most[2] + 1].astype(np.int16)
        points = points.reshape(3, -1).T[points[0, 0].size // 2 + 1 :]  # one of each ±k
        shells = np.rint(np.linalg.norm(points @ np.float32(group.reciprocal), axis=1) / step).astype(
            np.int16
        )
        points, shells = points[shells * step < self.reach], shells[shells * step < self.reach]
        numbers, sizes = np.unique(shells, return_counts=True)
        radial = self.signed_transfer(numbers * step) / (numbers * step) ** 1.5
        radial *= 4 * np.pi * np.sqrt(2 * np.pi**2 / group.cell_volume / len(group.rotations))
        by_shell = np.split(points[np.argsort(shells, kind="stable")], np.cumsum(sizes)[:-1])
        for _ in range(count):
            alm = np.zeros((len(self.fields), len(self.ell)), complex)
            for own, transfer in zip(by_shell, np.moveaxis(radial, -1, 0), strict=True):
                k = own @ group.reciprocal
                waves = (normals(rng, len(k)) * np.exp(1j * group.translations @ k.T)).ravel()
                turned = (k @ group.rotations).reshape(-1, 3)
                values = np.float32(np.concatenate([waves.real - waves.imag, waves.real + waves.imag]))
                places = ducc0.healpix.vec2ang(np.concatenate([turned, -turned]))
                options = {"spin": 0, "lmax": self.lmax, "loc": places, "epsilon": 1e-3}
                alm += transfer[:, self.ell] * ducc0.sht.adjoint_synthesis_general(
                    map=values[None], **options
                )
            yield self.completed(alm)

    def read(self, alm=None):
        """With the covering space's sky beyond, or everywhere if `alm` is None."""
        whole = isotropic(transfer_functions(COSMOLOGY, TAIL, self.fields).spectra())
        if alm is not None:
            whole[:, harmonics.ordering_index(self.lmax, "ml", stored_lmax=TAIL)] = alm
        instrument, nside = INSTRUMENTS[self.fields], 128 if self.lmax <= 256 else 256
        whole = whole * pixel_window(nside, TAIL)[harmonics.healpy_lm(TAIL)[0]]
        whole = whole[0] if self.fields == "T" else [*whole, 0 * whole[0]]
        pixels = hp.alm2map(whole, nside, fwhm=np.radians(instrument["fwhm_arcmin"] / 60))
        if noise := instrument.get("noise_uk_arcmin"):
            deviations = noise / hp.nside2resol(nside, arcmin=True) * np.sqrt([[1], [2], [2]])
            pixels += np.random.normal(0, deviations, pixels.shape)  # noqa: NPY002, as healpy's draws
        return td.read_sky(
            pixels, lmax=self.lmax, unit="uK", mask=self.mask, fields=self.fields, **instrument
        )

    def read_turned(self, alm, rng):
        """In a random orientation, and its matrix."""
        angles, alm = uniform_angles(rng.random(3)), alm.astype(complex)
        for field in alm:
            hp.rotate_alm(field, *angles)
        return self.read(alm), euler_to_matrix(angles)
