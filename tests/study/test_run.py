import copy
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client

import topodask as td
from topodask.cost import Cost
from topodask.files import slug
from topodask.resources import Capacity
from topodask.study import stages, workflow
from topodask.study.folder import StudyFolder
from topodask.study.load import load_study
from topodask.study.plan import plan_study
from topodask.study.progress import Display
from topodask.study.status import study_status

TORUS = "tore é/../$x"
STUDY = {
    "name": "tiny",
    "seed": 5,
    "datasets": {
        "skies": {"lmax": 6, "n": 60, "classes": {TORUS: {"manifold": "E1", "L": 0.3}, "cover": "E18"}}
    },
    "experiments": {
        "aligned": {"models": {"forest": {"n_estimators": 10}}},
        "rotated": {"rotation": "random", "copies": 2, "lmax": 4, "models": {"forest": {"n_estimators": 10}}},
    },
}


@pytest.fixture(scope="module", autouse=True)
def without_figures():
    """Drawing takes longer than all the rest, and has its own tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("topodask.report.page.write_report", lambda results, folder, pdf: None)
        yield


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, without_figures):
    out = tmp_path_factory.mktemp("study") / "it's a $study"
    return out, td.run(STUDY, out, quiet=True)


@pytest.fixture
def out(first_run, tmp_path):
    """A finished study's folder, moved to where a test may change it."""
    return shutil.copytree(first_run[0], tmp_path / "moved")


@pytest.fixture
def study():
    return copy.deepcopy(STUDY)


def snapshot(folder, pattern="**/*"):
    files = [path for path in folder.glob(pattern) if path.is_file()]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def scores(results):
    return {(e["name"], m["name"]): m["scores"] for e in results["experiments"] for m in e["models"]}


def outcomes(capsys, outcome):
    lines = capsys.readouterr().out.splitlines()
    return [line[9:].split(" (")[0] for line in lines if line.startswith(outcome) and "report" not in line]


def test_a_study_equals_the_same_calls_made_by_hand(first_run):
    out, results = first_run
    skies = td.simulate({TORUS: td.manifold("E1", L=0.3), "cover": td.manifold("E18")}, n=60, lmax=6, seed=5)
    rotated = td.rotate(skies, copies=2, seed=5)
    model = td.train(rotated, "forest", seed=5, lmax=4, n_estimators=10)

    np.testing.assert_array_equal(td.open_dataset(out / "datasets/skies").alm, skies.alm)
    experiment = results["experiments"][1]
    assert experiment["models"][0]["scores"]["confusion"] == model.scores.confusion.tolist()
    assert td.load_model(out / experiment["models"][0]["path"]).scores.log_loss == model.scores.log_loss
    np.testing.assert_allclose(td.open_dataset(out / experiment["rotated_path"]).alm, rotated.alm, atol=1e-4)
    assert json.loads((out / "results.json").read_bytes()) == results


def test_the_summary_holds_the_moments_of_the_skies(first_run):
    import healpy as hp

    out, results = first_run
    alm = td.open_dataset(out / "datasets/skies").alm.values[:60].astype(complex)
    stage = workflow.summary_stage(plan_study(STUDY).study, StudyFolder(out), "skies", TORUS)
    spectra = np.array([hp.alm2cl(row) for row in alm])
    with np.load(stage.output) as summary:
        np.testing.assert_allclose(summary["cl_mean"], spectra.mean(0), rtol=1e-5)
        np.testing.assert_allclose(summary["cl_std"], spectra.std(0), rtol=1e-4)
        np.testing.assert_allclose(summary["alm_std"], alm.real.std(0) + 1j * alm.imag.std(0), rtol=1e-4)
    torus, cover = results["datasets"][0]["classes"]
    assert torus["kl"] == pytest.approx(td.kl_divergence(td.manifold("E1", L=0.3), lmax=6))
    assert cover["kl"] == pytest.approx([0, 0], abs=1e-9)


