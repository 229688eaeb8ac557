"""Every later version must open a study's folder of format 1, and resume it with the same physics."""

import json
import shutil
from pathlib import Path

import pytest

import topodask as td
from topodask.study.plan import plan_study
from topodask.study.status import study_status


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures" / "study-format-1", tmp_path / "study")


def test_its_skies_and_its_model_give_its_numbers(folder):
    assert study_status(folder).state == "finished"
    (experiment,) = json.loads((folder / "results.json").read_bytes())["experiments"]
    model = td.load_model(folder / experiment["models"][0]["path"])
    scores = td.evaluate(model, model.held_out(td.open_dataset(folder / experiment["rotated_path"])))
    assert scores.confusion.tolist() == experiment["models"][0]["scores"]["confusion"]


@pytest.mark.usefixtures("first_physics")
def test_it_resumes_with_nothing_to_compute(folder):
    before = json.loads((folder / "results.json").read_bytes())
    assert plan_study(folder / "resolved.yaml", folder).remaining == []
    after = td.run(folder / "resolved.yaml", folder, quiet=True)
    assert after["stages"] == before["stages"]
    assert after["experiments"][0]["models"][0]["scores"] == before["experiments"][0]["models"][0]["scores"]
    assert (folder / "report.html").exists()


@pytest.mark.usefixtures("first_physics")
@pytest.mark.parametrize("pattern", ["models/*/*", "summaries/*"])
def test_damage_shows_although_its_records_have_no_checksums(folder, pattern):
    path = min(folder.glob(pattern))
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    (step,) = plan_study(folder / "resolved.yaml", folder).remaining
    assert step.stage.output == path
