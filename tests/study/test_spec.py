import codecs
import copy

import pytest

import topodask as td
from topodask.study.load import dump_study, load_study
from topodask.study.presets import PRESETS

STUDY = {
    "seed": 3,
    "datasets": {
        "skies": {"lmax": 8, "n": 100, "classes": {"torus": {"manifold": "E1", "L": 0.5}, "cover": "E18"}}
    },
    "experiments": {"first": {"models": {"forest": {"n_estimators": 5}}}},
}
TEXT = """\
seed: 3
datasets:
  skies:
    lmax: 8
    n: 100
    classes:
      torus: {manifold: E1, L: 0.5}
      cover: E18
experiments:
  first:
    models:
      forest: {n_estimators: 5}
"""


def changed(*changes):
    """STUDY with values set at dotted paths."""
    study = copy.deepcopy(STUDY)
    for path, value in zip(changes[::2], changes[1::2], strict=True):
        *parents, last = path.split(".")
        place = study
        for key in parents:
            place = place[key]
        place[last] = value
    return study


def from_bytes(folder, content):
    (folder / "study.yaml").write_bytes(content)
    return load_study(folder / "study.yaml")


def test_defaults_come_from_the_study_and_the_dataset():
    study = load_study(STUDY)
    experiment = study.experiments["first"]
    assert (experiment.dataset, experiment.classes, experiment.lmax) == ("skies", ["torus", "cover"], 8)
    assert experiment.train_options("forest") == {"n_estimators": 5, "seed": 3, "split": "parent"}
    assert study.datasets["skies"].seed == 3
    assert study.datasets["skies"].classes["torus"].manifolds == [td.manifold("E1", L=0.5)]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_resolved_preset_reads_back_as_itself(preset, tmp_path):
    study = load_study(preset)
    assert from_bytes(tmp_path, dump_study(study).encode()).model_dump() == study.model_dump()


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.encode("utf-16"),
        TEXT.replace("n: 100", "n: 1e2").replace("L: 0.5", "L: 5e-1").encode(),
        TEXT.replace("5}", "'5'}", 2).replace("0.'5'", "'0.5'").encode(),
        TEXT.replace("E1", "e1").replace("lmax", "Lmax").encode(),
        TEXT.replace("cover: E18", "cover: {manifold: E18, method: }").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "exponents", "quoted numbers", "case", "empty value"],
)
def test_files_as_people_save_them_give_the_clean_study(content, tmp_path):
    assert from_bytes(tmp_path, content).model_dump() == load_study(STUDY).model_dump()


