"""Finding the Cosmology that gives CAMB's own background and spectra for the keys of a parameter file.

It writes a file in the current folder and CAMB may end the process, so `camb_files` calls it in isolation.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..sphere.harmonics import LMIN
from . import boltzmann
from .boltzmann import Sky
from .camb_files import KEYS, Settings
from .parameters import PIVOT, Cosmology
from .transfer import MAX_LMAX

BACKGROUND_TOLERANCE = 2e-5  # half a megaparsec of L_LSS
SPECTRUM_TOLERANCE = 2e-3  # the accuracy of the transfer functions; CAMB's fits to recombination differ less

# These replace a file's wishes for output. Its accuracy is replaced in `boltzmann.predicted_sky`.
_OUTPUT = {
    "get_scalar_cls": "T",
    "want_CMB": "T",
    "l_max_scalar": str(MAX_LMAX),
    "l_max_tensor": str(MAX_LMAX),
    "get_transfer": "F",
    "do_lensing": "F",
    "do_nonlinear": "0",
    "nonlinear_model": "Halofit",
    "num_redshiftwindows": "0",
    "Do21cm": "F",
}
_RECOMBINATION_ACCURACY = ("RECFAST_nz", "RECFAST_use_rosenbrock", "RECFAST_rosenbrock")
# Files differ in these by convention: 3.046 or 3.044, a width of 0.5 or 0.4. They are taken only where they
# matter, so that such files give one Cosmology, and so the same skies.
_SLIGHT = ("standard_neutrino_neff", "re_helium_redshift", "re_helium_delta_redshift")
_NEUTRINO_KEYS = ("massive_neutrinos", "nu_mass_degeneracies", "nu_mass_fractions", "share_delta_neff")
# A Cosmology holds what these set, so they are no suspects when the skies differ.
_HELD_KEYS = {
    *KEYS.values(),
    *boltzmann.REIONIZATION,
    *_NEUTRINO_KEYS,
    *("thetastar", "cosmomc_theta", "ombh2", "omch2", "omk", "nu_mass_eigenstates", "pivot_scalar"),
    *("reionization", "re_use_optical_depth", "re_redshift", "initial_vector"),
}
_BLAMED_BELOW = 0.7  # of the misfit: what may remain without a key that is to blame
_OPTICAL_DEPTH_STEPS = 20
_DECIMALS = 6  # derived values are part of the identity of skies, so they must not carry a machine's rounding


def matching_arguments(settings: Settings) -> dict[str, Any]:
    """Those of the plainest Cosmology that agrees with CAMB's reading of `settings`, or a refusal."""
    given = _read(settings)
    if given.WantTensors and given.tensor_power(PIVOT) > 0:
        raise InputError("get_tensor_cls = T adds tensor modes, and skies are scalar; set it to F")
    if given.omnuh2 > 0 and not given.num_nu_massive:
        raise InputError(f"omnuh2 = {given.omnuh2:g} needs massive_neutrinos above 0")
    details = _neutrino_details(given) | _reionization_details(given)
    plain = {name: value for name, value in details.items() if name not in _SLIGHT}
    candidates = dict.fromkeys([_cosmology(given, plain), _cosmology(given, details)])
    wanted = boltzmann.predicted_sky(given, MAX_LMAX)
    for cosmology in candidates:
        ours = _sky_of(cosmology)
        if (misfit := _misfit(ours, wanted)).size <= 1:
            return cosmology.to_dict()
    keys = _keys_to_blame(settings, ours, misfit)
    if not keys and given.nu_mass_eigenstates > 1:
        keys = [key for key in _NEUTRINO_KEYS if settings.get(key)]
    named = ", ".join(f"{key} = {settings[key]}" for key in keys) or "some of its physics"
    raise InputError(f"{named} is not supported: the nearest Cosmology differs from CAMB by {misfit.words}")


def _read(settings: Settings) -> Any:
    kept = {key: value for key, value in settings.items() if not key.startswith(_RECOMBINATION_ACCURACY)}
    path = Path("parameters.ini")
    path.write_text("".join(f"{key} = {value}\n" for key, value in (kept | _OUTPUT).items()), "utf-8")
    return boltzmann.read_ini(path)


