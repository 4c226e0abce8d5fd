"""What a disk may hold after a power cut, worked out from the shim's log.

A file has what was flushed, and any of the 512-byte sectors written since, each in any of its
versions. A directory has the entries that were flushed, and any of the changes made since.
"""

import os
from pathlib import Path

SECTOR = 512


class _File:
    def __init__(self):
        self.flushed = bytearray()
        self.unflushed = []  # (offset, bytes), or (size, None) for a truncation

    def write(self, offset, data):
        while data:
            size = SECTOR - offset % SECTOR
            self.unflushed.append((offset, data[:size]))
            offset, data = offset + size, data[size:]

    def content(self, survives):
        content = bytearray(self.flushed)
        for change in self.unflushed:
            if survives():
                _change(content, *change)
        return content

    def flush(self):
        self.flushed, self.unflushed = self.content(_always), []

    def flush_only(self, offset, data):
        _change(self.flushed, offset, data)


class _Directory:
    def __init__(self):
        self.flushed = {}
        self.unflushed = []  # each maps names to their new files, or to None; a rename has two

    def content(self, survives):
        entries = dict(self.flushed)
        for change in self.unflushed:
            if survives():
                entries.update(change)
        return {name: entry for name, entry in entries.items() if entry}

    def flush(self):
        self.flushed, self.unflushed = self.content(_always), []


class Disk:
    """Starts as the directory `root`: empty, or with a flushed copy of `start`."""

    def __init__(self, root, start=None):
        self._root = _Directory()
        self._paths = {str(root): self._root}
        for source in sorted(start.rglob("*")) if start else ():
            path = root / source.relative_to(start)
            entry = self._paths[str(path)] = _Directory() if source.is_dir() else _File()
            self._paths[str(path.parent)].flushed[path.name] = entry
            if source.is_file():
                entry.flushed[:] = source.read_bytes()

    def apply(self, event):
        kind, path, offset, data = event
        if path not in self._paths:
            self._link({path: _Directory() if kind == "m" else _File()})
        entry = self._paths[path]
        if kind == "w":
            entry.write(offset, data)
        elif kind == "d":
            entry.flush_only(offset, data)
        elif kind == "f":
            entry.flush()
        elif kind == "t":
            entry.unflushed.append((offset, None))
        elif kind == "r":
            self._link({path: None, os.fsdecode(data): entry})
        elif kind == "u":
            self._link({path: None})

    def save_image(self, target, survives=lambda: True):
        """`survives` is asked about each change that has not been flushed."""
        _save(self._root, Path(target), survives)

    def _link(self, change):
        (parent,) = {os.path.dirname(path) for path in change}
        self._paths[parent].unflushed.append({os.path.basename(p): e for p, e in change.items()})
        self._paths = {path: entry for path, entry in (self._paths | change).items() if entry}


def _always():
    return True


def _change(content, offset, data):
    content.extend(bytes(max(0, offset - len(content))))
    if data is None:
        del content[offset:]
    else:
        content[offset : offset + len(data)] = data


def _save(entry, target, survives):
    if isinstance(entry, _File):
        target.write_bytes(entry.content(survives))
    else:
        target.mkdir()
        for name, child in entry.content(survives).items():
            _save(child, target / name, survives)
