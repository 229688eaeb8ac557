"""What a piece of work takes. Each subject estimates its own, and `resources` says whether that fits."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Cost:
    """Rough needs: CPU seconds, the peak of bytes on one worker, and bytes written."""

    seconds: float = 0.0
    memory: float = 0.0
    disk: float = 0.0
    one_task: bool = False  # more workers do not shorten it
    wants_gpu: bool = False

    def __add__(self, other: Self) -> Cost:
        """The cost of one piece of work after the other."""
        return Cost(
            self.seconds + other.seconds,
            max(self.memory, other.memory),
            self.disk + other.disk,
            self.one_task or other.one_task,
            self.wants_gpu or other.wants_gpu,
        )
