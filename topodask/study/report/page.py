"""The report's page."""

import base64
import os
import warnings
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

from ...files import atomic_path
from ..progress import duration
from .canvas import STYLE, Picture
from .model_figures import experiment_pictures, leak_warnings
from .sky_figures import dataset_pictures
from .sweep_figures import sweep_pictures


def write_report(results: dict[str, Any], folder: str | os.PathLike[str]) -> Path:
    """Write `folder`/report.html, which needs no other file, and its figures to `folder`/figures."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # A name in a script that the font lacks is still right in the page's tables.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        datasets = [(entry, list(dataset_pictures(entry))) for entry in results["datasets"]]
        experiments = [(entry, list(experiment_pictures(entry))) for entry in results["experiments"]]
        sweeps = list(sweep_pictures(results["experiments"]))

    _write_figures(
        Path(folder) / "figures", sweeps + [one for _, many in datasets + experiments for one in many]
    )
    page = Path(folder) / "report.html"
    text = _template().render(results=results, datasets=datasets, experiments=experiments, sweeps=sweeps)
    with atomic_path(page) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return page


def _write_figures(folder: Path, pictures: list[Picture]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / f"{picture.name}.png": picture.png for picture in pictures}
    for path, png in files.items():
        with atomic_path(path) as temporary:
            temporary.write_bytes(png)
    for stale in set(folder.glob("*.png")) - set(files):
        stale.unlink()


def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["percent"] = lambda share: f"{share:.1%}"
    environment.filters["points"] = lambda share: f"{100 * share:+.1f}".replace("-", "−")
    environment.filters["leaks"] = leak_warnings
    environment.filters["duration"] = duration
    environment.filters["thousands"] = lambda count: f"{count:,}"
    return environment.from_string((resources.files(__package__) / "page.html").read_text(encoding="utf-8"))
