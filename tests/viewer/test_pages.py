"""What the pages say, over HTTP from a viewer in another process."""

import random
import re
import threading
from itertools import pairwise

import pytest
from langchain_core.messages import AIMessage, ToolMessage

from edgeckpt import EdgeSaver, EdgeStore, Retention
from edgeckpt.storage.tables import BLOCKS, CATALOG, CHECKPOINTS
from tests.support import graphs
from tests.support.cli import KEY, encrypted, run
from tests.support.graphs import config
from tests.support.integrity import keys_in, spoil
from tests.support.pickler import Pickler


def pages_by(viewer, address, *links):
    """That page, and those to which one of these links leads on."""
    while address:
        yield (page := viewer.page(address))
        address = next(filter(None, map(page.link, links)), None)


def ids(page, tag, prefix):
    return [id_[1:] for id_ in page.all(tag, "id") if id_.startswith(prefix)]


def test_threads_have_previews_and_filters(garden, view):
    viewer = view(garden)
    assert "forecast Will it rain this week? error" in viewer.page("").text
    for query, expected in {
        "q=&status=error&newer=1h&metadata=": ["forecast"],
        "metadata=user%3Dada&status=interrupted": ["garden"],
        "metadata=user%3Dbob": [],
    }.items():
        assert ids(viewer.page(f"search?{query}"), "li", "t") == expected


def test_a_search_leads_to_the_message_even_on_an_old_branch(garden, view):
    viewer = view(garden)
    assert "cut-off" in viewer.page("search?q=CUT").text
    assert "No messages" in viewer.page("search?q=rain&status=idle").text
    for word, is_latest in (("rain", True), ("thanks", False)):
        (hit,) = (
            a for a in viewer.page(f"search?q={word}").all("a", "href") if a.startswith("hit")
        )
        address, _, anchor = viewer.request(hit).headers["Location"].partition("#")
        page = viewer.page(address)
        assert anchor in page.all("article", "id") and word in page.text.lower()
        assert ("earlier step" not in page.text) == is_latest


def test_a_failure_is_explained(garden, view):
    viewer = view(garden)
    failed, cut = (viewer.page(f"conversation?thread={t}").text for t in ("forecast", "cut-off"))
    assert "failed in tools" in failed and "Error in tools TimeoutError(" in failed
    assert 'moisture invalid call {"bed": Not valid JSON.' in cut and "reason: length" in cut


def test_a_wrong_address_is_explained(garden, view):
    viewer = view(garden)
    for address in ("state", "state?thread=%ff", "conversation?thread=gate&start=-1"):
        viewer.page(address, 400)
    for address in ("threads?status=x", "threads?newer=x", "memory?after=x", "memory?ns=.."):
        viewer.page(address, 400)
    for address in ("x", "../threads", "steps?thread=gar", "changes?thread=gate&checkpoint=x"):
        viewer.page(address, 404)
    for address in ("state?thread=gate&ns=x", "item?ns=users&key=x", "threads?attachment=0"):
        viewer.page(address, 404)


def test_paging_shows_each_thread_once_also_past_many_that_do_not_match(open_saver, view):
    saver = open_saver(flush_interval=60)
    names = [f"n{number}" for number in range(2120)]
    for number, name in enumerate(names):
        said = {"messages": [("user", "needle")]} if number in (0, 2119) else {}
        graphs.put(saver, name, said, rare=number in (0, 119, 120, 2119), late=number >= 2010)
    saver.flush()
    viewer = view(saver.path)
    for key, expected in (("rare", ["n2119", "n120", "n119", "n0"]), ("late", names[:2009:-1])):
        pages = pages_by(viewer, f"threads?metadata={key}%3Dtrue", "Older", "Look further back")
        found = [ids(page, "li", "t") for page in pages]
        assert [name for page in found for name in page] == expected
        assert len(found) > 1 and max(map(len, found)) <= 50
    searches = pages_by(viewer, "search?q=needle", "Search all 2,120")
    assert [page.text.count("needle human") for page in searches] == [1, 2]


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_paging_reaches_every_message_and_every_step(saver, view, kind):
    graphs.talk(graphs.chat(saver, kind, size=20), 45)
    viewer = view(saver.path)
    pages = [ids(p, "article", "m") for p in pages_by(viewer, "conversation?thread=t", "Earlier")]
    assert pages[0] == [str(n) for n in range(50, 90)]
    assert {int(n) for page in pages for n in page} == set(range(90))
    stored = {item.config["configurable"]["checkpoint_id"] for item in saver.list(config())}
    for start, link in (("", "Older steps"), (f"&checkpoint={min(stored)}", "Newer steps")):
        pages = [ids(p, "li", "s") for p in pages_by(viewer, f"steps?thread=t{start}", link)]
        assert {id_ for page in pages for id_ in page} == stored and set(map(len, pages)) == {60}


