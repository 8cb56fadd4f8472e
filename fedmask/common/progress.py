"""Progress bars. They use standard error, so that `--json` output stays valid."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_console = Console(stderr=True)


@contextmanager
def open_progress_bar(title: str, total: float | None) -> Iterator[Callable[[float, str], None]]:
    """Show a bar on a terminal, and yield a function `update(completed, title_suffix)`."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=_console,
        transient=True,
        disable=not _console.is_terminal,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(title, total=total)

        def update(completed: float, title_suffix: str) -> None:
            progress.update(task, completed=completed, description=f"{title} {title_suffix}")

        yield update


def track_progress[T](items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    """Yield `items`, and advance a progress bar after each."""
    with open_progress_bar(title, total) as update_progress:
        for completed, item in enumerate(items, 1):
            yield item
            update_progress(completed, "")
