"""Work stealing that leaves no task waiting behind a training."""

from distributed.scheduler import TaskState
from distributed.stealing import WorkStealing


class AnyTaskStealing(WorkStealing):
    def balance(self) -> None:
        # Dask asks whether a worker is idle only when one of its tasks comes or goes, and robs no idle one.
        for worker in self.scheduler.workers.values():
            self.scheduler.check_idle_saturated(worker)
        super().balance()

    def steal_time_ratio(self, ts: TaskState) -> tuple[float, int]:
        # Dask never moves a task that is 360 times quicker than the move, though it may wait for hours.
        ratio, level = super().steal_time_ratio(ts)
        if ratio is None or level is None:
            return self.cost_multipliers[-1], len(self.cost_multipliers) - 1
        return ratio, level
