"""How commands reach the library without loading it for `--help`, and how they open a database.

Public names such as `edgeckpt.check` are imported on first use, and so are the modules below.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

import edgeckpt
from edgeckpt.errors import CorruptionError, EncryptionError, FormatError

KEY_VARIABLE = "LANGGRAPH_AES_KEY"


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from edgeckpt import demo as demo
    from edgeckpt import storage as storage
    from edgeckpt.admin import maintenance as maintenance
    from edgeckpt.admin import opening
    from edgeckpt.admin import stats as stats
    from edgeckpt.retention import policy as policy
    from edgeckpt.storage import space as space
    from edgeckpt.tools.common.reports import ExportReport, ImportReport, PushReport
    from edgeckpt.tools.inspect import items as items
    from edgeckpt.tools.inspect.plans import Loss as Loss
    from edgeckpt.tools.inspect.plans import RemovalPlan as RemovalPlan

    TransferReport = ExportReport | ImportReport | PushReport
else:
    demo = _LazyModule("edgeckpt.demo")
    storage = _LazyModule("edgeckpt.storage")
    maintenance = _LazyModule("edgeckpt.admin.maintenance")
    opening = _LazyModule("edgeckpt.admin.opening")
    stats = _LazyModule("edgeckpt.admin.stats")
    policy = _LazyModule("edgeckpt.retention.policy")
    space = _LazyModule("edgeckpt.storage.space")
    items = _LazyModule("edgeckpt.tools.inspect.items")


def serde_from_environment() -> "SerializerProtocol | None":
    if not os.environ.get(KEY_VARIABLE):
        return None
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    try:
        return EncryptedSerializer.from_pycryptodome_aes()
    except ImportError as error:
        raise EncryptionError(
            f"{KEY_VARIABLE} needs the encryption extra: pip install 'edgeckpt[encryption]'."
        ) from error
    except ValueError:
        raise EncryptionError(
            f"{KEY_VARIABLE} must be 16, 24 or 32 bytes of text. Use the agent's own key."
        ) from None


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
