"""CPU time of the covariance after CAMB, on one core, beside CMBtopology where `topology` is importable.

    OMP_NUM_THREADS=1 python benchmarks/covariance.py [--only GROUP ...] [--peer FOLDER] [--limit SECONDS]

The peer takes up to an hour a case. So by default it is stopped once it has taken a quarter longer than the
target ratio needs, which gives a lower bound, marked "stopped". `--limit` gives it longer. Its CAMB results
and its times are kept in FOLDER, so a second run takes up where the first stopped.
"""

import argparse
import importlib.util
import json
import signal
import subprocess
import sys
from pathlib import Path

from timing import cpu_seconds, show

import topodask as td
from topodask.geometry.priors import draw_manifolds
from topodask.theory.covariance import real_covariance

COSMOLOGY = td.Cosmology()
# Values that leave no symmetry, for whichever of these parameters a manifold has.
ASKEW = {"Ly": 1.1, "Lz": 0.9, "alpha": 77, "beta": 81, "gamma": 23, "twist": 37, "LAy": 0.13, "L2x": 0.21}
ASKEW |= {"LBx": 0.17, "r_x": 0.3, "r_y": 0.6, "r_z": 0.45}


def ours(space, lmax, fields="T", repeats=3):
    td.covariance(space, lmax=3, fields=fields)  # CAMB, and the compiled loops
    return cpu_seconds(lambda: td.covariance(space, lmax=lmax, fields=fields), repeats)


def peers(folder, name, size, lmax, limit):
    """The peer's CPU time, and whether it finished within `limit`."""
    record = folder / f"{name}-{size}-{lmax}.json"
    seconds, finished = json.loads(record.read_text()) if record.exists() else (0, False)
    if not finished and seconds < limit:
        script = Path(__file__).with_name("covariance_peer.py")
        command = [sys.executable, *map(str, (script, folder, name, size, lmax, limit))]
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode not in (0, -signal.SIGPROF):
            raise RuntimeError(f"CMBtopology failed:\n{run.stderr[-1000:]}")
        seconds, finished = (limit, False) if run.returncode else (float(run.stdout.split()[-1]), True)
        record.write_text(json.dumps([seconds, finished]))
    return seconds, finished


def beside_peer(options, name, size, lmax, target):
    space = td.manifold(name, L=size)
    title, seconds = f"{space}, lmax={lmax} (target {target:,}×)", ours(space, lmax)
    if options.peer is None:
        return show(title, seconds)
    peer, finished = peers(options.peer, name, size, lmax, options.limit or 1.25 * target * seconds)
    return show(title, seconds, peer, "CMBtopology" if finished else "CMBtopology, stopped unfinished")


def compact(options):
    for number in range(1, 11):
        beside_peer(options, f"E{number}", 1.0, 20, target=200)


def cubes(options):
    beside_peer(options, "E1", 0.5, 30, target=1000)
    for size in (0.7, 1.01, 1.5, 3):
        show(f"E1(L={size}), lmax=30 (target: no slower than L=0.5)", ours(td.manifold("E1", L=size), 30))


def paper(_):
    for size in (0.05, 0.1, 0.5):
        torus = td.manifold("E1", L=size)
        ours(torus, 4, repeats=1)
        seconds = cpu_seconds(lambda torus=torus: real_covariance(torus, COSMOLOGY, 100), repeats=1)
        show(f"{torus}, lmax=100, real blocks (target 20 s)", seconds)


def askew(_):
    for number in range(1, 18):
        name = f"E{number}"
        shape = {key: ASKEW.get(key, 1.0) for key, _ in td.manifold(name, L=1).parameters}
        description = {"name": name, **shape, "observer": [0.11, 0.23, -0.07], "clone_distance": 0.5}
        (space,) = draw_manifolds(description, seed=0)
        for fields, target in [("T", 3), ("TE", 10)]:
            title = f"{name} askew, nearest clone 0.5, lmax=30, {fields} (target {target} s)"
            show(title, ours(space, 30, fields, repeats=1))


def main():
    groups = {group.__name__: group for group in (compact, cubes, paper, askew)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument(
        "--peer", type=Path, default=Path("runs/cmbtopology"), help="where its results are kept"
    )
    parser.add_argument("--limit", type=float, help="the peer's CPU seconds for a case")
    options = parser.parse_args()
    if importlib.util.find_spec("topology") is None:
        print("CMBtopology is not importable, so it is not timed.")
        options.peer = None
    else:
        options.peer.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        groups[name](options)


if __name__ == "__main__":
    main()
