"""The recipes of docs/deployment.md and docs/operations.md, run for real on loopback."""

import configparser
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest

from edgeckpt import EdgeSaver, EdgeStore, check
from tests.support.children import PATIENCE
from tests.support.graphs import put, state_of
from tests.support.marks import unavailable

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent


def require(extra, *packages):
    for package in packages:
        if not find_spec(package):
            unavailable(f"{package} is not installed: it is in the extra `{extra}`")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, process, client):
        self.process, self.client = process, client

    def ask(self, method, path, **body):
        response = self.client.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None, "the server has ended"
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)

    def terminate(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self):
        """Its workers too."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def serving(command, port, folder, environment):
    """The server's output is the test's, which pytest shows if that fails."""
    import httpx

    def answers():
        with suppress(httpx.TransportError):
            return client.get("/ok")

    # None of the user's keys or tracing settings, which would make the server call out.
    ours = ("LANGSMITH", "LANGCHAIN", "LANGGRAPH", "OTEL", "DD_", "AGENT_DB")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Connection": "close"},  # so that any worker may get the next request
        timeout=PATIENCE,
        trust_env=False,
    ) as client:
        process = subprocess.Popen(
            command, cwd=folder, env=inherited | environment, start_new_session=True
        )
        server = Server(process, client)
        try:
            server.wait_until(answers)
            yield server
        finally:
            server.kill()


# FastAPI under uvicorn.


def installed_unit(tmp_path, name="agent.service"):
    """The unit's text, with this environment's paths."""
    text = (ROOT / "examples" / name).read_text().replace("\\\n", "")
    places = {"/opt/agent/.venv/bin": PROGRAMS, "/opt/agent": ROOT, "/var/lib/agent": tmp_path}
    places["/mnt/usb"] = tmp_path
    return re.sub("|".join(places), lambda found: str(places[found[0]]), text)


def test_systemd_accepts_the_units(tmp_path):
    require("dev", "uvicorn")
    if not shutil.which("systemd-analyze"):
        unavailable("systemd-analyze is not installed")
    sources = [ROOT / "examples/agent.service", *(ROOT / "examples/operations").glob("agent-*")]
    for source in sources:
        (tmp_path / source.name).write_text(installed_unit(tmp_path, source))
    units = [tmp_path / source.name for source in sources]
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    # A misspelt setting is only a warning, and other units may have their own.
    assert done.returncode == 0 and not any(unit.name in done.stderr for unit in units), done.stderr


def test_the_backup_unit_keeps_the_newest_and_drops_none_for_a_failure(tmp_path):
    unit = configparser.ConfigParser()
    unit.read_string(installed_unit(tmp_path, "operations/agent-backup.service"))
    command, shelf = shlex.split(unit["Service"]["ExecStart"]), tmp_path / "agent"
    environment = os.environ | dict([unit["Service"]["Environment"].split("=")])
    for name in (*range(4, 11), "unfinished", "notes"):
        (shelf / str(name)).mkdir(parents=True)
    assert subprocess.run(command, env=environment).returncode and (shelf / "4").exists()
    with EdgeSaver(tmp_path / "agent.db") as saver:
        put(saver, "t", {"n": 1})
        subprocess.run(command, env=environment, check=True)
    assert {each.name for each in shelf.iterdir()} == {*map(str, range(5, 12)), "notes"}
    with EdgeSaver(shelf / "11") as saver:
        assert state_of(saver, "t") == {"n": 1}


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_two_workers_lose_no_reply_when_stopped_with_requests_in_flight(tmp_path, ending):
    require("dev", "fastapi", "httpx", "langchain", "uvicorn")
    import httpx

    unit, port = configparser.ConfigParser(), free_port()
    unit.read_string(installed_unit(tmp_path))
    service = unit["Service"]
    command = shlex.split(service["ExecStart"])
    command[command.index("--port") + 1] = str(port)
    environment = dict([service["Environment"].split("=")])
    received = {"a": {}, "b": {}}  # by thread, the reply to each question

    def keep_asking(thread, client):
        with suppress(httpx.TransportError):
            for turn in count():
                text = f"question {turn} of client {client}"
                received[thread][text] = server.ask("POST", f"/threads/{thread}", text=text)[
                    "reply"
                ]

    def both_workers_are_busy_with_each_thread():
        assert not any(client.done() for client in clients), [
            c.exception(0) for c in clients if c.done()
        ]
        workers = [[reply.split()[1] for reply in list(got.values())] for got in received.values()]
        return all(len(set(each)) == 2 and len(each) >= 15 for each in workers)

    with (
        ThreadPoolExecutor(8) as pool,
        serving(command, port, service["WorkingDirectory"], environment) as server,
    ):
        clients = [pool.submit(keep_asking, thread, n) for thread in received for n in range(4)]
        server.wait_until(both_workers_are_busy_with_each_thread)
        if ending == "SIGTERM":
            assert server.terminate() == 0
    for client in clients:
        client.result()

    with EdgeSaver(environment["AGENT_DB"], readonly=True) as saver:
        for thread, replies in received.items():
            texts = [message.text for message in state_of(saver, thread)["messages"]]
            stored = dict(zip(texts[::2], [*texts[1::2], None], strict=False))
            assert replies.items() <= stored.items()
            if ending == "SIGTERM":  # and every run that began was answered
                assert replies == stored
    assert check(environment["AGENT_DB"]).ok


# langgraph dev.


def langgraph_dev(folder):
    """Runs the command that the page gives."""
    page, port = (ROOT / "docs/deployment.md").read_text(), free_port()
    arguments = re.search(r"(?m)^LANGGRAPH_CLI_NO_ANALYTICS=1 \S*langgraph (dev.*)", page)[1]
    command = [PROGRAMS / "langgraph", *arguments.split(), "--port", str(port)]
    return serving(command, port, folder, {"LANGGRAPH_CLI_NO_ANALYTICS": "1"})


def test_langgraph_dev_resumes_a_pruned_deep_agent_after_a_restart(tmp_path, clocks):
    require("dev", "deepagents", "httpx")
    require("server", "langgraph_api", "langgraph_cli")
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "server"
    path, config = folder / "agent.db", json.loads((folder / "langgraph.json").read_text())
    assert config["env"] == {"LANGSMITH_TRACING": "false", "LANGGRAPH_NO_VERSION_CHECK": "true"}

    def say(thread, text):
        given = {"messages": [{"role": "user", "content": text}]}
        state = server.ask(
            "POST", f"/threads/{thread}/runs/wait", assistant_id="agent", input=given
        )
        return [message["content"] for message in state["messages"]]

    def new_thread():
        return server.ask("POST", "/threads", metadata={})["thread_id"]

    with langgraph_dev(folder) as server:
        first = new_thread()
        say(first, "Write /plan.md Prune the pears.")
        before = say(first, "Write /memories/gate.md The gate sticks.")
        assert len(before) == 8
        server.ask("PUT", "/store/items", namespace=["brief"], key="k", value={}, ttl=60)
        server.terminate()

    with EdgeStore(path) as store, EdgeSaver(path) as saver:  # the database grows 40 days older
        assert len(list(saver.list(None))) > 1 and len(store.list_namespaces()) == 2
        store.put(("clock",), "k", {}, ttl=1)
        clocks.wait(days=40)

    with langgraph_dev(folder) as server:
        with EdgeSaver(path, readonly=True) as saver, EdgeStore(path, readonly=True) as store:
            server.wait_until(lambda: len(list(saver.list(None))) == 1)
            server.wait_until(lambda: store.list_namespaces() == [("memories",)])
        after = say(first, "Read /plan.md")
        assert after[:8] == before and "Prune the pears." in after[-1]
        second = new_thread()
        assert "The gate sticks." in say(second, "Read /memories/gate.md")[-1]

        # What the page warns of: the server's own copy outlives our erasure.
        with EdgeSaver(path) as saver:
            saver.delete_thread(first)
        assert "Prune the pears." in str(server.ask("GET", f"/threads/{first}")["values"])
        server.ask("DELETE", f"/threads/{second}")
        server.terminate()

    own_copy = (folder / ".langgraph_api/.langgraph_ops.pckl").read_bytes()
    assert b"Prune the pears." in own_copy and b"Read /memories/gate.md" not in own_copy
    report = check(path)
    assert (report.ok, report.threads, report.items) == (True, 0, 1)
