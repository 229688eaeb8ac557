import base64
from html.parser import HTMLParser

import healpy as hp
import numpy as np
import pytest

from topodask.study.report.page import write_report
from topodask.study.report.sky_figures import mollweide

NAMES = ["E1 L=0.05", "<script>alert(1)</script>", r"$\notmath{ é $", "_covering space"]


def made_up_results(names=NAMES, lmax=12):
    rng = np.random.default_rng(0)
    count, (ell, m) = len(names), hp.Alm.getlm(lmax)
    cover = 6000 / np.maximum(np.arange(lmax + 1) * np.arange(1, lmax + 2), 1)
    spread = np.sqrt(cover[ell] / 2) * (ell > 1) * (1 + 1j * (m > 0)) * np.ones((count, 1))
    arrays = {
        "cl_cover": cover,
        "count": np.full(count, 1000),
        "cl_mean": cover * rng.uniform(0.5, 1.2, (count, lmax + 1)),
        "cl_std": cover * np.full((count, 1), 0.2),
        "alm_mean": 0.02 * spread,
        "alm_std": spread,
        "example": spread.real * rng.normal(size=spread.shape)
        + 1j * spread.imag * rng.normal(size=spread.shape),
        "covariance": np.eye(117) + rng.random((count, 117, 117)) ** 40,
    }
    scores = {
        "classes": names,
        "parents": 800,
        "accuracy": 0.9625,
        "interval": [0.947, 0.974],
        "confusion": (190 * np.eye(count, dtype=int) + 3).tolist(),
    }
    importance = {
        "ell": ell[ell > 1].tolist(),
        "m": m[ell > 1].tolist(),
        "field": ["T"] * (len(ell) - 3),
        "value": (0.96 * rng.dirichlet(np.ones(len(ell) - 3))).tolist(),
        "other": {"norm": 0.04},
    }
    model = {"seconds": 3.0, "scores": scores, "training_scores": scores}
    classes = [
        {"name": name, "n": 1000, "method": "cholesky", "manifolds": ["E18"], "kl": None} for name in names
    ]
    return {
        "name": "a <b>study</b>",
        "description": "Made-up numbers.",
        "versions": {"numpy": np.__version__},
        "study": "name: </pre>",
        "stages": [{"name": "simulate", "seconds": 1.0}],
        "datasets": [
            {"name": "skies", "slug": "skies", "lmax": lmax, "fields": "T", "seed": 1}
            | {"classes": classes, "arrays": arrays}
        ],
        "experiments": [
            {"name": "rotated", "slug": "rotated", "dataset": "skies", "classes": names, "lmax": lmax}
            | {"parents": 4000, "rows": 8000, "rotation": "random", "copies": 2, "leaks": ["split by row"]}
            | {"models": [model | {"name": "forest", "importance": importance}, model | {"name": "other"}]}
        ],
    }


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "figures").mkdir()
    (folder / "figures" / "of-a-removed-experiment.png").touch()
    write_report(made_up_results(), folder)
    return folder


def test_the_page_holds_every_figure_and_needs_no_other_file(folder):
    links = Page(folder / "report.html").links
    assert all(link.startswith(("data:", "#")) for link in links)
    embedded = {base64.b64decode(link.split(",")[1]) for link in links if link.startswith("data:image/png")}
    files = sorted((folder / "figures").iterdir())
    assert embedded == {path.read_bytes() for path in files}
    assert {path.stem for path in files} == {
        *("rotated-confusion", "rotated-importance"),
        *("skies-maps", "skies-spectra", "skies-coefficients", "skies-covariances"),
    }


def test_names_stay_text(folder):
    page = Page(folder / "report.html")
    assert "script" not in page.tags
    assert all(name in page.text for name in [*NAMES, "a <b>study</b>", "name: </pre>"])


def test_scores_come_with_their_interval_and_their_leaks(folder):
    text = Page(folder / "report.html").text
    assert "96.2%" in text
    assert "94.7% – 97.4%" in text
    assert text.count("LEAKY: split by row") == 2


def test_the_map_is_healpys_mollweide_view():
    alm = made_up_results(lmax=6)["datasets"][0]["arrays"]["example"][0]
    ours = mollweide(alm, width=400)
    theirs = hp.projector.MollweideProj(xsize=400).projmap(
        hp.alm2map(alm, 128), lambda x, y, z: hp.vec2pix(128, x, y, z)
    )[::-1]
    both = np.isfinite(ours) & np.isfinite(theirs)
    assert both.mean() > 0.75
    assert np.std(ours[both] - theirs[both]) < 0.05 * np.std(ours[both])
