"""A database written by real graphs, ways to damage it, and all that a user can read from it."""

import faulthandler
import multiprocessing
import shutil
import signal
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import pytest

from edgeckpt import EdgeSaver, EdgeStore, Retention
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.compat.private import TranscriptRef
from edgeckpt.items import raw
from edgeckpt.serde.serializer import cipher_of
from edgeckpt.storage import Database
from edgeckpt.storage.lmdb import header
from edgeckpt.storage.lmdb.pages import HEAD, PAGE_SIZE
from edgeckpt.storage.lmdb.rows import Rows
from edgeckpt.storage.lmdb.tree_check import TreeCheck
from edgeckpt.storage.tables import CATALOG
from edgeckpt.tools.check import check
from tests.support import disk, graphs, versions
from tests.support.internals import database_of
from tests.support.stores import index_of


@contextmanager
def splitting():
    """Long rows are written in parts, as they are in a fragmented file."""
    apply = Rows.apply
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rows, "apply", lambda rows, changes, split: apply(rows, changes, split=True))
        yield


def fill(path, serde=None, turns=10):
    with EdgeSaver(path, serde=serde, flush_interval=0.02) as saver:
        for kind in graphs.KINDS:
            long = 3 * turns if kind == "delta" else turns  # to get past a snapshot
            graph = graphs.talk(graphs.chat(saver, versions.or_plain(kind), size=4000), long, kind)
            fork = next(islice(graph.get_state_history(graphs.config(kind)), 6, None))
            graph.invoke(graphs.question("fork"), fork.config)
        graphs.talk(graphs.delegating(saver, pause_on="q2"), 3, "paused")
        graphs.talk(graphs.chat(saver), 2, "deleted")
        saver.delete_thread("deleted")
        for n in range(30):  # so that the catalog has several pages
            graphs.put(saver, f"small-{n}", {"n": n})
        first = graphs.put(saver, "clock", {"n": graphs.noise(1, 300)}, id="9")
        graphs.put(saver, first, {"n": graphs.noise(2, 300)}, id="1")
    with EdgeSaver(path, serde=serde, retention=Retention(keep_last=4)) as saver:
        graphs.talk(graphs.chat(saver, versions.or_plain("delta")), 4, "pruned")
        saver.prune(["pruned"])
        graphs.talk(graphs.chat(saver, versions.or_plain("delta")), range(4, 7), "pruned")
    with EdgeStore(path, serde=serde, index=index_of()) as store:
        for n in range(30):
            value = {"text": graphs.noise(n, 6000 if n % 5 == 0 else 60)}
            store.put(("user", f"u{n % 3}"), f"item-{n % 24:02}", value, ttl=600 if n % 2 else None)
        store.delete(("user", "u1"), "item-07")


class Contents(NamedTuple):
    checkpoints: dict  # by thread, namespace and id
    latest: dict  # the id, by thread
    items: dict  # by namespace and key


def contents(path, serde=None):
    with EdgeSaver(path, serde=serde, readonly=True) as saver:
        checkpoints = {address(found.config): _whole(saver, found) for found in saver.list(None)}
        heads = {t.thread_id: saver.get_tuple(graphs.config(t.thread_id)) for t in saver.threads()}
        items, _ = database_of(saver).read(raw.page)
    with EdgeStore(path, serde=serde, readonly=True) as store:
        assert len(store.search((), limit=1000)) == len(items)
    return Contents(
        checkpoints,
        {thread: head and head.checkpoint["id"] for thread, head in heads.items()},
        {item[:2]: item._replace(remaining=None) for item in items},
    )


def address(config):
    return tuple(config["configurable"][k] for k in ("thread_id", "checkpoint_ns", "checkpoint_id"))


def _whole(saver, found):
    checkpoint, config, past = found.checkpoint, found.config, None
    messages = checkpoint["channel_values"].get("messages")
    if isinstance(messages, TranscriptRef):
        past = saver.get_transcript(config=config, ref=messages).entries
    elif messages is None and "messages" in checkpoint["channel_versions"]:
        past = saver.get_delta_channel_history(config=config, channels=["messages"])
    parent = graphs.listed_parent(saver, found)
    parent = parent and address(parent)[2]
    return parent, checkpoint, found.metadata, found.pending_writes, past


