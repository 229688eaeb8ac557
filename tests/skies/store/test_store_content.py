"""`save` gives back what it was given or refuses, tells which by content, and removes only its own files."""

import pickle
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import topodask as td
from topodask.skies import schema
from topodask.skies.store import store

FIXTURES = Path(__file__).parents[2] / "fixtures" / "dataset-1"
ORDER = np.random.default_rng(0).permutation(40)


def with_alm(skies, alm):
    return skies.assign(alm=(skies.alm.dims, alm))


def set_in_place(skies):
    skies.alm.data[3, 0, 4] = 0
    return skies


def edited_in_memory(skies):
    skies = skies.compute()
    skies.alm.values[39, 1, 14] *= 1.01
    return skies


def swap_parents_in_place(skies):
    skies["parent"].values[:2] = skies["parent"].values[1::-1].copy()
    return skies


def joined(axis, *parts):
    return da.concatenate(parts, axis=axis)


EDITS = {
    "shuffled": lambda s: with_alm(s, s.alm.data[ORDER]),
    "reversed": lambda s: with_alm(s, s.alm.data[::-1]),
    "blocks swapped": lambda s: with_alm(s, joined(0, s.alm.data[8:16], s.alm.data[:8], s.alm.data[16:])),
    "one repeated": lambda s: with_alm(s, s.alm.data[[0, 0, *range(2, 40)]]),
    "multipoles reversed": lambda s: with_alm(s, s.alm.data[..., ::-1]),
    "fields swapped": lambda s: with_alm(s, s.alm.data[:, [1, 0]]),
    "E of other skies": lambda s: with_alm(s, joined(1, s.alm.data[:, :1], s.alm.data[::-1, 1:])),
    "rotated": lambda s: with_alm(s, td.rotate(s, seed=1).alm.data),
    "noisy": lambda s: with_alm(s, td.observe(s, td.Instrument(noise_uk_arcmin=100), seed=1).alm.data),
    "scaled a little": lambda s: with_alm(s, s.alm.data * np.float32(1.00005)),
    "conjugated": lambda s: s.conj(),
    "named as a selection": lambda s: with_alm(s, s.alm.data.map_blocks(np.negative, token="getitem")),
    "set in place": set_in_place,
    "in memory": edited_in_memory,
    "coordinates shuffled": lambda s: with_alm(s.isel(sample=ORDER), s.alm.data),
    "coordinates set in place": swap_parents_in_place,
}


@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_edited_skies_are_never_taken_for_the_stored_ones(toys, tmp_path, edit, opened):
    stored = td.save(toys(fields="TE"), tmp_path / "plain")
    edited = EDITS[edit](stored if opened else toys(fields="TE"))
    with pytest.raises(td.InputError, match="other coefficients"):
        td.save(edited, tmp_path / "plain")
    for _ in range(2):
        np.testing.assert_array_equal(td.save(edited, tmp_path / "edited").alm, edited.alm)
    for skies, folder in ((toys(fields="TE"), "edited"), (td.open_dataset(tmp_path / "edited"), "plain")):
        with pytest.raises(td.InputError, match="other coefficients"):
            td.save(skies, tmp_path / folder)


def test_an_edit_stays_known_through_a_rotation(toys, tmp_path):
    td.save(td.rotate(toys(), seed=1), tmp_path)
    with pytest.raises(td.InputError, match="other coefficients"):
        td.save(td.rotate(EDITS["shuffled"](toys()), seed=1), tmp_path)


def test_faint_polarization_is_compared_on_its_own_scale(toys, tmp_path):
    def faint(scale):
        return with_alm(toys(fields="TE"), toys(fields="TE").alm.data * np.float32([[1], [scale]]))

    td.save(faint(1e-5), tmp_path)
    with pytest.raises(td.InputError, match="other coefficients"):
        td.save(faint(1.1e-5), tmp_path)


def test_noise_before_a_rotation_is_not_noise_after_it(toys, tmp_path):
    noisy = td.Instrument(noise_uk_arcmin=100)
    td.save(td.observe(td.rotate(toys(), seed=1), noisy, seed=2), tmp_path)
    with pytest.raises(td.InputError, match="other coefficients"):
        td.save(td.rotate(td.observe(toys(), noisy, seed=2), seed=1), tmp_path)


