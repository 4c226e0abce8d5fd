"""Verifying a whole database."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from edgeckpt.database import Database, StrPath
from edgeckpt.integrity.reports import CheckReport, Problem

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


def check(
    path: StrPath,
    *,
    serde: "SerializerProtocol | None" = None,
    progress: Callable[[int, int], object] | None = None,
) -> CheckReport:
    """Damage is reported, not raised. A wrong path or key, or a foreign file, is raised."""
    raise NotImplementedError


def problems(db: Database) -> list[Problem]:
    """The same check in this process."""
    raise NotImplementedError
