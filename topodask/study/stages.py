"""Running a study's stages: each once, in order, and side by side where they are independent.

A stage is a blocking call in the driver that hands its heavy work to Dask, so Dask's scheduler stays the only
queue. Its key is a hash of everything that determines its result, and it is finished once its record exists.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client

from .. import background
from ..aliases import Record
from ..cost import Cost
from ..errors import TopodaskError
from ..files import digest
from ..resources import own_capacity
from ..versions import physics_stamp
from ..wording import duration
from .folder import StudyFolder
from .progress import Display
from .status import shards_written

_POLL_SECONDS = 0.5
_DRIVERS_SHARE = 0.5  # of its memory, for the models of the stages that run side by side


def stage_key(*inputs: object) -> str:
    """The key of the stage that these inputs determine, with today's physics."""
    return digest([*inputs, *physics_stamp()])[:16]


@dataclass(frozen=True)
class Stage:
    """One resumable piece of a study."""

    name: str
    key: str
    work: Callable[[], dict[str, Any]]  # returns the numbers that the report needs
    cost: Callable[[], Cost]
    rows: int
    needs: tuple[str, ...] = ()  # the keys of earlier stages
    output: Path | None = None
    is_store: bool = False  # a store checks and mends its own shards, so it is visited on every run
    remark: Callable[[dict[str, Any]], str] = lambda result: ""
    driver_bytes: Callable[[], float] = lambda: 0.0  # what it holds in the driver while it runs

    def describe(self, folder: StudyFolder) -> dict[str, Any]:
        """What the manifest and the stage's record say of it."""
        output = self.output and self.output.relative_to(folder.path).as_posix()
        return {"name": self.name, "key": self.key, "output": output, "is_store": self.is_store}


def run_stages(
    stages: list[Stage],
    folder: StudyFolder,
    display: Display,
    *,
    client: Client | None,
    side_by_side: int,
    on_change: Callable[[dict[str, str]], None],
) -> None:
    """Run what is unfinished. A failure is raised once the stages that do not need it have run.

    `on_change` is told which keys are "running" or have failed (with the reason) whenever that changes.
    """
    waiting, finished = list(stages), set[str]()
    running: dict[Future[Record | None], Stage] = {}
    states: dict[str, str] = {}
    failures: list[BaseException] = []
    room_in_all = _DRIVERS_SHARE * own_capacity().memory
    while True:
        if client is not None and client.status == "closed":
            # Dask would quietly carry on in this process, which may be on a login node.
            raise TopodaskError("the cluster was lost; run the study again to resume")
        room = room_in_all - sum(each.driver_bytes() for each in running.values()) if running else math.inf
        ready = (stage for stage in waiting if finished.issuperset(stage.needs))
        stage = next((stage for stage in ready if stage.driver_bytes() <= max(room, 0)), None)
        # On the threaded scheduler one stage already has every core.
        if stage is not None and len(running) < (side_by_side if client else 1):
            waiting.remove(stage)
            if not stage.is_store and (record := folder.record(stage.key)):
                finished.add(stage.key)
                display.finish(stage.name, "reused", stage.remark(record["result"]))
                continue
            if not stage.is_store:
                _forget_dependents(stage, waiting, folder)
            states[stage.key] = "running"
            on_change(states)
            display.start(stage.name, partial(shards_written, stage.describe(folder), folder))
            running[background.start(partial(_run_one, stage, folder), in_thread=client is not None)] = stage
            continue
        if not running:
            break
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            stage = running.pop(future)
            if (error := future.exception()) is not None:
                error.add_note(f"in the stage {stage.name!r}")
                failures.append(error)
                states[stage.key] = f"failed: {error}"
                display.finish(stage.name, "failed", f": {error}")
            else:
                finished.add(stage.key)
                del states[stage.key]
                _show(display, stage, future.result())
            on_change(states)
    if failures:
        raise failures[0]


def _forget_dependents(stage: Stage, waiting: list[Stage], folder: StudyFolder) -> None:
    """A model that is trained again, on a GPU say, may differ from the lost one that was tested."""
    for other in waiting:
        if stage.key in other.needs:
            folder.record_path(other.key).unlink(missing_ok=True)


def _run_one(stage: Stage, folder: StudyFolder) -> Record | None:
    """Run a stage and return its record, or None for a store that was finished before."""
    earlier = folder.record(stage.key)
    start = time.monotonic()
    result = stage.work()
    if earlier:
        return None
    record = stage.describe(folder) | {"seconds": time.monotonic() - start, "result": result}
    folder.write_record(record)
    return record


def _show(display: Display, stage: Stage, record: Record | None) -> None:
    if record is None:
        display.finish(stage.name, "reused", "")
    else:
        remark = f" ({duration(record['seconds'])}){stage.remark(record['result'])}"
        display.finish(stage.name, "done", remark)