SELECTIONS = {
    "observed": lambda s: td.observe(s, td.Instrument(noise_uk_arcmin=100), seed=1),
    "whole": lambda s: s,
    "copied": lambda s: s.copy(deep=True),
    "a slice": lambda s: s.isel(sample=slice(3, 30, 2)),
    "a class": lambda s: s.isel(sample=s.label == "b"),
    "shuffled": lambda s: s.isel(sample=ORDER),
    "joined": lambda s: xr.concat([s.isel(sample=slice(25, 40)), s.isel(sample=[1, 2])], "sample"),
    "rechunked": lambda s: s.chunk(sample=7, lm=4),
    "truncated": lambda s: s.isel(lm=s.ell <= 3),
    "temperature": lambda s: s.sel(field="T"),
    "renamed": lambda s: s.assign_coords(label="mine"),
    "rotated": lambda s: td.rotate(s.isel(sample=ORDER), copies=2, seed=1).isel(sample=slice(5, 70)),
    "rotated twice": lambda s: td.rotate(td.rotate(s, seed=1), angles=(1, 2, 3)),
}


@pytest.mark.parametrize("selection", SELECTIONS)
def test_honest_skies_are_not_computed_again(toys, tmp_path, selection):
    first = td.save(SELECTIONS[selection](toys(fields="TE")), tmp_path)
    toys.drawn = []
    again = td.save(SELECTIONS[selection](toys(fields="TE")), tmp_path)
    assert toys.drawn == []
    assert schema.as_described(again).all()
    xr.testing.assert_identical(again.compute(), first.compute())


def test_only_the_doubtful_skies_are_computed_and_only_once(toys, tmp_path):
    td.save(schema.join([toys("a"), toys("b").compute()]), tmp_path)
    for expected in ({"b"}, set()):
        toys.drawn = []
        td.save(toys(), tmp_path)
        assert {label for label, _ in toys.drawn} == expected


def test_what_is_known_of_the_rows_does_not_travel_to_the_scheduler():
    skies = td.simulate({"cover": td.manifold("E18")}, n=100_000, lmax=2, seed=1)
    assert schema.as_described(skies).all()
    assert len(pickle.dumps(skies.alm.data.dask)) < skies.sizes["sample"]


@pytest.mark.parametrize("method", ["cholesky", "modes"])
def test_the_rounding_of_another_batch_is_no_conflict(tmp_path, method):
    def simulate(n):
        return td.simulate({"a": td.manifold("E1", L=0.3)}, n=n, lmax=6, fields="TE", method=method, seed=1)

    td.save(simulate(1).compute(), tmp_path)
    assert td.save(simulate(70).compute(), tmp_path).sizes["sample"] == 70


def annotated(skies):
    skies = skies.assign_attrs(note="mine", gap=np.nan).assign_coords(run=7).assign(scale=2.5)
    skies["alm"].attrs["origin"] = "toy"
    return skies


def test_a_later_save_adds_attributes_and_scalars_and_loses_none(toys, tmp_path):
    td.save(annotated(toys()), tmp_path)
    td.save(annotated(toys()), tmp_path)
    later = toys("c").assign_attrs(author="me").assign_coords(site="here")
    xr.testing.assert_identical(td.save(later, tmp_path).compute(), later.compute())
    expected = annotated(toys("abc")).assign_attrs(author="me").assign_coords(site="here")
    xr.testing.assert_identical(td.open_dataset(tmp_path).compute(), expected.compute())


CONTRADICTIONS = {
    "attribute note = 'mine', not 'yours'": lambda s: s.assign_attrs(note="yours"),
    "alm's attribute origin": lambda s: s.assign(alm=s.alm.assign_attrs(origin="other")),
    "scalar run = 7, not 8": lambda s: s.assign_coords(run=8),
    "scalar scale": lambda s: s.assign(scale=3),
    "scale is a coordinate in only one": lambda s: s.assign_coords(scale=2.5),
    "tag is a number, not text": lambda s: s.assign_coords(tag=("sample", ["x"] * 20)),
}


