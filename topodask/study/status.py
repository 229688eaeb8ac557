"""Where a study's folder stands. Nothing here writes to it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import InputError
from ..wording import duration
from .folder import StudyFolder


@dataclass(frozen=True)
class StageStatus:
    name: str
    state: Literal["done", "running", "waiting", "interrupted", "failed"]
    detail: str


@dataclass(frozen=True)
class Status:
    name: str
    state: Literal["finished", "running", "unfinished"]
    holder: str | None
    stages: list[StageStatus]
    report: Path | None

    def lines(self) -> list[str]:
        """The status as `topodask status` prints it."""
        advice = {"running": f" ({self.holder})", "unfinished": "; run it again to resume", "finished": ""}
        stages = [
            f"  {stage.state:<12}{stage.name}{stage.detail and f' ({stage.detail})'}" for stage in self.stages
        ]
        report = [f"Report: {self.report}"] if self.report else []
        return [f"{self.name}: {self.state}{advice[self.state]}", *stages, *report]


def study_status(out: str | os.PathLike[str]) -> Status:
    """The state of a study's folder and of each of its stages."""
    folder = StudyFolder(out)
    if (manifest := folder.manifest()) is None:
        raise InputError(f"{out} holds no study")
    holder = folder.holder()
    stages = [_stage_status(stage, folder, alive=holder is not None) for stage in manifest["stages"]]
    finished = manifest["finished"] and all(stage.state == "done" for stage in stages)
    return Status(
        name=manifest["name"],
        state="running" if holder else "finished" if finished else "unfinished",
        holder=holder,
        stages=stages,
        report=folder.report_path if finished and folder.report_path.exists() else None,
    )


def shards_written(stage: dict[str, Any], folder: StudyFolder) -> tuple[int, int] | None:
    """The finished shards and all shards of a stage that saves skies, once it has begun."""
    if not stage["is_store"]:
        return None
    from ..skies.store.store import progress

    written, total = progress(folder.path / stage["output"])
    return (written, total) if total else None


def _stage_status(stage: dict[str, Any], folder: StudyFolder, *, alive: bool) -> StageStatus:
    shards = shards_written(stage, folder)
    detail = "{} of {} shards".format(*shards) if shards else ""
    state = stage["state"] or ""
    if state.startswith("failed: "):
        return StageStatus(stage["name"], "failed", state.removeprefix("failed: "))
    if (record := folder.record(stage["key"])) and (not shards or shards[0] == shards[1]):
        return StageStatus(
            stage["name"], "done", ", ".join(filter(None, [detail, duration(record["seconds"])]))
        )
    if state == "running":
        return StageStatus(stage["name"], "running" if alive else "interrupted", detail)
    return StageStatus(stage["name"], "waiting", detail)
