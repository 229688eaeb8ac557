"""Everything that calls CAMB."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import camb
import numpy as np
from scipy.special import spherical_jn

from ..aliases import Array, Arrays, Floats
from ..errors import InputError

_one_at_a_time = threading.Lock()  # CAMB's Fortran keeps global state

# The fields of a Cosmology that `set_cosmology` does not take, and their names in `CAMBparams.Reion`.
REIONIZATION = {
    "re_delta_redshift": "delta_redshift",
    "re_ionization_frac": "fraction",
    "include_helium_fullreion": "include_helium_fullreion",
    "re_helium_redshift": "helium_redshift",
    "re_helium_delta_redshift": "helium_delta_redshift",
}
_HELIUM_WIDTHS = 5  # helium's second reionization starts this far before its midpoint, as in a CAMB file
_ACCURACY = (
    *("Accuracy", "MassiveNuMethod", "DoLateRadTruncation"),
    *("min_l", "min_l_logl_sampling", "max_l_tensor", "max_eta_k_tensor"),
)
_NOISY_BESSEL, _NOISY_SHARE_OF_PEAK = 1e-4, 3e-3
_HUBBLE_REDSHIFTS = np.array([0, 0.5, 2, 10, 100, 1e3, 1e4, 1e5])


class Sky(NamedTuple):
    """What CAMB predicts for some parameters."""

    background: Floats  # τ₀, the distance to last scattering, and H at some redshifts
    spectra: Floats  # unlensed scalar C_ℓ in µK², as (TT, EE or TE, ℓ from 2)


@contextlib.contextmanager
def _running() -> Iterator[None]:
    try:
        with _one_at_a_time:
            yield
    except (camb.CAMBError, ValueError) as error:
        raise InputError(f"CAMB refuses this cosmology: {' '.join(str(error).split())}") from error


def parameters_of(expansion: dict[str, Any]) -> Any:
    """The `CAMBparams` of a Cosmology's `expansion`."""
    parameters = camb.CAMBparams()
    parameters.set_cosmology(**{name: value for name, value in expansion.items() if name not in REIONIZATION})
    reionization = parameters.Reion
    reionization.Reionization = expansion["tau"] > 0
    for name in REIONIZATION.keys() & expansion.keys():
        setattr(reionization, REIONIZATION[name], expansion[name])
    reionization.helium_redshiftstart = (
        reionization.helium_redshift + _HELIUM_WIDTHS * reionization.helium_delta_redshift
    )
    return parameters


def distances(expansion: dict[str, Any]) -> dict[str, float]:
    """The conformal time today and at peak visibility, in Mpc."""
    with _running():
        background = camb.get_background(parameters_of(expansion))
    return {"today": background.tau0, "last_scattering": background.tau_maxvis}


def multipoles(expansion: dict[str, Any], lmax: int) -> Arrays:
    """Unlensed scalar Δ_ℓ(k) in µK, as `delta` (T or E, ℓ from 0, k), on CAMB's own `k` in 1/Mpc."""
    parameters = parameters_of(expansion)
    # Without it, CAMB leaves out the late ISW term at high k, where the smallest tori keep their low
    # multipoles. The transfer functions are unlensed all the same.
    parameters.DoLensing, parameters.lens_output_margin = True, 0
    parameters.NonLinear = camb.model.NonLinear_none
    parameters.max_l = lmax
    parameters.max_eta_k = 2990  # beyond kτ₀ = 3000 CAMB no longer resolves the oscillation in k
    parameters.set_accuracy(AccuracyBoost=2, lAccuracyBoost=2, lSampleBoost=50)
    with _running():
        results = camb.get_transfer_functions(parameters)
        data = results.get_cmb_transfer_data()
        ell, k = np.array(data.L), np.array(data.q)
        delta = np.zeros((2, lmax + 1, len(k)))
        delta[:, ell] = data.delta_p_l_k[:2] * parameters.TCMB * 1e6
    delta[1, ell] *= np.sqrt((ell - 1.0) * ell * (ell + 1) * (ell + 2))[:, None]
    _restore_onsets(delta, ell, k * (results.tau0 - results.tau_maxvis))
    return {"k": k, "delta": delta}


def _restore_onsets(delta: Array, ells: Array, x: Array) -> None:
    """Continue each Δ_ℓ to low k as j_ℓ(x), x = k times the distance to last scattering.

    CAMB starts it abruptly, and its first values are noisy. C_ℓ hardly notices, but a large manifold does.
    """
    for ell in ells:
        bessel = spherical_jn(ell, x[: np.searchsorted(x, ell) + 1])
        is_reliable = bessel > max(_NOISY_BESSEL, _NOISY_SHARE_OF_PEAK * bessel[-1])
        start = max(np.flatnonzero(delta[0, ell])[0], np.argmax(is_reliable))
        onset = bessel[: start + 1]
        delta[:, ell, :start] = delta[:, ell, start, None] * onset[:-1] / onset[-1]


def read_ini(path: Path) -> Any:
    """The `CAMBparams` of a file. On a bad one CAMB's Fortran may end the process."""
    with _running():
        return camb.read_ini(str(path), no_validate=True)


def predicted_sky(parameters: Any, lmax: int) -> Sky:
    """The background and the spectra, at one fixed accuracy whatever the parameters ask for."""
    parameters, defaults = parameters.copy(), camb.CAMBparams()
    for name in _ACCURACY:
        setattr(parameters, name, getattr(defaults, name))
    parameters.WantTensors = parameters.DoLensing = parameters.Want_CMB_lensing = False
    parameters.use_cl_spline_template = False
    parameters.max_l = lmax + 50  # the last multipoles are the least accurate
    parameters.max_eta_k = 5 * lmax
    with _running():
        results = camb.get_results(parameters)
        tt, ee, _, te = results.get_unlensed_scalar_cls(lmax, "muK", raw_cl=True)[2:].T
        hubble = results.hubble_parameter(_HUBBLE_REDSHIFTS)
    return Sky(np.r_[results.tau0, results.tau0 - results.tau_maxvis, hubble], np.array([tt, ee, te]))
