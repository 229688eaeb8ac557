"""A CAMB parameter file: its keys, and the checks that need no run of CAMB."""

import json
import os
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..aliases import Arrays
from ..cache import cached_arrays
from ..errors import InputError, brief
from ..isolation import call_isolated
from ..text_files import read_text

Settings = dict[str, str]

CACHE_VERSION = 1
"""Raise it when `camb_match` would give another answer for the same file."""
_MOST_FILES = 100

# The key in a CAMB file of each parameter of a Cosmology, where the two differ.
KEYS = {
    "H0": "hubble",
    "tau": "re_optical_depth",
    "As": "scalar_amp",
    "ns": "scalar_spectral_index",
    "nrun": "scalar_nrun",
    "mnu": "omnuh2",
    "nnu": "massless_neutrinos",
    "YHe": "helium_fraction",
    "TCMB": "temp_cmb",
}
_FOR_EACH_EIGENSTATE = ("massive_neutrinos", "nu_mass_degeneracies", "nu_mass_fractions")
# The keys of physics that hold numbers. "(1)" may follow those of the primordial spectrum.
_NUMERIC = re.compile(
    r"(hubble|thetastar|cosmomc_theta|om(bh2|ch2|nuh2|k)|wa?|temp_cmb|helium_fraction|mass(less|ive)_neutrinos"
    r"|nu_mass_\w+|scalar_(amp|spectral_index|nrun|nrunrun)|pivot_scalar|initial_(condition|ratio)|tensor_amp"
    r"|re_(optical_depth|ionization_frac|\w*redshift\w*)|RECFAST_\w*fudge\w*|[Azw]Gauss[12])(\(1\))?"
)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?", re.IGNORECASE)
# What flat ΛCDM fixes. CAMB is not even asked about other values.
_FIXED_NUMBERS = {"omk": 0, "w": -1, "wa": 0, "scalar_nrunrun": 0, "scalar_nrunrun(1)": 0}
_FIXED_WORDS = {"dark_energy_model": ("fluid", "ppf"), "use_tabulated_w": ("F",), "get_vector_cls": ("F",)}
_ROUNDING = 5e-7  # CAMB takes a smaller omk for flat


def read_arguments(path: Path) -> dict[str, Any]:
    """The arguments of the Cosmology that gives CAMB's own background and spectra for a file."""
    if not path.is_file():
        raise InputError(f"cannot read {path}: no such file")
    settings = _read_settings(path)

    def compare() -> Arrays:
        # CAMB's Fortran answers much bad input by ending its process.
        arguments = call_isolated(f"{__package__}.camb_match:matching_arguments", settings, library="CAMB")
        return {"arguments": np.array(json.dumps(arguments))}

    try:
        _require_right_keys(settings)
        _require_uncut_numbers(settings)
        _require_flat_lcdm(settings)
        found = cached_arrays("camb-file", [CACHE_VERSION, version("camb"), settings], compare)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return dict(json.loads(str(found["arguments"])))


def _read_settings(path: Path) -> Settings:
    """The keys of a file and of its INCLUDE and DEFAULT files, without comments."""
    settings: Settings = {}
    opened: list[Path] = []

    def read(file: Path, *, is_default: bool) -> None:
        opened.append(file)
        if len(opened) > _MOST_FILES:
            raise InputError(f"{path} names itself, or over {_MOST_FILES} files, in INCLUDE and DEFAULT")
        linked: dict[str, list[Path]] = {"INCLUDE": [], "DEFAULT": []}
        # Only comments and the names of outputs can hold a character that is not ASCII.
        for number, line in enumerate(map(str.strip, read_text(file, errors="replace").splitlines()), 1):
            if line == "END":
                break
            if link := re.match(r"(INCLUDE|DEFAULT)\s*\((.+?)\)\s*(#.*)?$", line, re.IGNORECASE):
                linked[link[1].upper()].append(file.parent / link[2].strip())
                continue
            key, equals, value = map(str.strip, re.split("[#!]", line)[0].partition("="))
            if not equals:
                if re.match(rf"{_NUMERIC.pattern}[\s:]+{_NUMBER.pattern}", key):
                    raise InputError(f"{file}, line {number}: CAMB skips {brief(key)}; write key = value")
            elif key not in settings:
                settings[key] = _with_environment(value.strip("'"))
            elif not is_default:
                raise InputError(f"{file}, line {number}: {brief(key)} is given twice")
        for other in linked["INCLUDE"]:
            read(other, is_default=is_default)
        for other in linked["DEFAULT"]:
            read(other, is_default=True)

    read(path, is_default=False)
    return settings


def _with_environment(value: str) -> str:
    """CAMB fills in $(NAME) from the environment."""
    return re.sub(r"\$\((\w+)\)", lambda name: os.environ.get(name[1], name[0]), value)


def _require_right_keys(settings: Settings) -> None:
    """CAMB skips a key that it does not know, and takes the value from a DEFAULT file or its own default."""
    python_names = {name.lower(): key for name, key in KEYS.items()}
    for key in settings:
        meant = python_names.get(key.lower()) or (_NUMERIC.fullmatch(key.lower()) and key.lower())
        if meant and meant != key:
            raise InputError(f"CAMB skips the key {key}; a file sets this through {meant}")


def _require_uncut_numbers(settings: Settings) -> None:
    """Fortran ends a number at a comma, a space or a slash, and drops the rest: 67,9 is 67."""
    for key, value in settings.items():
        if not value or not _NUMERIC.fullmatch(key):
            continue
        if key in _FOR_EACH_EIGENSTATE:
            # Values for eigenstates that are not used may follow, so only the separators can be judged.
            is_whole = all(_NUMBER.fullmatch(word) for word in re.split(r",?\s+", value.rstrip(",")))
            is_whole = is_whole or _is_one_for_each_eigenstate(value, settings)
        else:
            is_whole = bool(re.fullmatch(rf"{_NUMBER.pattern}([\s,;]\D*)?", value, re.IGNORECASE))
        if not is_whole:
            raise InputError(
                f"{key} = {brief(value)} is not a number that CAMB reads whole;"
                " write it with a decimal point and no commas or spaces, as in 67.9 or 2.1e-9"
            )


def _is_one_for_each_eigenstate(value: str, settings: Settings) -> bool:
    words = [word.strip() for word in value.split(",")]
    return all(map(_NUMBER.fullmatch, words)) and str(len(words)) == settings.get("nu_mass_eigenstates")


def _require_flat_lcdm(settings: Settings) -> None:
    for key, allowed in _FIXED_NUMBERS.items():
        number = _NUMBER.match(settings.get(key, ""))
        if number and abs(float(number[0].lower().replace("d", "e")) - allowed) > _ROUNDING:
            reason = "is curved" if key == "omk" else "is not supported"
            raise InputError(f"{key} = {number[0]} {reason}; flat ΛCDM has {key} = {allowed}")
    for key, words in _FIXED_WORDS.items():
        # Fortran reads F, .false. and False alike.
        value = settings.get(key, "").lower().lstrip(".")
        if value and not value.startswith(tuple(word.lower() for word in words)):
            raise InputError(f"{key} = {settings[key]} is not supported; allowed: {', '.join(words)}")
