import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr

import topodask as td
from topodask.locks import Lock
from topodask.skies import schema
from topodask.skies.store import store


def snapshot(folder, pattern="*"):
    return {file.name: (file.stat().st_mtime_ns, file.read_bytes()) for file in folder.glob(pattern)}


def assert_holds(folder, skies):
    xr.testing.assert_identical(td.open_dataset(folder).compute(), skies.compute())


def interrupt(toys, skies, folder, at):
    toys.failing = {at}
    with dask.config.set(scheduler="sync"), pytest.raises(RuntimeError, match="interrupted"):
        td.save(skies, folder)
    toys.failing = set()


DATASETS = {
    "plain": lambda toys: toys(),
    "polarized": lambda toys: toys(fields="TE"),
    "temperature of polarized": lambda toys: toys(fields="TE").sel(field="T"),
    "rotated": lambda toys: td.rotate(toys(), copies=3, seed=1),
    "shuffled": lambda toys: toys().isel(sample=np.random.default_rng(0).permutation(40)[:33]),
    "repeated": lambda toys: toys().isel(sample=[5, 5, 30, 5]),
    "two seeds": lambda toys: xr.concat([toys(seed=1), toys(seed=2)], "sample"),
    "rechunked": lambda toys: toys().chunk(sample=7, lm=4),
    "truncated": lambda toys: schema.truncate(toys(), 3),
    "own": lambda toys: td.as_skies(toys().alm.values, ["x", "y"] * 20),
    "odd names": lambda toys: toys(["../é $x", "A", "a", "環"], n=2),
    "annotated": lambda toys: (
        toys()
        .assign(weight=("sample", np.linspace(0, 1, 40)), scale=2.5)
        .assign_coords(sample=np.arange(40) * 2, note=("sample", ["x", "yy"] * 20))
        .assign_attrs(author="me")
    ),
}


@pytest.mark.parametrize("kind", DATASETS)
def test_any_dataset_comes_back_as_it_was(toys, tmp_path, kind):
    skies, folder = DATASETS[kind](toys), tmp_path / "my skies é"
    xr.testing.assert_identical(td.save(skies, folder).compute(), skies.compute())
    assert_holds(folder, skies)
    assert [file.name for file in tmp_path.iterdir()] == [folder.name]
    before = snapshot(folder, "[!.]*")
    td.save(skies, folder)
    td.save(td.open_dataset(folder), folder)
    assert snapshot(folder, "[!.]*") == before


def test_a_shard_is_plain_netcdf(toys, tmp_path):
    skies = td.rotate(toys(), seed=1)
    td.save(skies, tmp_path)
    shard = sorted(tmp_path.glob("b-*.nc"))[1]
    with netCDF4.Dataset(shard) as file:
        assert (file["alm"].dtype, file["alm"].dimensions) == (np.float32, ("sample", "lm", "complex"))
        assert json.loads(file.provenance)["seed"] == 1
    with xr.open_dataset(shard, auto_complex=True) as alone:
        for name in ("alm", "parent", "theta", "label", "ell"):
            np.testing.assert_array_equal(alone[name], skies.isel(sample=slice(28, 36))[name])


@pytest.mark.parametrize("copies", [None, 2])
def test_growth_only_adds_shards(toys, tmp_path, copies):
    def make(labels, n):
        return td.rotate(toys(labels, n), copies=copies, seed=1) if copies else toys(labels, n)

    td.save(make("ab", 20), tmp_path)
    before, toys.drawn = snapshot(tmp_path, "*.nc"), []
    td.save(make("cab", 30), tmp_path)
    assert before.items() < snapshot(tmp_path, "*.nc").items()
    assert sorted(toys.drawn) == [
        ("a", 16),
        ("a", 24),
        ("b", 16),
        ("b", 24),
        *[("c", n) for n in (0, 8, 16, 24)],
    ]
    xr.testing.assert_allclose(td.open_dataset(tmp_path), make("cab", 30), atol=1e-5)
    assert len(list(tmp_path.glob("index-*"))) == 1


def test_more_copies_and_fewer_skies(toys, tmp_path):
    td.save(td.rotate(toys(), copies=2, seed=1), tmp_path)
    more, fewer = td.rotate(toys(), copies=3, seed=1), td.rotate(toys("b", n=5), seed=1)
    td.save(more, tmp_path)
    before = snapshot(tmp_path, "[!.]*")
    xr.testing.assert_allclose(td.save(fewer, tmp_path), fewer, atol=1e-5)
    assert snapshot(tmp_path, "[!.]*") == before
    xr.testing.assert_allclose(td.open_dataset(tmp_path), more, atol=1e-5)


