"""The second half of removing checkpoints: their rows go, and the bytes that only they needed.

It reads all that stays in the thread, so it is put off until there is as much to gain.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from edgeckpt.checkpoints import ancestry, index, transcripts, trash, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Entry, Header
from edgeckpt.checkpoints.status import status_at
from edgeckpt.retention import tombstones
from edgeckpt.storage import encoding, timeline
from edgeckpt.storage.tables import CAP_KEY, CATALOG
from edgeckpt.values.heap import Ref
from edgeckpt.values.stream import Span, merged

GRACE = 3600.0  # seconds for which whatever may belong to a run in flight is left alone
_WORTH_COLLECTING = 64_000
_REWRITE_BYTES = 4_000_000  # in one commit


@dataclass
class Needs:
    """What the rows that stay refer to."""

    log: list[Span] = field(default_factory=list)
    data: list[Span] = field(default_factory=list)
    values: list[Ref] = field(default_factory=list)

    def add_checkpoint(self, thread: Thread, entry: Entry, header: Header) -> None:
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
        """In the log, and in the data stream."""
        return merged(self.log), merged([*self.data, *thread.heap.spans(self.values)])


def is_due(thread: Thread) -> bool:
    record = thread.record
    return record.tombstones > 0 and record.new_bytes >= max(_WORTH_COLLECTING, record.live_bytes)


def collect(
    thread: Thread, *, thorough: bool = False, spare: bool = True, frugal: bool = False
) -> bool:
    """Collect the thread and save it, or discard it if nothing is left. False if more is to do.

    `thorough` leaves not one dead byte. `spare` keeps hidden checkpoints that a run may be about
    to build on. `frugal` rewrites no block, for when the disk is full.
    """
    record = thread.record
    recent = (timeline.now(thread.txn).age - GRACE) * 1000
    for namespace in thread.namespaces():
        if _caller_is_gone(thread, namespace, recent):
            tombstones.mark(
                thread, namespace, tombstones.visible(thread, namespace, namespace.count)
            )
    needs = Needs()
    record.tombstones = record.largest = 0
    for namespace in thread.namespaces():
        _collect_namespace(thread, namespace, needs, recent, spare)
    if not (record.checkpoints or record.tombstones or record.tasks):
        trash.discard(thread)
        return True

    log, data = needs.spans(thread)
    budget = 0 if frugal else _budget(thread)
    budget, data_done = thread.heap.stream.keep_only(data, thorough=thorough, budget=budget)
    _, log_done = thread.log.keep_only(log, thorough=thorough, budget=budget)
    done = data_done and log_done
    record.has_garbage = not (thorough and done)
    record.generation += 1
    record.revision += 1
    record.live_bytes = sum(length for _, length in (*log, *data))
    thread.save()
    record.new_bytes = 0 if done else max(1, record.new_bytes)  # the rest is still due
    thread.save()
    return done


def _budget(thread: Thread) -> int:
    """A rewritten block needs new pages before its old ones are free, and a cap leaves few."""
    cap = thread.txn.get(CATALOG, CAP_KEY)
    return _REWRITE_BYTES if cap is None else min(_REWRITE_BYTES, encoding.unpack(cap) // 128)


def _caller_is_gone(thread: Thread, namespace: Namespace, recent: float) -> bool:
    """For a subgraph run whose caller was never stored, or was removed before it ended."""
    head = index.latest(thread, namespace) if namespace.caller else None
    if namespace.caller is None or head is None:
        return False
    outer = thread.namespace(namespace.caller[0])
    if outer is None or not outer.pruned:
        return False
    caller = index.find(thread, outer, namespace.caller[1])
    if caller and not caller.row.tombstoned:
        return False
    # A caller that is not there may also be on its way, and then it is newer than the rest.
    if caller is None and outer.oldest and namespace.caller[1] > outer.oldest[1]:
        return False
    ended = status_at(thread, namespace, head.id, index.header(thread, head)) == "idle"
    return ended or head.row.age < recent


def _collect_namespace(
    thread: Thread, namespace: Namespace, needs: Needs, recent: float, spare: bool
) -> None:
    entries = list(index.oldest_first(thread, namespace))
    headers = {
        entry.id: index.header(thread, entry)
        for entry in entries
        if not entry.row.tombstoned or (spare and entry.row.age >= recent)
    }
    parents = {header.parent for header in headers.values()}
    doomed = {entry.id: entry for entry in entries if entry.row.tombstoned}
    for tip in (doomed.keys() & headers.keys()) - parents:
        if status_at(thread, namespace, tip, headers[tip]) == "unfinished":
            del doomed[tip]
    kept = {entry.id: entry for entry in entries if entry.id not in doomed}

    first_value = len(needs.values)
    for entry in _with_replay_bases(thread, namespace, kept, headers, doomed):
        needs.add_checkpoint(thread, entry, headers[entry.id])
        thread.record.tombstones += entry.row.tombstoned
        if not entry.row.tombstoned:
            thread.record.largest = max(thread.record.largest, entry.row.size)
    pointers = list(transcripts.pointers(needs.values[first_value:]))
    for entry in doomed.values():
        index.remove(thread, namespace, entry)

    has_tasks = False
    for task in list(writes.tasks(thread, namespace)):
        owner = task.checkpoint_id
        # Writes can come before their checkpoint, and also after it has been collected.
        stale = namespace.pruned and (owner in parents or task.age < recent)
        if owner in doomed or (owner not in kept and stale):
            writes.remove(thread, task)
        else:
            needs.add_task(thread, task)
            has_tasks = True
    for batch in transcripts.keep_only(thread, namespace, pointers):
        needs.add_batch(thread, batch)
    if not kept and not has_tasks:
        thread.drop_namespace(namespace)


def _with_replay_bases(
    thread: Thread,
    namespace: Namespace,
    kept: dict[str, Entry],
    headers: dict[str, Header],
    doomed: dict[str, Entry],
) -> Iterator[Entry]:
    """The kept checkpoints. One that loses its parent is first given what replay needs of it."""
    replayed = {channel for kept_id in kept if doomed for channel in headers[kept_id].replayed()}
    for entry in kept.values():
        header = headers[entry.id]
        if header.parent in doomed and not entry.row.replay_base:
            walk = ancestry.walk(thread, namespace, entry, replayed - header.values.keys(), {})
            replay_base = walk.needed_by(header)
            entry = entry._replace(row=entry.row._replace(replay_base=thread.append(replay_base)))
            index.store(thread, namespace, entry)
        yield entry
