"""Changing the rows of a linked table, and the links between them.

Readers rely on a link to prove that no row is missing, and a changed link gets a fresh checksum.
So a link is made only from verified bytes. Where damage leaves the next key in doubt, the new link
is one that proves nothing, or a write would hide the damage.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from edgeckpt.storage.lmdb import links
from edgeckpt.storage.lmdb.links import BROKEN, END, SENTINEL, leads_to, link_to, seal
from edgeckpt.storage.tables import Table

Change = tuple[bytes, bytes | None]  # a key, and its payload or None to delete it


class _Row(NamedTuple):
    key: bytes
    stored: bytes
    link: int | None  # None if the row fails its checksum

    @property
    def unverified_link(self) -> int:
        return int.from_bytes(self.stored[-8:-4], "little")


class Splicer:
    """`damage` makes the error for a row that LMDB would put in the wrong place."""

    def __init__(
        self, cursor: Any, table: Table, damage: Callable[[str, bytes], Exception]
    ) -> None:
        self._cursor, self._table, self._damage = cursor, table, damage

    def apply(self, changes: Sequence[Change]) -> None:
        """`changes` are sorted."""
        index = 0
        while index < len(changes):
            key, payload = changes[index]
            found = self._seek(key)
            if payload is None and found == key:
                index = self._delete(changes, index)
            elif payload is None:
                self._sound_neighbours(key)  # raises if damaged keys may have misled the search
                index += 1
            elif found == key:
                self._overwrite(payload)
                index += 1
            else:
                index = self._insert(changes, index, found)

    def row_before(self, key: bytes) -> _Row | None:
        """None unless that row is sound, and its link leads to `key` or across it."""
        following = self._seek(key)
        before = self._step_back(following)
        if before is None or before.link is None or not leads_to(before.link, following):
            return None
        return before if before.key < key and (following == END or key <= following) else None

    def _overwrite(self, payload: bytes) -> None:
        old = self._current()
        link = old.link
        if link is None:
            link = self._confirmed_link(old, following := self._next_key())
            self._seek(old.key)
            if link is None or not self._has_intact_key(old):  # another row may be lost here
                link = _link_beside_damage(old.key, payload, following)
        self._put(old.key, payload, link)

    def _delete(self, changes: Sequence[Change], index: int) -> int:
        """Delete a run of adjacent rows. Returns the index of the first change after it."""
        first = changes[index][0]
        while True:
            last = self._current()
            self._cursor.delete()
            following = self._seek(last.key)
            index += 1
            if index == len(changes) or changes[index] != (following, None):
                break
        onward = self._confirmed_link(last, following)
        onward = BROKEN if onward is None else onward
        before = self._step_back(following)
        link = before and self._confirmed_link(before, first)
        if before and link is not None and leads_to(link, first):
            self._relink(before, link, links.skipping(before.key, last.key, onward))
        return index

    def _insert(self, changes: Sequence[Change], index: int, following: bytes) -> int:
        """Insert all the new rows of one gap. Returns the index of the first change after them."""
        key, payload = changes[index]
        assert payload is not None
        before = self._step_back(following)
        link = before and self._confirmed_link(before, following)
        has_no_gap = link is not None and leads_to(link, following)
        if before is None or link is None or not (has_no_gap and self._has_intact_key(before)):
            self._insert_beside_damage(key, payload)
            return index + 1
        self._require_between(before.key, key, following)
        run = []
        while index < len(changes) and (following == END or changes[index][0] < following):
            key, payload = changes[index]
            index += 1
            if payload is not None:
                run.append((key, payload))
        self._relink(before, link, link_to(before.key, run[0][0]))
        successors = [key for key, _ in run[1:]] + [following]
        self._cursor.putmulti(
            [
                (key, seal(self._table, key, payload, link_to(key, successor)))
                for (key, payload), successor in zip(run, successors, strict=True)
            ]
        )
        return index

    def _insert_beside_damage(self, key: bytes, payload: bytes) -> None:
        """A row is missing from this gap, or has a damaged key. It may belong after the new one."""
        before, after = self._sound_neighbours(key)
        if before and before.link is not None and links.exits_prefix(before.link, before.key, key):
            # The link shows that the lost row comes after the new one, which inherits the link.
            link = before.link
            self._relink(before, link, link_to(before.key, key))
        else:
            link = _link_beside_damage(key, payload, after)
        self._put(key, payload, link)

    def _sound_neighbours(self, key: bytes) -> tuple[_Row | None, bytes]:
        """For a key that is absent: the nearest sound row before it, and sound key after it."""
        after = self._seek(key)
        while after != END and self._current().link is None:
            after = self._next_key()
        before = self._step_back(self._seek(key))
        while before and before.link is None:
            before = self._step_back(before.key)
        self._require_between(before.key if before else SENTINEL, key, after)
        return before, after

    def _confirmed_link(self, row: _Row, following: bytes) -> int | None:
        """A damaged row's link counts if it names the next key, or its checksum says it did."""
        if row.link is not None:
            return row.link
        link = link_to(row.key, following)
        mended = seal(self._table, row.key, row.stored[:-8], link)
        return link if row.unverified_link == link or mended[-4:] == row.stored[-4:] else None

    def _has_intact_key(self, row: _Row) -> bool:
        """Whether the key of the row at the cursor is the one that it was stored with."""
        if row.link is not None or row.key == SENTINEL:
            return True
        before = self._step_back(row.key)
        return before is not None and leads_to(before.unverified_link, row.key)

    def _relink(self, row: _Row, old: int, new: int) -> None:
        """A damaged row goes on failing its checksum, by the same bits as before."""
        payload = row.stored[:-8]
        stored = seal(self._table, row.key, payload, new)
        if row.link is None:
            sums = stored, row.stored, seal(self._table, row.key, payload, old)
            a, b, c = (int.from_bytes(each[-4:], "little") for each in sums)
            stored = payload + links.TRAILER.pack(new, a ^ b ^ c)
        self._cursor.put(row.key, stored)

    def _require_between(self, low: bytes, key: bytes, high: bytes) -> None:
        if key <= low or (high != END and key >= high):
            raise self._damage("cannot be written among keys that are out of order", key)

    def _put(self, key: bytes, payload: bytes, link: int) -> None:
        self._cursor.put(key, seal(self._table, key, payload, link))

    def _seek(self, key: bytes) -> bytes:
        return bytes(self._cursor.key()) if self._cursor.set_range(key) else END

    def _next_key(self) -> bytes:
        return bytes(self._cursor.key()) if self._cursor.next() else END

    def _step_back(self, position: bytes) -> _Row | None:
        """The row before the cursor, which is at the key `position`."""
        moved = self._cursor.last() if position == END else self._cursor.prev()
        return self._current() if moved else None

    def _current(self) -> _Row:
        key, stored = map(bytes, self._cursor.item())
        return _Row(key, stored, links.checked_link(self._table, key, stored))


def _link_beside_damage(key: bytes, payload: bytes, following: bytes) -> int:
    """BROKEN, since a lost row may follow this one.

    The exception is an empty row at the end of the table. It is the first row of a new thread,
    whose number is above all others, so nothing can have been lost after it.
    """
    return link_to(key, END) if following == END and not payload else BROKEN
