"""Verifying one thread: every record can be read, the counts agree, and no byte has leaked."""

from edgeckpt.checkpoints import index, transcripts, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import IndexEntry
from edgeckpt.retention.roots import Roots
from edgeckpt.storage.tables import BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES
from edgeckpt.values import rope
from edgeckpt.values.heap import in_stream
from edgeckpt.values.stream import Span, Stream, merged


def verify(thread: Thread) -> None:
    """Raise `CorruptionError` at the first fault. It reads each stored byte about once."""
    record, roots = thread.record, Roots()
    entries: list[IndexEntry] = []
    for namespace in thread.namespaces():
        entries += _verify_namespace(thread, namespace, roots)
    _verify_no_stray_rows(thread, entries)
    tombstones = sum(entry.row.tombstoned for entry in entries)
    tasks = sum(1 for namespace in thread.namespaces() for _ in writes.tasks(thread, namespace))
    counted = len(entries) - tombstones, tombstones, tasks
    if counted != (record.checkpoints, record.tombstones, record.tasks):
        raise thread.txn.damage("its rows do not add up to the counts in its catalog")

    for stream, needed in zip((thread.log, thread.heap.stream), roots.spans(thread), strict=True):
        _verify_stream(thread, stream, needed)
    streams = thread.log, thread.heap.stream
    # A fragment in the write-ahead log is encoded anew for each look, so it has no fixed size.
    fragments = {key for stream in streams for key in stream.fragment_keys()}
    rows = thread.txn.scan_unverified(BLOCKS, thread.prefix)
    closed = sum(len(row or b"") for key, row in rows if key not in fragments)
    if closed != sum(stream.closed_bytes for stream in streams):
        raise thread.txn.damage("its blocks do not add up to the sizes in its catalog")
    sizes: dict[Span, int] = {}
    for ref in {ref for ref in roots.values if in_stream(ref)}:
        if rope.measure(ref[2], thread.heap.stream, sizes) != ref[1]:
            raise thread.txn.damage("the pieces of a value do not add up to its size")


def _verify_namespace(thread: Thread, namespace: Namespace, roots: Roots) -> list[IndexEntry]:
    entries = list(index.oldest_first(thread, namespace))
    visible = [entry.position for entry in entries if not entry.row.tombstoned]
    ends = (visible[0], visible[-1]) if visible else (None, None)
    if (len(visible), *ends) != (namespace.count, namespace.oldest, namespace.head):
        raise thread.txn.damage(f"namespace {namespace.name!r} differs from its catalog row")
    first_value = len(roots.values)
    for entry in entries:
        if index.find(thread, namespace, entry.id) != entry:
            raise thread.txn.damage(f"checkpoint {entry.id} cannot be found by its id")
        roots.add_checkpoint(thread, entry, index.header(thread, entry))
    pointers = set(transcripts.pointers(roots.values[first_value:]))
    for task in writes.tasks(thread, namespace):
        roots.add_task(thread, task)

    stored = {transcript.id: transcript for transcript in transcripts.every(thread, namespace)}
    for transcript in stored.values():
        last = transcript.fork_seq
        for batch in transcripts.batches(thread, namespace, transcript):
            last = batch.last if batch.first == last + 1 else -1
            roots.add_batch(thread, batch)
        if last != transcript.last:
            raise thread.txn.damage(f"transcript {transcript.id} has lost entries")
    for transcript_id, head in pointers:
        lineage = list(transcripts.lineage(thread, namespace, transcript_id, head))
        if not lineage or any(used > transcript.last for transcript, used in lineage):
            raise thread.txn.damage(f"transcript {transcript_id} ends before entry {head}")
    return entries


def _verify_no_stray_rows(thread: Thread, entries: list[IndexEntry]) -> None:
    """Each table has the thread's first row, those that its namespaces own, and no others."""
    record, namespaces = thread.record, thread.namespaces()
    called = [(namespace, namespace.caller) for namespace in namespaces if namespace.caller]
    for namespace, (outer, checkpoint_id) in called:
        if namespace not in thread.called_by(Namespace(outer, 0), checkpoint_id):
            raise thread.txn.damage(f"namespace {namespace.name!r} is unknown to its caller")
    transcript_rows = sum(
        1 + sum(1 for _ in transcripts.batches(thread, namespace, transcript))
        for namespace in namespaces
        for transcript in transcripts.every(thread, namespace)
    )
    for table, prefix, expected in (
        (CATALOG, thread.catalog_prefix, len(namespaces) + len(called)),
        (CHECKPOINTS, thread.prefix, 1 + sum(2 if entry.epoch else 1 for entry in entries)),
        (WRITES, thread.prefix, 1 + record.tasks),
        (TRANSCRIPTS, thread.prefix, record.has_transcripts + transcript_rows),
    ):
        # Proving that it has none would depend on other threads' rows, which may be damaged.
        scan = thread.txn.scan if expected else thread.txn.scan_unverified
        if (found := sum(1 for _, row in scan(table, prefix) if row is not None)) != expected:
            raise thread.txn.damage(f"table {table.name} has {found} of its rows, not {expected}")


def _verify_stream(thread: Thread, stream: Stream, needed: list[Span]) -> None:
    held = merged(stream.held())
    if merged([*held, *needed]) != held:
        raise thread.txn.damage("bytes that it needs are missing")
    if held != needed and not thread.record.has_garbage:
        leaked = sum(length for _, length in held) - sum(length for _, length in needed)
        raise thread.txn.damage(f"{leaked:,} bytes are stored that nothing needs")
