import pytest

import topodask as td
from topodask.learn.training.kinds import KINDS
from topodask.study.load import load_study
from topodask.study.presets import PRESETS

NETWORKS = {name for name, kind in KINDS.items() if kind.validates}


def shrunk(preset):
    """A preset with all its datasets, experiments and models, each as small as can be."""
    study = load_study(preset).model_dump(mode="json", exclude_none=True)
    for dataset in study["datasets"].values():
        dataset["lmax"] = 5
        for entry in dataset["classes"].values():
            entry.update(n=60, manifolds=entry["manifolds"][:2])
    for experiment in study["experiments"].values():
        experiment.update(lmax=5, n=min(experiment.get("n", 60), 60), copies=min(experiment["copies"], 2))
        if "bayes_limit" in experiment:
            experiment["bayes_limit"] = {"n": 10}
        for model in experiment["models"].values():
            model.pop("lmax", None)
            model.pop("scanned", None)
            if model["kind"] in NETWORKS:
                model.update(width=0.03, epochs=1)
            elif "n_estimators" in KINDS[model["kind"]].settings.model_fields:
                model.update(n_estimators=2)
    return study


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs_at_a_tiny_size(preset, tmp_path):
    study = shrunk(preset)
    results = td.run(study, tmp_path, quiet=True)
    trained = {
        entry["name"]: [model["name"] for model in entry["models"]] for entry in results["experiments"]
    }
    assert trained == {name: list(entry["models"]) for name, entry in study["experiments"].items()}
    assert (tmp_path / "report.html").stat().st_size > 100_000
    assert not list(tmp_path.glob("checkpoints/*"))


@pytest.mark.parametrize("preset", PRESETS)
def test_only_the_audits_leak(preset):
    from topodask.study.views import leaks

    study = load_study(preset)
    leaky = {name for name, experiment in study.experiments.items() if leaks(study, experiment)}
    assert leaky == {name for name in study.experiments if preset.startswith("audit") and "leak" in name}


@pytest.mark.parametrize(
    ("preset", "scan"), [("paper", [10, 20, 30, 50, 100]), ("paper-small", [10, 20, 30])]
)
def test_the_scan_over_lmax_reaches_the_networks(preset, scan):
    experiments = [entry for name, entry in load_study(preset).experiments.items() if name.startswith("scan")]
    assert [{model["lmax"] for model in entry.models.values()} for entry in experiments] == [
        {n} for n in scan
    ]


def test_quick_holds_the_papers_four_universes_and_both_generators():
    study = load_study("quick")
    (dataset,) = study.datasets.values()
    tori = [[td.manifold("E1", L=size)] for size in (0.05, 0.1, 0.5)]
    assert [entry.manifolds for entry in dataset.classes.values()] == [*tori, [td.manifold("E18")]]
    assert {entry.method for entry in dataset.classes.values()} == {"auto", "modes"}
    assert [experiment.rotation for experiment in study.experiments.values()] == ["none", "random"]
