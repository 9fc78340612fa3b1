"""Progress bars. They go to stderr, only when it is a terminal, and from one process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress

console = Console(stderr=True)


def under_torchrun() -> bool:
    """Whether ``torchrun`` started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_process() -> bool:
    """Whether this is the one process that reports, of those that ``torchrun`` started."""
    return not under_torchrun() or os.environ["RANK"] == "0"


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar while the block runs; yields the function that advances it."""
    if not console.is_terminal or not is_first_process():
        yield lambda _: None
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as progress:
        yield partial(progress.advance, progress.add_task(description, total=total))
