"""Copying what is new to Postgres, or to any other saver."""

from collections.abc import Iterable
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import BaseStore

from edgeckpt.database import StrPath
from edgeckpt.transfer.reports import Progress, PushReport


def push(
    path: StrPath,
    target: str | BaseCheckpointSaver[Any],
    *,
    store: BaseStore | bool = True,
    prefix: str = "",
    threads: Iterable[str] | None = None,
    serde: SerializerProtocol | None = None,
    plaintext: bool = False,
    progress: Progress | None = None,
) -> PushReport:
    """`store` is where items go: with True, to the Postgres at `target`; with False, nowhere."""
    raise NotImplementedError