def test_a_result_stays_beside_its_call_across_pages_and_reused_ids(saver, view):
    messages = []
    for n in range(15):
        calls = [{"name": f"call{n}{id_}", "args": {}, "id": id_} for id_ in "ab"]
        messages += [AIMessage("", tool_calls=calls)]
        messages += [ToolMessage(f"result{n}{id_}", tool_call_id=id_) for id_ in "ba"]
    graphs.put(saver, "t", {"messages": [*messages, ToolMessage("stray", tool_call_id="a")]})
    viewer = view(saver.path)
    for start in (0, 1, 2, 44):
        text = viewer.page(f"conversation?thread=t&start={start}").text
        pairs = re.findall(r"call(\w+) \{\} Result result(\w+)", text)
        assert all(call == result for call, result in pairs)
        assert len(pairs) == len(re.findall(r"call\d", text)) == text.count("result") > 0
    assert "Tool Fields stray" in text


def test_long_values_are_cut_or_paged_and_all_can_be_reached(saver, view):
    log, files = [f"entry number {n}." for n in range(120)], {f"f{n}": n for n in range(70)}
    deep = {"rows": [{"n": f"row {n}."} for n in range(300)], "text": "x" * 20_000 + "the end"}
    graphs.put(saver, "t", {"log": log, "files": files, "deep": deep})
    viewer = view(saver.path)
    page = viewer.page("state?thread=t")
    assert "the end" not in page.text and "row 299." not in page.text and log[50] not in page.text
    whole = viewer.page(page.link("Show everything")).text
    assert "the end" in whole and "row 299." in whole
    text = "".join(p.text for p in pages_by(viewer, "state?thread=t&channel=log", "Later"))
    assert re.findall(r"entry number \d+\.", text) == log
    assert "f69 69" in viewer.page(page.link("Later")).text


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_each_step_shows_what_it_changed(saver, view, kind):
    graph = graphs.talk(graphs.chat(saver, kind, window=4, size=20), 14)
    viewer, states = view(saver.path), list(graph.get_state_history(config()))
    for new, old in pairwise(states[:10]):
        at = new.config["configurable"]["checkpoint_id"]
        text = viewer.page(f"changes?thread=t&ns=&checkpoint={at}").text
        after, before = new.values["messages"], old.values["messages"]
        expected = [(str(n), "removed") for n, m in enumerate(before) if m not in after]
        expected += [(str(n), "added") for n, m in enumerate(after) if m not in before]
        assert re.findall(r"messages \u203a (\d+) (\w+)", text) == expected
        assert all(m.content in text for m in after if m not in before)


def test_attachments_are_the_stored_bytes_even_after_the_agent_went_on(saver, view):
    deep_agent = pytest.importorskip("tests.support.deep_agent", exc_type=ImportError)
    picture, sound, other = deep_agent.picture(), deep_agent.sound(), random.Random(0).randbytes(99)
    values = {"a": picture, "b": deep_agent.block("audio", "audio/wav", sound), "c": {"x": other}}
    first = graphs.put(saver, "t", values)
    viewer = view(saver.path)
    page = viewer.page("state?thread=t")
    graphs.put(saver, first, {})
    downloads = [link for link in page.all("a", "href") if "attachment=" in link]
    assert [viewer.request(link).body for link in downloads] == [picture, sound, other]
    assert page.all("img", "src") + page.all("audio", "src") == downloads[:2]
    assert viewer.request(downloads[1], Range="bytes=10-19").body == sound[10:20]


def test_memory_is_browsed_by_namespace_and_page(saver, view):
    with EdgeStore(saver.path, flush_interval=60) as store:
        for n in range(120):
            store.put(("users", f"u{n:03}"), f"key{n}.", {"n": n})
    viewer = view(saver.path)
    assert "users 120 items" in viewer.page("memory").text
    for link, pattern in (("More items", r"key(\d+)\."), ("Later", r"u(\d+) 1 item")):
        text = "".join(page.text for page in pages_by(viewer, "memory?ns=users", link))
        assert sorted(map(int, re.findall(pattern, text))) == list(range(120))
    assert "n 7" in viewer.page("item?ns=users.u007&key=key7.").text


def test_storage_is_drawn_against_the_cap_with_warnings(open_saver, view):
    saver = open_saver(retention=Retention(max_bytes=50_000_000))
    graphs.put(saver, "large", {"text": graphs.noise(0, 2_000_000)})
    page = view(saver.path).page("storage")
    assert "of a cap of 50.0 MB" in page.text and "Thread 'large' has a checkpoint of" in page.text
    drawn = sum(float(width[:-1]) for width in page.all("rect", "width")[:4])
    assert drawn == pytest.approx(saver.stats()["file_bytes"] / 500_000)


@pytest.mark.parametrize(
    "table, number", [(BLOCKS, -1), (CHECKPOINTS, -1), (CATALOG, 0), (CATALOG, 1), (BLOCKS, 1)]
)
def test_a_damaged_thread_is_shown_as_damaged_and_the_rest_works(tmp_path, view, table, number):
    with EdgeSaver(path := tmp_path / "db") as saver:
        graphs.put(saver, "fine", {"note": "readable"})
        first = graphs.put(saver, "hurt", {"n": 1})
        graphs.put(saver, first, {"n": random.Random(0).randbytes(300_000)})
    spoil(path, table, keys_in(path, table, "hurt")[number])
    viewer = view(path)
    pages = viewer.crawl((200, 404, 500))
    assert "readable" in pages["state?thread=fine&ns="].text and "on disk" in pages["storage"].text
    assert "damaged" in pages["threads"].text or (table, number) == (
        BLOCKS,
        1,
    )  # a listing reads no values
    response = viewer.request("conversation?thread=hurt")
    assert b"Damaged" in response.body and b"edgeckpt check" in response.body
    assert "readable" not in viewer.page("search?q=nothing").text


