import base64
import copy
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import healpy as hp
import numpy as np
import pytest

import topodask as td
from topodask.files import slug
from topodask.report.canvas import Picture
from topodask.report.figure_files import write_figures
from topodask.report.maps import mollweide
from topodask.report.model_figures import leak_warnings
from topodask.study.folder import StudyFolder
from topodask.study.limit import is_above, sample_sizes
from topodask.study.load import load_study
from topodask.study.results import difference

SCRIPT, DOLLARS = "<script>alert(1)</script>", r"_$\notmath{ é $"
STUDY = {
    "name": "a <b>study</b></pre>",
    "seed": 2,
    "datasets": {
        "skies": {
            "lmax": 5,
            "n": 100,
            "classes": {
                SCRIPT: {"manifold": "E1", "L": 0.1, "method": "cholesky"},
                DOLLARS: {"manifold": "E1", "L": 0.1, "method": "modes"},
                "cover": "E18",
            },
        }
    },
    "experiments": {
        "size": {
            "sweep": {"n": [20, 100]},
            "classes": [SCRIPT, "cover"],
            "models": {"forest": {"n_estimators": 10}},
        },
        "careless": {
            "classes": [DOLLARS, "cover"],
            "split": "row",
            "baseline": "size n=100",
            "models": {"forest": {"n_estimators": 10}},
        },
    },
    "published": {"size n=100": {"forest": {"accuracy": 0.123, "source": "<i>Table 9</i>"}}},
}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    StudyFolder(folder).write_manifest(name="earlier", datasets=["skies"])
    write_figures(folder / "report.html", [Picture("of-a-removed-experiment", "", b"png")])
    td.run(STUDY, folder, quiet=True)
    return folder


@pytest.fixture(scope="module")
def page(folder):
    return Page((folder / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def results(folder):
    return json.loads((folder / "results.json").read_bytes())


def test_the_page_holds_every_figure_and_needs_no_other_file(folder, page):
    assert all(link.startswith(("data:", "#")) for link in page.links)
    images = [link.split(",")[1] for link in page.links if link.startswith("data:image/png")]
    files = list((folder / "figures").iterdir())
    assert set(map(base64.b64decode, images)) == {path.read_bytes() for path in files}
    of_skies = ["maps", "spectra", "coefficients", "samples", "products", "covariances", "generators-1"]
    assert {path.stem for path in files} == {
        "size-against-n",
        *(f"skies-{name}" for name in of_skies),
        *(
            f"{slug(experiment)}-{name}"
            for experiment in load_study(STUDY).experiments
            for name in ("confusion", "curves", "importance")
        ),
    }


def test_names_stay_text(page):
    assert "script" not in page.tags
    assert all(name in page.text for name in [SCRIPT, DOLLARS, STUDY["name"], "<i>Table 9</i>"])


def test_the_page_shows_the_numbers_of_the_json(page, results):
    for experiment in results["experiments"]:
        scores = experiment["models"][0]["scores"]
        assert "{:.1%} – {:.1%}".format(*scores["interval"]) in page.text
    gap = results["experiments"][1]["models"][0]["scores"]["accuracy"] - 0.123
    assert f"12.3% {100 * gap:+.1f}" in " ".join(page.text.split())


def test_a_leaky_experiment_is_marked_wherever_it_is_named(page):

    shown = page.text.partition("The study, with its sweeps")[0]
    assert shown.count("careless LEAKY: a split by row") == 3  # accuracy, baselines, and its own section
    assert len(re.findall(r"(?<!/)careless", shown)) == 3


def test_a_model_wholly_above_a_limit_that_binds_it_is_flagged(results):
    limit = {"lmax": 30, "scores": {"interval": [0.94, 0.96]}}
    model = {"lmax": 30, "split": "parent", "scores": {"interval": [0.97, 0.99]}}
    assert is_above(model, limit)
    assert not is_above(model | {"scores": {"interval": [0.955, 0.99]}}, limit)
    assert not is_above(model | {"lmax": 50}, limit)
    experiment = copy.deepcopy(results["experiments"][0])
    experiment["models"][0]["above_limit"] = True
    assert leak_warnings(experiment) == ["forest beats the Bayes limit"]


def test_the_limit_keeps_the_proportions_of_the_classes():
    assert sample_sizes({"a": 10, "b": 10}, {"a": 5000, "b": 5000}, 1000) == {"a": 1000, "b": 1000}
    assert sample_sizes({"a": 3000, "b": 300}, {"a": 3000, "b": 300}, 1000) == {"a": 1000, "b": 100}


def test_a_difference_has_newcombes_interval():
    from scipy.stats import binomtest

    def scores(right, trials):
        return {
            "accuracy": right / trials,
            "interval": binomtest(right, trials).proportion_ci(method="wilson"),
        }

    # 56/70 − 48/80, the worked example of Newcombe (1998), Statistics in Medicine 17, 873.
    assert difference(scores(56, 70), scores(48, 80))["interval"] == pytest.approx([0.0524, 0.3339], abs=1e-4)


def test_the_map_is_healpys_mollweide_view(folder):
    alm = td.open_dataset(folder / "datasets/skies").alm[-1].values.astype(complex)
    ours = mollweide(alm, width=400)
    theirs = hp.projector.MollweideProj(xsize=400).projmap(
        hp.alm2map(alm, 128), lambda x, y, z: hp.vec2pix(128, x, y, z)
    )[::-1]
    both = np.isfinite(ours) & np.isfinite(theirs)
    assert both.mean() > 0.75
    assert np.std(ours[both] - theirs[both]) < 0.05 * np.std(ours[both])


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_browser_draws_every_figure_within_the_window(folder, tmp_path):
    probe = """<script>addEventListener("load", () => {
        document.querySelectorAll("details").forEach(details => details.open = true);
        const root = document.documentElement;
        document.body.textContent = JSON.stringify({
            drawn: [...document.images].filter(image => image.naturalWidth > 200 && image.width > 200).length,
            overflow: root.scrollWidth - root.clientWidth,
            broken: [...document.links].filter(link => !document.querySelector(link.hash)).length,
            title: document.querySelector("h1").innerText,
        });
    })</script>"""
    alone = tmp_path / "alone.html"
    alone.write_bytes((folder / "report.html").read_bytes() + probe.encode())
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--window-size=800,600"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run(
        [*command, "--dump-dom", alone.as_uri()], capture_output=True, check=True, timeout=300
    )
    text = Page(shown.stdout.decode().partition("<body>")[2]).text
    figures = len(list((folder / "figures").iterdir()))
    assert json.loads(text) == {"drawn": figures, "overflow": 0, "broken": 0, "title": STUDY["name"]}
