"""`edgeckpt store`, compared with what an `EdgeStore` sees."""

import pytest

from edgeckpt import EdgeStore
from edgeckpt.cli.errors import Exit
from tests.support.cli import refusal, report, run, spawn
from tests.support.pickler import Pickler


@pytest.fixture
def store(tmp_path):
    with EdgeStore(tmp_path / "db") as store:
        store.put(("users", "ana"), "diet", {"text": "vegetarian"}, ttl=60)
        store.put(("users", "ana", "trips"), "rome", {"year": 2024})
        store.put(("users", "anabel"), "diet", {"text": "anything"})
        yield store


def keys(store):
    return sorted((*item.namespace, item.key) for item in store.search(()))


def test_namespaces_and_items_are_listed(store):
    names = [line.split()[0] for line in run("store", store.path).stdout.splitlines()]
    assert names == ["NAMESPACE", "users.ana", "users.ana.trips", "users.anabel"]
    assert [one["items"] for one in report("store", store.path)] == [1, 1, 1]
    assert len(report("store", store.path, "namespaces", "users.ana")) == 2
    assert '{"year": 2024}' in run("store", store.path, "items", "users.ana").stdout
    assert [item["key"] for item in report("store", store.path, "items", "--limit", "1")] == [
        "diet"
    ]
    assert report("store", store.path, "items", "nobody") == []


def test_get_shows_one_item(store):
    item = report("store", store.path, "get", "users.ana", "diet")
    assert item["value"] == {"text": "vegetarian"} and 0 < item["expires_in_seconds"] <= 3600
    assert item["updated_at"] == store.get(("users", "ana"), "diet").updated_at.isoformat()
    assert "vegetarian" in run("store", store.path, "get", "users.ana", "diet").stdout
    refusal("store", store.path, "get", "users.ana", "shoes", code=Exit.NOT_FOUND)


def test_a_running_agent_reads_what_is_put(store):
    created = store.get(("users", "ana"), "diet").created_at
    done = spawn("store", store.path, "put", "users.ana", "diet", '{"text": "végan"}')
    assert done.stdout.startswith("Replaced") and not done.stderr
    item = store.get(("users", "ana"), "diet")
    assert (item.value, item.created_at) == ({"text": "végan"}, created)
    assert report("store", store.path, "get", "users.ana", "diet")["expires_in_seconds"] > 0
    run("store", store.path, "put", "notes", "1", "-", "--ttl", "2d", input='{"n": [1, null]}')
    assert store.get(("notes",), "1").value == {"n": [1, None]}
    assert 86400 < report("store", store.path, "get", "notes", "1")["expires_in_seconds"] <= 172800


@pytest.mark.parametrize(
    "namespace, value",
    [
        *(("a", bad) for bad in ("text", "[1]", "null", '{"n": NaN}', '{"n": 1e999}')),
        *(("a", bad) for bad in ('{"n": 99999999999999999999999}', '{"s": "\\ud800"}')),
        *((bad, "{}") for bad in ("", "a..b", "langgraph.a")),
    ],
)
def test_a_bad_put_stores_nothing(store, namespace, value):
    refusal("store", store.path, "put", namespace, "k", value, code=Exit.USAGE)
    assert len(keys(store)) == 3


def test_a_put_drops_the_old_vectors_and_says_so(tmp_path):
    def embed(texts):
        return [[float("cat" in text), float("dog" in text)] for text in texts]

    with EdgeStore(tmp_path / "db", index={"dims": 2, "embed": embed}) as store:
        store.put(("pets",), "mine", {"kind": "cat", "enemy": "cat"}, index=["kind"])
        store.put(("pets",), "yours", {"kind": "cat"})
        result = run("store", store.path, "put", "pets", "mine", '{"kind": "dog", "enemy": "cat"}')
        assert "reindex()" in result.stderr
        assert [item.key for item in store.search(("pets",), query="cat")] == ["yours"]
        store.reindex()
        best = store.search(("pets",), query="dog")[0]
        assert (best.key, best.score) == ("mine", pytest.approx(1))


def test_a_put_is_refused_where_the_agent_could_not_read_it(tmp_path):
    with EdgeStore(tmp_path / "db", serde=Pickler()) as store:
        store.put(("a",), "k", {"n": 1})
        assert "serde" in refusal("store", store.path, "put", "a", "k", "{}", code=Exit.USAGE)
        assert store.get(("a",), "k").value == {"n": 1}


def test_rm_takes_one_item_or_with_consent_a_prefix(store):
    rm = "store", store.path, "rm"
    refusal(*rm, "users.ana", code=Exit.USAGE)
    refusal(*rm, "users.ana", "diet", "--prefix", code=Exit.USAGE)
    refusal(*rm, "--prefix", "", "--yes", code=Exit.USAGE)
    refusal(*rm, "--prefix", "users.ana", code=Exit.NOT_CONFIRMED)
    refusal(*rm, "--prefix", "users.an", "--yes", code=Exit.NOT_FOUND)
    assert report(*rm, "--prefix", "users.ana", "--dry-run")["items"] == 2
    assert report(*rm, "users.ana", "diet", "--dry-run")["items"] == 1
    assert len(keys(store)) == 3
    assert "Removed 2 items" in run(*rm, "--prefix", "users.ana", "--yes").stdout
    assert keys(store) == [("users", "anabel", "diet")]
    run(*rm, "users.anabel", "diet")
    assert keys(store) == []
    refusal(*rm, "users.anabel", "diet", code=Exit.NOT_FOUND)


def test_many_items_are_listed_and_removed(tmp_path):
    with EdgeStore(tmp_path / "db", flush_interval=10) as store:
        for n in range(600):
            store.put(("log",), str(n), {"n": n})
    assert len({item["key"] for item in report("store", store.path, "items")}) == 600
    assert report("store", store.path, "rm", "--prefix", "log", "--yes")["items"] == 600
