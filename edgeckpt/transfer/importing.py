"""Reading an export or another saver's files into a database."""

from langgraph.checkpoint.serde.base import SerializerProtocol

from edgeckpt.database import StrPath
from edgeckpt.transfer.reports import ImportReport, Progress


def import_from(
    path: StrPath,
    source: StrPath,
    *,
    prefix: str = "",
    serde: SerializerProtocol | None = None,
    plaintext: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """The key in `serde` opens the source and the database; with `plaintext`, only the source."""
    raise NotImplementedError
