"""Scores are those of SQLite's FTS5, however little memory there is."""

import random
import sqlite3
from contextlib import closing

import pytest
from langchain_core.messages import HumanMessage
from langgraph.store.base import PutOp

from edgeckpt import EdgeSaver, EdgeStore
from edgeckpt.demo.text import Text
from edgeckpt.search import bm25, words
from tests.support import graphs


@pytest.fixture(scope="module")
def prose():
    """Paragraphs of Python's manual, and queries of one to six of their words."""
    rng, text = random.Random(0), Text()
    texts = [text.prose(rng.choice([60, 300, 1200])) for _ in range(400)]
    texts = [each.encode("ascii", "replace").decode() for each in dict.fromkeys(texts)]
    texts = [each for each in texts if words.of_query(each)]
    vocabulary = [term.decode() for each in texts for term in words.of_query(each)]
    return texts, [" ".join({*rng.sample(vocabulary, rng.randint(1, 6))}) for _ in range(25)]


@pytest.fixture(scope="module")
def expected(prose):
    texts, queries = prose
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create virtual table said using fts5(text)")
        db.executemany("insert into said(rowid, text) values (?, ?)", enumerate(texts))
        select = (
            "select rowid, -rank from said where said match ? order by rank, rowid desc limit 10"
        )
        either = {query: " OR ".join(f'"{word}"' for word in query.split()) for query in queries}
        return {query: db.execute(select, [either[query]]).fetchall() for query in queries}


def assert_agrees(found, wanted):
    assert [number for number, _ in found] == [number for number, _ in wanted]
    assert [score for _, score in found] == pytest.approx([score for _, score in wanted])


def test_messages_rank_as_in_fts5(prose, expected, tmp_path):
    texts = prose[0]
    with EdgeSaver(tmp_path, flush_interval=60) as saver:
        # Another user's words must not sway the scores.
        graphs.put(saver, "other", {"messages": [HumanMessage(t) for t in texts[:50]]}, user="bo")
        for start in range(0, len(texts), 20):
            where, said = f"t{start}", []
            for number, text in enumerate(texts[start : start + 20], start):
                said.append(HumanMessage(text, id=str(number)))
                where = graphs.put(saver, where, {"messages": said}, user="ada")
        for query, wanted in expected.items():
            hits = saver.search(query, metadata={"user": "ada"})
            assert_agrees([(int(hit.message_id), hit.score) for hit in hits], wanted)


def test_items_rank_as_in_fts5(prose, expected, tmp_path):
    with EdgeStore(tmp_path, keywords=True) as store:
        store.batch(PutOp(("a", str(n % 7)), str(n), {"text": t}) for n, t in enumerate(prose[0]))
        store.put(("b",), "other", {"text": prose[0][0]})
        for query, wanted in expected.items():
            items = store.search(("a",), query=query)
            assert_agrees([(int(item.key), item.score) for item in items], wanted)


def best(texts, query, limit=10):
    """With the number of passes that it took."""
    passes = []

    def documents():
        passes.append(1)
        return ((text, number, number, None) for number, text in enumerate(texts))

    found, _ = bm25.best(documents, words.of_query(query), limit)
    return [(document[1], score) for score, document in found], len(passes)


@pytest.mark.parametrize("memory", [1, 30_000, 200_000])
def test_little_memory_changes_no_ranking(prose, expected, monkeypatch, memory):
    monkeypatch.setattr(bm25, "MEMORY", memory)
    for query, wanted in expected.items():
        assert_agrees(best(prose[0], query)[0], wanted)


def test_only_a_dropped_match_that_might_win_takes_a_second_pass(monkeypatch):
    monkeypatch.setattr(bm25, "MEMORY", 20_000)
    steady = ["boiler " + "and so on " * (n % 50) if n % 3 == 0 else "gate" for n in range(600)]
    assert best(["boiler boiler", *steady], "boiler", 1) == ([(0, pytest.approx(1.3, 0.3))], 1)
    # The boiler is common at first, and in the end it is the rarer word.
    shifting = ["boiler x"] * 60 + ["gate x"] * 20 + ["gate x", "x x", "x x"] * 200
    found, passes = best(shifting, "boiler gate", 50)
    assert ([number for number, _ in found], passes) == (list(range(59, 9, -1)), 2)