def test_rotated_coefficients_are_written_only_on_request(out, study):
    assert not list((out / "rotations").rglob("*tore*"))
    study["experiments"]["rotated"]["save"] = True
    path = out / td.run(study, out, quiet=True)["experiments"][1]["rotated_path"]
    expected = td.rotate(td.open_dataset(out / "datasets/skies"), copies=2, seed=5).alm.values
    shutil.rmtree(out / "datasets")
    np.testing.assert_allclose(td.open_dataset(path).alm, expected, atol=1e-4)


def test_running_again_computes_nothing(first_run, out, capsys):
    before = snapshot(out, "models/**/*") | snapshot(out, "datasets/*/[!i]*.nc")
    assert td.run(out / "resolved.yaml", out) == first_run[1]
    assert outcomes(capsys, "done") == []
    assert before.items() <= snapshot(out).items()
    assert plan_study(STUDY, out).remaining == []


def test_a_new_class_computes_only_what_is_new(out, study, capsys):
    before = snapshot(out, "datasets/*/[!i]*.nc")
    study["datasets"]["skies"]["classes"]["large"] = {"manifold": "E1", "L": 0.9}
    for experiment in study["experiments"].values():
        experiment["classes"] = [TORUS, "cover"]
    td.run(study, out)
    assert outcomes(capsys, "done") == ["simulate skies", "summarize skies: large"]
    assert before.items() < snapshot(out).items()


def test_a_larger_n_gives_a_fresh_runs_results_and_the_smaller_is_still_there(
    first_run, out, study, tmp_path
):
    before = snapshot(out, "datasets/*/[!i]*.nc")
    study["datasets"]["skies"]["n"] = 90
    assert scores(td.run(study, out, quiet=True)) == scores(td.run(study, tmp_path / "fresh", quiet=True))
    assert before.items() < snapshot(out).items()
    assert plan_study(STUDY, out).remaining == []
    assert td.run(STUDY, out, quiet=True) == first_run[1]


def test_new_settings_train_a_new_model_and_keep_the_old(out, study, capsys):
    before = snapshot(out, "models/**/*")
    study["experiments"]["aligned"]["models"]["forest"]["n_estimators"] = 3
    results = td.run(study, out)
    assert outcomes(capsys, "done") == ["train aligned: forest"]
    assert len(td.load_model(out / results["experiments"][0]["models"][0]["path"]).estimator.estimators_) == 3
    assert before.items() < snapshot(out).items()


def test_lost_and_damaged_files_are_made_again(first_run, out):
    next((out / "models").rglob("*.model")).unlink()
    shard = next((out / "datasets/skies").glob("cover*.nc"))
    shard.write_bytes(shard.read_bytes()[:-100])
    assert study_status(out).state == "unfinished"
    assert scores(td.run(STUDY, out, quiet=True)) == scores(first_run[1])
    assert study_status(out).state == "finished"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda study: study.update(seed=6), "seed"),
        (lambda study: study.update(cosmology={"ns": 1}), "ns|cosmology"),
        (lambda study: study["datasets"]["skies"].update(lmax=7), "lmax"),
        (lambda study: study["datasets"]["skies"]["classes"][TORUS].update(L=0.4), "L|manifold"),
        (lambda study: study.update(datasets={"other": study["datasets"]["skies"]}), "another study"),
    ],
)
def test_an_incompatible_resume_is_refused_and_touches_nothing(out, study, change, message):
    before = snapshot(out)
    change(study)
    with pytest.raises(td.InputError, match=message):
        td.run(study, out)
    assert snapshot(out) == before


