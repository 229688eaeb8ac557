"""After a change to the physics, old data opens, and nothing old is reused or grown."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import topodask as td
from topodask import versions
from topodask.cache import cached_arrays
from topodask.skies import schema
from topodask.skies.instrument import response
from topodask.study import workflow
from topodask.study.folder import StudyFolder
from topodask.study.load import load_study
from topodask.study.status import study_status

FIXTURES = Path(__file__).parent / "fixtures"
NOISY = td.Instrument(noise_uk_arcmin=100)
REFUSAL = f"version {versions.PHYSICS_VERSION} of topodask's physics"


@pytest.fixture
def change_physics(monkeypatch):
    return lambda: monkeypatch.setattr(versions, "PHYSICS_VERSION", versions.PHYSICS_VERSION + 1)


def simulate(label="a", n=4):
    return td.simulate({label: td.manifold("E18")}, n=n, lmax=3, seed=1)


def test_the_cache_is_not_reused(tmp_path, monkeypatch, change_physics):
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    cached_arrays("test", 1, lambda: {"x": np.array("old")})
    change_physics()
    assert cached_arrays("test", 1, lambda: {"x": np.array("new")})["x"] == "new"


def test_a_masks_response_is_not_reused(tmp_path, monkeypatch, change_physics):
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    seen = td.Instrument(mask=(np.arange(768) > 100).astype(float)).response(2)
    for value in (1, 2):
        arrays = {"coupling": np.array(value), "noise_factor": np.array(value)}
        monkeypatch.setattr(response, "_masked_response", lambda *_, arrays=arrays: arrays)
        assert seen.matrices(td.Cosmology(), "T")[0] == value
        change_physics()


def test_old_skies_open_and_are_not_grown(tmp_path, change_physics):
    old = td.save(simulate(), tmp_path).compute()
    change_physics()
    assert td.open_dataset(tmp_path).compute().identical(old)
    assert td.save(td.open_dataset(tmp_path), tmp_path).compute().identical(old)
    for new in (simulate(), simulate(n=8), simulate("b"), schema.join([old, simulate("b")])):
        with pytest.raises(td.InputError, match=REFUSAL):
            td.save(new, tmp_path)
    assert td.provenance(simulate())["a"][0]["physics"] == [versions.PHYSICS_VERSION]


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    "operation", [lambda skies: td.observe(skies, NOISY, seed=1), lambda skies: td.rotate(skies, seed=1)]
)
def test_old_parents_under_new_physics_are_other_skies(tmp_path, change_physics, operation, own):
    parents = td.save(td.as_skies(simulate().alm.values) if own else simulate(), tmp_path / "parents")
    td.save(operation(parents.isel(sample=[0, 1])), tmp_path / "made")
    change_physics()
    with pytest.raises(td.InputError, match=REFUSAL):
        td.save(operation(parents), tmp_path / "made")


def test_no_model_learns_the_difference_between_two_versions(change_physics):
    old = simulate("a", 20)
    change_physics()
    with pytest.raises(td.InputError, match="simulate the earlier ones again"):
        td.train(schema.join([old, simulate("b", 20)]), "forest")


def test_a_users_own_coefficients_have_no_physics(tmp_path, change_physics):
    alm = simulate().alm.values
    td.save(td.as_skies(alm[:2]), tmp_path)
    change_physics()
    assert td.save(td.as_skies(alm), tmp_path).sizes["sample"] == 4


def test_angles_refuse_parents_that_were_simulated_anew(tmp_path, change_physics):
    td.save(
        td.rotate(td.save(simulate(), tmp_path / "parents"), seed=1),
        tmp_path / "angles",
        parents=tmp_path / "parents",
    )
    change_physics()
    shutil.rmtree(tmp_path / "parents")
    td.save(simulate(), tmp_path / "parents")
    with pytest.raises(td.InputError, match="another version of topodask's physics"):
        td.open_dataset(tmp_path / "angles")


def test_old_angles_open():
    angles, rotated = (td.open_dataset(FIXTURES / "dataset-1" / name) for name in ("angles", "rotated"))
    np.testing.assert_allclose(angles.alm, rotated.alm, atol=1e-4)
    assert td.provenance(angles) == td.provenance(rotated)


def test_an_old_study_opens_and_no_stage_of_it_is_reused(tmp_path):
    out = shutil.copytree(FIXTURES / "study-format-1", tmp_path / "study")
    study, folder = load_study(out / "resolved.yaml"), StudyFolder(out)
    assert not any(folder.record(stage.key) for stage in workflow.stages_of(study, folder))
    assert study_status(out).state == "finished"
    with pytest.raises(td.InputError, match="version 1 of topodask's physics"):
        td.run(out / "resolved.yaml", out, quiet=True)


def test_a_checkpoint_is_not_resumed(change_physics):
    from topodask.learn.classifier import Design
    from topodask.learn.training.job import Job

    rows = np.zeros(4, int)
    design = Design(2, 3, "T", 0, {})
    job = Job("cnn1d", design, simulate(), ["a", "b"], rows, rows, rows, rows, None)
    before = job.checkpoint_folder()()
    change_physics()
    assert job.checkpoint_folder()() != before


@pytest.mark.parametrize(
    ("revision", "retrained"),
    [
        ("_INVARIANT_REVISION", {"a: invariant", "a: scanning"}),
        ("_MANIFOLD_SPLIT_REVISION", {"b: forest"}),
    ],
)
def test_a_revision_retrains_only_the_models_that_it_concerns(tmp_path, monkeypatch, revision, retrained):
    tori = {"manifold": "E1", "L": {"uniform": [0.3, 0.5]}, "draws": 5}
    models = {"forest": {}, "invariant": {}, "scanning": {"kind": "xgboost", "features": "invariant"}}
    study = load_study(
        {
            "seed": 1,
            "datasets": {"d": {"lmax": 4, "n": 20, "classes": {"tori": tori, "cover": "E18"}}},
            "experiments": {"a": {"models": models}, "b": {"models": ["forest"], "split": "manifold"}},
        }
    )
    before = {stage.key for stage in workflow.stages_of(study, StudyFolder(tmp_path))}
    monkeypatch.setattr(workflow, revision, 99)
    new = {
        stage.name for stage in workflow.stages_of(study, StudyFolder(tmp_path)) if stage.key not in before
    }
    assert new == {f"train {name}" for name in retrained}
