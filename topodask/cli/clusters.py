"""`cluster`, `submit` and `cancel`."""

from pathlib import Path

import click

from ..errors import InputError
from . import queued
from .reading import pdf_option


@click.group()
def cluster() -> None:
    """Keep a cluster running, for notebooks and studies to share."""


@cluster.command()
@click.argument("profile", default="local")
@click.option("--name", default="default", help="What `--cluster` and `td.connect` call it.")
def start(profile: str, name: str) -> None:
    """Start a cluster from a PROFILE: a YAML file, local, slurm, slurm-gpu or jobqueue.

    It outlives this shell.
    """
    from ..cluster import service
    from ..cluster.folder import ClusterFolder
    from ..cluster.profile import NAMED, load_profile, profile_path

    if name.casefold() in NAMED:
        raise InputError(f"--name: {name} is a profile's name; choose one other than {', '.join(NAMED)}")
    load_profile(profile)
    folder = ClusterFolder.named(name)
    service.start(profile_path(profile), folder, lasting=True)
    click.echo("\n".join(service.describe(folder)))


@cluster.command()
@click.argument("profile", default="slurm")
@click.option("--out", default=".", type=click.Path(path_type=Path), help="Where studies will be written.")
@click.option("--wait", default=600.0, help="The most seconds to wait for the jobs.")
def check(profile: str, out: Path, wait: float) -> None:
    """Send one short job for each pool of a PROFILE, and report whether the site will work."""
    from ..cluster.check import check_site

    failures = 0
    for finding in check_site(profile, out, wait):
        click.echo(finding)
        failures += finding.has_failed
    if failures:
        raise click.ClickException(f"{failures} check(s) failed")
    click.echo("The site will work.")


@cluster.command()
@click.option("--name", help="One cluster.  [default: all that are running]")
def status(name: str | None) -> None:
    """Show addresses, the dashboard and its SSH tunnel, workers and queued jobs."""
    from ..cluster import service
    from ..cluster.folder import ClusterFolder

    folders = [ClusterFolder.named(name)] if name else ClusterFolder.running()
    click.echo(
        "\n\n".join("\n".join(service.describe(folder)) for folder in folders) or "No cluster is running."
    )


@cluster.command()
@click.option("--name", default="default", help="The cluster's name.")
def stop(name: str) -> None:
    """Stop a cluster, cancel its jobs and remove its keys."""
    from ..cluster import service
    from ..cluster.folder import ClusterFolder

    folder = ClusterFolder.named(name)
    was_running = folder.is_held()
    service.stop(folder)
    click.echo(f"Stopped cluster {name}." if was_running else f"Cluster {name} was not running.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("study")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The study's folder.")
@click.option("--cluster", default="slurm", help="A cluster profile or a running scheduler.")
@click.option("--priority", default=0, help="On a shared scheduler, a higher one goes first.")
@click.option("--begin", metavar="TIME", help="Start no sooner than this, such as 22:00 or now+2hours.")
@click.option("--after", metavar="JOB", multiple=True, help="Start once this job has succeeded.")
@click.option("--dry-run", is_flag=True, help="Print the job scripts and submit nothing.")
@pdf_option
def submit(
    study: str,
    arguments: tuple[str, ...],
    out: Path,
    cluster: str,
    priority: int,
    begin: str | None,
    after: tuple[str, ...],
    dry_run: bool,
    pdf: bool,
) -> None:
    """Queue a STUDY as a SLURM job, which resumes by itself after its walltime. Prints the job's number.

    `topodask submit search MAP ...` and `topodask submit circles MAP ...` queue a search.
    """
    from ..cluster import submit as batch
    from ..resources import Capacity
    from ..study.plan import plan_study

    # A refusal should come now, and not after the wait in the queue.
    if context := queued.parsed(study, arguments, out):
        if priority:
            raise InputError("--priority is for studies, and a search has none")
        queued.job_of(context)
        command = queued.command_line(context)
    else:
        plan_study(study, out, capacity=Capacity(workers=1, threads=1, memory=float("inf")))
        command = batch.run_command(study, priority)
    command += ["--pdf"] if pdf else []
    script = batch.batch_script(command, out, cluster, begin=begin, after=after)
    if dry_run:
        click.echo(script, nl=False)
        for pool, text in batch.worker_scripts(out, cluster).items():
            click.echo(
                f"\n# ---- The script of each {pool.upper()} job, which the driver queues ----\n{text}",
                nl=False,
            )
        return
    job, log = batch.submit(script, out, cluster, after=after)
    click.echo(f"Submitted job {job}. Log: {log}", err=True)
    click.echo(job)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
def cancel(folder: Path) -> None:
    """Cancel every SLURM job of the study in FOLDER. What is finished stays."""
    from ..cluster import submit as batch

    click.echo(f"Cancelled {batch.cancel(folder)} job(s).")


COMMANDS = [cluster, submit, cancel]
