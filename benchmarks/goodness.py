"""How near honest skies come to being refused, and how small a fault the test of fit refuses.

python benchmarks/goodness.py honest [SKIES]
python benchmarks/goodness.py faults SMICA WMAP
"""

import sys

import healpy as hp
import numpy as np

import topodask as td
from topodask.inference.fit import hypothesis_for
from topodask.inference.goodness import refusal_limit
from topodask.sphere.spectra import measured_spectra

MANIFOLDS = [
    td.manifold("E18"),
    *(td.manifold("E1", L=size) for size in (0.01, 0.05, 0.2, 0.5, 1.01)),
    td.manifold("E16", L=0.02),
    td.manifold("E11", L=0.1),
    td.manifold("E3", Lx=1.4, Lz=0.1, observer=(0.05, 0, 0)),
]
HEIGHT = hp.pix2vec(32, np.arange(12 * 32**2))[2]
VIEWS = {
    "T": ("T", td.Instrument()),
    "TE": ("TE", td.Instrument()),
    "T, band masked": ("T", td.Instrument(mask=abs(HEIGHT) > 0.25)),
    "T, a tenth kept": ("T", td.Instrument(mask=HEIGHT > 0.8)),
}


def honest(count="20000"):
    """The largest deviation among skies of each hypothesis, beside the limit for that many."""
    print("| Manifold | ℓmax | Limit | " + " | ".join(VIEWS) + " |")
    for space in MANIFOLDS:
        for lmax in (6, 20):
            worst = []
            for fields, instrument in VIEWS.values():
                skies = td.simulate({"own": space}, n=int(count), lmax=lmax, seed=1, fields=fields)
                skies = td.observe(td.rotate(skies, seed=2), instrument, seed=3)
                envelope = hypothesis_for(skies, space, td.Cosmology()).envelope
                worst.append(envelope.worst(measured_spectra(skies.alm.values)).max())
            limit = refusal_limit(lmax, 1, int(count))
            print(f"| {space} | {lmax} | {limit:.1f} | " + " | ".join(f"{each:.1f}" for each in worst) + " |")


def faults(smica, wmap):
    """SMICA with more and more of a fault: whether it is refused, and the highest ln B of four cubes."""
    cubes = {size: td.manifold("E1", L=size) for size in (0.7, 0.9, 1.0, 1.01)}
    clean = td.read_sky(smica, unit="uK", fwhm_arcmin=60).alm.values
    foregrounds = td.read_sky(wmap, unit="mK", fwhm_arcmin=13).alm.values - clean
    ell = hp.Alm.getlm(30)[0]
    skies = {
        f"{share:.0%} of the W band's foregrounds": clean + share * foregrounds
        for share in (0, 0.1, 0.15, 0.2)
    }
    skies |= {f"{power:g} times the power": clean * power**0.5 for power in (0.75, 0.85, 1.5, 1.7)}
    for fwhm in (120, 180, 240):
        skies[f"a beam of {fwhm}′ left in"] = clean * hp.gauss_beam(np.radians(fwhm / 60), 30)[ell]
    for name, alm in skies.items():
        sky = td.as_skies(alm)
        highest = td.evidence(sky, cubes, check_fit=False).log_bayes_factor.max().compute().item()
        try:
            verdict = f"passes, fit p = {td.search(sky, 'E1', list(cubes)).fit_p_value.item():.2g}"
        except td.InputError as error:
            verdict = f"refused: {str(error).partition('cause is ')[2]}"
        print(f"{name}: ln B = {highest:.1f}; {verdict}")


if __name__ == "__main__":
    {"honest": honest, "faults": faults}[sys.argv[1]](*sys.argv[2:])
