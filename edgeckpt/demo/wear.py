"""Wear, as Linux counts it: the bytes of the pages that this process sends to storage.

That includes some of the file system's own pages, and nothing that a card does inside.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_PROC = Path("/proc/self")


@dataclass
class Meter:
    total: int | None = 0
    """None once a count was not available. Zero on a file system in memory."""

    @contextmanager
    def counting(self, *, older_threads: bool) -> Iterator[None]:
        """Add what is written in the block, with or without the threads that were already running.

        This thread always counts, and so do those that start in the block.
        """
        others = [each for each in threading.enumerate() if each is not threading.current_thread()]
        left_out = [] if older_threads else others
        before = _written_without(left_out)
        yield
        after = _written_without(left_out)
        if self.total is None or before is None or after is None:
            self.total = None
        else:
            self.total += after - before


def _written_without(threads: list[threading.Thread]) -> int | None:
    try:
        theirs = sum(_written(_PROC / "task" / str(each.native_id)) for each in threads)
        return _written(_PROC) - theirs
    except (OSError, KeyError):
        return None


def _written(directory: Path) -> int:
    fields = dict(line.split(": ") for line in (directory / "io").read_text().splitlines())
    # A page is cancelled if its file is cut or deleted before the page is written.
    return int(fields["write_bytes"]) - int(fields["cancelled_write_bytes"])
