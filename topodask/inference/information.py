"""How much one sky can tell of a manifold, seen whole or through an instrument."""

import numpy as np

from ..aliases import Floats
from ..cosmology.parameters import Cosmology
from ..geometry.manifolds import Manifold
from ..resources import own_capacity
from ..skies.instrument.instrument import Instrument
from ..skies.instrument.observe import checked_response, response_matrices
from ..sphere.blocks import BlockMatrix
from ..sphere.rotation import uniform_angles
from ..sphere.symmetry import unturn
from ..theory.divergence import divergences, relative_bytes
from ..theory.interface import checked
from .filtering import Completion
from .likelihood import SkyLikelihood

_ORIENTATIONS = 64  # for a cube under Planck's mask, they give the mean to about 1%


def kl_divergence(
    manifold: Manifold,
    lmax: int = 30,
    *,
    cosmology: Cosmology | None = None,
    fields: str = "T",
    instrument: Instrument | None = None,
) -> tuple[float, float]:
    """How well one sky of known orientation tells a manifold from the covering space. Above 1, it can.

    Parameters
    ----------
    manifold
        What `manifold` returns.
    lmax
        The largest ℓ, from 2 to 100.
    cosmology
        The cosmology; by default Planck 2018.
    fields
        "T" for temperature, or "TE" with E-mode polarization.
    instrument
        A mask, a beam and noise. Under a mask the divergences are their means over 64 orientations.

    Returns
    -------
    forward, reverse : float
        KL(manifold‖cover) and KL(cover‖manifold) in nats, for ℓ = 2…lmax. They are infinite if the covariance
        is singular.

    Examples
    --------
    >>> [round(each) for each in td.kl_divergence(td.manifold("E1", L=1.01), lmax=30)]
    [19, 34]
    """
    settings = manifold, cosmology, lmax, fields = checked(manifold, cosmology, lmax, fields)
    response = None if instrument is None else checked_response(instrument, lmax, fields)
    likelihood, what = (
        SkyLikelihood(cosmology, lmax, fields, response),
        f"the covariance of {manifold} at lmax={lmax}",
    )
    if response is None or not likelihood.is_masked:
        own_capacity().require(what, relative_bytes(*settings))
        return divergences(likelihood.white_covariance(manifold, None))
    own_capacity().require(what, likelihood.cost([manifold], 0, orientation_known=True).memory)
    completion = likelihood.completion(response_matrices(response, cosmology, fields))
    return _mean_under_a_mask(likelihood.white_covariance(manifold, completion), completion)


def _mean_under_a_mask(covariance: BlockMatrix, completion: Completion) -> tuple[float, float]:
    """With W Wᵀ = 1 − VVᵀ, white masked data have the covariance 1 + Wᵀ(C − 1)W in the manifold."""
    from scipy.stats import qmc

    size, lost = covariance.size, completion.lost.astype(float)
    shrinking = (1 - np.sqrt(np.maximum(1 - completion.shares, 0))) / completion.shares
    kept = (np.eye(size) - lost.T * shrinking @ lost).reshape(size, len(completion.gain), -1)
    excess = covariance.map(lambda block: block - np.eye(len(block)))

    def at(fractions: Floats) -> tuple[float, float]:
        aligned = unturn(kept, uniform_angles(fractions[:3]), fractions[3] < 0.5).reshape(size, size)
        return divergences(
            BlockMatrix(size, [np.arange(size)], [np.eye(size) + excess.times(aligned) @ aligned.T])
        )

    # Sobol's points are more even than random ones. The fourth number is the hand.
    forward, reverse = np.mean([at(each) for each in qmc.Sobol(4, seed=0).random(_ORIENTATIONS)], axis=0)
    return float(forward), float(reverse)
