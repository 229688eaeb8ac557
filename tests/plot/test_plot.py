"""Every public figure, with long names and many classes: on its own, and on a user's axes."""

import inspect
import itertools

import healpy as hp
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull

import topodask as td
from topodask.geometry.dirichlet import faces_of
from topodask.report.canvas import Sketch

LONG = "a rather long name, such as sweeps of many settings give"
CUBE, COVER = td.manifold("E1", L=0.9), td.manifold("E18")
X, _, Z = hp.pix2vec(16, np.arange(12 * 16**2))
INSTRUMENT = td.Instrument(mask=(abs(Z) > 0.25) & (X < 0.9))


def many(count):
    classes = {f"{LONG} L={L:.2f}": td.manifold("E1", L=L) for L in np.linspace(0.3, 0.9, count)}
    return td.simulate(classes, n=30, lmax=4, seed=1).persist()


def sky(lmax):
    return td.observe(td.simulate({"sky": COVER}, n=1, lmax=lmax, seed=1), INSTRUMENT, seed=1)


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    twelve, small, fine = many(12), sky(6), sky(24)
    model, wide = (td.train(skies, "forest", n_estimators=5) for skies in (twelve, many(30)))
    models = {f"{LONG} {number}": model for number in range(4)}
    network = type(model)(
        **vars(model) | {"history": {"accuracy": [0.2, 0.5], "validation_accuracy": [0.2, 0.4]}}
    )
    searched, circles = td.search(small, "E1", [0.8, 0.9], simulations=100), td.circles(fine)
    best = td.manifold("E1", L=searched.log_bayes_factor[0].idxmax().item())
    prior = {"name": "E1", "Lx": {"uniform": [0.9, 1.1]}, "Ly": 1.1, "Lz": {"uniform": [0.9, 1.1]}}
    ideal = td.simulate({"sky": COVER}, n=1, lmax=4, seed=1)
    found = td.posterior(ideal, {f"{LONG} {number}": prior for number in range(6)}, draws=16, tolerance=1)
    study = {
        "seed": 1,
        "datasets": {
            "skies": {"lmax": 3, "n": 40, "classes": {"torus": {"manifold": "E1", "L": 0.3}, "cover": "E18"}}
        },
        "experiments": {
            "size": {"sweep": {"n": [20, 40]}, "models": {LONG: {"kind": "forest", "n_estimators": 3}}}
        },
    }
    folder = tmp_path_factory.mktemp("study")
    results = td.run(study, folder, quiet=True, pdf=True)
    files = {
        suffix: sorted(path.stem for path in folder.glob(f"figures/*.{suffix}")) for suffix in ("png", "pdf")
    }
    assert files["png"] == files["pdf"]
    assert next(folder.glob("figures/*.pdf")).read_bytes().startswith(b"%PDF")
    return {
        "calibration": [(models,)],
        "clones": [(circles, fine), (searched, small, best)],
        "coefficients": [(twelve,)],
        "confusion": [(models,), (wide,), ({"forest": td.train(many(2), "forest", n_estimators=5).scores},)],
        "corner": [(found, f"{LONG} 0"), (found, f"{LONG} 0", ["Lx", "Lz"])],
        "covariance": [
            (td.manifold("E3", Lx=0.912345, Lz=0.812345, beta=77.7, observer=(0.123456, 0.2, 0.3)),)
        ],
        "coverage": [({LONG: td.train(many(50), "forest", target="L", n_estimators=5)},)],
        "distances": [(found,)],
        "divergence": [(CUBE, [0.8, 1, 1.1])],
        "domain": [
            (td.manifold("E6", L=0.6, observer=(0.1, 0.2, 0)),),
            (td.manifold("E11", L=0.8),),
            (COVER,),
        ],
        "excluded": [(circles,)],
        "families": [(found,)],
        "generators": [(many(2),)],
        "importance": [({LONG: model},)],
        "maps": [(td.observe(many(2), INSTRUMENT, seed=1),)],
        "products": [(twelve,)],
        "roc": [(models,)],
        "samples": [(twelve,)],
        "significance": [(circles,)],
        "simulations": [(searched,)],
        "sizes": [(searched,)],
        "spectra": [(twelve,)],
        "spectrum": [(found, ideal), (searched, small, best)],
        "sweep": [(results, "size", "n")],
        "temperatures": [(circles, fine, int(np.argmax(circles.distance.values < 1)))],
        "training": [({LONG: network},)],
    }


def panels_of(figure):
    return [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]


@pytest.mark.parametrize("name", td.plot.__all__)
def test_nothing_is_clipped_and_a_users_axes_get_the_same(name, arguments):
    function = getattr(td.plot, name)
    assert inspect.getdoc(function)
    for given in arguments[name]:
        drawn = []
        Sketch(
            name, "", lambda ax, given=given, drawn=drawn: drawn.append(function(*given, ax=ax)) or drawn[0]
        ).render()
        (own,) = drawn
        if name != "domain":  # matplotlib's boxes of 3D axes are too wide
            box = own.get_tightbbox()
            assert min(box.x0, box.y0, own.get_figwidth() - box.x1, own.get_figheight() - box.y1) > -0.01
        titles = [axes.title.get_window_extent() for axes in own.axes if axes.get_title()]
        assert not any(one.overlaps(other) for one, other in itertools.combinations(titles, 2))

    count, figure = 4 if name == "corner" else len(panels_of(own)), Figure()
    *axes, spare = figure.subplots(count + 1, subplot_kw={"projection": "3d"} if name == "domain" else {})
    assert function(*given, ax=axes) is figure
    used = [each for each in axes if each.has_data()]
    assert [(each.get_title(), len(each.lines)) for each in used] == [
        (each.get_title(), len(each.lines)) for each in panels_of(own)
    ]
    assert (spare.has_data(), figure.legends, figure.texts) == (False, [], [])
    with pytest.raises(td.InputError, match=f"ax must be {count} of"):
        function(*given, ax=[*axes, spare])


