"""A progress bar on standard error that appears only once work proves long."""

import sys
import threading
import time
from typing import Any, Self

_PATIENCE_SECONDS = 1.0


class Progress:
    """Counts steps from any thread. `verbose` is True (always), False (never) or None (long work on a terminal)."""

    def __init__(self, label: str, verbose: bool | None) -> None:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._enabled = on_terminal if verbose is None else bool(verbose)
        self._due = time.monotonic() + (0 if verbose else _PATIENCE_SECONDS)
        self._label, self._total, self._done = label, 0, 0
        self._lock = threading.Lock()
        self._bar: Any = None

    def expect(self, steps: int) -> None:
        self._total += steps

    def advance(self, steps: int) -> None:
        with self._lock:
            self._done += steps
            if not self._enabled or time.monotonic() < self._due:
                return
            if self._bar is None:
                from rich import console, progress

                terminal = console.Console(stderr=True)
                self._bar = progress.Progress(console=terminal, transient=terminal.is_terminal, redirect_stdout=False)
                self._bar.add_task(self._label)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], total=self._total, completed=self._done)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on another machine shows nothing."""
        return Progress, (self._label, False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._enabled = False
            if self._bar is not None:
                self._bar.stop()
