"""`Likelihood`: one sky's likelihood ratio as a plain function, for other people's samplers."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import xarray as xr

from ..cosmology.parameters import Cosmology
from ..errors import real_number
from ..geometry.manifolds import Manifold
from ..resources import own_capacity
from ..skies import schema
from ..skies.instrument.observe import response_matrices
from ..theory.interface import checked
from .evidence import checked_tolerance, known_angles
from .fit import fit_test
from .likelihood import TOLERANCE, SingularError
from .methods import AtOrientation, Method, averaging
from .scoring import likelihood_for, require_scannable


class Likelihood:
    """ln p(sky | manifold) − ln p(sky | E18) for one sky, exact through its mask and noise.

    It computes at once, in the calling process, and can be pickled for a sampler's pool.

    Parameters
    ----------
    sky
        A dataset of one sky, with ℓmax up to 100, or 60 for an average over orientations.
    tolerance
        As in `evidence`.
    cosmology
        By default the one that the sky was simulated in, or else Planck 2018.
    check_fit
        Whether to refuse a sky whose spectra fit neither E18, nor its provenance, nor any of `alternatives`.
    alternatives
        Manifolds so small that their skies do not fit E18, if the sky may be of one.

    Examples
    --------
    >>> torus = td.manifold("E1", L=0.3)
    >>> like = td.Likelihood(td.simulate({"torus": torus}, n=1, lmax=8, seed=1))
    >>> like(torus, angles=(0, 0, 0)) > like(torus) > 0
    True
    """

    def __init__(
        self,
        sky: xr.Dataset,
        *,
        tolerance: float = TOLERANCE,
        cosmology: Cosmology | None = None,
        check_fit: bool = True,
        alternatives: Sequence[Manifold] = (),
    ) -> None:
        sky = schema.validate(sky)
        schema.require_one_sky(sky, "`evidence` takes many")
        self._likelihood = likelihood_for(sky, alternatives, cosmology, orientation_known=True)
        self._tolerance, self._alm = checked_tolerance(tolerance), schema.lazy_alm(sky).compute()
        self._likelihood.data(self._alm)  # which refuses NaN
        if check_fit:
            fit_test(sky, alternatives, self._likelihood.cosmology)(self._alm)
        self._forget()

    def _forget(self) -> None:
        self._filters: dict[type[Method], Any] = {}
        self._latest: tuple[Any, Any] = None, None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_filters", "_latest")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def __call__(
        self,
        manifold: Manifold | None,
        *,
        angles: Sequence[float] | None = None,
        mirrored: bool = False,
        amplitude: float = 1.0,
    ) -> float:
        """The log ratio. It is −∞ for a manifold that is None, or whose covariance is singular.

        Parameters
        ----------
        manifold
            What `manifold` returns, or `Prior.arguments`.
        angles
            (psi, theta, phi) in radians, which turn the manifold. None averages over them and over the hand.
        mirrored
            Whether the manifold is inverted before the `angles` turn it.
        amplitude
            Scales the manifold's spectrum up to ℓmax. The sky beyond, and E18, keep the cosmology's.
        """
        if manifold is None or (amplitude := real_number("amplitude", amplitude)) <= 0:
            return -math.inf
        likelihood = dataclasses.replace(self._likelihood, amplitude=amplitude)
        checked(manifold, likelihood.cosmology, likelihood.lmax, likelihood.fields)
        turn = (0, 0, 0) if manifold.is_cover else known_angles("unknown" if angles is None else angles)
        if turn is None:
            require_scannable(likelihood.lmax)
        method = (
            averaging(likelihood, mirror_images=True, tolerance=self._tolerance)
            if turn is None
            else AtOrientation(likelihood, turn, bool(mirrored))
        )
        try:
            prepared = self._prepared(method, manifold)
        except SingularError:
            return -math.inf
        return float(method.scores(self._alm, self._filters_of(method), prepared)["log_ratio"].item())

    def _filters_of(self, method: Method) -> Any:
        likelihood = method.likelihood
        if type(method) not in self._filters and likelihood.response and likelihood.is_masked:
            matrices = response_matrices(likelihood.response, likelihood.cosmology, likelihood.fields)
            self._filters[type(method)] = method.filters(matrices)
        return self._filters.get(type(method))

    def _prepared(self, method: Method, manifold: Manifold) -> Any:
        """The latest is kept, so that a step in the angles alone needs no new covariance."""
        key, (latest_key, prepared) = (type(method), manifold, method.likelihood.amplitude), self._latest
        if key != latest_key:
            cost = method.likelihood.cost([manifold], 0, orientation_known=isinstance(method, AtOrientation))
            own_capacity().require(
                f"the likelihood at lmax={method.likelihood.lmax}", cost.memory, "lower lmax"
            )
            prepared = method.prepared(manifold, self._filters_of(method))
            self._latest = key, prepared
        return prepared
