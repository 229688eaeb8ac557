"""The report's page."""

import base64
import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

from ..files import atomic_path
from ..wording import duration
from .canvas import STYLE, Picture
from .figure_files import write_figures
from .model_figures import experiment_pictures, leak_warnings
from .sky_figures import dataset_pictures
from .sweep_figures import sweep_pictures


def write_report(results: dict[str, Any], folder: str | os.PathLike[str]) -> Path:
    """Write a study's report."""
    with drawing():
        datasets = [(entry, list(dataset_pictures(entry))) for entry in results["datasets"]]
        experiments = [(entry, list(experiment_pictures(entry))) for entry in results["experiments"]]
        sweeps = list(sweep_pictures(results["experiments"]))
    pictures = sweeps + [one for _, many in datasets + experiments for one in many]
    return write_page(
        folder,
        "page.html",
        pictures,
        results=results,
        datasets=datasets,
        experiments=experiments,
        sweeps=sweeps,
    )


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """Draw in the reports' style, whatever the user's own is."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # A name in a script that the font lacks is still right in the page's tables.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def write_page(
    folder: str | os.PathLike[str], template: str, pictures: list[Picture], /, **context: Any
) -> Path:
    """Write `folder`/report.html, which needs no other file, and its figures to `folder`/figures."""
    page = Path(folder) / "report.html"
    text = _environment().get_template(template).render(**context)
    write_figures(page, pictures)
    with atomic_path(page) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return page


def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["percent"] = lambda share: f"{share:.1%}"
    environment.filters["points"] = lambda share: f"{100 * share:+.1f}".replace("-", "−")
    environment.filters["leaks"] = leak_warnings
    environment.filters["duration"] = duration
    environment.filters["thousands"] = lambda count: f"{count:,}"
    return environment
