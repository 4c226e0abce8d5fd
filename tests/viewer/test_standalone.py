"""One thread as an HTML file."""

import base64
import random

import pytest

from edgeckpt import EdgeSaver
from edgeckpt.cli.errors import Exit
from edgeckpt.storage.tables import BLOCKS, WRITES
from tests.support import graphs
from tests.support.cli import KEY, encrypted, refusal, report, run
from tests.support.integrity import keys_in, spoil
from tests.viewer.support import Page


def written(path, thread, file, *options, **settings):
    found = report("view", path, "--thread", thread, "--output", file, *options, **settings)
    assert (found["file"], found["bytes"]) == (str(file), file.stat().st_size)
    return Page(file.read_text("utf-8"))


def test_it_has_the_conversation_files_subagents_and_old_branches(garden, tmp_path):
    page = written(garden, "gard", tmp_path / "out.html")
    for expected in ("moisture bed 2 Result 11%", "Waiting for an answer", "agent botanist"):
        assert expected in page.text
    conversation, _, steps = page.text.partition("Steps, oldest first")
    assert "Thanks." in steps and "Thanks." not in conversation
    assert "/plan.md content # Watering plan - Bed 2: 15 minutes" in conversation
    anchors = {f"#{found['id']}" for _, found in page.elements if "id" in found}
    assert set(page.all("a", "href")) <= anchors and not page.all("link", "href")
    assert [file.name for file in tmp_path.iterdir()] == ["out.html"]
    assert (tmp_path / "out.html").stat().st_mode & 0o077 == 0


def test_each_attachment_is_embedded_once(garden, tmp_path):
    page = written(garden, "camera", tmp_path / "out.html")
    (picture,), (sound,) = page.all("img", "src"), page.all("audio", "src")
    (manual,) = (link for link in page.all("a", "href") if link.startswith("data:"))
    starts = [base64.b64decode(url.partition(",")[2])[:4] for url in (picture, sound, manual)]
    assert starts == [b"\x89PNG", b"RIFF", b"%PDF"]


def test_the_latest_state_is_neither_paged_nor_cut(saver, tmp_path):
    graph = graphs.talk(graphs.chat(saver, size=11_000), 21)
    text = written(saver.path, "t", tmp_path / "out.html").text
    assert all(message.content in text for message in graphs.messages(graph))


def test_an_encrypted_thread_needs_plaintext(open_saver, tmp_path):
    saver, file = open_saver(serde=encrypted()), tmp_path / "out.html"
    graphs.put(saver, "t", {"note": "the gate code"})
    line = "view", saver.path, "--thread", "t", "--output", file
    assert "--plaintext" in refusal(*line, code=Exit.KEY, key=KEY) and not file.exists()
    assert "the gate code" in written(saver.path, "t", file, "--plaintext", key=KEY).text


def test_no_file_is_replaced_unasked_nor_written_into_the_database(saver, tmp_path):
    graphs.put(saver, "t", {})
    (file := tmp_path / "out.html").write_text("precious")
    for bad in (file, f"{saver.path}/x.html", tmp_path / "missing" / "x.html", tmp_path):
        refusal("view", saver.path, "--thread", "t", "-o", bad, code=Exit.USAGE)
    assert file.read_text() == "precious"
    assert "Steps" in written(saver.path, "t", file, "--overwrite").text


def test_damage_is_marked_in_the_file_and_in_the_exit_code(tmp_path):
    with EdgeSaver(path := tmp_path / "db") as saver:
        graphs.put(saver, "t", {"n": random.Random(0).randbytes(300_000)})
    spoil(path, BLOCKS, keys_in(path, BLOCKS, "t")[1])
    file = tmp_path / "out.html"
    assert "Left out" in run("view", path, "--thread", "t", "-o", file, code=Exit.INCOMPLETE).stdout
    assert "Damaged" in Page(file.read_text("utf-8")).text.partition("edgeckpt Written")[2]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("kind", graphs.KINDS)
def test_it_has_messages_that_were_trimmed_or_put_on_a_fork(saver, tmp_path, kind, durability):
    graph = graphs.talk(graphs.chat(saver, kind, window=2, size=20), 4, durability=durability)
    graph.update_state(list(graph.get_state_history(graphs.config()))[2].config, graphs.question(8))
    graphs.talk(graph, [9], durability=durability)
    said = {m.content for values, *_ in graphs.history(graph) for m in values.get("messages", ())}
    text = written(saver.path, "t", tmp_path / "out.html").text
    assert len(said) == 11 and [content for content in said if content not in text] == []


def test_damage_to_the_writes_of_an_abandoned_step_is_in_the_exit_code(tmp_path):
    with EdgeSaver(path := tmp_path / "db") as saver:
        for id_ in "123":
            saver.put_writes(graphs.put(saver, "t", {}, id=id_), [("n", 1)], "task")
    spoil(path, WRITES, keys_in(path, WRITES, "t")[1])
    found = report("view", path, "--thread", "t", "-o", tmp_path / "out", code=Exit.INCOMPLETE)
    assert "checkpoint 1" in found["damage"][0]
