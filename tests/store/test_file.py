"""White-box: the store's secrecy, erasure, lack of room, damage, and items as they are stored."""

import random
import re

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.base import PutOp

from edgeckpt import (
    CorruptionError,
    EdgeSaver,
    EdgeStore,
    EncryptionError,
    InputError,
    StorageFullError,
)
from edgeckpt.items import consistency, layout, raw, reading, sketches, vector_pages
from edgeckpt.storage.lmdb.pages import HEAD
from edgeckpt.storage.tables import BLOBS, ITEMS
from tests.support import disk
from tests.support.internals import database_of
from tests.support.stores import index_of, keys_of, problems_in, rows_in, vector_of

LEAF = 2  # the flags in the header of an LMDB page that holds rows


def noise(seed, size):
    """It does not compress, so it shows in the file as it is."""
    return random.Random(seed).randbytes(size)


def fill(store, count=40):
    store.batch(
        PutOp(
            ("user", "ab"[n % 2] * (300 if n % 5 == 0 else 1)),
            f"key{n}",
            {"text": f"text {n}", "data": noise(n, (20, 500, 3000)[n % 3])},
            index=(None, None, False, ["text"])[n % 4],
            ttl=n % 3 * 100 or None,
        )
        for n in range(count)
    )


def everything(store):
    items, position = [], None
    while True:
        more, position = database_of(store).read(
            lambda txn, at=position: raw.page(txn, (), at, limit=7)
        )
        items += more
        if position is None:
            return items


def read_past_damage(db):
    items, problems, position = db.read(raw.intact_page)
    while position is not None:
        more, others, position = db.read(lambda txn, at=position: raw.intact_page(txn, at))
        items, problems = items + more, problems + others
    return items, problems


def test_encryption_hides_values_fields_and_vectors(open_store):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)
    vector = sketches.to_bytes(vector_of("secret"))
    secrets = [b"secret", b"hidden_field", noise(1, 3000)[:16], vector, sketches.sketch(vector)]
    for name, options in ("plain", {}), ("locked", {"serde": serde}):
        store = open_store(name, index=index_of(), **options)
        store.put(("a",), "small", {"hidden_field": "secret"}, index=["hidden_field"])
        store.put(("a",), "large", {"data": noise(1, 3000)})
        content = disk.all_bytes(store.path)
        assert [secret in content for secret in secrets] == [name == "plain"] * 5
        assert store.search((), query="secret")[0].value == {"hidden_field": "secret"}
        store.put(("a",), "next", {"text": "x"})
        assert store.search((), query="x")[0].key == "next"
        assert store.get(("a",), "large").value == {"data": noise(1, 3000)}
    with pytest.raises(EncryptionError):
        open_store("locked")


def test_nothing_of_a_forgotten_user_is_left_after_compaction(open_store):
    store = open_store(index=index_of())
    fill(store)
    kept = store.search((), limit=99)
    vector = sketches.to_bytes(vector_of("her words"))
    for label in "her-notes", "her-long-label" * 30:
        store.put(("alice", label), "her-key", {"text": "her words"}, ttl=5)
        store.put(("alice", label), "her-file", {"data": noise("hers", 5000)})
    traces = [b"alice", b"her-", b"her words", noise("hers", 5000)[:16], sketches.sketch(vector)]
    assert all(trace in disk.all_bytes(store.path) for trace in [*traces, vector])
    assert store.delete_namespace(("alice",)) == 4
    store.compact()
    assert not any(trace in disk.all_bytes(store.path) for trace in [*traces, vector])
    assert store.search((), limit=99) == kept


@pytest.mark.parametrize("how", ["delete", "delete_namespace", "sweep_ttl"])
@pytest.mark.slow
def test_removing_works_at_the_size_cap_and_writes_resume(open_store, machine, how):
    store = open_store(index=index_of(384))
    store.set_max_bytes(1_500_000)
    stored = []
    with pytest.raises(StorageFullError):
        for start in range(0, 10_000, 4):
            ops = [
                PutOp((f"user{n % 3}",), str(n), {"text": str(n), "pad": noise(n, 300)}, ttl=1)
                for n in range(start, start + 4)
            ]
            store.batch(
                [op._replace(ttl=op.ttl if op.namespace == ("user0",) else 9) for op in ops]
            )
            stored += ops
    to_remove = [op for op in stored if op.namespace == ("user0",)]
    machine.wait(2)
    if how == "delete":
        for op in to_remove:
            store.delete(op.namespace, op.key)
    else:
        removed = store.sweep_ttl() if how == "sweep_ttl" else store.delete_namespace(("user0",))
        assert removed == len(to_remove)
    with EdgeSaver(store.path, readonly=True) as saver:
        assert saver.stats()["store_items"] == len(stored) - len(to_remove)
    store.batch(ops)


def test_a_sweep_that_rewrites_every_page_fits_under_the_cap(open_store, machine):
    store = open_store(index=index_of(384))
    store.set_max_bytes(1_500_000)

    with pytest.raises(StorageFullError):
        for batches in range(1000):
            texts = [f"{batches} {n}" for n in range(8)]
            store.batch(PutOp(("a",), t, {"text": t}, ttl=1 if t is texts[0] else 9) for t in texts)
    machine.wait(2)
    assert store.sweep_ttl() == batches > 30


def test_raw_items_move_exactly(open_store, machine):
    source, target = open_store(index=index_of()), open_store("copy", index=index_of())
    fill(source)
    machine.wait(150)
    items = everything(source)
    assert len(items) == 40 and {item.remaining for item in items} == {None, -3000, 3000}
    database_of(target).write(
        lambda txn: raw.put(txn, [item for item in items if item.remaining != -3000])
    )
    source.sweep_ttl()
    assert everything(target) == everything(source)
    assert database_of(target).read(raw.namespaces) == database_of(source).read(raw.namespaces)
    for options in {}, {"query": "text 1"}:
        found = [[i.dict() for i in s.search((), limit=99, **options)] for s in (source, target)]
        assert found[0] == found[1] != []


