import numpy as np
import pytest

import topodask as td
from topodask.learn.templates import LearnedTemplates, fit_template, moments


def learned(space, n, lmax, fields="T"):
    skies = td.simulate({"own": space}, n=n, lmax=lmax, seed=1, fields=fields)
    fit = fit_template(moments(skies.alm.values.reshape(n, len(fields), -1), skies.parent.values), lmax)
    return LearnedTemplates(LearnedTemplates.pack([fit]), lmax)


@pytest.mark.parametrize(
    ("space", "fields"),
    [
        (td.manifold("E1", L=0.7), "TE"),
        (td.manifold("E1", L=0.7, Lz=0.6), "T"),
        (td.manifold("E5", L=0.7), "T"),
        (td.manifold("E3", L=0.7, observer=(0.1, 0.23, 0)), "T"),
        (td.manifold("E18"), "T"),
    ],
    ids=str,
)
def test_a_template_from_skies_alone_nears_the_exact_bayes_factor(space, fields):
    cover = learned(td.manifold("E18"), 40_000, 6, fields)
    own = learned(space, 40_000, 6, fields)
    skies = td.rotate(td.simulate({"fresh": space}, n=20, lmax=6, seed=2, fields=fields), seed=3)
    alm = skies.alm.values.reshape(20, len(fields), -1)
    found = own.scan(alm)[0] + own.isotropic(alm) - cover.isotropic(alm)
    exact = td.evidence(skies, space, mirror_images=False).log_bayes_factor
    np.testing.assert_allclose(found[:, 0], exact, atol=0.4)
    assert bool(own.anisotropic) != space.is_cover


def test_fewer_skies_than_coefficients_still_tell_a_torus():
    torus = td.manifold("E1", L=0.5)
    skies = td.rotate(
        td.simulate({"torus": torus, "cover": td.manifold("E18")}, n=10, lmax=16, seed=2), seed=3
    )
    logs = learned(torus, 100, 16).scan(skies.alm.values[:, None])[0][:, 0]
    assert logs[:10].min() > 0 > logs[10:].max()


def test_a_handful_of_skies_is_refused():
    with pytest.raises(td.InputError, match="raise n"):
        learned(td.manifold("E1", L=0.5), 5, 4)
