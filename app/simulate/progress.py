"""Show how far a run has come, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from app.terminal import printable

_LINE_SECONDS = 10


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Give a function to call after each step. A log gets a line now and then, not a bar."""
    console, done, said_at = Console(stderr=True, markup=False), 0, time.monotonic()
    label = printable(label)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(escape(label), total=total)

        def advance() -> None:
            nonlocal done, said_at
            done += 1
            bar.update(task, completed=done)
            if not console.is_terminal and time.monotonic() >= said_at + _LINE_SECONDS:
                said_at = time.monotonic()
                console.print(f"{label}: {done * 100 // total}%", soft_wrap=True)

        yield advance
