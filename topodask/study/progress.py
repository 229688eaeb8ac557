"""What a run prints: a bar for each running stage on a terminal, and a line for each event anywhere."""

from collections.abc import Callable, Iterable
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

Fraction = Callable[[], tuple[int, int] | None]


def plain_console(*, quiet: bool = False) -> Console:
    """A console that prints users' names as they are, not as markup."""
    return Console(markup=False, emoji=False, highlight=False, quiet=quiet)


class _Bars(Progress):
    """Bars that ask their stages how far they are each time they are drawn."""

    def get_renderables(self) -> Iterable[RenderableType]:
        for task in self.tasks:
            if shards := task.fields["fraction"]():
                self.update(
                    task.id, completed=shards[0], total=shards[1], count="{}/{} shards".format(*shards)
                )
        return super().get_renderables()


class Display:
    """The progress of one run."""

    def __init__(self, *, quiet: bool) -> None:
        self._console = plain_console(quiet=quiet)
        self._live = not quiet and (self._console.is_terminal or self._console.is_jupyter)
        self._bars = _Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[count]}"),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._live,
        )
        self._running: dict[str, TaskID] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def start(self, name: str, fraction: Fraction) -> None:
        if self._live:
            self._running[name] = self._bars.add_task(name, total=None, count="", fraction=fraction)
        else:
            self.say(f"started  {name}")

    def finish(self, name: str, outcome: str, remark: str) -> None:
        if name in self._running:
            self._bars.remove_task(self._running.pop(name))
        self.say(f"{outcome:<9}{name}{remark}")
