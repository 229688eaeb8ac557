"""Roughly what an average over orientations costs."""

from ...cost import Cost

# Measured for a cube at ℓmax = 30, on one x86 core. Without symmetry a scan takes about ten times as long.
_SECONDS_A_SCAN, _MEASURED_LMAX = 5e-3, 30
_BYTES_PER_LMAX_TO_THE_FIFTH = 1.1  # the Clebsch–Gordan tables of both parities


def scan_cost(lmax: int, field_count: int, scans: float) -> Cost:
    """A scan is one sky against one template. Its Fourier transform on SO(3) takes ℓmax⁴ steps."""
    seconds = scans * _SECONDS_A_SCAN * (lmax / _MEASURED_LMAX) ** 4 * field_count**2
    return Cost(seconds, _BYTES_PER_LMAX_TO_THE_FIFTH * lmax**5)
