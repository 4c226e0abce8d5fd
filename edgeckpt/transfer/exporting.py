"""Writing threads and store items to one file."""

from collections.abc import Iterable

from langgraph.checkpoint.serde.base import SerializerProtocol

from edgeckpt.database import StrPath
from edgeckpt.transfer.reports import ExportReport, Progress


def export_to(
    path: StrPath,
    file: StrPath,
    *,
    threads: Iterable[str] | None = None,
    store: bool = True,
    serde: SerializerProtocol | None = None,
    plaintext: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write all or the chosen `threads`, and the store. `serde` holds the database's key."""
    raise NotImplementedError