class Sample(NamedTuple):
    path: object
    serde: object
    contents: Contents

    def copy(self, path):
        shutil.rmtree(path, ignore_errors=True)
        return disk.copy(self.path, path)

    def reads_back(self, path):
        """Whether every read of `path` gives what was stored, tried where a crash does no harm."""

        def compare():
            faulthandler.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            try:
                raise SystemExit(contents(path, self.serde) != self.contents)
            except Exception:
                raise SystemExit(1) from None

        process = multiprocessing.get_context("fork").Process(target=compare)
        process.start()
        process.join()
        return process.exitcode == 0

    def require_truthful(self, report):
        """All that was saved equals the original, and all that was not is reported."""
        saved, original = contents(report.destination, self.serde), self.contents
        with Database(report.destination, cipher=cipher_of(self.serde), readonly=True) as db:
            assert check.problems(db) == []
        assert (report.checkpoints, report.items) == (len(saved.checkpoints), len(saved.items))
        names = {key[1:]: key[0] for key in original.checkpoints}
        nameless = {loss.saved_as for loss in report.losses if loss.thread is None}
        for (thread, namespace, id_), (parent, *rest) in saved.checkpoints.items():
            was = original.checkpoints[
                names[namespace, id_] if thread in nameless else thread, namespace, id_
            ]
            assert tuple(rest) == was[1:] or report.last_commit_may_be_missing
            assert (rest[0], rest[3]) == (was[1], was[4])
            assert parent == (was[0] if (thread, namespace, was[0]) in saved.checkpoints else None)
        if not report.last_commit_may_be_missing:
            self._require_losses_told(report, saved)
        return saved

    def _require_losses_told(self, report, saved):
        original, losses = self.contents, {loss.thread: loss for loss in report.losses}
        for thread, latest in original.latest.items():
            lost = [k for k in original.checkpoints.keys() - saved.checkpoints if k[0] == thread]
            if loss := losses.get(thread):
                assert loss.lost in (None, len(lost))
                assert loss.latest_lost or saved.latest[thread] == latest
            else:
                assert not lost or any("whole threads" in p.what for p in report.problems)
        for name, item in saved.items.items():
            if item != original.items[name]:
                assert item == original.items[name]._replace(vectors=())
                assert name in [(problem.namespace, problem.key) for problem in report.problems]
        if saved.items != original.items:
            assert any(p.namespace or p.what.startswith("store") for p in report.problems)


_samples = {}


def sample_of(tmp_path_factory, serde=None):
    name = serde is None
    if name not in _samples:
        path = tmp_path_factory.mktemp("sample")
        fill(path, serde)
        _samples[name] = Sample(path, serde, contents(path, serde))
    return _samples[name]


def layout_of(path):
    with header.open_pages(disk.lmdb_file(path).parent) as file:
        return TreeCheck(file, header.read_metas(file)[0])


def place_of(path, table, key):
    """Where in the file the row with this key starts, and where its value ends."""
    with header.open_pages(path) as file:
        for page in map(file.page, layout_of(path).leaves[table.name]):
            if key in page.keys:
                node = page.nodes[page.keys.index(key)]
                start = page.number * PAGE_SIZE + HEAD.size + node
                if extent := page.extents.get(node):
                    return start, extent.first * PAGE_SIZE + HEAD.size + extent.size
                return start, start + 8 + len(key) + len(key) % 2 + len(page.inline_value(node))
    raise KeyError(key)


def spoil(path, table, key):
    disk.flip(path, place_of(path, table, key)[1] - 1)


def keys_in(path, table, thread=None, cipher=None):
    def listed(txn):
        found = Thread.find(txn, thread) if thread else None
        prefix = b"" if not found else found.key if table is CATALOG else found.prefix
        return [key for key, _ in txn.scan_unverified(table, prefix)]

    with Database(path, cipher=cipher, readonly=True) as db:
        return db.read(listed)


def damage_at_random(path, rng, kind):
    """Mostly where it matters: in pages that are in use, and often in their heads."""
    used = [0, 1, *sorted(layout_of(path).used)]
    if kind == "cut":
        disk.truncate(path, int((used[-1] + 1) * PAGE_SIZE * (1 - rng.random() ** 3)))
    elif kind == "zero":
        disk.zero(path, rng.choice(used))
    else:
        for _ in range(8 if kind == "flips" else 1):
            offset = rng.randrange(rng.choice([48, 160, PAGE_SIZE, PAGE_SIZE]))
            disk.flip(path, rng.choice(used) * PAGE_SIZE + offset, rng.randrange(8))
