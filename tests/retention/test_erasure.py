"""Nothing that was removed can be read from the files after a compaction."""

import pytest

from edgeckpt import Retention
from tests.support import disk
from tests.support.graphs import KINDS, chat, config, history, noise, put, question, state_of, talk


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_of_a_deleted_thread_survives_compaction(saver, kind):
    graph = chat(saver, kind, size=30_000)
    for turn in range(6):
        talk(graph, [turn], "neighbour")
        graph.invoke(question(f"private {turn}"), config("erase-me", user="Grace Example"))
    latest = saver.get_tuple(config("erase-me")).checkpoint["id"]
    secrets = ["erase-me", "Grace Example", latest, noise("private 3", 200)[:40]]
    expected, size = history(graph, "neighbour"), saver.stats()["file_bytes"]
    saver.delete_thread("erase-me")
    assert disk.shown(saver.path, secrets) == secrets
    saver.compact()
    assert disk.shown(saver.path, secrets) == []
    assert history(graph, "neighbour") == expected
    assert saver.stats()["file_bytes"] < 0.7 * size


def test_nothing_of_pruned_history_survives_compaction(open_saver):
    saver = open_saver(retention=Retention(keep_last=1))
    kept, secret = noise("kept", 9000), noise("secret", 60)
    put(saver, put(saver, "t", {"text": kept + secret + kept}), {"text": kept + kept})
    assert disk.shown(saver.path, [secret]) == [secret]
    saver.compact()
    assert disk.shown(saver.path, [secret]) == []
    assert state_of(saver, "t") == {"text": kept + kept}
