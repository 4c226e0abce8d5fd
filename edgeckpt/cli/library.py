"""How commands reach the library without loading it for `--help`, and how they open a database.

Public names such as `edgeckpt.check` are imported on first use, and so are the modules below.
"""

import os
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import edgeckpt
from edgeckpt.errors import CorruptionError, EncryptionError, FormatError

KEY_VARIABLE, NEW_KEY_VARIABLE = "LANGGRAPH_AES_KEY", "EDGECKPT_NEW_KEY"


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from edgeckpt import demo as demo
    from edgeckpt import storage as storage
    from edgeckpt import viewer as viewer
    from edgeckpt.admin import maintenance as maintenance
    from edgeckpt.admin import opening
    from edgeckpt.admin import prometheus as prometheus
    from edgeckpt.admin import stats as stats
    from edgeckpt.cached import entries as entries
    from edgeckpt.retention import policy as policy
    from edgeckpt.storage import space as space
    from edgeckpt.tools.common.reports import ExportReport, ImportReport
    from edgeckpt.tools.common.reports import PushReport as PushReport
    from edgeckpt.tools.inspect import items as items
    from edgeckpt.tools.inspect import media as media
    from edgeckpt.tools.inspect import turns as turns
    from edgeckpt.tools.inspect.plans import Loss as Loss
    from edgeckpt.tools.inspect.plans import RemovalPlan as RemovalPlan
    from edgeckpt.tools.restore import restore as restore
    from edgeckpt.tools.restore.preview import RestoreReport as RestoreReport
    from edgeckpt.viewer.server import Server as Server
    from edgeckpt.viewer.standalone import Written as Written

    TransferReport = ExportReport | ImportReport | PushReport
else:
    demo = _LazyModule("edgeckpt.demo")
    storage = _LazyModule("edgeckpt.storage")
    viewer = _LazyModule("edgeckpt.viewer")
    maintenance = _LazyModule("edgeckpt.admin.maintenance")
    opening = _LazyModule("edgeckpt.admin.opening")
    prometheus = _LazyModule("edgeckpt.admin.prometheus")
    stats = _LazyModule("edgeckpt.admin.stats")
    entries = _LazyModule("edgeckpt.cached.entries")
    policy = _LazyModule("edgeckpt.retention.policy")
    space = _LazyModule("edgeckpt.storage.space")
    items = _LazyModule("edgeckpt.tools.inspect.items")
    media = _LazyModule("edgeckpt.tools.inspect.media")
    turns = _LazyModule("edgeckpt.tools.inspect.turns")
    restore = _LazyModule("edgeckpt.tools.restore.restore")


def serde_from_environment(variable: str = KEY_VARIABLE) -> "SerializerProtocol | None":
    if not (text := os.environ.get(variable)):
        return None
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    key = b""
    with suppress(UnicodeEncodeError):  # which would show a part of it
        key = text.encode()
    if len(key) not in (16, 24, 32):
        hint = " Use the agent's own key." if variable == KEY_VARIABLE else ""
        raise EncryptionError(f"{variable} must be 16, 24 or 32 bytes of text.{hint}")
    try:
        return EncryptedSerializer.from_pycryptodome_aes(key=key)
    except ImportError as error:
        raise EncryptionError(
            f"{variable} needs the encryption extra: pip install 'edgeckpt[encryption]'."
        ) from error


def new_serde() -> "SerializerProtocol":
    if serde := serde_from_environment(NEW_KEY_VARIABLE):
        return serde
    raise EncryptionError(f"there is no new key. Put it in {NEW_KEY_VARIABLE}.")


def serde_for(path: str) -> "SerializerProtocol | None":
    """None for an unencrypted database, since the shell's key may be meant for another one."""
    try:
        encrypted = opening.is_encrypted(path)
    except (CorruptionError, FormatError):
        encrypted = True  # The command reports the bad header as it opens the file, or salvages it.
    return serde_from_environment() if encrypted else None


def open_database(path: str, *, readonly: bool = True) -> "storage.Database":
    return opening.open_existing(path, serde_for(path), readonly=readonly)


def open_inspector(path: str) -> "edgeckpt.Inspector":
    return edgeckpt.Inspector(path, serde=serde_for(path))
