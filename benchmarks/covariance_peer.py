"""Time one covariance in CMBtopology, after CAMB and after compilation. `covariance.py` runs this.

    python benchmarks/covariance_peer.py FOLDER NAME SIZE LMAX LIMIT

The last line printed is the CPU time. SIGPROF ends the process once the case has taken LIMIT CPU seconds.
"""

import functools
import importlib
import multiprocessing.dummy
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import camb
import numpy as np

LARGEST_LMAX = 30


def keep_camb_results(path):
    """Answer the peer's two calls of CAMB, which take minutes, from one quick run that is kept."""
    run_camb = camb.get_results

    def results(parameters):
        if not path.exists():
            parameters = parameters.copy()
            # It uses neither lensing nor k > 0.2/Mpc, and its wavevectors follow from the spectra alone.
            parameters.DoLensing, parameters.NonLinear = False, camb.model.NonLinear_none
            parameters.max_l, parameters.max_eta_k = 100, 2990
            parameters.Accuracy.IntkAccuracyBoost = parameters.Accuracy.SourcekAccuracyBoost = 1
            found = run_camb(parameters)
            spectra = found.get_cmb_power_spectra(parameters, raw_cl=True, CMB_unit="muK")["unlensed_scalar"]
            data = found.get_cmb_transfer_data()
            np.savez(
                path, spectra=spectra, q=data.q, L=data.L, delta_p_l_k=data.delta_p_l_k[:, :LARGEST_LMAX]
            )
        stored = dict(np.load(path))
        return SimpleNamespace(
            get_cmb_power_spectra=lambda *_, **__: {"unlensed_scalar": stored["spectra"]},
            get_cmb_transfer_data=lambda **_: SimpleNamespace(**stored),
        )

    camb.get_results = camb.get_transfer_functions = results


def keep_compiled_code(folder):
    """Compile the peer's loops once for all cases."""
    os.environ["NUMBA_CACHE_DIR"] = str(folder)
    import numba

    importlib.import_module("spherical")  # first, since some of its functions cannot be cached
    numba.njit = functools.partial(numba.njit, cache=True)


def keep_to_this_process():
    """Make the peer's workers one thread, so that its compiled code is reused and one clock counts all."""

    class Worker(multiprocessing.dummy.Process):
        def close(self):
            pass

    importlib.import_module("topology.src.topology").multiprocessing = SimpleNamespace(
        Pool=lambda processes: multiprocessing.dummy.Pool(1),
        Manager=multiprocessing.dummy.Manager,
        Process=Worker,
        cpu_count=lambda: 1,
    )


def covariance(name, size, lmax, folder):
    parameters = {
        **dict.fromkeys(["Lx", "Ly", "Lz", "LAx", "L1y", "L2z", "LBz", "LCy"], size),
        **dict.fromkeys(["LAy", "L2x", "LBx", "gamma"], 0.0),
        **dict.fromkeys(["r_x", "r_y", "r_z"], 0.5),
        **{"alpha": 120.0 if name in ("E4", "E5") else 90.0, "beta": 90.0, "x0": np.zeros(3)},
        **{"topology": name, "l_min": 2, "l_max": lmax, "c_l_accuracy": 0.99, "do_polarization": False},
    }
    space = getattr(importlib.import_module(f"topology.src.{name}"), name)(parameters, make_run_folder=False)
    space.root, span = str(folder), np.array([[2, lmax]])
    return space.calculate_c_lmlpmp(plot_param={"l_ranges": span, "lp_ranges": span})


def main(folder, name, size, lmax, limit):
    folder = Path(folder)
    keep_camb_results(folder / "camb.npz")
    keep_compiled_code(folder / "numba")
    keep_to_this_process()
    covariance(name, 0.15, 3, folder)
    signal.setitimer(signal.ITIMER_PROF, float(limit))
    start = time.process_time()
    matrix = covariance(name, float(size), int(lmax), folder)
    assert np.trace(matrix).real > 0
    print(f"\n{time.process_time() - start}")


if __name__ == "__main__":
    main(*sys.argv[1:])
