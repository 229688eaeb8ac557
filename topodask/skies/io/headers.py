"""What the header of a HEALPix FITS file states about its sky."""

import dataclasses
import math
import re
from typing import Any

from ...aliases import Floats
from ...errors import InputError, real_number, whole_number

_FRAMES = {"G": "Galactic", "E": "ecliptic", "C": "equatorial", "Q": "equatorial"}
_ARCMIN_PER = {"deg": 60.0, "arc.?min": 1.0, "arc.?sec": 1 / 60, "rad": 60 * 180 / math.pi}
_LARGEST_NSIDE = 2**29  # HEALPix's own limit


@dataclasses.dataclass(frozen=True)
class Header:
    """The defaults are those of an array, which states nothing."""

    ordering: str = ""
    frame: str | None = None
    nside: int | None = None  # for coefficients, of the map whose pixel window they hold
    pixel_window: bool = True
    polarized: bool = False
    u_convention: str = ""
    antenna_temperature: bool = False
    ideal: bool = False  # written by `export` from a sky with no beam and no noise
    fwhm_arcmin: float | None = None
    beam_doubt: str = ""  # why a card about the beam does not settle it
    beam_table: Floats | None = None  # b_ℓ as (field, ℓ from 0)

    def is_nested(self, name: str) -> bool | None:
        """Whether the maps of the file `name` are NESTED; None if it does not say."""
        if self.ordering in ("", "UNDEF"):
            return None
        if self.ordering not in ("RING", "NEST", "NESTED"):
            raise InputError(f"{name}: ORDERING must be RING or NESTED, not {self.ordering!r}")
        return self.ordering != "RING"


def word(cards: Any, key: str) -> str:
    """The value of a card in capitals, or "" if it has none."""
    return str(cards.get(key) or "").strip().upper()


def parse(name: str, cards: Any, beam_table: Floats | None) -> Header:
    """Read the `cards`, an astropy header, of the file `name`."""
    if cards.get("IDEALSKY") is False:
        raise InputError(f"{name} was exported from masked or noisy skies; open their dataset instead")
    if real_number(f"{name}: CUT-SKY", cards.get("CUT-SKY") or 0) > 0:  # anafast's cut in latitude
        raise InputError(f"{name} holds the coefficients of a cut sky; read the map with a mask instead")
    frame = word(cards, "COORDSYS")
    fwhm_arcmin, beam_doubt = _gaussian_beam(cards)
    return Header(
        ordering=word(cards, "ORDERING"),
        frame=_FRAMES.get("Q" if frame.startswith("EQ") else frame[:1]),
        nside=whole_number(f"{name}: NSIDE", cards.get("NSIDE") or 0, 0, _LARGEST_NSIDE) or None,
        pixel_window=cards.get("PIXWIN") is not False,
        polarized=cards.get("POLAR") is True,
        u_convention=word(cards, "POLCCONV"),
        antenna_temperature=word(cards, "TEMPTYPE") == "ANTENNA",
        ideal=cards.get("IDEALSKY") is True,
        fwhm_arcmin=fwhm_arcmin,
        beam_doubt=beam_doubt,
        beam_table=beam_table,
    )


def _gaussian_beam(cards: Any) -> tuple[float | None, str]:
    """The FWHM in arcminutes, or else None and the reason."""
    if cards.get("BEAM_LEG"):
        return None, "its BEAM_LEG card only names another file"
    width = cards.get("FWHM")
    if not isinstance(width, int | float) or width < 0:
        return (0.0 if cards.get("IDEALSKY") else None), ""
    # These two programs of Fortran HEALPix write the card without regard to the beam of their input.
    if word(cards, "CREATOR") == "SMOOTHING":
        return None, "its FWHM card holds only what HEALPix's smoothing added"
    if "used as they are" in str(cards.get("HISTORY", "")):
        return None, "synfast did not apply the beam of its FWHM card"
    if width == 0:
        return 0.0, ""
    # HEALPix writes degrees, and says so in the card's comment. People who add the card write arcminutes too.
    for unit, arcmin in _ARCMIN_PER.items():
        if re.search(rf"\b{unit}", cards.comments["FWHM"], re.IGNORECASE):
            return float(f"{width * arcmin:.5g}"), ""  # in single precision, 5′ would not be 5′
    return None, f"its card FWHM = {width:g} names no unit; in HEALPix's degrees that is {60 * width:g}′"
