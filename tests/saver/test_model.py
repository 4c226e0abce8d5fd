"""Random calls, checked against a plain model that never loses anything but by request."""

import random
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from datetime import timedelta
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from langgraph.checkpoint.base import empty_checkpoint

from edgeckpt import EdgeSaver, Retention
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.compat.private import TranscriptEntry, TranscriptRef, TranscriptWrite
from edgeckpt.system import clock
from edgeckpt.tools.check.threads import verify
from tests.support import versions
from tests.support.clocks import Clocks
from tests.support.graphs import Wrapper, config, listed_parent
from tests.support.internals import database_of

pytestmark = versions.needs("transcript")

THREADS = st.sampled_from("ab")
SEEDS = st.integers(0, 2**32)
TTL = timedelta(days=1)


@dataclass
class Point:
    """A checkpoint. `past` is all that its DeltaChannel replays, fixed when it is put."""

    id: str
    parent: str | None
    values: dict
    run: str
    past: dict
    said: list  # its transcript's entries
    version: int  # its DeltaChannel's
    writes: list = field(default_factory=list)


def changed(data, rng):
    for _ in range(rng.choice([0, 1, 1, 3, 30])):
        at = rng.randrange(len(data) + 1)
        added = rng.randbytes(rng.choice([1, 20, 300, 300, 9000]))
        data = data[:at] + added + data[at + rng.choice([0, 0, 50, 5000]) :]
    return data + rng.randbytes(70_000) if rng.random() < 0.05 else data


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.path, self.saver, self.clocks = tempfile.mkdtemp(), None, Clocks()
        self.lines = {}  # (thread, namespace) -> its checkpoints, oldest first
        self.written = {}  # thread -> uptime of its last write
        self.serial = 0
        self.patch = mock.patch.multiple(
            clock, wall=lambda: self.clocks.date, uptime=lambda: (b"boot", self.clocks.uptime)
        )
        self.patch.start()

    def teardown(self):
        try:
            if self.saver:
                self.saver.compact()
                self.agrees()
                assert not any(
                    each_thread(database_of(self.saver), lambda thread: thread.record.has_garbage)
                )
                self.saver.close()
        finally:
            self.patch.stop()
            shutil.rmtree(self.path)

    @initialize(keep=st.sampled_from([None, None, 1, 3]), deferred=st.booleans())
    def start(self, keep, deferred):
        self.keep = keep
        self.reopen(deferred)

    @rule(deferred=st.booleans())
    def reopen(self, deferred):
        if self.saver:
            self.saver.close()
        policy = Retention(keep_last=self.keep, ttl=TTL, sweep_interval=timedelta(days=9999))
        self.saver = EdgeSaver(self.path, retention=policy, flush_interval=60 * deferred)

    @rule(thread=THREADS, namespace=st.sampled_from(["", "", "sub"]), seed=SEEDS)
    def run(self, thread, namespace, seed):
        """A few steps, from the head or as a fork."""
        rng = random.Random(seed)
        line = self.lines.setdefault((thread, namespace), [])
        parent = (rng.choice(line) if rng.random() < 0.3 else line[-1]) if line else None
        for _ in range(rng.randint(1, 8)):
            if parent and parent is line[-1] and not any(p.parent == parent.id for p in line):
                self.write(thread, namespace, parent, rng)
            parent = self.put(thread, namespace, parent, rng, f"run {seed % 3}")
            line.append(parent)
            del line[: -(self.keep or len(line))]
        self.written[thread] = self.clocks.uptime

    def write(self, thread, namespace, point, rng):
        for _ in range(rng.randint(0, 2)):
            self.serial += 1
            task, value = f"{self.serial:06}", changed(b"", rng)
            where = config(thread, checkpoint_ns=namespace, checkpoint_id=point.id)
            self.saver.put_writes(where, [("delta", value)], task)
            point.writes.append((task, "delta", value))

    def put(self, thread, namespace, parent, rng, run):
        self.serial += 1
        id_ = f"{self.serial - rng.choice([0] * 9 + [50]) + 1000}.{self.serial}"
        values = {name: changed(parent.values[name] if parent else b"", rng) for name in "xy"}
        if rng.random() < 0.15:
            values["delta"] = changed(b"seed", rng)
        past = {"writes": []}
        if parent:
            seeded = "delta" in parent.values
            past = {"seed": parent.values["delta"], "writes": []} if seeded else parent.past
            past = {**past, "writes": past["writes"] + parent.writes}
        write, said = self.transcript_write(thread, namespace, parent, rng, id_)
        versions = dict.fromkeys(["x", "y", "delta", "said"], self.serial)
        if parent and not parent.writes and "delta" not in values:
            # As in LangGraph. Only an ephemeral channel's version moves on with no write.
            versions["delta"] = parent.version
        checkpoint = empty_checkpoint() | {"id": id_, "channel_versions": versions}
        checkpoint["channel_values"] = values | {"said": write}
        where = config(thread, checkpoint_ns=namespace, checkpoint_id=parent and parent.id)
        self.saver.put(where, checkpoint, {"run_id": run}, versions)
        values["said"] = TranscriptRef(write.transcript_id, write.head)
        return Point(id_, parent and parent.id, values, run, past, said, versions["delta"])

    def transcript_write(self, thread, namespace, parent, rng, new_id):
        said, name, fork = [], new_id, ()
        if parent:
            said, ref = parent.said, parent.values["said"]
            where = config(thread, checkpoint_ns=namespace)
            if self.saver.get_transcript(config=where, ref=ref).has_later_entries or (
                rng.random() < 0.2
            ):
                said = said[: rng.randint(0, len(said))]
                fork = ref.transcript_id, len(said)
            else:
                name = ref.transcript_id
        seqs = range(len(said) + 1, len(said) + 1 + rng.randint(0, 2))
        entries = [TranscriptEntry(seq, f"m{seq}", changed(b"", rng)) for seq in seqs]
        head = len(said) + len(entries)
        return TranscriptWrite(name, len(said), head, entries, *fork), said + entries

    @rule(thread=THREADS)
    def prune(self, thread):
        self.saver.prune([thread])
        for (name, _), line in self.lines.items():
            if name == thread:
                del line[:-1]

    @rule(run=st.sampled_from(["run 0", "run 1"]))
    def delete_run(self, run):
        self.saver.delete_for_runs([run])
        for line in self.lines.values():
            line[:] = [point for point in line if point.run != run]

    @precondition(lambda self: self.serial > 20)
    @rule(thread=THREADS)
    def delete(self, thread):
        self.saver.delete_thread(thread)
        self.forget(thread)

    @rule(source=THREADS)
    def copy(self, source):
        target = "b" if source == "a" else "a"
        self.delete(target)
        self.saver.copy_thread(source, target)
        self.written[target] = self.clocks.uptime
        for (name, namespace), line in list(self.lines.items()):
            if name == source:
                self.lines[target, namespace] = [replace(p, writes=list(p.writes)) for p in line]

    @rule(hours=st.sampled_from([0, 2, 13]))
    def sweep(self, hours):
        self.clocks.wait(hours=hours)
        self.saver.sweep()
        for thread, uptime in self.written.items():
            if self.clocks.uptime - uptime >= TTL.total_seconds():
                self.forget(thread)

    @rule()
    def compact(self):
        self.saver.compact()

    def forget(self, thread):
        self.lines = {key: line for key, line in self.lines.items() if key[0] != thread}

    @invariant()
    def agrees(self):
        saver = self.saver
        for (thread, namespace), line in self.lines.items():
            where = config(thread, checkpoint_ns=namespace)
            stored, ids = list(saver.list(where)), {point.id for point in line}
            assert [item.checkpoint["id"] for item in stored] == [p.id for p in reversed(line)]
            assert saver.get_tuple(where) == (stored[0] if stored else None)
            for item, point in zip(stored, reversed(line), strict=True):
                assert item.checkpoint["channel_values"] == point.values
                assert item.pending_writes == point.writes
                parent = listed_parent(saver, item)
                parent = parent and parent["configurable"]["checkpoint_id"]
                assert parent == (point.parent if point.parent in ids else None)
                transcript = saver.get_transcript(config=where, ref=point.values["said"])
                assert transcript.entries == point.said
                for reader in () if "delta" in point.values else (saver, Wrapper(saver)):
                    past = reader.get_delta_channel_history(config=item.config, channels=["delta"])
                    assert past["delta"] == point.past
        assert {info.thread_id for info in saver.threads()} == {
            thread for (thread, _), line in self.lines.items() if line
        }
        list(each_thread(database_of(saver), verify))


TestAgainstAModel = Machine.TestCase
TestAgainstAModel.settings = settings(
    max_examples=25,
    stateful_step_count=25,
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
