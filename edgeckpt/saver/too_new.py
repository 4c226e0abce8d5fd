"""Refusing to load what the installed LangGraph would misread.

It takes a DeltaChannel that it does not know for an empty channel, a snapshot or a transcript's
pointer for the value itself, and an object that it cannot rebuild for None or plain data. A run
would store that state as the latest. Every run begins with a read, so only reads are refused.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from edgeckpt.checkpoints import delta_channels, get
from edgeckpt.checkpoints.records import POINTER, Address, StandIn, StoredCheckpoint
from edgeckpt.compat import ext, features
from edgeckpt.compat.channels import SENDS
from edgeckpt.compat.features import Feature
from edgeckpt.errors import FormatError
from edgeckpt.storage import Transaction, Value

Found = TypeVar("Found", bound=StoredCheckpoint | StandIn | None)

_RAW = type(None), list, dict  # what the serializer gives for an object that it cannot rebuild


def checked(txn: Transaction, found: Found, loads: Callable[[Value], Any]) -> Found:
    """`found`, which `txn` has just read, unless it needs a feature that is not installed."""
    if found is None or (features.DELTA_CHANNEL.is_installed and features.TRANSCRIPT.is_installed):
        return found
    path = txn.codec.path
    if isinstance(found, StandIn):
        check_values(path, found.thread, {c: seed for c, (seed, _) in found.pasts.items()})
        return found
    check_values(path, found.thread, found.values)
    if not features.DELTA_CHANNEL.is_installed:
        located = get.locate(txn, Address(found.thread, found.namespace, found.id))
        if located and (channels := delta_channels.in_use(*located, loads)):
            raise _lacks(features.DELTA_CHANNEL, path, found.thread, min(channels))
    return found


def check_values(path: str, thread: str, values: Mapping[str, Value | None]) -> None:
    for channel, value in values.items():
        if value and not features.TRANSCRIPT.is_installed and value[0] == POINTER:
            raise _lacks(features.TRANSCRIPT, path, thread, channel)
        if value and not features.DELTA_CHANNEL.is_installed and ext.is_snapshot(value):
            raise _lacks(features.DELTA_CHANNEL, path, thread, channel)


def check_write(path: str, thread: str, stored: Value, loaded: Any) -> None:
    """A newer release's `Send` or `Overwrite` may have a field that this one does not know."""
    if type(loaded) in _RAW and ext.is_extension(stored):
        _check_object(path, thread, stored)


def check_sends(path: str, stored: StoredCheckpoint, values: Mapping[str, Any]) -> None:
    if type(sends := values.get(SENDS)) is list:
        for index, send in enumerate(sends):
            if type(send) in _RAW:
                _check_object(path, stored.thread, stored.values[SENDS], index)


def _check_object(path: str, thread: str, stored: Value, index: int | None = None) -> None:
    if name := features.unbuildable(stored, index):
        raise _refusal(path, thread, f"holds a newer form of {name}", "the LangGraph that wrote it")


def require(feature: Feature, path: str, thread: str) -> None:
    if not feature.is_installed:
        raise _lacks(feature, path, thread, None)


def _lacks(feature: Feature, path: str, thread: str, channel: str | None) -> FormatError:
    what = feature.name if channel is None else f"{feature.name} for {channel!r}"
    return _refusal(path, thread, f"uses {what}", feature.requirement)


def _refusal(path: str, thread: str, cause: str, requirement: str) -> FormatError:
    return FormatError(
        f"{path}: thread {thread!r} {cause}, which {features.installed()} cannot read. "
        f"Upgrade to {requirement}. Other threads and the edgeckpt command are not affected."
    )
