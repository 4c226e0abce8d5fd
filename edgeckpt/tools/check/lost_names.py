"""The names of threads and namespaces whose records are lost, from any page that still has them."""

from contextlib import suppress
from typing import NamedTuple

import msgpack

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import THREAD_KEY_BYTES, Namespace
from edgeckpt.storage import encoding
from edgeckpt.storage.lmdb.any_page import Page, PageFile
from edgeckpt.storage.lmdb.extraction import sound_row
from edgeckpt.storage.tables import CATALOG


class Names(NamedTuple):
    """What is left anywhere in the file. No number is used twice, so none of it goes stale."""

    thread_keys: dict[int, bytes]  # by the thread's number
    threads: dict[bytes, str]  # by its key
    namespaces: dict[tuple[int, int], Namespace]  # by the thread's number and their own


def find_names(file: PageFile) -> Names:
    names = Names({}, {}, {})
    for page in file.every_leaf():
        _note_names(file, page, names)
    return names


def _note_names(file: PageFile, page: Page, names: Names) -> None:
    for node in page.nodes:
        if not node.key.startswith(catalog.THREADS) or len(node.key) < THREAD_KEY_BYTES:
            continue
        key, rest = node.key[:THREAD_KEY_BYTES], node.key[THREAD_KEY_BYTES:]
        if not rest and (name := _leading_name(file.value(node) or b"")) is not None:
            names.threads[catalog.thread_key(name)] = name  # its digest vouches for it
        if row := sound_row(file, CATALOG, node):
            number, rest = (
                encoding.split_number(rest) if rest else (encoding.unpack(row[:-8])[1], b"")
            )
            names.thread_keys[number] = key
            if rest.startswith(catalog.NAMESPACES):
                namespace = Namespace(*encoding.unpack(row[:-8]))
                names.namespaces[number, namespace.number] = namespace


def _leading_name(row: bytes) -> str | None:
    """A thread's record starts with its name, which damage further on leaves readable."""
    unpacker = msgpack.Unpacker(unicode_errors="surrogatepass", max_buffer_size=len(row))
    unpacker.feed(row)
    with suppress(ValueError, TypeError, msgpack.UnpackException):
        unpacker.read_array_header()
        if isinstance(name := unpacker.unpack(), str):
            return name
    return None
