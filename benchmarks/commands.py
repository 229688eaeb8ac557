"""Wall time of whole commands, start-up included, and of refusals under a cap on memory.

python benchmarks/commands.py [PROFILE]    with a profile, only the searches and the studies, on that cluster
"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import healpy as hp
import numpy as np
import yaml
from timing import show

import topodask as td

CAP = 4 * 2**30
PAIR = {"torus": {"manifold": "E1", "L": 0.73}, "cover": "E18"}
TILTED = "--Lx 0.63 --Ly 0.81 --Lz 0.97 --alpha 77 --beta 68 --gamma 13"
FIFTY = {"L={L}": {"manifold": "E1", "sweep": {"L": {"from": 0.5, "to": 1.48, "step": 0.02}}}}
FOREST = {"aligned": {"models": {"forest": {"n_estimators": 20}}}}
OWN = {
    "aligned": {"models": {"own": {"kind": "sklearn.discriminant_analysis:QuadraticDiscriminantAnalysis"}}},
    "masked": {"rotation": "random", "instrument": {"mask": "mask.npy"}, "models": ["invariant"]},
}


def study(name, classes, n, lmax, experiments=None):
    datasets = {"skies": {"lmax": lmax, "n": n, "classes": classes}}
    Path(f"{name}.yaml").write_text(yaml.dump({"seed": 1, "datasets": datasets, "experiments": experiments}))
    return f"run {name}.yaml --out {name}"


def timed(name, words, *more, refused=False, **options):
    start = time.perf_counter()
    command = [sys.executable, "-m", "topodask", *words.split(), *more]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    show(name, time.perf_counter() - start)
    if refused or done.returncode:
        print(f"    {done.stderr.strip()[-300:]}")
    assert bool(done.returncode) == refused


def real_skies(cluster):
    """Each is run twice, since the first run makes the instrument's simulations."""
    sky = td.simulate({"cover": td.manifold("E18")}, n=1, lmax=200, seed=1)
    td.export(sky, "map.fits", nside=128)
    np.save("mask.npy", abs(hp.pix2vec(128, np.arange(12 * 128**2))[0]) > 0.2)
    for name in (
        "search --lmax 11 --sizes 0.83,0.94 --simulations 100",
        "search --lmax 11 --prior E3",
        "circles --lmax 137",
        "circles --lmax 47 --motions back-to-back",
        "circles --lmax 21 --motions all",
    ):
        for run in ("first", "again"):
            folder = tempfile.mkdtemp(dir=".")
            timed(
                f"{name}; {run}", f"{name} map.fits --mask mask.npy --out {folder}/out", "--cluster", cluster
            )


def studies(cluster):
    for name, words in {
        "run: 100 skies, lmax=8, a forest": study("small", PAIR, 50, 8, FOREST),
        "run: a million skies, lmax=8": study("million", PAIR, 500_000, 8),
        "run: 64 skies of L=0.05, lmax=300": study("high", {"a": {"manifold": "E1", "L": 0.05}}, 64, 300),
        "run: fifty classes of 100, lmax=20, a forest": study("fifty", FIFTY, 100, 20, FOREST),
        "run: 2,000 skies, lmax=7, a user's model and a masked invariant": study("own", PAIR, 1000, 7, OWN),
        "run: the same with 200,000 skies": study("own-large", PAIR, 100_000, 7, OWN),
    }.items():
        timed(name, words, "--cluster", cluster)


def commands():
    cold = os.environ | {"TOPODASK_CACHE": "cache", "NUMBA_CACHE_DIR": "compiled"}
    timed("--help", "--help")
    timed("plan quick", "plan quick")
    timed("covariance: the first ever, with CAMB and compiling", "covariance E1 --L 0.73 --lmax 8", env=cold)
    timed("covariance: cube, lmax=8", "covariance E1 --L 0.73 --lmax 8", env=cold)
    timed("covariance: tilted box, lmax=60, to a file", f"covariance E1 {TILTED} --lmax 60 --out c.nc")
    timed("run again, for the report alone: fifty classes", "run fifty.yaml --out fifty")
    timed("status: a million skies", "status million")
    timed("export: a million skies to .npy", "export million/datasets/skies --out all.npy")
    model = next(Path("small").glob("models/*/*.model"))
    timed("predict: 100 skies", f"predict {model} small/datasets/skies")
    timed("predict: a million skies", f"predict {model} million/datasets/skies")


def refusals():
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))

    np.save("sky.npy", np.random.default_rng(0).normal(0, 100, 12 * 256**2))
    for name, words in {
        "lmax=101": "covariance E1 --L 1 --lmax 101",
        "too small a manifold": "covariance E1 --L 0.001",
        "a covariance past the cap": f"covariance E1 {TILTED} --lmax 100 --fields TE",
        "a billion skies": study("billion", PAIR, 10**9, 8),
        "a hopeless mode sum": study("hopeless", {"a": {"manifold": "E1", "L": 30}}, 10**6, 300),
        "all circles past the cap": "circles sky.npy --unit uK --fwhm 0 --lmax 300 --motions all",
        "a forest past the cap": study("wide", PAIR, 100_000, 100, FOREST),
    }.items():
        timed(f"refusing {name}", words, refused=True, preexec_fn=cap)


if __name__ == "__main__":
    profile = sys.argv[1:] and str(Path(sys.argv[1]).absolute())
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        real_skies(profile or "local")
        studies(profile or "local")
        if not profile:
            commands()
            refusals()