def _cosmology(given: Any, details: dict[str, Any]) -> Cosmology:
    """CAMB's parameters in the terms of a Cosmology with these details."""
    power = given.InitPower
    if not power.pivot_scalar > 0:
        raise InputError(f"pivot_scalar must be positive, not {power.pivot_scalar:g}")
    shift = math.log(PIVOT / power.pivot_scalar)
    arguments = details | {
        "H0": given.H0,
        "ombh2": given.ombh2,
        "omch2": given.omch2,
        "As": power.As * math.exp((power.ns - 1) * shift + power.nrun * shift**2 / 2),
        "ns": power.ns + power.nrun * shift,
        "nrun": power.nrun,
        "nnu": given.N_eff if given.num_nu_massive else given.num_nu_massless,
        "YHe": given.YHe,
        "TCMB": given.TCMB,
    }
    density_of_one_ev = boltzmann.parameters_of(Cosmology(**arguments, mnu=1).expansion).omnuh2
    return Cosmology(
        **arguments, mnu=round(given.omnuh2 / density_of_one_ev, _DECIMALS), tau=_optical_depth(given)
    )


def _neutrino_details(given: Any) -> dict[str, Any]:
    if not given.omnuh2:
        return {}
    if given.share_delta_neff:
        # All species are heated alike, and the massless ones number the whole part of their N_eff.
        each = given.N_eff / (math.floor(given.num_nu_massless + 1e-6) + given.num_nu_massive)
    else:
        each = sum(given.nu_mass_degeneracies) / given.num_nu_massive
    details = {"standard_neutrino_neff": round(3 * each, _DECIMALS)}
    numbers = list(given.nu_mass_numbers)
    if sorted(numbers) == [1, 2]:
        # A hierarchy has a pair of equal masses and a single one, which in the normal order is the heavier.
        single_share = given.nu_mass_fractions[numbers.index(1)]
        if not math.isclose(single_share, 1 / 3, abs_tol=0.01):
            return details | {"neutrino_hierarchy": "normal" if single_share > 1 / 3 else "inverted"}
    return details | {"num_massive_neutrinos": given.num_nu_massive}


def _reionization_details(given: Any) -> dict[str, Any]:
    if not given.Reion.Reionization:
        return {}
    return {name: getattr(given.Reion, attribute) for name, attribute in boltzmann.REIONIZATION.items()}


def _optical_depth(given: Any) -> float:
    reionization = given.Reion
    if not reionization.Reionization:
        return 0.0
    if reionization.use_optical_depth:
        return float(reionization.optical_depth)
    if reionization.redshift == 0:
        return 0.0
    if not 0 < reionization.redshift < reionization.max_redshift:
        raise InputError(f"re_redshift must be from 0 to {reionization.max_redshift:g}")
    # CAMB gives only the redshift for a depth. The depth grows nearly as (1 + z)^(3/2), which inverts that.
    tau = Cosmology.tau
    for _ in range(_OPTICAL_DEPTH_STEPS):
        tau *= ((1 + reionization.redshift) / (1 + reionization.get_zre(given, tau))) ** 1.5
    return round(tau, _DECIMALS)


def _sky_of(cosmology: Cosmology) -> Sky:
    parameters = boltzmann.parameters_of(cosmology.expansion)
    parameters.InitPower.set_params(As=cosmology.As, ns=cosmology.ns, nrun=cosmology.nrun, pivot_scalar=PIVOT)
    return boltzmann.predicted_sky(parameters, MAX_LMAX)


class _Misfit(NamedTuple):
    size: float  # in tolerances
    words: str


def _misfit(found: Sky, wanted: Sky) -> _Misfit:
    """The largest difference between two skies."""
    tt, ee, _ = found.spectra
    errors = np.nan_to_num(abs(found.spectra - wanted.spectra) / [tt, ee, np.sqrt(tt * ee)], nan=np.inf)
    spectrum, place = np.unravel_index(errors.argmax(), errors.shape)
    where = f"{('TT', 'EE', 'TE')[spectrum]} at ℓ = {LMIN + place}"
    background = abs(wanted.background / found.background - 1).max()
    return max(
        _Misfit(errors.max() / SPECTRUM_TOLERANCE, f"{errors.max():.2%} in {where}"),
        _Misfit(background / BACKGROUND_TOLERANCE, f"{background:.3%} in a distance or the expansion rate"),
    )


def _keys_to_blame(settings: Settings, ours: Sky, misfit: _Misfit) -> list[str]:
    """The keys that a Cosmology does not hold, and without which CAMB comes nearer to it."""
    keys, whole = [], repr(_read(settings))
    for key in settings:
        if key.removesuffix("(1)") in _HELD_KEYS:
            continue
        without = _read({other: value for other, value in settings.items() if other != key})
        if repr(without) != whole:
            remaining = _misfit(ours, boltzmann.predicted_sky(without, MAX_LMAX))
            if remaining.size <= max(1, _BLAMED_BELOW * misfit.size):
                keys.append(key)
    return keys