def test_a_newer_format_is_refused(out):
    manifest = json.loads((out / "study.json").read_bytes())
    (out / "study.json").write_text(json.dumps(manifest | {"format_version": 2}))
    for call in (study_status, lambda out: td.run(STUDY, out)):
        with pytest.raises(td.InputError, match="study format 2"):
            call(out)


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(td.InputError, match="new or empty folder"):
        td.run(STUDY, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_a_second_run_is_refused_and_a_dead_runs_lock_does_not_block(out):
    hold = (
        "import sys; from topodask.study.folder import StudyFolder\n"
        "with StudyFolder(sys.argv[1]).locked(): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, out], **pipes) as first:
        first.stdout.readline()
        assert study_status(out).state == "running"
        with pytest.raises(td.TopodaskError, match=f"in use by another run .process {first.pid} "):
            td.run(STUDY, out)
        first.kill()
    td.run(STUDY, out, quiet=True)
    assert study_status(out).state == "finished"


def test_stages_wait_rather_than_overfill_the_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "own_capacity", lambda: Capacity(1, 1, memory=20))
    seen = []
    work = [
        stages.Stage(name, name, dict, Cost, 1, driver_bytes=lambda size=size: size)
        for name, size in {"a": 6, "b": 6, "small": 4, "huge": 99, "none": 0}.items()
    ]
    stages.run_stages(
        work,
        StudyFolder(tmp_path),
        Display(quiet=True),
        client=SimpleNamespace(status="running"),
        side_by_side=8,
        on_change=lambda states: seen.append(set(states)),
    )
    assert {"a", "small", "none"} in seen
    assert {"huge"} in seen
    assert not any({"a", "b"} <= running or ("huge" in running and len(running) > 1) for running in seen)


def test_a_study_that_cannot_fit_is_refused_before_any_work(study, tmp_path, monkeypatch):
    with pytest.raises(td.InputError, match=r"needs .* of memory, and a worker has"):
        plan_study(study, capacity=Capacity(workers=1, threads=1, memory=1e3)).require_fit()
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
    with pytest.raises(td.InputError, match="of disk"):
        td.run(study, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_the_plan_counts_only_the_skies_that_are_new(out, study, tmp_path):
    study["datasets"]["skies"]["n"] = 120
    fresh, resumed = (plan_study(study, folder).steps[0].cost.disk for folder in (tmp_path / "new", out))
    assert fresh == pytest.approx(240 * 28 * 8, rel=0.3)
    assert resumed < 0.6 * fresh


def test_a_failed_stage_spares_the_others_and_shows_in_the_status(out, study, monkeypatch):
    monkeypatch.setattr("topodask.study.plan.rehearse", lambda *_: None)  # which would refuse it at once
    study["experiments"] = {
        "bad": {"n": 1, "models": ["forest"]},
        "good": {"n": 30, "models": {"forest": {"n_estimators": 2}}},
    }
    with pytest.raises(td.InputError, match="too few parents"):
        td.run(study, out, quiet=True)
    states = {stage.name: (stage.state, stage.detail) for stage in study_status(out).stages}
    assert states["train good: forest"][0] == "done"
    assert states["train bad: forest"][0] == "failed"
    assert "too few parents" in states["train bad: forest"][1]


def test_leaks_are_marked_and_measured_against_their_baseline(out, study, capsys):
    study["experiments"]["by row"] = study["experiments"]["rotated"] | {"split": "row", "baseline": "rotated"}
    _, clean, leaky = td.run(study, out)["experiments"]
    assert (clean["leaks"], leaky["leaks"]) == ([], ["a split by row"])
    gain = leaky["models"][0]["gain"]
    accuracies = [entry["models"][0]["scores"]["accuracy"] for entry in (leaky, clean)]
    assert gain["interval"][0] < gain["accuracy"] == accuracies[0] - accuracies[1] < gain["interval"][1]
    marked = [line for line in capsys.readouterr().out.splitlines() if "LEAKY" in line]
    assert len(marked) == 1
    assert "by row: forest" in marked[0]


def test_the_bayes_limit_is_the_accuracy_of_the_exact_likelihood(out, study):
    from scipy.stats import multivariate_normal

    from topodask.sphere.harmonics import to_real
    from topodask.theory.covariance import real_covariance

    for experiment in study["experiments"].values():
        experiment["bayes_limit"] = {"lmax": 3}
    aligned, rotated = (
        entry["bayes_limit"]["scores"] for entry in td.run(study, out, quiet=True)["experiments"]
    )

    skies = td.open_dataset(out / "datasets/skies")
    real = to_real(skies.alm.values[:, skies.ell <= 3])
    torus, cover = (
        multivariate_normal(cov=real_covariance(manifold, td.Cosmology(), 3).dense()).logpdf(real)
        for manifold in (td.manifold("E1", L=0.3), td.manifold("E18"))
    )
    assert aligned["accuracy"] == np.mean((torus > cover) == (skies.label == TORUS).values)
    assert rotated["rows"] == 120
    assert rotated["log_loss"] > aligned["log_loss"]  # an unknown orientation hides something


def test_the_bayes_limit_tells_a_screw_from_its_mirror_image(study, tmp_path):
    screw = {"manifold": "E3", "L": 0.5}
    classes = {"right": screw, "left": screw | {"mirrored": True}}
    study["datasets"]["skies"] = {"lmax": 10, "n": 20, "classes": classes}
    study["experiments"] = {"rotated": {"rotation": "random", "bayes_limit": True}}
    (experiment,) = td.run(study, tmp_path / "out", quiet=True)["experiments"]
    assert experiment["bayes_limit"]["scores"]["interval"][0] > 0.7


def test_a_model_is_trained_again_when_its_weights_file_changes(study, tmp_path):
    weights, keys = tmp_path / "base.weights.h5", []
    study["experiments"] = {"aligned": {"models": {"resnet": {"weights": str(weights)}}}}
    for content in (b"first", b"second", b"first"):
        weights.write_bytes(content)
        keys.append(workflow.model_stage(load_study(study), StudyFolder(tmp_path), "aligned", "resnet").key)
    assert keys[0] == keys[2] != keys[1]


def test_an_instrument_is_applied_after_the_rotation_and_known_by_its_content(out, study, tmp_path):
    import healpy as hp

    mask = tmp_path / "mask.fits"
    hp.write_map(mask, (np.arange(3072) > 600).astype(float), dtype=float)
    study["experiments"]["rotated"] |= {
        "lmax": 6,
        "instrument": {"mask": str(mask), "noise_uk_arcmin": "1e3"},
    }
    result = td.run(study, out, quiet=True)["experiments"][1]["models"][0]

    skies = td.rotate(td.open_dataset(out / "datasets/skies"), copies=2, seed=5)
    skies = td.observe(skies, td.Instrument(mask=mask, noise_uk_arcmin=1000), seed=5)
    assert result["scores"]["log_loss"] == td.train(skies, "forest", seed=5, n_estimators=10).scores.log_loss
    hp.write_map(mask, (np.arange(3072) > 900).astype(float), dtype=float, overwrite=True)
    assert [step.stage.name for step in plan_study(study, out).remaining] == ["train rotated: forest"]


@pytest.mark.parametrize("rotation", ["random", [0.4, 1.2, 2.9]])
def test_the_bayes_limit_is_that_of_the_skies_as_seen(tmp_path, rotation):
    import healpy as hp

    hp.write_map(mask := tmp_path / "mask.fits", (np.arange(3072) > 1500).astype(float), dtype=float)
    classes = {"torus": {"manifold": "E1", "L": 0.8}, "cover": "E18"}
    experiment = {"rotation": rotation, "bayes_limit": True, "instrument": {"mask": str(mask)}}
    study = {
        "seed": 1,
        "datasets": {"a": {"lmax": 4, "n": 15, "classes": classes}},
        "experiments": {"b": experiment},
    }
    limit = td.run(study, tmp_path / "out", quiet=True)["experiments"][0]["bayes_limit"]

    how = {"seed": 1} if rotation == "random" else {"angles": tuple(rotation)}
    skies = td.observe(
        td.rotate(td.open_dataset(tmp_path / "out/datasets/a"), **how), td.Instrument(mask=mask), seed=1
    )
    orientation = "unknown" if rotation == "random" else rotation
    logs = td.evidence(
        skies, td.manifold("E1", L=0.8), orientation=orientation, tolerance=0.3
    ).log_bayes_factor
    loss = np.logaddexp(0, np.where(skies.label == "torus", -logs, logs)).mean()
    assert limit["scores"]["log_loss"] == pytest.approx(loss, abs=1e-3)


def test_models_are_scored_on_polarized_skies_of_manifolds_that_they_never_saw(tmp_path):
    classes = {"tori": {"manifold": "E1", "L": {"uniform": [0.3, 0.5]}, "draws": 2}, "cover": "E18"}
    dataset = {"lmax": 4, "n": 30, "fields": "TE", "classes": classes}
    experiment = {"dataset": "seen", "test": "unseen", "models": {"forest": {"n_estimators": 5}}}
    study = {
        "seed": 1,
        "datasets": {"seen": dataset, "unseen": dataset | {"seed": 2}},
        "experiments": {"a": experiment},
    }
    results = td.run(study, tmp_path, quiet=True)

    seen, unseen = (set(entry["classes"][0]["manifolds"]) for entry in results["datasets"])
    assert len(seen | unseen) == 4
    (model,) = results["experiments"][0]["models"]
    expected = td.evaluate(
        td.load_model(tmp_path / model["path"]), td.open_dataset(tmp_path / "datasets/unseen")
    )
    assert (model["fields"], model["test_scores"]["log_loss"]) == ("TE", expected.log_loss)


def test_a_cluster_gives_the_threaded_schedulers_results(first_run, tmp_path):
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address="127.0.0.1:0"):
        assert scores(td.run(STUDY, tmp_path / "out", quiet=True)) == scores(first_run[1])


def test_independent_stages_run_side_by_side_and_the_rest_wait(tmp_path):
    import threading
    from types import SimpleNamespace

    both, order = threading.Barrier(2, timeout=60), []

    def stage(name, work, needs=()):
        return stages.Stage(name, name, lambda: order.append((work(), name)[1]) or {}, stages.Cost, 0, needs)

    todo = [stage("last", list, ("a", "b")), stage("a", both.wait), stage("b", both.wait)]
    options = {"client": SimpleNamespace(status="running"), "side_by_side": 3, "on_change": len}
    stages.run_stages(todo, StudyFolder(tmp_path), Display(quiet=True), **options)
    assert order in (["a", "b", "last"], ["b", "a", "last"])

    options["client"].status = "closed"
    with pytest.raises(td.TopodaskError, match="cluster was lost"):
        stages.run_stages([stage("new", list)], StudyFolder(tmp_path), Display(quiet=True), **options)
    assert "new" not in order


def test_file_names_are_safe_and_distinct():
    names = ["a b", "a-b", "A-b", "../a-b", "é", "è", "x" * 300, "x" * 301, ".", "-"]
    slugs = [slug(name) for name in names]
    assert len({name.lower() for name in slugs}) == len(names)
    assert all(name.isascii() and len(name) < 60 and not set(name) & set("./ ") for name in slugs)


def flip(content):
    """Change one digit of a record, or one bit of an archive."""
    place = content.index(b".", content.index(b'"seconds"')) + 1 if content[:1] == b"{" else len(content) // 2
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize("damage", [flip, lambda content: content[:100], lambda _: b"", lambda _: b"{}"])
@pytest.mark.parametrize("pattern", ["models/*/*", "summaries/*", "stages/*"])
def test_a_damaged_model_summary_or_record_is_made_again(first_run, out, capsys, pattern, damage):
    path = min(out.glob(pattern))
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert study_status(out).state == "unfinished"
    assert scores(td.run(STUDY, out)) == scores(first_run[1])
    assert len(outcomes(capsys, "done")) == 1
    assert path.read_bytes() != damaged
    assert study_status(out).state == "finished"


def test_a_model_that_is_trained_again_is_tested_again(study, tmp_path, capsys):
    study["datasets"]["other"] = study["datasets"]["skies"] | {"seed": 6}
    study["experiments"] = {"a": study["experiments"]["aligned"] | {"dataset": "skies", "test": "other"}}
    td.run(study, tmp_path, quiet=True)
    next(tmp_path.glob("models/*/*")).write_bytes(b"")
    td.run(study, tmp_path)
    assert outcomes(capsys, "done") == ["train a: forest", "test a: forest on other"]


def test_a_run_clears_what_a_killed_one_left_and_nothing_else(out):
    places = [out, out / "stages", out / "models" / "aligned"]
    for place in places:
        (place / f".{32 * 'a'}.partial").touch()
        (place / ".mine.partial").touch()
    td.run(STUDY, out, quiet=True)
    assert set(out.rglob("*.partial")) == {place / ".mine.partial" for place in places}
