"""`keep_pushing`, and the command that runs it as a service."""

import json
import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.types import Command

from edgeckpt import (
    EdgeError,
    EdgeSaver,
    EdgeStore,
    InputError,
    Retention,
    export_to,
    import_from,
    keep_pushing,
    restore,
)
from edgeckpt.checkpoints import index
from edgeckpt.items import reading
from edgeckpt.tools.push import push as pushing
from edgeckpt.tools.push.backlog import Backlog
from tests.fixtures.postgres import PASSWORD
from tests.support import cli, graphs, versions
from tests.support.graphs import config
from tests.tools.push.support import Failing, Link, adapted, latest, reasons, states, workshop

OFTEN = timedelta(milliseconds=5)


@pytest.fixture
def watching():
    """A `next` that has had nothing to report for 20 seconds ends the iteration."""
    with ExitStack() as stack:

        def start(path, target, **options):
            stop = options.setdefault("stop", threading.Event())
            reports = stack.enter_context(closing(keep_pushing(path, target, OFTEN, **options)))
            while True:
                (timer := threading.Timer(20, stop.set)).start()
                try:
                    report = next(reports, None)
                finally:
                    timer.cancel()
                yield report

        yield start


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def count_calls(monkeypatch, *places):
    calls = Counter()

    def counted(name, real, *arguments):
        calls[name] += 1
        return real(*arguments)

    for owner, name in places:
        monkeypatch.setattr(owner, name, partial(counted, name, getattr(owner, name)))
    return calls


def test_a_round_costs_the_same_however_much_is_old(tmp_path, url, postgres, watching, monkeypatch):
    calls, costs = count_calls(monkeypatch, (index, "header"), (reading, "body_of")), []
    for size in (3, 10):
        path = tmp_path / str(size)
        with (
            EdgeSaver(path, flush_interval=9) as edge,
            EdgeStore(path, flush_interval=9) as store,
            closing(Link(url, postgres)) as link,
        ):
            graph = graphs.talk(graphs.delegating(edge, versions.or_plain("delta")), size)
            for number in range(size):
                graphs.put(edge, f"idle {number}", {})
                store.put((str(size),), str(number), {"n": number})
            reports = watching(path, link.url, prefix=f"{size}/")
            assert next(reports).threads == size + 1
            graphs.talk(graph, [99])
            store.put((str(size),), "0", {"n": "new"})
            calls.clear()
            before, report = link.received, next(reports)
            assert (report.threads, report.checkpoints, report.items) == (1, 6, 1)
            assert (report.threads_unchanged, report.items_unchanged) == (0, 0)
            costs.append((calls["header"], calls["body_of"], link.received - before))
    assert all(large < 1.2 * small for small, large in zip(*costs, strict=True)), costs


def test_each_write_to_the_newest_thread_is_found(edge, watching, clocks):
    far, where = InMemorySaver(), "t"  # with the clock standing, the thread keeps its `order`
    reports = watching(edge.path, far)
    assert next(reports).threads == 0
    for number in range(3):
        where = graphs.put(edge, where, {"x": number})
        graphs.put(edge, "other", {}) if number == 2 else None
        next(reports)
        assert graphs.state_of(far, "t") == {"x": number}


def test_an_idle_round_opens_nothing_and_says_nothing(edge, watching, monkeypatch):
    graphs.put(edge, "t", {})
    edge.close()
    calls, rounds, stop = (
        count_calls(monkeypatch, (pushing, "open_existing")),
        [],
        threading.Event(),
    )

    def start_round(backlog):
        rounds.append(calls["open_existing"])
        if len(rounds) == 40:
            stop.set()

    monkeypatch.setattr(Backlog, "start_round", start_round)
    reports = watching(edge.path, InMemorySaver(), stop=stop)
    assert next(reports).threads == 1 and next(reports) is None
    assert rounds[20] == rounds[39]


def test_a_fork_from_far_back_and_writes_to_old_checkpoints_are_sent(edge, far, watching, reboot):
    graph = graphs.talk(graphs.chat(edge, versions.or_plain("delta")), 1)
    reboot(-1)  # the first turn then has other ids at the target
    graphs.talk(graph, [1, 2])
    reports, history = watching(edge.path, far), list(graph.get_state_history(config()))
    next(reports)
    graph.invoke(graphs.question(7), history[-3].config)
    assert adapted(next(reports)) == set()
    assert states(graphs.chat(far, versions.or_plain("delta"))) == states(graph)
    edge.put_writes(history[-4].config, [("x", 1)], "late")
    next(reports)
    assert ("late", "x", 1) in far.get_tuple(history[-4].config).pending_writes