def test_raw_items_of_one_date_stay_apart_and_an_expired_one_stays_expired(store):
    item = raw.RawItem(("a",), "", ("msgpack", b"\x80"), -5, 7)
    items = [item._replace(key="x"), item._replace(key="y"), item._replace(ttl=9, remaining=-60)]
    for _ in range(2):
        database_of(store).write(lambda txn: raw.put(txn, items))
    assert store.sweep_ttl() == 1
    assert sorted(keys_of(store.search(()))) == ["x", "y"]
    assert store.get(("a",), "x").created_at.isoformat() == "1969-12-31T23:59:59.999995+00:00"


@pytest.mark.parametrize(
    "change",
    [
        {"namespace": ()},
        {"namespace": ("a\0b",)},
        {"created": 10**20},
        {"vectors": (b"\xff" * 4,)},
        {"vectors": (bytes(4), bytes(8))},
    ],
)
def test_a_bad_raw_item_is_refused(store, change):
    item = raw.RawItem(("a",), "k", ("msgpack", b"\x80"), 0, 0)._replace(**change)
    with pytest.raises(InputError):
        database_of(store).write(lambda txn: raw.put(txn, [item]))
    assert rows_in(database_of(store)) == []


class Undo(Exception):
    pass


def test_verify_notices_the_loss_of_any_row(open_store, monkeypatch):
    monkeypatch.setattr(consistency, "PAGE_ROWS", 5)
    store = open_store(index=index_of())
    fill(store, 12)

    def lose(txn, key):
        txn.delete(BLOBS if key[:1] in (layout.VALUE, layout.VECTORS) else ITEMS, key)
        problems, position = raw.verify(txn)
        while position and not problems:
            problems, position = raw.verify(txn, position)
        raise Undo(problems)

    rows = rows_in(database_of(store))
    assert {key[:1] for key in rows} == {bytes([kind]) for kind in b"eikmnvdf"}
    for key in rows:
        with pytest.raises(Undo) as caught:
            database_of(store).write(lambda txn, key=key: lose(txn, key))
        assert caught.value.args[0], key


def test_verify_notices_what_is_left_over(tmp_path):
    with EdgeStore(tmp_path, index=index_of()) as store:
        store.put(("a",), "k", {"text": "x", "data": noise(0, 3000)}, ttl=5)

        def lose_the_item(txn):
            row = reading.find(txn, layout.stem_of(("a",)), "k")
            txn.delete(ITEMS, layout.ITEM + row.address)

        database_of(store).write(lose_the_item)
        assert len(problems_in(database_of(store))) == len(rows_in(database_of(store))) - 1 == 6


def test_lost_blobs_are_errors_and_the_rest_can_be_salvaged(tmp_path):
    with EdgeStore(tmp_path, index=index_of()) as store:
        store.put(("a",), "large", {"data": noise(0, 3000)})
        store.put(("a",), "embedded", {"text": "x"})

        def lose_blobs(txn):
            stem = layout.stem_of(("a",))
            txn.delete(BLOBS, layout.value_key(reading.find(txn, stem, "large")))
            txn.delete(BLOBS, vector_pages.VECTORS.key(stem, 1))

        database_of(store).write(lose_blobs)
        for read in lambda: store.get(("a",), "large"), lambda: store.search((), query="x"):
            with pytest.raises(CorruptionError):
                read()
        items, problems = read_past_damage(database_of(store))
    assert [(item.key, item.vectors) for item in items] == [("embedded", ())]
    assert [problem[:2] for problem in problems] == [(("a",), "large"), (("a",), "embedded")]


def test_a_flipped_bit_in_any_row_gives_the_right_answer_or_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(consistency, "PAGE_ROWS", 5)
    reads = [
        lambda s: [item.dict() for item in s.search((), limit=99)],
        lambda s: [item.dict() for item in s.search(("user",), query="text 1", limit=99)],
        lambda s: s.list_namespaces(),
        *(lambda s, n=n: s.get(("user", "b"), f"key{n}") for n in (1, 3, 7, 99)),
    ]
    with EdgeStore(tmp_path, index=index_of(), ttl={"refresh_on_read": False}) as store:
        fill(store, 12)
        store.compact()
        rows = rows_in(database_of(store))
        whole = {item.key: item.value for item in everything(store)}
        answers = [read(store) for read in reads]
    sound, refused = disk.lmdb_file(tmp_path).read_bytes(), 0
    for key in (key for key in rows if key != layout.STATE):
        node = len(key).to_bytes(2, "little") + key
        # In the key, and in the record. After a blob's key come LMDB's own fields.
        for offset in [len(node) - 1] + [len(node) + 2] * (key[:1] in b"eikn"):
            image = bytearray(sound)
            for match in re.finditer(re.escape(node), sound):
                if HEAD.unpack_from(sound, match.start() // 4096 * 4096)[3] == LEAF:
                    image[match.start() + offset] ^= 4
            disk.lmdb_file(tmp_path).write_bytes(image)
            with EdgeStore(tmp_path, index=index_of(), readonly=True) as damaged:
                for read, answer in zip(reads, answers, strict=True):
                    try:
                        assert read(damaged) == answer
                    except CorruptionError:
                        refused += 1
                assert problems_in(database_of(damaged)), key
                items, problems = read_past_damage(database_of(damaged))
                assert all(whole[item.key] == item.value for item in items)
                assert len(items) == 12 or (problems and len(items) >= 10), key
    assert refused > 20
