"""Garbage collection (GC): freeing tombstoned checkpoints, and the bytes that only they needed.

It is mark and sweep over one thread. It reads all of the thread's live data, so a put runs it only
once the thread has tombstones and has doubled in size: see `is_due`.
"""

from dataclasses import dataclass, field

from edgeckpt.checkpoints import ancestry, index, transcripts, trash, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header, IndexEntry
from edgeckpt.checkpoints.status import status_at
from edgeckpt.retention import tombstones
from edgeckpt.storage import encoding, timeline
from edgeckpt.storage.tables import CAP_KEY, CATALOG
from edgeckpt.values.heap import Ref
from edgeckpt.values.stream import Span, merged

GRACE_PERIOD = 3600.0  # seconds after a write, for which a run may still be building on it
_MIN_NEW_BYTES = 64_000  # that a thread gains before a put runs GC on it
_REWRITE_BYTES = 4_000_000  # in one commit


@dataclass
class Roots:
    """The GC roots: the ranges of a thread's two streams, and the values, that its rows use."""

    log: list[Span] = field(default_factory=list)
    data: list[Span] = field(default_factory=list)
    values: list[Ref] = field(default_factory=list)

    def add_checkpoint(self, thread: Thread, entry: IndexEntry, header: Header) -> None:
        self.log += filter(None, (entry.row.header, entry.row.replay_base))
        self.values += header.refs()
        for seed, past_writes in ancestry.replay_base(thread, entry).values():
            self.values += filter(None, (seed, *(ref for _, ref in past_writes)))

    def add_task(self, thread: Thread, task: writes.Task) -> None:
        self.log.append(task.record)
        self.values += (write.value for write in writes.at(thread, task.record))

    def add_batch(self, thread: Thread, batch: transcripts.Batch) -> None:
        self.data.append(batch.record)
        self.values.append(transcripts.ref_of(thread, batch))

    def spans(self, thread: Thread) -> tuple[list[Span], list[Span]]:
        """The live ranges of the log, and those of the data stream."""
        return merged(self.log), merged([*self.data, *thread.heap.spans(self.values)])


def is_due(thread: Thread) -> bool:
    record = thread.record
    return record.tombstones > 0 and record.new_bytes >= max(_MIN_NEW_BYTES, record.live_bytes)


def collect(
    thread: Thread, *, thorough: bool = False, protect_runs: bool = True, low_space: bool = False
) -> bool:
    """Run GC and save the thread, or discard it if nothing is left. False if it must run again.

    `thorough` frees every dead byte, as erasure needs, even where the rewriting does not pay.
    `protect_runs` keeps tombstoned checkpoints that a run in flight may be about to build on.
    `low_space` rewrites no block, for when the disk is full.
    """
    record = thread.record
    grace_start = (timeline.now(thread.txn).age - GRACE_PERIOD) * 1000  # in milliseconds
    for namespace in thread.namespaces():
        if _caller_is_gone(thread, namespace, grace_start):
            tombstones.mark_all(thread, namespace)
    roots = Roots()
    record.tombstones = record.largest = 0
    for namespace in thread.namespaces():
        _collect_namespace(thread, namespace, roots, grace_start, protect_runs)
    if not (record.checkpoints or record.tombstones or record.tasks):
        trash.discard(thread)
        return True

    log, data = roots.spans(thread)
    budget = 0 if low_space else _rewrite_budget(thread)
    budget, data_done = thread.heap.stream.drop_all_but(data, thorough=thorough, budget=budget)
    _, log_done = thread.log.drop_all_but(log, thorough=thorough, budget=budget)
    done = data_done and log_done
    record.has_garbage = not (thorough and done)
    record.generation += 1
    record.revision += 1
    record.live_bytes = sum(length for _, length in (*log, *data))
    thread.save()  # this adds what GC itself appended to `new_bytes`, so the reset comes after it
    record.new_bytes = 0 if done else max(1, record.new_bytes)  # the rest is still due
    thread.save()
    return done


def _rewrite_budget(thread: Thread) -> int:
    """A rewritten block needs new pages before its old ones are free, and a cap leaves few."""
    cap = thread.txn.get(CATALOG, CAP_KEY)
    return _REWRITE_BYTES if cap is None else min(_REWRITE_BYTES, encoding.unpack(cap) // 128)


def _caller_is_gone(thread: Thread, namespace: Namespace, grace_start: float) -> bool:
    """True for a subgraph run that is over, and whose calling checkpoint is not stored.

    That checkpoint was never stored, or was removed before the run ended.
    """
    head = index.latest(thread, namespace) if namespace.caller else None
    if namespace.caller is None or head is None:
        return False
    outer = thread.namespace(namespace.caller[0])
    if outer is None or not outer.pruned:
        return False
    caller = index.find(thread, outer, namespace.caller[1])
    if caller and not caller.row.tombstoned:
        return False
    # A missing caller that is newer than the oldest checkpoint may yet be stored.
    if caller is None and outer.oldest and namespace.caller[1] > outer.oldest[1]:
        return False
    ended = status_at(thread, namespace, head.id, index.header(thread, head)) == "idle"
    return ended or head.row.age < grace_start


def _collect_namespace(
    thread: Thread, namespace: Namespace, roots: Roots, grace_start: float, protect_runs: bool
) -> None:
    entries = list(index.oldest_first(thread, namespace))
    headers = {
        entry.id: index.header(thread, entry)
        for entry in entries
        if not entry.row.tombstoned or (protect_runs and entry.row.age >= grace_start)
    }
    parents = {header.parent for header in headers.values()}
    dead = {entry.id: entry for entry in entries if entry.row.tombstoned}
    # A recent checkpoint with no child and with steps left may be where a run stands.
    for tip in (dead.keys() & headers.keys()) - parents:
        if status_at(thread, namespace, tip, headers[tip]) == "unfinished":
            del dead[tip]
    kept = {entry.id: entry for entry in entries if entry.id not in dead}

    first_value = len(roots.values)
    replayed: set[str] = set()
    if dead:
        replayed.update(*(headers[kept_id].channels_to_rebuild() for kept_id in kept))
    for entry in kept.values():
        header = headers[entry.id]
        if header.parent in dead and not entry.row.replay_base:
            # It is losing its ancestors, so it gets a replay base: what it replays of them.
            walk = ancestry.walk(thread, namespace, entry, replayed - header.values.keys(), {})
            replay_base = thread.append_to_log(walk.needed_by(header))
            entry = entry._replace(row=entry.row._replace(replay_base=replay_base))
            index.store(thread, namespace, entry)
        roots.add_checkpoint(thread, entry, header)
        thread.record.tombstones += entry.row.tombstoned
        if not entry.row.tombstoned:
            thread.record.largest = max(thread.record.largest, entry.row.size)
    pointers = list(transcripts.pointers(roots.values[first_value:]))
    for entry in dead.values():
        index.remove(thread, namespace, entry)

    has_tasks = False
    for task in list(writes.tasks(thread, namespace)):
        owner = task.checkpoint_id
        # Writes can arrive before their checkpoint, and also after GC has removed it. It has been
        # removed if a child names it as its parent, and will not come after the grace period.
        stale = namespace.pruned and (owner in parents or task.age < grace_start)
        if owner in dead or (owner not in kept and stale):
            writes.remove(thread, task)
        else:
            roots.add_task(thread, task)
            has_tasks = True
    for batch in transcripts.keep_only(thread, namespace, pointers):
        roots.add_batch(thread, batch)
    if not kept and not has_tasks:
        thread.drop_namespace(namespace)