def test_an_answer_in_a_subgraph_at_the_target_is_noticed_across_a_gap(edge, far, watching):
    workshop(edge).invoke({"order": "a?"}, config())
    reports = watching(edge.path, far)
    next(reports)
    (question,) = workshop(far).get_state(config()).interrupts
    workshop(far).invoke(Command(resume={question.id: "there"}), config())
    workshop(edge).invoke({"order": "b"}, config())
    edge.prune(["t"])
    assert "gone on differently" in reasons(next(reports))["t"]


def test_a_skipped_thread_is_reported_once_and_goes_when_the_way_is_clear(edge, watching):
    far = InMemorySaver()
    for saver in (far, edge):
        graphs.put(saver, "t", {"x": type(saver).__name__})
    reports = watching(edge.path, far)
    assert list(reasons(next(reports))) == ["t"]
    graphs.put(edge, "other", {})
    assert next(reports).skipped == ()
    far.delete_thread("t")
    assert next(reports).threads == 1
    assert graphs.state_of(far, "t") == {"x": "EdgeSaver"}


def test_a_thread_that_was_cut_short_is_finished(edge, watching, caplog):
    far, graph = Failing(), graphs.talk(graphs.chat(edge), 2)
    far.left[0] = 4
    reports = watching(edge.path, far)
    assert 0 < next(reports).checkpoints < 6
    far.left[0] = 99
    assert next(reports).threads == 1
    assert states(graphs.chat(far)) == states(graph) and "the link is down" in caplog.text


def test_an_item_that_changes_while_it_is_being_sent_arrives(tmp_path, watching):
    class Slow(InMemoryStore):
        def batch(self, ops):
            if [getattr(op, "value", None) for op in ops] == [{"n": 1}]:
                store.put(("a",), "k", {"n": 2})
            return super().batch(ops)

    with EdgeStore(tmp_path) as store:
        store.put(("a",), "k", {"n": 1})
        reports = watching(tmp_path, InMemorySaver(), store=(far := Slow()))
        assert next(reports).items == next(reports).items == 1
        assert far.get(("a",), "k").value == {"n": 2}
        store.put(("a",), "k", {"n": 3})
        far.put(("a",), "k", {"n": "theirs"})
        assert "written later" in reasons(next(reports))["a/k"]


def test_a_thread_that_always_fails_is_named_and_holds_up_no_item(edge, watching, caplog):
    graphs.put(edge, "t", {})
    with EdgeStore(edge.path) as store:
        store.put(("a",), "k", {})
    far = Failing()
    far.left[0] = 0
    reports = watching(edge.path, far, store=InMemoryStore())
    assert next(reports).items == 1
    far.left[0] = 9
    assert next(reports).threads == 1 and "thread 't'" in caplog.text


def test_the_pauses_of_an_outage_double_up_to_a_limit(edge, url, postgres, watching, caplog):
    class Stop(threading.Event):
        def wait(self, pause):
            pauses.append(pause)
            link.state = "down" if len(pauses) < 17 else "up"

    graphs.put(edge, "t", {})
    with closing(Link(url, postgres)) as link:
        pauses = []
        assert next(watching(edge.path, link.url, stop=Stop())).threads == 1
    assert pauses == [0, *(min(0.005 * 2**n, 60) for n in range(16))]
    assert 0 < len(caplog.records) < 4 and PASSWORD not in caplog.text


def test_imported_items_and_a_replaced_database_are_found(tmp_path, watching):
    for name in ("earlier", "other", "db"):
        with EdgeStore(tmp_path / name) as store, EdgeSaver(tmp_path / name) as saver:
            store.put(("a",), name, {})
            graphs.put(saver, name, {})
    far, items = InMemorySaver(), InMemoryStore()
    reports = watching(tmp_path / "db", far, store=items)
    next(reports)
    export_to(tmp_path / "earlier", tmp_path / "file")
    import_from(tmp_path / "db", tmp_path / "file")
    next(reports)
    assert items.get(("a",), "earlier") and far.get(config("earlier"))
    with EdgeSaver(tmp_path / "other") as saver:
        graphs.put(saver, "newest", {})  # so that no order runs backwards
    os.rename(tmp_path / "db", tmp_path / "away")
    os.rename(tmp_path / "other", tmp_path / "db")
    next(reports)
    assert items.get(("a",), "other") and far.get(config("other"))


