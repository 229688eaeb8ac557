"""Everything that calls CAMB."""

import math
import operator
import tempfile
import threading
from pathlib import Path
from typing import Any

import camb
import numpy as np
from camb.inifile import IniError, IniFile
from numpy.typing import NDArray
from scipy.special import spherical_jn

from ..errors import InputError

_one_at_a_time = threading.Lock()  # CAMB's Fortran keeps global state

# What a CAMB file can set, that changes the scalar unlensed sky, and that a Cosmology cannot hold.
_FIXED = {
    "omk": "omk",
    "w": "DarkEnergy.w",
    "wa": "DarkEnergy.wa",
    "initial_condition": "scalar_initial_condition",
    "get_tensor_cls": "WantTensors",
    "get_vector_cls": "WantVectors",
    "scalar_nrunrun": "InitPower.nrunrun",
    "nu_mass_eigenstates": "nu_mass_eigenstates",
    "massive_neutrinos": "num_nu_massive",
    "re_delta_redshift": "Reion.delta_redshift",
    "re_ionization_frac": "Reion.fraction",
}


def _parameters(expansion: dict[str, Any]) -> Any:
    parameters = camb.CAMBparams()
    parameters.set_cosmology(**expansion)
    parameters.Reion.Reionization = expansion["tau"] > 0
    return parameters


def distances(expansion: dict[str, Any]) -> dict[str, NDArray[Any]]:
    """The conformal time today and at peak visibility, in Mpc."""
    try:
        with _one_at_a_time:
            background = camb.get_background(_parameters(expansion))
    except (camb.CAMBError, ValueError) as error:
        raise InputError(f"CAMB refuses this cosmology: {' '.join(str(error).split())}") from error
    return {"today": np.array(background.tau0), "last_scattering": np.array(background.tau_maxvis)}


def multipoles(expansion: dict[str, Any], lmax: int) -> dict[str, NDArray[Any]]:
    """Unlensed scalar Δ_ℓ(k) in µK, as `delta` (T or E, ℓ from 0, k), on CAMB's own `k` in 1/Mpc."""
    parameters = _parameters(expansion)
    parameters.DoLensing = False
    parameters.NonLinear = camb.model.NonLinear_none
    parameters.max_l = lmax
    parameters.max_eta_k = 2990  # beyond kτ₀ = 3000 CAMB no longer resolves the oscillation in k
    parameters.set_accuracy(AccuracyBoost=2, lAccuracyBoost=2, lSampleBoost=50)
    # CAMB would cut Δ_ℓ off at k ≈ 0.02 ℓ/Mpc, where the smallest tori keep their low multipoles.
    parameters.Accuracy.BessIntBoost = 6
    with _one_at_a_time:
        results = camb.get_transfer_functions(parameters)
        data = results.get_cmb_transfer_data()
        ell, k = np.array(data.L), np.array(data.q)
        delta = np.zeros((2, lmax + 1, len(k)))
        delta[:, ell] = data.delta_p_l_k[:2] * parameters.TCMB * 1e6
    delta[1, ell] *= np.sqrt((ell - 1.0) * ell * (ell + 1) * (ell + 2))[:, None]
    _restore_onsets(delta, ell, k * (results.tau0 - results.tau_maxvis))
    return {"k": k, "delta": delta}


def _restore_onsets(delta: NDArray[Any], ells: NDArray[Any], x: NDArray[Any]) -> None:
    """Continue each Δ_ℓ to low k as j_ℓ(x), x = k times the distance to last scattering.

    CAMB starts it abruptly: Δ_18 at a tenth of its peak. C_ℓ hardly notices, but a torus with a
    shell of modes there gets correlations that are wrong by up to 0.04.
    """
    for ell in ells:
        bessel = spherical_jn(ell, x[: np.searchsorted(x, ell) + 1])
        start = max(np.flatnonzero(delta[0, ell])[0], np.argmax(bessel > 1e-4))  # below it is mostly noise
        onset = bessel[: start + 1]
        delta[:, ell, :start] = delta[:, ell, start, None] * onset[:-1] / onset[-1]


def read_parameters(path: Path) -> dict[str, Any]:
    """The arguments of Cosmology that a CAMB parameter file gives."""
    try:
        # CAMB's Fortran would silently drop a key behind a byte-order mark, so its Python reader goes first.
        with tempfile.TemporaryDirectory() as folder, _one_at_a_time:
            IniFile(str(path.resolve())).saveFile(f"{folder}/parameters.ini")
            given = camb.read_ini(f"{folder}/parameters.ini")
    except (camb.CAMBError, IniError, OSError, ValueError) as error:
        cause = " ".join(str(error).partition("Error termination")[0].split())
        raise InputError(f"CAMB cannot read {path}: {cause}") from error
    if given.omk != 0:
        raise InputError(f"{path}: omk = {given.omk:g} is curved; flat topologies need omk = 0")
    expansion = {
        "H0": given.H0,
        "ombh2": given.ombh2,
        "omch2": given.omch2,
        "tau": _optical_depth(given),
        "mnu": 1.0,
        "nnu": given.N_eff,
        "YHe": given.YHe,
        "TCMB": given.TCMB,
    }
    expansion["mnu"] = round(given.omnuh2 / _parameters(expansion).omnuh2, 6)
    ours = _parameters(expansion)
    for key, attribute in _FIXED.items():
        found, allowed = map(operator.attrgetter(attribute), (given, ours))
        if found != allowed:
            raise InputError(f"{path}: {key} = {found} is not supported; allowed: {allowed}")
    power = given.InitPower
    shift = math.log(0.05 / power.pivot_scalar)
    return expansion | {
        "As": power.As * math.exp((power.ns - 1) * shift + power.nrun * shift**2 / 2),
        "ns": power.ns + power.nrun * shift,
        "nrun": power.nrun,
    }


def _optical_depth(given: Any) -> float:
    if not given.Reion.Reionization:
        return 0.0
    if given.Reion.use_optical_depth:
        return float(given.Reion.optical_depth)
    with _one_at_a_time:
        return float(camb.get_background(given).Params.Reion.optical_depth)
