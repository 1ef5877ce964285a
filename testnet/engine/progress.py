"""The progress bar."""

import sys
import time
from typing import Any

_PATIENCE_SECONDS = 1.0


class Progress:
    """With `show` None, a bar appears once the run has lasted a while, if a person can see it."""

    def __init__(self, total: int | None, show: bool | None, unit: str = "obs") -> None:
        self._total, self._unit, self.done = total, unit, 0
        self._bar: Any = None
        self._due = time.monotonic() + _PATIENCE_SECONDS if show is None and _is_watched() else None
        if show:
            self._open(leave=True)

    def _open(self, leave: bool) -> None:
        from tqdm import tqdm

        # tqdm's monitor thread would outlive the call.
        bar = type("Bar", (tqdm,), {"monitor_interval": 0})
        self._bar = bar(total=self._total, initial=self.done, desc="testnet", unit=self._unit, leave=leave, miniters=1)

    def advance(self, count: int) -> None:
        self.done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._due is not None and time.monotonic() >= self._due:
            self._open(leave=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
