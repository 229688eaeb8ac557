"""A site's settings for dask-jobqueue, as the options of a profile's `slurm:` section."""

import importlib.util
from pathlib import Path
from typing import Any

import dask

from ..errors import InputError, brief, one_of, whole_number

DEFAULT_SECTION = "slurm"

# dask-jobqueue still takes these, where the newer key is empty.
OLD_NAMES = {
    "project": "account",
    "job_extra": "job_extra_directives",
    "env_extra": "job_script_prologue",
    "header_skip": "job_directives_skip",
    "extra": "worker_extra_args",
}
_TEXT_KEYS = ("name", "queue", "account", "job_mem")
_SECONDS_TO_IMPORT = 120  # before a worker's own timeout starts


def jobqueue_defaults() -> dict[str, Any]:
    """dask-jobqueue's own section for SLURM. It reads no other key."""
    package = importlib.util.find_spec("dask_jobqueue")  # to import it would change what Ctrl-C does
    assert package
    assert package.origin
    (defaults,) = dask.config.collect_yaml([str(Path(package.origin).with_name("jobqueue.yaml"))])
    return dict(defaults["jobqueue"][DEFAULT_SECTION])


def _spelt_out(section: dict[str, Any]) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in section.items()}


def site_options(sections: Any, name: str | None) -> dict[str, Any]:
    """What the section `name` sets, of those under a file's `jobqueue:`, or else in Dask's configuration."""
    defaults = _spelt_out(jobqueue_defaults())
    if is_dasks := sections is None:
        sections = {DEFAULT_SECTION: None} | dask.config.get("jobqueue", {})
    if not isinstance(sections, dict) or not all(isinstance(each, dict | None) for each in sections.values()):
        raise InputError(
            f"jobqueue must hold a section such as `slurm:`, or a file's path, not {brief(sections)}"
        )
    section = sections[one_of("config_name", name or DEFAULT_SECTION, sections)] or {}
    given = {key: value for key, value in _spelt_out(section).items() if value not in (None, "", [], {})}
    if is_dasks:  # there, dask-jobqueue's defaults may be mixed in
        given = {key: value for key, value in given.items() if value != defaults.get(key)}
    for old, new in OLD_NAMES.items():
        if old in given:
            given.setdefault(new, given.pop(old))
    given |= {key: str(given[key]) for key in _TEXT_KEYS if key in given}
    # The keys of a cluster stay in its own folder.
    return {key: value for key, value in given.items() if key in defaults and key != "shared_temp_directory"}


def overridden(site: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A site's checked options under a profile's own. A size of the profile's voids what depends on it."""
    from distributed.deploy.utils import nprocesses_nthreads

    site = dict(site)
    if "cores" in site:
        site.setdefault("processes", nprocesses_nthreads(whole_number("cores", site["cores"], 1))[0])
    if "death_timeout" in site and "death_timeout" not in own:
        site["start_timeout"] = _SECONDS_TO_IMPORT + dask.utils.parse_timedelta(site["death_timeout"])
    for size, dependents in {"cores": ("processes", "job_cpu"), "memory": ("job_mem",)}.items():
        for key in dependents if size in own else ():
            site.pop(key, None)
    return site | own