def test_a_bad_argument_or_login_is_not_waited_out(edge, url, watching):
    for target, interval in (("zebra", OFTEN), (url, timedelta(0)), (url, 5)):
        with pytest.raises(InputError):
            keep_pushing(edge.path, target, interval)
    for bad in (
        url.replace(PASSWORD, "zebra"),
        url.replace("/postgres?", "/typo?"),
        f"{url}&sslmode=x",
    ):
        with pytest.raises(EdgeError, match="URL"):
            next(watching(edge.path, bad))


@pytest.fixture
def service():
    with ExitStack() as stack:

        def start(*arguments):
            command = *cli.COMMAND, "push", *map(str, arguments), "--watch", "0.02s"
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            child = stack.enter_context(subprocess.Popen(command, env=cli.environment(), **pipes))
            stack.callback(child.kill)
            return child

        yield start


def terminate(child):
    child.send_signal(signal.SIGTERM)
    output = child.communicate(timeout=10)
    assert child.returncode == 0, output
    return output


@pytest.mark.slow
def test_the_service_gets_through_outages_beside_an_agent(tmp_path, url, postgres, far, service):
    def has_arrived():
        return latest(workshop(far), "pi/t") == latest(workshop(edge))

    with (
        EdgeSaver(tmp_path, flush_interval=9, retention=Retention(keep_last=3)) as edge,
        EdgeStore(tmp_path) as store,
        closing(Link(url, postgres, "down")) as link,
    ):
        workshop(edge).invoke({"order": "first"}, config())
        child, chance = service(tmp_path, link.url, "--prefix", "pi/", "--json"), random.Random(1)
        until(lambda: link.connections > 1)
        for turn in range(20):
            for given in ({"order": f"{turn}?"}, Command(resume="x"), Command(resume="y")):
                link.cut() if chance.random() < 0.15 else setattr(link, "state", "up")
                workshop(edge).invoke(given, config())
            store.put(("a",), "turn", {"n": turn})
        link.state = "up"
        until(has_arrived)
        with PostgresStore.from_conn_string(url) as items:
            until(lambda: (item := items.get(("a",), "turn")) and item.value == {"n": 19})
        lines, warnings = terminate(child)
        reports = [json.loads(line) for line in lines.splitlines()]
        assert {one["kind"] for report in reports for one in report["adapted"]} == {"gap"}
        assert [
            one for report in reports for one in report["skipped"] if one["kind"] != "item"
        ] == []
        assert "Trying again" in warnings and PASSWORD not in warnings
        ends = [
            workshop(s).invoke({"order": "z"}, config(t)) for s, t in ((far, "pi/t"), (edge, "t"))
        ]
        assert ends[0] == ends[1]


@pytest.mark.slow
def test_the_service_outlives_a_compaction_and_a_restore(tmp_path, url, far, service):
    def turn_arrives(thread):
        graph = graphs.talk(graphs.chat(edge), 1, thread)
        until(lambda: latest(graphs.chat(far), thread) == latest(graph, thread))

    with EdgeSaver(path := tmp_path / "db") as edge:
        child = service(path, url)
        turn_arrives("first")
        edge.backup(tmp_path / "backup")
        edge.compact(timeout=20)
        turn_arrives("compacted")
    far.delete_thread("first")
    restore(path, tmp_path / "backup", timeout=20)
    until(lambda: far.get(config("first")))
    with EdgeSaver(path) as edge:
        turn_arrives("restored")
    assert "Skipped" not in terminate(child)[0]


@pytest.mark.slow
@pytest.mark.parametrize("when", ["down", "connecting", "sending"])
def test_sigterm_ends_the_service_whatever_it_waits_for(edge, url, postgres, service, when):
    graphs.put(edge, "t", {})
    state = {"down": "down", "connecting": "silent"}.get(when, "up")
    with closing(Link(url, postgres, state)) as link:
        child = service(edge.path, link.url)
        until(lambda: link.connections)
        if state == "up":
            assert child.stdout.readline() == "Pushed 1 thread, 1 checkpoint and 0 items.\n"
        if when == "sending":
            link.state = "silent"
            graphs.put(edge, "t", {})
        assert link.state != "silent" or link.swallowed.wait(30)
        lines, warnings = terminate(child)
    assert lines == "" and "Traceback" not in warnings


def test_a_closed_iterator_leaves_no_connection(edge, url, far):
    with closing(keep_pushing(edge.path, f"{url}&application_name=watch", OFTEN)) as reports:
        next(reports)
    query = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'watch'"
    until(lambda: not far.conn.execute(query).fetchall())
