"""Draws the figures of methods.md: ewald.png, scan.png and refinement.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import spherical_jn

import topodask as td
from topodask.cosmology.transfer import quadrature, transfer_functions
from topodask.inference.likelihood import SkyLikelihood
from topodask.inference.so3 import peaks
from topodask.inference.so3.orientations import Template, bipolar_coefficients
from topodask.inference.so3.wigner import MARGIN, euler_grid
from topodask.sphere.symmetry import unturn
from topodask.theory import ewald

LMAX, COSMOLOGY = 30, td.Cosmology()
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False})


def panels(**options):
    return plt.subplots(1, 2, figsize=(9, 3.3), layout="constrained", **options)


def save(figure, name):
    figure.savefig(Path(__file__).with_name(name), dpi=110)


def draw_split(ell=2, split_in_lss=3.0):
    transfer, diameter = transfer_functions(COSMOLOGY, LMAX, "T"), COSMOLOGY.lss_diameter
    split, distances = split_in_lss * diameter, np.linspace(0, 6, 601)
    k, dk = quadrature(transfer.kmax, 8 * diameter)
    power = transfer.at(k)[0, ell] ** 2
    power /= power @ (dk / k)
    window = ewald.window(k, split)

    figure, (left, right) = panels()
    left.fill_between(k * diameter, power * window, label="× W: wavevectors", color="C0", alpha=0.7, lw=0)
    left.fill_between(
        k * diameter, power * window, power, label="× (1 − W): clones", color="C1", alpha=0.7, lw=0
    )
    left.plot(k * diameter, window * power.max(), "k--", lw=1, label="W, scaled")
    left.set(xlim=(0, 30), ylim=(0, None), xlabel="k L_LSS", ylabel="share of C₂ per ln k")
    left.set_title("The quadrupole's power, split at p = 3 L_LSS")
    left.legend()

    bessel = spherical_jn(2 * ell, np.outer(distances * diameter, k))
    right.semilogy(distances, abs(bessel @ (power * dk / k)), "k", lw=1, label="with no split")
    right.semilogy(distances, abs(bessel @ (power * (1 - window) * dk / k)), "C1", label="× (1 − W)")
    reach = (COSMOLOGY.horizon_diameter + split) / diameter
    right.axvline(reach, color="grey", ls=":", label="2τ₀ + p")
    right.set(ylim=(1e-10, 1), xlabel="a clone's distance / L_LSS", ylabel="|integral of Eq. 7|, in C₂")
    right.set_title("What one clone adds to the quadrupole, by j₄")
    right.legend(loc="lower left")
    save(figure, "ewald.png")


def scan(sky, template, grid):
    """ln Λ on the grid, and its highest cell."""
    (values,) = template.scans(bipolar_coefficients(sky, LMAX, template.bipolar), grid)
    i, j, k = np.unravel_index(values[MARGIN:-MARGIN].argmax(), values[MARGIN:-MARGIN].shape)
    return values + np.float32(template.form.offset), (i + MARGIN, j, k)


def draw_scans(skies, template, grid):
    figure, axes = panels(sharey=True)
    for axis, sky, title in zip(axes, skies, ("A sky of the cube", "A sky of infinite space"), strict=True):
        values, cell = scan(sky, template, grid)
        plane = values[MARGIN:-MARGIN, cell[1]]
        psi, theta, phi = np.degrees(grid.angles(np.array(cell)))
        half_step = np.degrees(grid.steps[2]) / 2
        extent = (-half_step, 360 - half_step, 90, 0)
        image = axis.imshow(plane, extent=extent, aspect="auto", vmin=-35, vmax=15, cmap="magma")
        axis.plot(phi, theta, "o", ms=18, mfc="none", mec="c")
        axis.set(xlabel="φ in degrees", title=f"{title}, at ψ = {psi:.0f}°", xticks=range(0, 360, 90))
    axes[0].set_ylabel("θ in degrees")
    figure.colorbar(image, label="ln Λ", extend="both")
    save(figure, "scan.png")


def draw_refinement(sky, template, grid):
    values, (i, j, k) = scan(sky, template, grid)
    interpolation, degrees = peaks._interpolation(*peaks._FOR_LOW_PEAKS), np.degrees(grid.steps[2])

    def interpolated(offsets):
        cells = [(i, j, (k + round(offset)) % values.shape[2]) for offset in offsets]
        return np.array(
            [
                values[cell] + np.polyval(peaks._polynomial(values, cell, interpolation)[0, 0, ::-1], t)
                for cell, t in zip(cells, offsets - np.round(offsets), strict=True)
            ]
        )

    line, centres, parts = np.linspace(-4.5, 4.5, 400), np.arange(-4.0, 5), np.arange(-5.5, 6) / 4
    angles = grid.angles(np.array([i, j, k]) + np.outer(line, [0, 0, 1]))
    exact = template.form(unturn(np.repeat(sky, len(line), axis=0), angles)[:, 0])

    figure, (left, right) = panels()
    left.plot(line * degrees, exact, "k", lw=1, label="Eq. 9, directly")
    left.plot(centres * degrees, interpolated(centres), "oC0", label="the grid")
    left.plot(parts * degrees, interpolated(parts), ".C1", label="interpolated")
    left.set(ylabel="ln Λ", title="ln Λ is smooth on the grid")
    right.plot(line * degrees, np.exp(exact - exact.max()), "k", lw=1)
    for places, width, colour, label in (
        (centres, 1, "C0", "whole cells"),
        (parts, 1 / 4, "C1", "split once"),
    ):
        heights = np.exp(interpolated(places) - exact.max())
        share = heights.sum() * width / np.trapezoid(np.exp(exact - exact.max()), line)
        label = f"{label}: {share:.0%} of the area"
        right.bar(places * degrees, heights, width * degrees, color=colour, alpha=0.5, ec="w", label=label)
    right.set(xlim=(-1.5 * degrees, 1.5 * degrees), ylim=(0, 1.3), ylabel="Λ / its maximum", title="Λ is not")
    for axis in (left, right):
        axis.set_xlabel("φ from the highest grid point, in degrees")
        axis.legend(loc="upper left")
    save(figure, "refinement.png")


draw_split()
torus, likelihood = td.manifold("E1", L=1.01), SkyLikelihood(COSMOLOGY, LMAX, "T")
drawn = td.rotate(td.simulate({"torus": torus, "cover": td.manifold("E18")}, n=1, lmax=LMAX, seed=1), seed=2)
skies = likelihood.data(drawn.alm.values).astype(float)[:, None, None]
template = Template(likelihood.form(torus), LMAX)
grid = euler_grid(2 * LMAX, *template.symmetry)
draw_scans(skies, template, grid)
draw_refinement(skies[0], template, grid)
