"""Reading and searching real skies, and the calibration of the masked search.

    python benchmarks/real_skies.py SMICA.fits MASK.fits [reading] [unmasked] [masked] [calibration]

The map and the mask are Planck's at nside 128; the map is in µK with a beam of 60′.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import healpy as hp
import numpy as np
import xarray as xr
from scipy import stats
from timing import show

import topodask as td
from topodask.sphere import harmonics, pixels


def cold(name, folder, *command):
    """Run Python with an empty cache, and show its times and its peak of memory."""
    start = time.perf_counter()
    environment = os.environ | {"TOPODASK_CACHE": tempfile.mkdtemp(dir=folder)}
    child = subprocess.Popen([sys.executable, *command], env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    show(name, time.perf_counter() - start)
    print(f"    {usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1e6:.2f} GB at most")


def reading(sky, mask, folder):
    big, big_mask = folder / "map.fits", folder / "mask.fits"
    temperature, kept = (hp.read_map(path, nest=True, dtype=np.float32) for path in (sky, mask))
    stokes = [np.repeat(temperature * scale, 256) for scale in (1e-6, 1e-8, 1e-8)]
    hp.write_map(big, stokes, nest=True, column_units="K_CMB", dtype=np.float32)
    del stokes
    hp.write_map(big_mask, np.repeat(kept, 256), nest=True, dtype=np.float32)
    ways = {"": "", ", masked": f"mask='{big_mask}'", ", I, Q and U": "fields='TE', noise_uk_arcmin=0"}
    for name, options in ways.items():
        script = f"import topodask; topodask.read_sky('{big}', fwhm_arcmin=60, {options})"
        cold(f"Reading a NESTED map of nside 2048{name}", folder, "-c", script)


def search(name, sky, folder, *options):
    profile = folder / "two-workers.yaml"
    profile.write_text("local: {workers: 2, threads: 1}")
    command = ["search", sky, "--unit", "uK", "--fwhm", "60", "--out", folder / "out", "--cluster", profile]
    cold(name, folder, "-m", "topodask", *command, *options)


def unmasked(sky, mask, folder):
    search("Searching 30 cubes", sky, folder)


def masked(sky, mask, folder):
    search("Searching 30 cubes under a mask, with 1,000 simulations", sky, folder, "--mask", mask)


def as_maps(member, count, mask):
    """Skies that arrive as real ones do: as maps of nside 128 with power to ℓ = 300, through read_sky."""
    kept, cover = hp.read_map(mask), td.manifold("E18")
    low = td.rotate(td.simulate({"test": member}, n=count, lmax=30, seed=11), seed=12).alm.values
    full = td.simulate({str(member): cover}, n=count, lmax=300, seed=13).alm.values
    full[:, harmonics.ordering_index(30, "ml", stored_lmax=300)] = low
    smooth = hp.gauss_beam(np.radians(1), 300) * pixels.pixel_window(128, 300)
    maps = (hp.alm2map(hp.almxfl(row.astype(complex), smooth), 128) for row in full)
    return xr.concat([td.read_sky(each, unit="uK", fwhm_arcmin=60, mask=kept) for each in maps], "sample")


def calibration(sky, mask, folder):
    sizes, tori = [0.7, 0.8, 0.9, 1.01], [0.7, 0.9, 1.01]
    skies = [
        as_maps(td.manifold("E18"), 500, mask),
        *(as_maps(td.manifold("E1", L=L), 200, mask) for L in tori),
    ]
    found = td.search(xr.concat(skies, "sample"), "E1", sizes, tolerance=None)
    cover = found.p_value.values[:500]
    print(
        f"500 covering-space maps, {len(sizes)} sizes: KS p = {stats.kstest(cover, 'uniform').pvalue:.2f};",
        end="",
    )
    print("".join(f" {np.mean(cover <= level):.1%} at p ≤ {level};" for level in (0.01, 0.05, 0.5)))
    for number, size in enumerate(tori):
        own = found.isel(sample=slice(500 + 200 * number, 700 + 200 * number)).sel(L=size)
        print(
            f"200 maps of L={size}, at 1% of false alarms:"
            f" {(own.p_value <= 0.01).mean():.1%} detected over all sizes,"
            f" {(own.p_local <= 0.01).mean():.1%} at the true one; {own.excluded.mean():.1%} wrongly excluded"
        )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (reading, unmasked, masked, calibration)}
    for job in sys.argv[3:] or jobs:
        with tempfile.TemporaryDirectory() as scratch:
            jobs[job](sys.argv[1], sys.argv[2], Path(scratch))