@pytest.mark.parametrize("message", CONTRADICTIONS)
def test_a_contradicted_attribute_or_scalar_is_refused(toys, tmp_path, message):
    tag = {"tag": ("sample", np.arange(20))}
    td.save(annotated(toys("a")).assign_coords(tag), tmp_path)
    before = (tmp_path / "manifest.json").read_bytes()
    with pytest.raises(td.InputError, match=message):
        td.save(CONTRADICTIONS[message](toys("c").assign_coords(tag)), tmp_path)
    assert (tmp_path / "manifest.json").read_bytes() == before


def test_a_scalar_that_would_come_back_changed_is_refused(toys, tmp_path):
    with pytest.raises(td.InputError, match="cannot store 'made'"):
        td.save(toys().assign_coords(made=np.datetime64("2020-01-01", "ns")), tmp_path)


def replace(folder, skies):
    shutil.rmtree(folder)
    td.save(skies, folder)


def masked(skies):
    return td.observe(skies, td.Instrument(mask=(np.arange(768) > 100).astype(float)), seed=1)


OTHER_PARENTS = {
    "doubled": lambda s: s * 2,
    "shuffled": EDITS["shuffled"],
    "one coefficient of E": edited_in_memory,
    "noisy": lambda s: td.observe(s, td.Instrument(noise_uk_arcmin=100), seed=1),
    "masked": masked,
}


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("change", OTHER_PARENTS)
def test_angles_refuse_other_parents(toys, tmp_path, change, in_memory):
    skies, parents = toys(fields="TE"), tmp_path / "parents"
    td.save(skies.compute() if in_memory else skies, parents)
    rotated = td.rotate(skies, copies=2, seed=1)
    td.save(rotated, tmp_path / "turned", parents=parents)
    replace(parents, OTHER_PARENTS[change](skies))
    with pytest.raises(td.InputError, match=r"other coefficients|only with a mask or noise"):
        td.open_dataset(tmp_path / "turned")
    with pytest.raises(td.InputError, match=r"not those in|only with a mask or noise"):
        td.save(rotated, tmp_path / "new", parents=parents)
    replace(parents, skies)
    xr.testing.assert_allclose(td.open_dataset(tmp_path / "turned"), rotated, atol=1e-5)


def test_angles_of_changed_parents_are_not_saved_over_the_old_ones(toys, tmp_path):
    parents = tmp_path / "parents"
    td.save(td.rotate(td.save(toys(), parents), seed=1), tmp_path / "turned", parents=parents)
    replace(parents, toys() * 2)
    with pytest.raises(td.InputError, match="other coefficients for the parents of 40"):
        td.save(td.rotate(toys() * 2, seed=1), tmp_path / "turned", parents=parents)


@pytest.mark.parametrize("scale", [None, 3])
def test_parents_may_grow_be_mended_and_be_saved_anew(toys, tmp_path, scale):
    def make(labels, n):
        return toys(labels, n) * scale if scale else toys(labels, n)

    def check(rotated):
        xr.testing.assert_allclose(td.open_dataset(tmp_path / "turned"), rotated, atol=1e-4)

    parents, rotated = tmp_path / "parents", td.rotate(make("ab", 20), seed=1)
    td.save(make("ab", 20), parents)
    td.save(rotated, tmp_path / "turned", parents=parents)
    td.save(make("cab", 30), parents)
    check(rotated)
    min(parents.glob("a-*.nc")).unlink()
    td.save(make("cab", 30), parents)
    check(rotated)
    rounded = make("ba", 27).compute() * np.float32(1 + 2e-7)
    replace(parents, rounded)
    check(rotated)
    more = td.rotate(make("ab", 25), copies=2, seed=1)
    td.save(more, tmp_path / "turned", parents=parents)
    check(more)


def test_opening_angles_computes_nothing_while_the_parents_are_unchanged(toys, tmp_path, monkeypatch):
    own = td.as_skies(toys().alm.values)
    td.save(own, tmp_path / "parents")
    td.save(td.rotate(own, seed=1), tmp_path / "turned", parents=tmp_path / "parents")
    monkeypatch.setattr(da.Array, "compute", lambda *_, **__: pytest.fail("computed"))
    assert td.open_dataset(tmp_path / "turned").sizes["sample"] == 40


