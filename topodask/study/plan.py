"""What a study will take, and whether it can run, before any work is done."""

import os
from dataclasses import dataclass, replace

from ..cost import Cost
from ..errors import InputError
from ..resources import Capacity, current_capacity, require_disk
from ..sections import within
from ..skies.store.store import check_save
from ..wording import duration, size_text
from .folder import StudyFolder
from .load import StudySource, load_study
from .rehearsal import rehearse
from .spec import Study
from .stages import Stage
from .views import simulated
from .workflow import stages_of

_MANY_SKIES = 2 * 10**6


@dataclass(frozen=True)
class Step:
    stage: Stage
    cost: Cost
    done: bool


@dataclass(frozen=True)
class Plan:
    """A study's stages with their rough costs. The totals count only what is left to do."""

    study: Study
    folder: StudyFolder
    capacity: Capacity
    steps: list[Step]

    @property
    def remaining(self) -> list[Step]:
        return [step for step in self.steps if not step.done]

    @property
    def on_cpus(self) -> list[Step]:
        return [step for step in self.remaining if not (step.cost.wants_gpu and self.capacity.gpu)]

    @property
    def cpu_seconds(self) -> float:
        return sum(step.cost.seconds for step in self.on_cpus)

    @property
    def seconds(self) -> float:
        """Wall time: the work shared evenly, or the longest stage that one worker must do alone."""
        alone = max((step.cost.seconds for step in self.on_cpus if step.cost.one_task), default=0.0)
        return max(self.cpu_seconds / self.capacity.workers, alone) / self.capacity.threads

    @property
    def disk(self) -> float:
        return sum(step.cost.disk for step in self.remaining)

    def summary(self) -> str:
        cores = self.capacity.workers * self.capacity.threads
        networks = len(self.remaining) - len(self.on_cpus)
        on_gpus = f", besides the time of {networks} networks on GPUs" if networks else ""
        return (
            f"{self.study.name}: {len(self.remaining)} of {len(self.steps)} stages to run;"
            f" roughly {duration(self.seconds)} on {cores} cores ({duration(self.cpu_seconds)} of CPU)"
            f" and {size_text(self.disk)} of disk{on_gpus}"
        )

    def require_fit(self) -> None:
        """Refuse a study that needs more memory than a worker has, or more disk than it may write."""
        for step in self.on_cpus:
            remedy = "lower n, copies or lmax, or use larger workers"
            self.capacity.resources_for(step.stage.name, step.cost, remedy)
        require_disk(
            "the study's folder", self.folder.path, self.disk, "lower n or lmax, or choose another folder"
        )


def plan_study(
    study: StudySource, out: str | os.PathLike[str] | None = None, *, capacity: Capacity | None = None
) -> Plan:
    """Size a study, and refuse what any of its stages would.

    With `out`, check that it can resume there, and leave out what is finished. Nothing is written there.
    `capacity` defaults to the open client's cluster, or to this machine.
    """
    study = load_study(study)
    folder = StudyFolder(out or f"runs/{study.name}")
    if out is not None:
        require_compatible(study, folder)
    steps = []
    for stage in stages_of(study, folder):
        with within(stage.name):
            steps.append(_step(stage, folder) if out else Step(stage, stage.cost(), False))
    plan = Plan(study, folder, capacity or current_capacity(), steps)
    _rehearse(plan)
    return plan


def _rehearse(plan: Plan) -> None:
    stages = [step.stage for step in plan.remaining]
    try:
        plan.require_fit()
    except InputError:
        # It cannot run here in any case, so the time and memory of listing very many skies are spared.
        stages = [stage for stage in stages if stage.rows <= _MANY_SKIES]
    rehearse(plan.study, plan.folder, [stage.key for stage in stages], plan.capacity)


def _step(stage: Stage, folder: StudyFolder) -> Step:
    """A stage in a folder that may hold all or part of its output."""
    cost, done = stage.cost(), folder.record(stage.key) is not None
    if stage.is_store and stage.output and not done:
        left = max(0.0, 1 - sum(shard.stat().st_size for shard in stage.output.glob("*.nc")) / cost.disk)
        cost = replace(cost, seconds=left * cost.seconds, disk=left * cost.disk)
    return Step(stage, cost, done)


def require_compatible(study: Study, folder: StudyFolder) -> None:
    """Refuse a folder that holds other files, another study, or other skies under the same names."""
    if (manifest := folder.manifest()) is None:
        folder.require_unused()
        return
    if not set(manifest["datasets"]) & set(study.datasets):
        raise InputError(f"{folder.path} holds another study, {manifest['name']!r}; choose a new folder")
    for name in study.datasets:
        with within(f"cannot resume datasets.{name}"):
            check_save(simulated(study, name), folder.dataset_path(name))