def test_an_interrupted_save_is_refused_and_resumes(toys, tmp_path):
    skies = toys(n=40)
    assert store.progress(tmp_path) == (0, 0)
    interrupt(toys, skies, tmp_path, ("a", 16))
    done, total = store.progress(tmp_path)
    assert 0 < done < total == 10
    with pytest.raises(td.TopodaskError, match=r"unfinished: .*a-0000016-\w+\.nc"):
        td.open_dataset(tmp_path)
    with pytest.raises(td.InputError, match="seed"):
        td.save(toys(n=40, seed=2), tmp_path)
    (tmp_path / f".{32 * 'a'}.partial").write_bytes(b"left by kill -9")
    before, toys.drawn = snapshot(tmp_path, "*.nc"), []
    td.save(skies, tmp_path)
    assert len(toys.drawn) == total - done
    assert before.items() < snapshot(tmp_path, "*.nc").items()
    assert {file.name for file in tmp_path.glob(".*")} <= {".lock"}
    assert_holds(tmp_path, skies)


def test_growth_that_failed_can_be_given_up(toys, tmp_path):
    td.save(toys("a"), tmp_path)
    interrupt(toys, toys("ab", n=8), tmp_path, ("b", 0))
    td.save(toys("a"), tmp_path)
    assert_holds(tmp_path, toys("a"))


def flip_a_bit(shard):
    content = bytearray(shard.read_bytes())
    content[-20] ^= 1
    shard.write_bytes(content)


DAMAGE = {
    "missing": lambda shard: shard.unlink(),
    "truncated": lambda shard: shard.write_bytes(shard.read_bytes()[:-100]),
    "altered": flip_a_bit,
    "swapped": lambda shard: shutil.copy(min(shard.parent.glob("a-*.nc")), shard),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_mended(toys, tmp_path, damage):
    opened = td.save(toys(), tmp_path)
    shard = sorted(tmp_path.glob("b-*.nc"))[1]
    DAMAGE[damage](shard)
    for use in (lambda: td.open_dataset(tmp_path), opened.compute):
        with pytest.raises(td.TopodaskError, match=shard.name):
            use()
    toys.drawn = []
    td.save(toys(), tmp_path)
    assert toys.drawn == [("b", 8)]
    assert_holds(tmp_path, toys())


def test_a_damaged_index_or_manifest(toys, tmp_path):
    td.save(toys(), tmp_path)
    flip_a_bit(next(tmp_path.glob("index-*")))
    with pytest.raises(td.TopodaskError, match=r"index-\w+\.npy \(altered"):
        td.open_dataset(tmp_path)
    td.save(toys(), tmp_path)
    assert_holds(tmp_path, toys())
    text = (tmp_path / "manifest.json").read_text()
    for changed, message in [
        (text[:100], "damaged"),
        (text.replace('"seed": 1', '"seed": 2'), "damaged"),
        (text.replace('"format_version": 1', '"format_version": 2', 1), "version 2.*upgrade"),
        ("[]", "no dataset"),
    ]:
        (tmp_path / "manifest.json").write_text(changed)
        for use in (td.open_dataset, lambda folder: td.save(toys(), folder)):
            with pytest.raises(td.TopodaskError, match=message):
                use(tmp_path)


CONFLICTS = {
    "seed = 1, not 2": lambda toys: toys(seed=2),
    "lmax is 4, not 5": lambda toys: toys(lmax=5),
    "fields": lambda toys: toys(fields="TE"),
    "psi": lambda toys: td.rotate(toys(), seed=1),
    "other coefficients": lambda toys: toys().assign(alm=toys().alm * 2),
    "manifold": lambda toys: toys().assign_coords(manifold=("sample", np.ones(40, np.int32))),
}


@pytest.mark.parametrize("reason", CONFLICTS)
def test_a_conflict_leaves_the_folder_as_it_was(toys, tmp_path, reason):
    td.save(toys(), tmp_path)
    before = snapshot(tmp_path)
    for attempt in (store.check_save, td.save):
        with pytest.raises(td.InputError, match=reason):
            attempt(CONFLICTS[reason](toys), tmp_path)
    assert snapshot(tmp_path) == before


def test_other_own_or_edited_skies_conflict(toys, tmp_path):
    alm = toys().alm.values
    td.save(td.as_skies(alm[:10]), tmp_path / "own")
    td.save(td.as_skies(alm[:20]), tmp_path / "own")
    td.save(toys().assign(alm=toys().alm * 2), tmp_path / "edited")
    for skies, folder in ((td.as_skies(alm[15:]), "own"), (toys(), "edited")):
        with pytest.raises(td.InputError, match="other coefficients"):
            td.save(skies, tmp_path / folder)


def test_a_resume_keeps_the_versions_that_made_each_sky(toys, tmp_path, monkeypatch):
    td.save(toys("a", n=8), tmp_path)
    monkeypatch.setattr(schema, "_versions", lambda: {"numpy": "99"})
    records = schema.provenance(td.save(toys("a", n=16), tmp_path))["a"]
    assert [record["versions"]["numpy"] for record in records] == [np.__version__, "99"]


def test_only_parents_and_angles(toys, tmp_path):
    rotated = td.rotate(toys("b"), copies=3, seed=4)
    td.save(toys(), tmp_path / "here" / "parents")
    td.save(rotated, tmp_path / "here" / "turned", parents=tmp_path / "here" / "parents")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert not list((moved / "turned").glob("*.nc"))
    xr.testing.assert_allclose(td.open_dataset(moved / "turned"), rotated, atol=1e-5)
    for skies, message in [
        (td.rotate(toys("c"), seed=4), "lacks the parents of 20"),
        (rotated.assign(alm=-rotated.alm), "not those"),
        (toys(), "rotated"),
    ]:
        with pytest.raises(td.InputError, match=message):
            td.save(skies, moved / "other", parents=moved / "parents")


def test_unfit_places_and_contents_are_refused(toys, tmp_path, monkeypatch):
    (tmp_path / "thesis.tex").write_text("mine")
    for skies, path, message in [
        (toys(), tmp_path, "thesis.tex"),
        (toys(), tmp_path / "thesis.tex", "is a file"),
        (toys(), None, "path"),
        (toys().assign(power=abs(toys().alm)), tmp_path / "new", "power"),
        (toys().assign_attrs(thing=object()), tmp_path / "new", "attrs"),
    ]:
        with pytest.raises(td.InputError, match=message):
            td.save(skies, path)
    with pytest.raises(td.InputError, match="no such folder"):
        td.open_dataset(tmp_path / "new")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(td.InputError, match="MB of disk"):
        td.save(toys(), tmp_path / "new")
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]
    assert not toys.drawn


