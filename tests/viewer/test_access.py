"""Who gets an answer from the viewer, and what it never does."""

import signal
import socket

from edgeckpt import viewer as package
from edgeckpt.cli.errors import Exit
from tests.support import disk, graphs
from tests.support.cli import KEY, encrypted, refusal
from tests.viewer.support import fill_with_hostile_text


def test_every_address_needs_the_token_and_each_start_has_its_own(saver, view):
    graphs.put(saver, "private", {"data": b"private"})
    viewer, other = view(saver.path), view(saver.path)
    assert viewer.url.startswith("http://127.0.0.1:") and len(viewer.root) > 20
    download = viewer.page("state?thread=private").link("Download")
    for page in ("", "threads", "viewer.css", "state?thread=private", download):
        assert viewer.request(page).status == 200
        for root in ("/", other.root, viewer.root[:-2] + "/", "/%C3%A9/"):
            refused = viewer.request(root + page)
            assert refused.status == 403 and b"private" not in refused.body
    assert viewer.request(viewer.root[:-1]).headers["Location"] == viewer.root
    assert viewer.request("threads", "POST").status == 405


def test_only_this_machines_names_are_answered_on_any_port(saver, view):
    viewer = view(saver.path, "--allow-host", "Shed.example")
    for host in ("localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:9000", "shed.example:80"):
        assert viewer.request("threads", Host=host).status == 200, host
    for host in ("other.example", "localhost.example", "127.0.0.1.example", "192.0.2.1", "", "["):
        assert viewer.request("threads", Host=host).status == 403, host


def test_listening_beyond_loopback_is_warned_of_and_still_checks_names(saver, view):
    viewer = view(saver.path, "--host", "0.0.0.0")
    statuses = [viewer.request("", Host=host).status for host in ("192.0.2.1", "other.example")]
    assert statuses == [200, 403]
    assert viewer.request("", Host=socket.gethostname()).status == 200
    assert "plain HTTP" in viewer.process.stderr.readline()


def test_every_answer_has_the_policy_and_data_is_never_cached(saver, view):
    graphs.put(saver, "t", {"data": b"<script>"})
    viewer = view(saver.path)
    for address in ("threads", "missing", "/", viewer.page("state?thread=t").link("Download")):
        headers = viewer.request(address).headers
        policy = headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none';") and "unsafe" not in policy
        assert (headers["Cache-Control"], headers["Referrer-Policy"]) == ("no-store", "no-referrer")
        assert headers["X-Content-Type-Options"] == "nosniff"


def test_stored_text_makes_no_markup_even_without_the_policy(saver, view):
    origin = "http://127.0.0.1:1"
    fill_with_hostile_text(saver, origin)
    viewer = view(saver.path)
    pages = viewer.crawl() | {"search": viewer.page("search?q=script")}
    names = {"conversation", "changes", "state", "steps", "item", "storage"}
    assert names <= {address.partition("?")[0] for address in pages}
    for page in pages.values():
        assert [a for tag, a in page.elements if tag == "script"] == [
            {"src": "viewer.js", "defer": None}
        ]
        assert "1337" not in page.text
        for tag, attributes in page.elements:
            assert tag not in ("img", "iframe", "style", "base")
            assert not [name for name in attributes if name.startswith(("on", "style", "http"))]
            if tag == "a" and "target" in attributes:
                assert attributes["href"].startswith(origin) and attributes["rel"] == "noreferrer"
            elif tag == "a":
                assert ":" not in attributes.get("href", "")
    chat = next(page for address, page in pages.items() if "invalid call" in page.text)
    assert "<script>window.owned=1" in chat.text and "that a reader should see" in chat.text
    assert f"{origin}/markdown" in chat.all("a", "href") and "right" in chat.all("td", "class")
    for address in {link for link in chat.all("a", "href") if "attachment=" in link}:
        headers = viewer.request(address).headers
        assert headers["Content-Type"] == "application/octet-stream"
        assert headers["Content-Disposition"].startswith("attachment;")


def test_an_encrypted_database_needs_its_key(open_saver, view):
    saver = open_saver(serde=encrypted())
    graphs.put(saver, "t", {"note": "the gate code"})
    assert "LANGGRAPH_AES_KEY" in refusal("view", saver.path, code=Exit.KEY)
    assert "the gate code" in view(saver.path, LANGGRAPH_AES_KEY=KEY).page("state?thread=t").text


def test_it_changes_no_file_and_ends_quietly_at_ctrl_c(saver, view):
    graphs.talk(graphs.chat(saver), 1)
    saver.close()
    before = disk.fingerprint(saver.path)
    viewer = view(saver.path)
    viewer.crawl()
    viewer.process.send_signal(signal.SIGINT)
    assert viewer.process.wait() == 0 and disk.fingerprint(saver.path) == before


def test_what_keeps_it_from_starting_is_explained(saver, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port" in refusal("view", saver.path, "--port", port, code=Exit.FAILED)
    assert "--thread" in refusal("view", saver.path, "--output", "x", code=Exit.USAGE)
    refusal("view", saver.path, "--thread", "missing", code=Exit.NOT_FOUND)
    monkeypatch.setattr(package, "find_spec", lambda name: None)
    assert "edgeckpt[viewer]" in refusal("view", saver.path, code=Exit.FAILED)
