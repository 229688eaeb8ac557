"""The report's page."""

import base64
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from ..files import atomic_path
from ..resources import current_capacity, current_client
from ..wording import duration
from .canvas import Picture, Sketch
from .figure_files import write_figures
from .model_figures import experiment_sketches, leak_warnings
from .sky_figures import dataset_sketches
from .sweep_figures import sweep_sketches


def write_report(results: dict[str, Any], folder: str | os.PathLike[str], *, pdf: bool = False) -> Path:
    """Write a study's report."""
    datasets, experiments = results["datasets"], results["experiments"]
    sections = render(
        [
            sweep_sketches(experiments),
            *map(dataset_sketches, datasets),
            *map(experiment_sketches, experiments),
        ],
        pdf=pdf,
    )
    sweeps, *others = sections
    return write_page(
        folder,
        "page.html",
        [picture for section in sections for picture in section],
        results=results,
        datasets=list(zip(datasets, others[: len(datasets)], strict=True)),
        experiments=list(zip(experiments, others[len(datasets) :], strict=True)),
        sweeps=sweeps,
    )


def render(sections: Iterable[Iterable[Sketch]], *, pdf: bool) -> list[list[Picture]]:
    """Draw each section's figures: on this machine's workers, but never after a wait in a site's queue."""
    client = current_client()
    if client is None or not current_capacity().is_here:
        return [[sketch.render(pdf) for sketch in section] for section in sections]
    return client.gather(
        [client.map(Sketch.render, list(section), pdf=pdf, pure=False) for section in sections]
    )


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