def test_a_second_writer_is_refused(toys, tmp_path):
    with Lock(tmp_path / ".lock").held(), pytest.raises(td.TopodaskError, match="another process"):
        td.save(toys(), tmp_path)
    td.save(toys(), tmp_path)


def test_a_disk_that_takes_no_more_gives_one_line(tmp_path):
    script = """
import resource, sys, numpy as np, topodask as td
skies = td.as_skies(np.arange(1, 1001)[:, None] * np.ones(45, complex))
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
try:
    td.save(skies, sys.argv[1])
except td.TopodaskError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
assert td.save(skies, sys.argv[1]).compute().identical(skies)
"""
    run = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=False
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.startswith(f"cannot write to {tmp_path}: File too large")
    assert run.stdout.count("\n") == 1


def test_format_1_still_opens():
    folder = Path(__file__).parents[2] / "fixtures" / "dataset-1"
    parents, rotated, angles = (td.open_dataset(folder / name) for name in ("parents", "rotated", "angles"))
    assert parents.label.values.tolist() == ["torus", "torus", "cover", "cover"]
    assert parents.parent[0] == 2223889214731004676
    assert schema.provenance(parents)["torus"][0]["manifolds"][0]["Lx"] == 0.5
    assert schema.cosmology_of(parents).H0 == 67.32117
    np.testing.assert_allclose(
        parents.alm.values[[0, 3], [0, 1], [5, 9]],
        [-11.6356 - 1.4351861j, 0.010707075 + 0.055857908j],
        rtol=1e-6,
    )
    np.testing.assert_allclose(rotated.alm[5, 0, 6], 8.562187 + 8.490323j, rtol=1e-6)
    # A seed must go on giving the same angles, or a study's rotated skies would change under it.
    xr.testing.assert_allclose(angles, rotated, atol=1e-4)
    again = td.rotate(parents, copies=2, seed=2)
    xr.testing.assert_allclose(again.drop_vars("provenance"), rotated.drop_vars("provenance"), atol=1e-4)
    assert td.provenance(again)["torus"][0]["physics"] == [1, 2]