def test_class_names_stay_as_typed(tmp_path):
    text = TEXT.replace("torus:", "0.10:").replace("cover: E18", "no: E18\n      tore é $x/..: E18")
    study = from_bytes(tmp_path, text.encode())
    assert study.experiments["first"].classes == ["0.10", "no", "tore é $x/.."]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("seeds", 1, "did you mean 'seed'"),
        ("seed", None, "seed is missing"),
        ("datasets.skies.lmx", 8, r"datasets\.skies: .*did you mean 'lmax'"),
        ("datasets.skies.lmax", 301, "lmax must be a whole number from 2 to 300, not 301"),
        ("datasets.skies.n", 2.5, "n must be a whole number"),
        ("datasets.skies.n", None, "n, the number of skies a class, is missing for 'torus'"),
        ("datasets.skies.fields", "EB", "allowed: T, TE"),
        ("datasets.skies.classes", ["E1"], r"datasets\.skies\.classes: must be"),
        ("datasets.skies.classes.torus.L", -1, r"classes: torus: L .* must be a finite number"),
        ("datasets.skies.classes.torus.L", float("nan"), "must be a finite number"),
        ("datasets.skies.classes.torus.alpha", 0, "degenerate"),
        ("datasets.skies.classes.torus.methd", "modes", "did you mean 'method'"),
        ("datasets.skies.classes.torus.manifold", "E19", "allowed: E1, E2"),
        ("datasets.skies.classes.torus.sweep", {"L": [1, 2]}, "'L' is both set and swept"),
        ("datasets.skies.classes.torus.sweep", {"Lz": [1, 1.0]}, "given twice"),
        ("experiments.first.classes", ["tours", "cover"], "did you mean 'torus'"),
        ("experiments.first.classes", ["torus"], "at least two"),
        ("experiments.first.n", 101, "n must be a whole number from 1 to 100"),
        ("experiments.first.lmax", 9, "lmax must be a whole number from 2 to 8"),
        ("experiments.first.rotation", True, r"none, random or \[psi, theta, phi\]"),
        ("experiments.first.copies", 2, "needs rotation: random"),
        ("experiments.first.test", "skies", "needs a seed of its own"),
        ("experiments.first.baseline", "frist", "did you mean 'first'"),
        ("experiments.first.models", ["forrest"], "did you mean 'forest'"),
        ("experiments.first.models.forest.n_estimator", 5, r"models\.forest: .*did you mean 'n_estimators'"),
        ("experiments.first.models.forest.split", "row", "split belongs to the experiment"),
        ("experiments.first.models.forest.500", None, "unknown '500'"),
        ("experiments.first.models.forest.max_dept", None, "did you mean 'max_depth'"),
        ("experiments.first.models.forest.N_estimators", 7, "given twice"),
        ("experiments.first.models.forest.n_estimators", "3,500", "without commas"),
        ("experiments.first.models.forest.sweep", 3, "must map each variable"),
        ("experiments.first.models.forest", False, "expected settings"),
        ("experiments.first.instrument", {"fwhm_arcmin": True}, "fwhm_arcmin must be a finite number"),
        ("datasets.skies.classes.torus.Lw", None, "unknown 'Lw'"),
        ("description", [list(range(1000))] * 1000, r"description: must be a valid string, not .{,200}$"),
        ("cosmology", {"H_0": 70}, "did you mean 'H0'"),
        ("cosmology", "absent.ini", "absent.ini: no such file"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_field(path, value, message):
    with pytest.raises(td.InputError, match=message) as refusal:
        load_study(changed(path, value))
    assert "\n" not in str(refusal.value)


def test_names_that_look_like_other_things_stay_names(tmp_path):
    text = """
        name: 1.10
        description: 2024-01-31
        seed: 010
        datasets:
          1e5:
            Seed:
            lmax: 4
            n: 1_000
            classes: {no: E18, 007: E18, 7: E18, "{L}": {manifold: E1, mirrored: yes, sweep: {L: [1.0]}}}
        experiments:
          on:
            {dataset: 1e5, classes: [no, 007, 1.0], save: on, bayes_limit: yes, models: {forest: {norm: no}}}
    """
    study = from_bytes(tmp_path, text.encode())
    dataset, experiment = study.datasets["1e5"], study.experiments["on"]
    assert (study.name, study.description, dataset.seed, dataset.n) == ("1.10", "2024-01-31", 10, 1000)
    assert experiment.classes == ["no", "007", "1"]
    assert dataset.classes["1"].manifolds[0].mirrored
    assert (experiment.save, experiment.bayes_limit.n, experiment.models["forest"]["norm"]) == (
        True,
        1000,
        False,
    )
    assert from_bytes(tmp_path, dump_study(study).encode()).model_dump() == study.model_dump()


THOUSAND = {"from": 1, "to": 1000, "step": 1}
PRIOR = {"manifold": "E1", "L": {"uniform": [0.5, 0.9]}, "draws": 1000}


@pytest.mark.parametrize(
    ("changes", "things"),
    [
        (("datasets.skies.classes.torus", PRIOR | {"sweep": {"n": THOUSAND}}), "manifolds"),
        (("datasets.skies.classes.torus", PRIOR, "datasets.skies.sweep", {"seed": THOUSAND}), "manifolds"),
        (
            (
                "datasets.skies.classes.torus.sweep",
                {"n": THOUSAND},
                "datasets.skies.sweep",
                {"seed": THOUSAND},
            ),
            "manifolds",
        ),
        (
            (
                *("experiments.first.sweep", {"copies": THOUSAND}),
                *("experiments.first.models.forest.sweep", {"max_depth": THOUSAND}),
            ),
            "models",
        ),
        (("experiments", {str(name): {"sweep": {"n": THOUSAND}} for name in range(1000)}), "entries"),
    ],
)
def test_nested_sweeps_and_draws_are_counted_before_any_is_built(changes, things, monkeypatch):
    if things == "manifolds":
        monkeypatch.setattr("topodask.study.dataset_spec._manifolds", lambda *_: pytest.fail("built"))
    with pytest.raises(td.InputError, match=f"more than 10,000 {things}"):
        load_study(changed(*changes))


def test_swept_weights_are_found_beside_the_study(tmp_path):
    (tmp_path / "a.h5").touch()
    text = TEXT.replace("forest: {n_estimators: 5}", "resnet: {sweep: {weights: [a.h5]}}")
    (model,) = from_bytes(tmp_path, text.encode()).experiments["first"].models.values()
    assert model["weights"] == str(tmp_path / "a.h5")


def test_a_mistyped_preset_gets_the_nearest():
    with pytest.raises(td.InputError, match="did you mean 'quick'"):
        load_study("quik")


def test_a_sweep_sets_keys_and_fills_in_names():
    sizes = {"L": {"from": 1.0, "to": 1.3, "step": 0.1}}
    study = load_study(
        changed(
            "datasets.skies.classes",
            {"L={L}": {"manifold": "E1", "sweep": sizes}, "cover": "E18"},
            "experiments",
            {"scan": {"classes": ["L={L}", "cover"], "sweep": {"L": [1.1, 1.3], "n": [10, "1e2"]}}},
        )
    )
    classes = study.datasets["skies"].classes
    assert list(classes) == ["L=1", "L=1.1", "L=1.2", "L=1.3", "cover"]
    assert classes["L=1.2"].manifolds == [td.manifold("E1", L=1.2)]
    assert {name: (entry.classes[0], entry.n) for name, entry in study.experiments.items()} == {
        "scan L=1.1 n=10": ("L=1.1", 10),
        "scan L=1.1 n=100": ("L=1.1", 100),
        "scan L=1.3 n=10": ("L=1.3", 10),
        "scan L=1.3 n=100": ("L=1.3", 100),
    }


def test_a_model_can_be_swept_too():
    study = load_study(changed("experiments.first.models.forest.sweep", {"max_depth": [2, 4]}))
    models = study.experiments["first"].models
    assert {name: (entry["kind"], entry["max_depth"]) for name, entry in models.items()} == {
        "forest max_depth=2": ("forest", 2),
        "forest max_depth=4": ("forest", 4),
    }


def test_priors_are_drawn_from_the_datasets_seed_and_differ_between_classes():
    prior = {"manifold": "E1", "L": {"uniform": [0.5, 0.9]}, "draws": 3}

    def sizes(seed):
        study = load_study(changed("seed", seed, "datasets.skies.classes", {"a": prior, "b": prior}))
        return [
            m.nearest_clone for entry in study.datasets["skies"].classes.values() for m in entry.manifolds
        ]

    assert sizes(1) == sizes(1)
    assert len({*sizes(1), *sizes(2)}) == 12
    assert all(0.5 <= size <= 0.9 for size in sizes(1))


def test_a_table_is_found_beside_the_study_and_saved_inside_it(tmp_path):
    (tmp_path / "spectre é.txt").write_text("1e-5 2.5e-9\n1 2e-9\n")
    study = from_bytes(tmp_path, f"{TEXT}cosmology: {{H0: 70, primordial: spectre é.txt}}".encode())
    assert study.cosmology == td.Cosmology(H0=70, primordial=[[1e-5, 2.5e-9], [1, 2e-9]])
    assert from_bytes(tmp_path, dump_study(study).encode()).cosmology == study.cosmology


def test_a_cosmology_comes_from_an_ini_file_with_changes(shared):
    ini = shared / "data" / "planck_2018.ini"
    expected = td.Cosmology.from_ini(ini).to_dict() | {"ns": 1.0}
    assert load_study(changed("cosmology", {"ini": str(ini), "ns": 1})).cosmology.to_dict() == expected