def test_threads_that_no_graph_would_leave_are_shown(open_saver, view):
    saver = open_saver(serde=Pickler())
    graphs.talk(graphs.delegating(saver, memory=True, pause_on="q0"), 1)
    saver.put_writes(config("early", checkpoint_id="1"), [("__error__", "lost")], "task")
    pages = view(saver.path).crawl()
    assert "pickle" in pages["state?thread=t&ns="].text
    assert "conversation?thread=t&ns=delegate" in pages
    assert "only writes" in pages["conversation?thread=early"].text


def test_a_page_is_sent_again_only_when_it_has_changed(saver, view):
    first = graphs.put(saver, "t", {"n": 1})
    viewer = view(saver.path)
    versions = {
        a: viewer.page(a).all("body", "data-version")[0] for a in ("threads", "steps?thread=t")
    }

    def statuses():
        return [viewer.request(a, If_None_Match=f'"{v}"').status for a, v in versions.items()]

    assert statuses() == [304, 304]
    graphs.put(saver, "other", {})
    assert statuses() == [200, 304]
    saver.put_writes(first, [("__error__", "no")], "task")
    assert statuses() == [200, 200]


def test_the_latest_pages_work_beside_an_agent_with_retention_a_key_and_compaction(
    open_saver, view
):
    saver = open_saver(serde=encrypted(), retention=Retention(keep_last=1))
    graph = graphs.talk(graphs.delegating(saver), 1)
    viewer = view(saver.path, LANGGRAPH_AES_KEY=KEY)
    agent = threading.Thread(target=graphs.talk, args=(graph, range(1, 40)))
    agent.start()
    while agent.is_alive():
        for name in ("conversation", "changes", "state", "steps"):
            assert "damaged" not in viewer.page(f"{name}?thread=t").text
    run("compact", saver.path, key=KEY)
    assert "of 80 messages" in viewer.page("conversation?thread=t").text


def test_no_stored_word_is_hidden(saver, view):
    texts = [
        "| a | b |\n|---|---|\n| `ls | wc` | word0 |",
        '```{"name": "word1"}\n```',
        '[a](https://a.example "word2")',
        "[](https://a.example/word3)",
        ">" * 30 + " word4",
        "".join("  " * n + "- a\n" for n in range(12)) + "\nword5",
    ]
    arguments = [
        {"path": "word6", "encoding": "base64", "content": "AAAA"},
        {"role": "user", "content": "Hello.", "send_to": "word7"},
    ]
    calls = [{"name": "send", "args": given, "id": "1"} for given in arguments]
    frame = {"type": "image", "data": b"1", "caption": "word8"}
    event = {"type": "system", "content": "Disk full.", "severity": "word9"}
    messages = [*map(AIMessage, texts), AIMessage([frame, "\u202e"], tool_calls=calls), event]
    usual = "# A &amp; b\n\n1. [é](https://a.example/é) <https://b.example>\n3. `&lt;` ~~c~~ \\*d*"
    graphs.put(saver, "t", {"messages": [*messages, AIMessage(f"{usual}\n\n```py\ne\n```")]})
    page = view(saver.path).page("conversation?thread=t")
    assert re.findall(r"word(\d)", page.text) == list("0123458679")
    assert "\\u202e" in page.text and ("s", {}) in page.elements


def test_many_samples_are_compared_in_one_piece(saver, view):
    first = graphs.put(saver, "t", {"wave": [n / 2 for n in range(6000)], "zeros": [0] * 50_000})
    graphs.put(saver, first, {"wave": [-n - 1.0 for n in range(6000)], "zeros": [0] * 50_001})
    text = view(saver.path).page("changes?thread=t").text
    assert re.findall(r"\u203a ([\w ]+?) (added|changed)", text) == [
        ("from 0", "changed"),
        ("50000", "added"),
    ]


def test_each_image_of_a_long_conversation_is_served(saver, view):
    pictures = [b"GIF89a" + bytes([n]) for n in range(6)]
    messages = []
    for n in range(0, 6, 3):
        first, second, third = ([{"type": "image", "data": data}] for data in pictures[n : n + 3])
        call = {"name": "look", "args": {}, "id": "1"}
        messages += [AIMessage(first, tool_calls=[call]), ToolMessage(second, tool_call_id="1")]
        messages += [ToolMessage(third, tool_call_id="stray")]
    graphs.put(saver, "t", {"messages": messages})
    viewer = view(saver.path)
    sources = viewer.page("conversation?thread=t").all("img", "src")
    assert [viewer.request(source).body for source in sources] == pictures
