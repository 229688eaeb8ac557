"""Rotating skies, each by its own angles, from complex64 healpy rows to the same, beside ducc0 and healpy."""

import ducc0
import healpy as hp
import numpy as np
from threadpoolctl import threadpool_limits
from timing import cpu_seconds, show

from topodask.skies.schema import block_size
from topodask.sphere import harmonics, rotation


def compare(lmax):
    rng = np.random.default_rng(0)
    count, few = block_size(lmax), block_size(lmax) // 8
    alm = harmonics.from_real(rng.standard_normal((count, harmonics.real_size(lmax)), np.float32))
    angles = rotation.uniform_angles(rng.random((count, 3)))
    pairs = list(zip(alm[:few], angles[:few], strict=True))
    rotation.rotate_alm(alm[:1], angles[:1])

    ours = cpu_seconds(lambda: rotation.rotate_alm(alm, angles), 7) / count
    ducc = cpu_seconds(lambda: [ducc0.sht.rotate_alm(row, lmax, *turn, nthreads=1) for row, turn in pairs], 7)
    healpy = cpu_seconds(lambda: [hp.rotate_alm(row.astype(complex), *turn) for row, turn in pairs], 1)
    show(f"One rotation, lmax={lmax}", ours, ducc / few, "ducc0")
    show(f"One rotation, lmax={lmax}", ours, healpy / few, "healpy")


if __name__ == "__main__":
    with threadpool_limits(1):
        for lmax in (8, 30, 100, 300):
            compare(lmax)