def test_a_lost_index_of_angles_is_written_again(toys, tmp_path):
    rotated = td.rotate(td.save(toys(), tmp_path / "parents"), seed=1)
    td.save(rotated, tmp_path / "turned", parents=tmp_path / "parents")
    next((tmp_path / "turned").glob("index-*")).unlink()
    td.save(rotated, tmp_path / "turned", parents=tmp_path / "parents")
    xr.testing.assert_allclose(td.open_dataset(tmp_path / "turned"), rotated, atol=1e-5)


@pytest.fixture
def format_1(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "format 1")


def simulate_format_1(n):
    classes = {"torus": td.manifold("E1", L=0.5), "cover": td.manifold("E18")}
    return td.simulate(classes, n=n, lmax=3, fields="TE", seed=1)


@pytest.mark.usefixtures("first_physics")
def test_format_1_resumes_without_computing_and_grows(format_1, monkeypatch):
    old = td.open_dataset(format_1 / "parents").compute()
    np.testing.assert_array_equal(simulate_format_1(2).parent, old.parent)
    # The same draws, through transfer functions that have been corrected since.
    typical = abs(old.alm).mean(["sample", "lm"])
    np.testing.assert_allclose(simulate_format_1(2).alm / typical, old.alm / typical, atol=2e-3)
    with monkeypatch.context() as patch:
        patch.setattr(da.Array, "compute", lambda *_, **__: pytest.fail("computed"))
        store.check_save(simulate_format_1(2), format_1 / "parents")
    grown = td.save(simulate_format_1(3), format_1 / "parents")
    np.testing.assert_array_equal(grown.alm[[0, 1, 3, 4]], old.alm)
    rotated = td.rotate(simulate_format_1(3), copies=2, seed=2)
    for name, parents in (("rotated", None), ("angles", format_1 / "parents")):
        td.save(rotated, format_1 / name, parents=parents)
        np.testing.assert_allclose(td.open_dataset(format_1 / name).alm, rotated.alm, atol=0.05)


@pytest.mark.parametrize("change", ["doubled", "noisy"])
def test_angles_of_format_1_refuse_parents_that_were_replaced(format_1, change):
    old = td.open_dataset(format_1 / "parents").compute()
    replace(format_1 / "parents", OTHER_PARENTS[change](old))
    with pytest.raises(td.InputError, match=r"written again|only with a mask or noise"):
        td.open_dataset(format_1 / "angles")


def test_saving_angles_of_format_1_again_ties_them(format_1):
    old, rotated = (td.open_dataset(format_1 / name).compute() for name in ("parents", "angles"))
    replace(format_1 / "parents", old)
    td.save(rotated, format_1 / "angles", parents=format_1 / "parents")
    xr.testing.assert_allclose(td.open_dataset(format_1 / "angles"), rotated)


USERS_FILES = [
    "index-train.npy",
    "index-0123abcd.npy",
    ".notes.partial",
    ".shop.receipt",
    "a-0000000-mine.nc",
]


def test_a_users_files_in_the_folder_are_kept(toys, tmp_path):
    td.save(toys(), tmp_path)
    for name in USERS_FILES:
        (tmp_path / name).write_text("mine")
    td.save(toys(n=30), tmp_path)
    assert [(tmp_path / name).read_text() for name in USERS_FILES] == ["mine"] * len(USERS_FILES)


@pytest.mark.parametrize("name", USERS_FILES)
def test_a_folder_with_only_a_users_file_is_not_taken_for_empty(toys, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(td.InputError, match="choose an empty one"):
        td.save(toys(), tmp_path)


def test_a_users_file_with_the_name_of_a_new_shard_is_not_overwritten(toys, tmp_path):
    td.save(toys(), tmp_path / "both")
    td.save(toys("a"), tmp_path / "one")
    mine = tmp_path / "one" / min((tmp_path / "both").glob("b-*.nc")).name
    mine.write_text("mine")
    with pytest.raises(td.InputError, match="in the way"):
        td.save(toys(), tmp_path / "one")
    assert mine.read_text() == "mine"


def test_a_damaged_receipt_only_costs_its_shard(toys, tmp_path):
    toys.failing = {("b", 16)}
    with pytest.raises(RuntimeError, match="interrupted"):
        td.save(toys(), tmp_path)
    toys.failing = set()
    for shard in tmp_path.glob("*.nc"):
        (tmp_path / f".{shard.name}.receipt").write_text("{")
    xr.testing.assert_identical(td.save(toys(), tmp_path).compute(), toys().compute())