def test_masked_skies_of_the_covering_space_lack_no_power():
    seen = td.observe(td.simulate({"cover": COVER}, n=2000, lmax=6, seed=1), INSTRUMENT, seed=1)
    ratio = td.plot.spectra(seen, ax=Figure().subplots(2)).axes[1].lines[0].get_ydata()
    np.testing.assert_allclose(ratio, 1, atol=0.1)


def test_skies_of_several_instruments_are_set_beside_the_theory():
    ideal, other = (td.simulate({name: COVER}, n=3, lmax=4, seed=1) for name in "ab")
    both = xr.concat([ideal, td.observe(other, td.Instrument(noise_uk_arcmin=9), seed=1)], "sample")
    legend = td.plot.spectra(both, ax=Figure().subplots(2)).axes[0].get_legend()
    assert legend.get_texts()[-1].get_text() == "covering space, theory"


def test_names_that_differ_in_their_middle_stay_apart():
    classes = {f"Cubic three-torus with L = {L} L_LSS, aligned": td.manifold("E1", L=L) for L in (0.25, 1.25)}
    model = td.train(td.simulate(classes, n=10, lmax=3, seed=1), "forest", n_estimators=2)
    first, second = td.plot.confusion(model, ax=Figure().subplots()).axes[0].get_yticklabels()
    assert first.get_text() != second.get_text()


def test_what_a_figure_cannot_use_is_named(arguments):
    with pytest.raises(td.InputError, match="plain axes"):
        td.plot.maps(sky(6), ax=Figure().add_subplot(projection="mollweide"))
    searched, small, _ = arguments["clones"][1]
    for function, best in itertools.product((td.plot.spectrum, td.plot.clones), (None, COVER)):
        with pytest.raises(td.InputError, match="best must be this search's E1"):
            function(searched, small, best)


def test_without_axes_pyplot_has_the_figure():
    figure = td.plot.covariance(CUBE, 3)
    assert pyplot.gcf() is figure
    pyplot.close(figure)


def test_the_masks_outline_is_where_healpy_has_its_edge():
    cap = hp.ang2vec(60, 30, lonlat=True)
    mask = cap @ hp.pix2vec(32, np.arange(12 * 32**2)) < np.cos(0.4)
    seen = td.observe(td.simulate({"sky": COVER}, n=1, lmax=12, seed=1), td.Instrument(mask=mask), seed=1)
    axes = Figure().subplots()
    td.plot.maps(seen, ax=axes)
    x, y = axes.collections[-1].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.arccos(cap @ hp.projector.MollweideProj().xy2vec(x, y)), 0.4, atol=0.07)


def test_the_divergence_is_drawn_against_the_size_at_which_this_observers_circles_vanish():
    """The half turn's clone is √(L² + 0.6²) away, so L_circle is 0.8."""

    def family(L):
        return td.manifold("E2", Lx=1.4, Ly=1.4, Lz=L, observer=(0.3, 0, 0))

    axes = Figure().subplots()
    td.plot.divergence(family, [0.9, 1.1], lmax=6, ax=axes)
    expected = [td.kl_divergence(family(0.8 * ratio), 6) for ratio in (0.9, 1.1)]
    np.testing.assert_allclose(
        np.transpose([line.get_ydata() for line in axes.lines[-2:]]), expected, rtol=1e-3
    )
    with pytest.raises(td.InputError, match="no L_circle"):
        td.plot.divergence(lambda L: td.manifold("E1", L=L, Lz=0.5))


@pytest.mark.parametrize("name", [f"E{number}" for number in range(1, 11)])
def test_a_fundamental_domain_has_the_manifolds_volume(name):
    space = td.manifold(name, L=0.7, observer=(0.11, 0.23, -0.05))
    faces = faces_of(space.group(td.Cosmology()).seen_from(np.zeros(3), 1 / td.Cosmology().lss_diameter))
    areas = [
        np.linalg.norm(np.cross(f.corners, np.roll(f.corners, 1, axis=0)).sum(axis=0)) / 2 for f in faces
    ]
    assert ConvexHull(np.vstack([face.corners for face in faces])).volume == pytest.approx(space.volume)
    assert np.dot(areas, [np.linalg.norm(face.clone) for face in faces]) / 6 == pytest.approx(space.volume)


@pytest.mark.parametrize(
    ("name", "given"), [("confusion", 3), ("coverage", {}), ("sizes", None), ("domain", "E1"), ("maps", [1])]
)
def test_the_wrong_thing_is_refused(name, given):
    with pytest.raises(td.InputError):
        getattr(td.plot, name)(given)
