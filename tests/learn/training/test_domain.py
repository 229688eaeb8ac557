"""A model labels only skies like those that it was trained on, unless the user asks for that very test."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import topodask as td
from topodask.skies.instrument import response

LMAX = 6
CLASSES = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
TURN = (0.3, 1.0, 2.0)


def simulated(seed, classes=CLASSES, n=60, **options):
    return td.simulate(classes, n=n, lmax=LMAX, seed=seed, **options)


def forest(skies, **settings):
    return td.train(skies, "forest", n_estimators=5, **settings)


@pytest.fixture(scope="module")
def aligned(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "aligned"
    forest(simulated(1)).save(path)
    return td.load_model(path)


@pytest.fixture(scope="module")
def real():
    alm = simulated(2, {"cover": CLASSES["cover"]}, 1).alm.values
    return td.read_sky(alm, unit="uK", fwhm_arcmin=0)


def test_another_cosmology_is_refused_unless_allowed(aligned):
    other = simulated(2, cosmology=td.Cosmology(ns=0.9))
    for use in (aligned.predict, lambda skies, **options: td.evaluate(aligned, skies, **options)):
        with pytest.raises(td.InputError, match=r"ns = 0\.9660499, and these skies have 0\.9;"):
            use(other)
    assert td.evaluate(aligned, other, allow="cosmology").accuracy > 0.9
    with pytest.raises(td.InputError, match="allowed: cosmology, orientation, spectrum"):
        aligned.predict(other, allow=["cosmos"])


def test_a_model_of_aligned_skies_labels_only_skies_in_its_own_axes(aligned, real):
    fresh = simulated(2)
    others = [
        real,
        td.rotate(fresh, seed=1),
        td.rotate(fresh, angles=TURN),
        td.align(real, td.manifold("E1", L=1)),
    ]
    for skies in others:
        with pytest.raises(td.InputError, match=r"^orientation:"):
            aligned.predict(skies)
        assert aligned.predict(skies, allow="orientation").size == skies.sizes["sample"]
    with pytest.raises(td.InputError, match=r"^orientation:"):
        td.evaluate(aligned, real.assign_coords(label="cover"))
    np.testing.assert_array_equal(aligned.predict(td.rotate(fresh, angles=(0, 0, 0))), aligned.predict(fresh))
    assert td.evaluate(aligned, td.rotate(fresh, seed=1)).rows == 120


def test_a_fixed_rotation_leaves_a_model_aligned(real):
    model = forest(td.rotate(simulated(1), angles=TURN))
    assert td.evaluate(model, td.rotate(simulated(2), angles=TURN)).accuracy > 0.9
    assert model.predict(td.rotate(simulated(2), angles=TURN)).size == 120
    for skies in (real, simulated(2)):
        with pytest.raises(td.InputError, match=r"^orientation:"):
            model.predict(skies)


def test_models_that_serve_any_orientation_label_a_real_sky(real):
    for model in (forest(td.rotate(simulated(1), seed=1)), td.train(simulated(1), "invariant")):
        assert model.predict(real).item() == "cover"


def test_a_model_of_format_1_labels_a_real_sky_only_if_it_is_known_to_serve_any_orientation():
    folder = Path(__file__).parents[2] / "fixtures" / "models-1"
    sky = td.read_sky(np.load(folder / "expected.npz")["alm"][-1], unit="uK", fwhm_arcmin=0)
    assert td.load_model(folder / "invariant.model").predict(sky).size == 1
    unknown = td.load_model(folder / "forest.model")
    if unknown.training_rows == unknown.training_parents:
        with pytest.raises(td.InputError, match="does not say"):
            unknown.predict(sky)
    assert unknown.predict(sky, allow="orientation").size == 1


def test_a_sky_that_fits_no_class_gets_no_label(aligned):
    kelvin = simulated(2) * 1e-6
    with pytest.raises(td.InputError, match=r"none of the model's classes.*look like K"):
        aligned.predict(kelvin)
    assert aligned.predict(kelvin, allow="spectrum").size == 120


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(("sizes", "n"), [((0.02, 0.05, 0.1, 0.5), 200), ((0.1,), 5)])
def test_a_class_of_several_manifolds_or_of_few_skies_is_no_excuse(sizes, n, in_memory, real, tmp_path):
    classes = CLASSES | {"torus": [td.manifold("E1", L=size) for size in sizes]}
    skies = td.rotate(simulated(1, classes, n), seed=1)
    forest(skies.compute() if in_memory else skies).save(tmp_path / "model")
    model = td.load_model(tmp_path / "model")
    for factor in (1e-6, 1e-3, 10):
        with pytest.raises(td.InputError, match="none of the model's classes"):
            model.predict(real * factor)
    assert model.predict(td.as_skies(simulated(2, classes, 400).alm.values), allow=None).size == 800


def test_a_mask_past_the_matrices_limit_is_tested_on_the_training_skies_own_spectra(monkeypatch):
    monkeypatch.setattr(response, "MAX_MASKED_SIZE", 10)
    instrument = td.Instrument(mask=np.arange(12 * 32**2) > 2000)
    skies = td.observe(td.rotate(simulated(1), seed=1), instrument, seed=1).compute()
    model, few = forest(skies), skies.isel(sample=[0, -1])
    assert model.predict(few).sizes["sample"] == 2
    with pytest.raises(td.InputError, match="look like mK"):
        model.predict(few.assign(alm=few.alm.copy(data=few.alm.values / 1000)))


def test_a_few_rotated_skies_or_equal_angles_leave_a_model_aligned(real):
    turned = td.rotate(simulated(1), angles=np.tile(TURN, (120, 1)))
    joined = xr.concat(
        [td.rotate(simulated(1), angles=(0, 0, 0)), td.rotate(simulated(3, n=2), seed=1)], "sample"
    )
    for skies in (turned, joined):
        with pytest.raises(td.InputError, match=r"^orientation:"):
            forest(skies).predict(real)


def test_honest_skies_get_labels(aligned):
    assert aligned.predict(td.as_skies(simulated(2, n=5000).alm.values)).size == 10_000
    assert aligned.predict(simulated(2, {"another": td.manifold("E1", L=0.01)})).size == 60


def test_a_model_of_edited_skies_takes_skies_edited_alike():
    assert forest(simulated(1) * 1e-6).predict(simulated(2) * 1e-6).size == 120


def held_and_trained(classes, seed, skies=None):
    skies = td.simulate(classes, n=60, lmax=4, seed=1) if skies is None else skies
    model = td.train(skies, "forest", split="manifold", n_estimators=1, seed=seed)
    records = td.provenance(skies)
    sides = {True: set(), False: set()}
    for label, place, parent in zip(
        skies.label.values, skies.manifold.values, skies.parent.values, strict=True
    ):
        if label != "cover":
            space = td.Manifold.from_dict(records[label][0]["manifolds"][place])
            in_mpc = td.Cosmology().lss_diameter ** (3 * (space.unit == "Mpc"))
            sides[parent in model.test_parents].add(round(space.volume / in_mpc, 6))
    return sides[True], sides[False]


@pytest.mark.parametrize("seed", range(3))
def test_equal_manifolds_stay_on_one_side_however_they_are_written(seed):
    def spellings(size):
        return [
            td.manifold("E1", L=size, Lz=1),
            td.manifold("E1", L=size, Lx=1),
            td.manifold("E1", L=size, Lz=1, observer=(0.1, 0, 0), mirrored=True),
            td.manifold(
                "E1", L=size * td.Cosmology().lss_diameter, Lz=td.Cosmology().lss_diameter, unit="Mpc"
            ),
            td.manifold(generators=[(size, 0, 0), (size, size, 0), (0, 0, 1)]),
        ]

    first, second = (
        [each for size in sizes for each in spellings(size)] for sizes in ((0.5, 0.6, 0.7), (0.7, 0.8, 0.9))
    )
    held, trained = held_and_trained({"first": first, "second": second, "cover": CLASSES["cover"]}, seed)
    assert len(held) == 2
    assert len(trained) == 3
    assert not held & trained


def test_joined_sources_have_their_own_manifolds_and_copies_of_one_are_not_several():
    parts = [
        simulated(1, {"torus": td.manifold("E1", L=size), "cover": CLASSES["cover"]}, 10)
        for size in (0.5, 0.6)
    ]
    assert forest(xr.concat(parts, "sample"), split="manifold").scores.per_class["torus"]["rows"] == 10
    with pytest.raises(td.InputError, match="several manifolds that differ"):
        forest(simulated(1, CLASSES | {"torus": [CLASSES["torus"]] * 5}), split="manifold")
