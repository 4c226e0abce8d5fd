"""Copying all that is intact to a new database."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from edgeckpt.database import StrPath
from edgeckpt.integrity.reports import SalvageReport

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


def salvage(
    path: StrPath,
    destination: StrPath,
    *,
    serde: "SerializerProtocol | None" = None,
    progress: Callable[[int, int], object] | None = None,
) -> SalvageReport:
    """`destination` is a new or empty directory."""
    raise NotImplementedError
