"""What LangGraph gives a cache, and how its serializer treats a class that it cannot load."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgpack

from edgeckpt.compat import ext
from edgeckpt.compat.channels import ERROR, INTERRUPT, RESUME
from edgeckpt.storage import Value

_TASK_WRITES = "__pregel_ns_writes"  # the first label of the namespace of a node's results


def is_unfinished_task(namespace: tuple[str, ...], value: Any) -> bool:
    """LangGraph 1.0.8 caches the writes of a node that has raised or was interrupted.

    A hit then skips the node, or fails if there are no writes. An interrupted node has none but
    the answers that it has had so far.
    """
    if namespace[:1] != (_TASK_WRITES,) or not isinstance(value, Sequence):
        return False
    channels = [write[0] if type(write) is tuple and write else None for write in value]
    return ERROR in channels or INTERRUPT in channels or all(name == RESUME for name in channels)


def lost_classes(stored: Value, rewritten: Value) -> list[str]:
    """The classes that are in `stored`, and not in what was loaded from it and serialized again.

    In place of an object that it cannot import or may not build, the stock serializer returns the
    object's fields or None, and raises nothing.
    """
    if stored == rewritten or not stored[0] == rewritten[0] == "msgpack":
        return []
    return sorted(_classes(stored[1]) - _classes(rewritten[1]))


def _classes(data: bytes) -> Counter[str]:
    found: Counter[str] = Counter()
    waiting: list[tuple[int, bytes]] = []

    def unpack(data: bytes) -> Any:
        return msgpack.unpackb(
            data,
            ext_hook=lambda code, inner: waiting.append((code, inner)),
            object_pairs_hook=list,
            strict_map_key=False,
            unicode_errors="surrogatepass",
        )

    with suppress(*ext.MALFORMED):  # another serializer may use the same name for its own format
        unpack(data)
        while waiting:
            code, inner = waiting.pop()
            fields = unpack(inner)
            if code <= ext.PYDANTIC_V2:
                found[f"{fields[0]}.{fields[1]}"] += 1
            elif code == ext.NUMPY_ARRAY:
                found["numpy.ndarray"] += 1
    return found
