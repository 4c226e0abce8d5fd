"""A deep copy shares the original's saver, store or inspector."""

from copy import deepcopy

import pytest

from edgeckpt import EdgeError, EdgeSaver, EdgeStore, Inspector, ReadOnlyError
from tests.support.graphs import chat, messages, put, talk


def test_a_copy_of_a_graph_shares_its_threads_and_items(saver):
    with EdgeStore(saver.path) as store:
        graph = talk(chat(saver).copy({"store": store}), 1)
        twin = deepcopy(graph)
        talk(graph, [1])
        assert len(messages(twin)) == 4
        # LangGraph cannot run a deep copy of a compiled graph, with any saver or none.
        talk(chat(twin.checkpointer), [2])
        twin.store.put(("a",), "k", {"n": 1})
        del twin  # dropping it closes nothing
        assert len(messages(graph)) == 6
        assert store.get(("a",), "k").value == {"n": 1}


def test_a_copy_of_a_view_refuses_the_same_writes(tmp_path):
    with EdgeStore(tmp_path) as store:
        view = deepcopy(store.with_readonly(("org",)))
        view.put(("a",), "k", {"n": 1})
        assert store.get(("a",), "k")
        with pytest.raises(ReadOnlyError):
            view.put(("org",), "k", {})


@pytest.mark.parametrize("closed", [0, 1], ids=["the original", "the copy"])
@pytest.mark.parametrize(
    ("kind", "read"),
    [(EdgeSaver, "threads"), (EdgeStore, "list_namespaces"), (Inspector, "threads")],
)
def test_closing_either_closes_both_and_nothing_else(saver, kind, read, closed):
    put(saver, "t", {"n": 1})
    original = kind(saver.path)
    pair = original, deepcopy(original)
    assert getattr(pair[1], read)() == getattr(original, read)()
    pair[closed].close()
    with pytest.raises(EdgeError, match="closed"):
        getattr(pair[1 - closed], read)()
    put(saver, "t", {"n": 2})
