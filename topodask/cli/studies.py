"""`init`, `plan`, `run` and `status`."""

from pathlib import Path

import click

from ..errors import InputError, one_of
from ..study.presets import PRESETS
from . import queued
from .process import give_workers_a_head_start
from .reading import pdf_option

_PRESETS_HELP = f"Presets: {', '.join(PRESETS)}."


@click.command(epilog=f"{_PRESETS_HELP} Profiles: local, slurm, slurm-gpu.")
@click.argument("name", required=False)
@click.option("--out", type=click.Path(path_type=Path), help="The file to write.  [default: NAME.yaml]")
def init(name: str | None, out: Path | None) -> None:
    """Write a copy of a preset study or of a cluster profile, to edit.

    With no NAME, write the quick study, and into clusters/ beside it the profiles that are not there yet.
    """
    from ..cluster.profile import SHIPPED

    source = (PRESETS | SHIPPED)[one_of("preset or profile", name or "quick", PRESETS | SHIPPED)]
    out = out or Path(source.name)
    if out.exists():
        raise InputError(f"{out} exists already; choose another name with --out")
    copies = {out: source} | {
        out.parent / "clusters" / path.name: path for path in SHIPPED.values() if not name
    }
    for target, original in copies.items():
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(original.read_bytes())
            click.echo(f"Wrote {target}")


@click.command(epilog=_PRESETS_HELP, context_settings={"ignore_unknown_options": True})
@click.argument("study")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="")
@click.option("--out", type=click.Path(path_type=Path), help="The study's folder, to leave out what is done.")
@click.option("--cluster", help="The cluster profile to size it for.  [default: local]")
def plan(study: str, arguments: tuple[str, ...], out: Path | None, cluster: str | None) -> None:
    """Check a STUDY (a YAML file or a preset) and show its sizes, memory, disk and rough time.

    It refuses what `run` would. With --out or --cluster, a study that would not fit there is an error too.
    `topodask plan search MAP ...` and `topodask plan circles MAP ...` size a search.
    """
    from rich.table import Table

    from ..cluster.profile import load_profile
    from ..cluster.settings import capacity
    from ..study.plan import plan_study
    from ..study.progress import plain_console
    from ..wording import duration, size_text

    profile = load_profile(cluster or "local")
    if context := queued.parsed(study, arguments, out):
        click.echo("\n".join(queued.job_of(context, needs_room=bool(out)).summary(capacity(profile))))
        return
    sized = plan_study(study, out, capacity=capacity(profile))
    table = Table("Stage", box=None, pad_edge=False)
    for heading in ["Skies", "Memory", "Disk", "CPU time"]:
        table.add_column(heading, justify="right", no_wrap=True)
    for step in sized.steps:
        time = "done" if step.done else duration(step.cost.seconds)
        table.add_row(
            step.stage.name,
            f"{step.stage.rows:,}",
            size_text(step.cost.memory),
            size_text(step.cost.disk),
            time,
        )
    plain_console().print(table)
    click.echo(sized.summary())
    try:
        sized.require_fit()
    except InputError as error:
        if out or cluster:
            raise
        click.echo(f"It does not fit on this machine: {error}")
    if out:
        sized.folder.require_free()


@click.command(epilog=_PRESETS_HELP)
@click.argument("study")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The study's folder.")
@click.option("--cluster", default="local", help="A cluster profile or a running scheduler.")
@click.option("--priority", default=0, help="On a shared scheduler, a higher one goes first.")
@click.option("--quiet", is_flag=True, help="Print nothing but errors.")
@pdf_option
def run(study: str, out: Path, cluster: str, priority: int, quiet: bool, pdf: bool) -> None:
    """Run a STUDY (a YAML file or a preset), or resume it, and write its report."""
    give_workers_a_head_start(cluster)
    from ..cluster.connect import connect
    from ..study.folder import StudyFolder
    from ..study.load import load_study
    from ..study.plan import require_compatible
    from ..study.run import run as run_study

    # These refusals need no cluster, so they come before one is started.
    loaded, folder = load_study(study), StudyFolder(out)
    require_compatible(loaded, folder)
    folder.require_free()
    with connect(cluster, priority=priority, out=out):
        run_study(loaded, out, quiet=quiet, pdf=pdf)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
def status(folder: Path) -> None:
    """Show how far the study or the search in FOLDER has come."""
    from ..cluster.submit import queue_lines
    from ..report.search_folder import progress_lines
    from ..study.folder import StudyFolder
    from ..study.status import study_status

    queue = queue_lines(folder)
    lines = progress_lines(folder)
    if not lines:
        is_empty = StudyFolder(folder).manifest() is None and (queue or StudyFolder(folder).holder())
        lines = ["Nothing is written yet."] if is_empty else study_status(folder).lines()
    click.echo("\n".join([*lines, *queue]))


COMMANDS = [init, plan, run, status]
