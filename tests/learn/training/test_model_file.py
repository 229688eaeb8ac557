import io
import json
import zipfile

import numpy as np
import pytest

import topodask as td


@pytest.fixture(scope="module")
def skies(toy_skies):
    return toy_skies(30, lmax=3)


@pytest.fixture
def saved(skies, tmp_path):
    td.train(skies, "forest", n_estimators=2).save(tmp_path / "forest.model")
    return tmp_path / "forest.model"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)


def as_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["forest", "xgboost"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_loaded_model_is_the_saved_one(toy_skies, tmp_path, kind, classes):
    skies = toy_skies(30, lmax=3, classes=classes)
    model, path = td.train(skies, kind, n_estimators=4), tmp_path / "new folder" / "modèle"
    model.save(path)
    loaded = td.load_model(str(path))
    assert loaded.to_dict() == model.to_dict()
    assert (
        type(loaded.estimator).__name__
        == {"forest": "RandomForestClassifier", "xgboost": "XGBClassifier"}[kind]
    )
    np.testing.assert_array_equal(loaded.predict_proba(skies), model.predict_proba(skies))
    with pytest.raises(td.InputError, match="was trained on"):
        td.evaluate(loaded, skies)


def test_a_newer_format_is_refused(saved):
    rewrite(saved, "model.json", lambda text: json.dumps(json.loads(text) | {"format_version": 3}))
    with pytest.raises(td.InputError, match=r"format 3.*upgrade topodask"):
        td.load_model(saved)


def test_a_pickled_array_is_refused(saved):
    rewrite(saved, "threshold.npy", lambda _: as_npy(np.array([{}], object)))
    with pytest.raises(td.InputError, match="allow_pickle"):
        td.load_model(saved)


def test_a_tree_that_points_outside_itself_is_refused(saved, skies):
    rewrite(saved, "children.npy", lambda content: as_npy(np.load(io.BytesIO(content)) + 10**4))
    with pytest.raises(td.InputError, match="damaged"):
        td.load_model(saved).predict(skies)


def test_damaged_and_foreign_files_are_refused(saved):
    whole = saved.read_bytes()
    inside = whole.index(b"threshold.npy") + 200
    altered = whole[:inside] + bytes([whole[inside] ^ 1]) + whole[inside + 1 :]
    for content in (whole[: len(whole) // 2], altered, b"", b"text"):
        saved.write_bytes(content)
        with pytest.raises(td.InputError, match="damaged or is not a topodask model"):
            td.load_model(saved)
    for path in (saved.parent, saved.with_name("absent")):
        with pytest.raises(td.InputError, match="cannot read the model"):
            td.load_model(path)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(*args, **kwargs):
        raise OSError(28, "No space left on device")

    model, before = td.load_model(saved), saved.read_bytes()
    monkeypatch.setattr("numpy.lib.format.write_array", full_disk)
    with pytest.raises(td.TopodaskError, match="No space left"):
        model.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]
