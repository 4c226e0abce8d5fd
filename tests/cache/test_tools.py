"""Encryption, damage, and each tool on a database that has a cache."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.memory import InMemoryStore

from edgeckpt import (
    EdgeCache,
    EdgeSaver,
    EdgeStore,
    EncryptionError,
    check,
    export_to,
    import_from,
    push,
    rekey,
    restore,
    salvage,
)
from edgeckpt.cached import layout
from edgeckpt.serde.serializer import cipher_of
from edgeckpt.storage import Database
from edgeckpt.storage.tables import BLOBS, CACHE_PREFIX, ITEMS
from edgeckpt.tools.check.check import problems
from tests.cache.support import NS, blob, fill, get, present, put, stored
from tests.support import cli, disk, graphs
from tests.support.encryption import encrypted
from tests.support.integrity import keys_in, spoil
from tests.support.internals import database_of

SAID = "my PIN is 90210"
ROWS = [(ITEMS, layout.ENTRY), (ITEMS, layout.NAME), (ITEMS, layout.EXPIRY), (BLOBS, layout.VALUE)]


def make(path, serde=None):
    with (
        EdgeSaver(path, serde=serde) as saver,
        EdgeStore(path, serde=serde) as store,
        EdgeCache(path, serde=serde) as cache,
    ):
        graphs.put(saver, "t", {"n": 1})
        store.put(("user",), "a", {"n": 1})
        put(cache, SAID, SAID)
        fill(cache, range(3), ttl=3600)
    return path


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return make(tmp_path_factory.mktemp("sample"))


@pytest.fixture
def path(sample, tmp_path):
    return disk.copy(sample, tmp_path / "db")


def faults(path, serde=None):
    with Database(path, cipher=cipher_of(serde), readonly=True) as db:
        return [str(problem) for problem in problems(db)]


def cache_keys(path, table=ITEMS, prefix=CACHE_PREFIX, serde=None):
    return [key for key in keys_in(path, table, cipher=cipher_of(serde)) if key.startswith(prefix)]


def counts(path, **options):
    report = cli.report("stats", path, **options)
    return report["threads"], report["store_items"], report["cache_entries"]


def test_encryption_hides_values_and_lets_no_key_be_guessed(tmp_path, sample):
    serde = encrypted()
    first, second = (make(tmp_path / name, serde) for name in "ab")
    assert disk.shown(sample, [SAID]) and not disk.shown(first, [SAID])
    assert layout.Key.of(NS, SAID).digest not in disk.all_bytes(first)
    names = [set(cache_keys(each, ITEMS, layout.NAME, serde)) for each in (first, second)]
    assert len(names[0]) == 4 and not names[0] & names[1]
    with EdgeCache(first, serde=serde) as cache:
        assert get(cache, SAID) == SAID
    with pytest.raises(EncryptionError):
        EdgeCache(first)


def test_rekey_keeps_the_entries_and_their_sizes(path):
    old = None
    for new in encrypted(), encrypted(b"n" * 32):
        rekey(path, new, serde=old)
        assert faults(path, new) == [] and not disk.shown(path, [SAID])
        with EdgeCache(path, serde=new) as cache:
            assert (get(cache, SAID), get(cache, 2)) == (SAID, blob(2))
        old = new


def test_rekey_refuses_entries_that_would_keep_the_old_key(tmp_path):
    class Whole(EncryptedSerializer):
        def dumps_typed(self, obj):
            return super().dumps_typed(obj)

    with EdgeCache(tmp_path, serde=(serde := Whole(encrypted().cipher))) as cache:
        put(cache, "a", 1)
    with pytest.raises(EncryptionError, match="old key"):
        rekey(tmp_path, encrypted(b"n" * 32), serde=serde)


@pytest.mark.parametrize(("table", "prefix"), [*ROWS, (ITEMS, layout.SECRET)])
def test_a_damaged_row_is_reported_misses_and_can_be_cleared(path, table, prefix, caplog):
    spoil(path, table, cache_keys(path, table, prefix)[-1])
    assert "cache: a row fails its checksum" in faults(path)
    expected = {SAID: SAID} | {key: blob(key) for key in range(3)}
    with EdgeCache(path) as cache:
        missed = [key for key in expected if get(cache, key) is None]
        assert all(get(cache, key) == expected[key] for key in expected.keys() - missed)
        assert prefix == layout.EXPIRY or (missed and "counts as a miss" in caplog.text)
        for key in expected:
            put(cache, key, "new")
        assert [get(cache, key) for key in expected] == ["new"] * 4
        cache.clear()
    assert faults(path) == [] and cache_keys(path) == cache_keys(path, BLOBS) == []


def test_a_result_without_room_is_skipped_although_the_secret_is_damaged(path, caplog):
    with EdgeCache(path) as cache:
        cache.set_max_bytes(600_000)
    spoil(path, ITEMS, layout.SECRET)
    with EdgeCache(path) as cache:
        put(cache, "large", blob("large", 700_000))
    assert "a result was not cached" in caplog.text


@pytest.mark.parametrize(("table", "prefix"), ROWS)
def test_check_notices_a_row_that_is_gone_and_spares_the_store(path, table, prefix):
    key = cache_keys(path, table, prefix)[-1]
    with Database(path) as db:
        db.write(lambda txn: txn.delete(table, key))
    found = faults(path)
    assert found and all(fault.startswith("cache: ") for fault in found)


def test_an_index_that_leads_to_another_entry_gives_a_miss(path):
    with EdgeCache(path) as cache:
        for name in cache_keys(path, ITEMS, layout.NAME):
            database_of(cache).write(lambda txn, name=name: txn.put(ITEMS, name, bytes(7) + b"\1"))
        assert present(cache, [SAID, 0, 1, 2]) == [SAID]


@pytest.mark.slow
def test_check_and_salvage_in_their_own_processes(path, tmp_path):
    with EdgeCache(path) as cache:
        fill(cache, range(3, 300), size=10, ttl=3600, at_once=100)  # several pages of a check
    report = check(path)
    assert report.ok and report.items == 1
    spoil(path, ITEMS, cache_keys(path, ITEMS, layout.ENTRY)[-1])
    assert {problem.what[:7] for problem in check(path).problems} == {"cache: "}
    assert salvage(path, tmp_path / "saved").ok
    assert counts(tmp_path / "saved") == (1, 1, 0)


def test_export_and_push_leave_it_out(path, tmp_path):
    export_to(path, tmp_path / "export")
    import_from(tmp_path / "copy", tmp_path / "export")
    assert counts(tmp_path / "copy") == (1, 1, 0)
    push(path, InMemorySaver(), store=(store := InMemoryStore()))
    assert [item.key for item in store.search(())] == ["a"]


def test_the_store_does_not_list_it(path):
    with EdgeStore(path) as store:
        assert store.list_namespaces() == [("user",)] and len(store.search(())) == 1
        store.delete_namespace(("user",))
    assert cli.report("store", path, "namespaces") == []
    assert counts(path) == (1, 0, 4)


@pytest.mark.slow
def test_a_backup_has_it_and_a_whole_restore_empties_it(path, tmp_path):
    with EdgeCache(path) as cache:
        cache.backup(tmp_path / "backup")
        assert counts(tmp_path / "backup") == (1, 1, 4)
        put(cache, SAID, "newer")
        restore(path, tmp_path / "backup", threads=["t"])
        assert get(cache, SAID) == "newer"
        restore(path, tmp_path / "backup")
        assert (get(cache, SAID), stored(cache)) == (None, 0)
        put(cache, SAID, "again")
        assert get(cache, SAID) == "again"
    assert counts(path) == (1, 1, 1) and faults(path) == []


def test_stats_count_it_apart_from_the_store(path):
    report = cli.report("stats", path)
    assert 24_000 < report["cache_bytes"] < 25_000 and report["store_bytes"] < 100
    assert "4 entries, 24." in cli.run("stats", path).stdout
    metrics = dict(
        line.rsplit(" ", 1) for line in cli.run("stats", path, "--prometheus").stdout.splitlines()
    )
    for name in "cache_entries", "cache_bytes":
        assert [v for k, v in metrics.items() if k.startswith(f"edgeckpt_{name}{{")] == [
            str(report[name])
        ]


def test_erasing_clears_it(path):
    cli.run("rm", path, "t", "--erase", "--dry-run")
    cli.run("compact", path)
    assert counts(path) == (1, 1, 4) and disk.shown(path, [SAID])
    cli.run("rm", path, "t", "--erase", "--yes")
    assert counts(path) == (0, 1, 0) and not disk.shown(path, [SAID])
