"""`run`: a study from its file to its report."""

import os
from typing import Any

from ..files import atomic_path, write_json
from ..resources import current_client
from .load import StudySource, dump_study, load_study
from .plan import Plan, plan_study, require_compatible
from .progress import Display
from .results import collect, without_arrays
from .stages import run_stages
from .warm_up import WarmUp


def run(
    study: StudySource, out: str | os.PathLike[str], *, quiet: bool = False, pdf: bool = False
) -> dict[str, Any]:
    """Run a study, or resume it, and write its report.

    Finished stages are reused, and a new class or a larger `n` adds only what is new. A study that does not
    fit, or that conflicts with what `out` holds, is refused before anything is written.

    Parameters
    ----------
    study
        A YAML file, a preset's name, or a mapping with a study file's keys.
    out
        The study's folder.
    quiet
        Whether to print nothing.
    pdf
        Whether to write each figure as a PDF file too.

    Returns
    -------
    dict
        The report's numbers, as in results.json.

    Examples
    --------
    >>> study = {"seed": 1, "datasets": {"skies": {"lmax": 4, "n": 5, "classes": {"cover": "E18"}}}}
    >>> td.run(study, out="tiny", quiet=True)["datasets"][0]["path"]
    'datasets/skies'
    """
    study = load_study(study)
    warm_up = WarmUp(study)
    plan = plan_study(study, out)
    plan.require_fit()
    folder, client = plan.folder, current_client()
    with folder.locked(), Display(quiet=quiet) as display:
        require_compatible(plan.study, folder)  # another run may have come and gone since the plan
        folder.tidy()
        if client is not None and client.dashboard_link:
            display.say(f"Dashboard: {client.dashboard_link}")
        display.say(plan.summary())
        _write_manifest(plan, {})
        with atomic_path(folder.study_path) as temporary:
            temporary.write_text(dump_study(plan.study), encoding="utf-8")
        if plan.remaining:
            warm_up.finish()
        run_stages(
            [step.stage for step in plan.steps],
            folder,
            display,
            client=client,
            side_by_side=plan.study.side_by_side,
            on_change=lambda states: _write_manifest(plan, states),
        )
        numbers = _publish(plan, display, pdf)
        _write_manifest(plan, {}, finished=True)
        display.say(f"Report: {folder.report_path}")
    return numbers


def _publish(plan: Plan, display: Display, pdf: bool) -> dict[str, Any]:
    from ..report.page import write_report

    results = collect(plan.study, plan.folder, [step.stage for step in plan.steps])
    numbers = without_arrays(results)
    write_json(plan.folder.results_path, numbers)
    display.start("report", lambda: None)
    write_report(results, plan.folder.path, pdf=pdf)
    display.finish("report", "done", "")
    return numbers


def _write_manifest(plan: Plan, states: dict[str, str], *, finished: bool = False) -> None:
    plan.folder.write_manifest(
        name=plan.study.name,
        finished=finished,
        datasets=list(plan.study.datasets),
        stages=[
            step.stage.describe(plan.folder) | {"state": states.get(step.stage.key)} for step in plan.steps
        ],
    )
