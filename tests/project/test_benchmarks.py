import asyncio
import json
import os
import shutil
import subprocess
import sys
import zlib
from importlib.util import find_spec
from inspect import signature
from itertools import pairwise
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from click.testing import CliRunner
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from rich.console import Console

from tests.support import versions

pytest.importorskip("langgraph.channels.delta", reason="the benchmarks need langgraph 1.2")

from benchmarks import flush_meter, headline, meters, report, workloads
from benchmarks.__main__ import main
from benchmarks.flush_trials import check_counts
from benchmarks.harness import Bench
from benchmarks.nothing import NothingSaver
from benchmarks.results import Row, Section
from benchmarks.sections import SECTIONS, calls, savers, slow_flush, wear
from benchmarks.trials import check_states_agree, digest
from edgeckpt import EdgeError
from edgeckpt.demo.text import Text

ROOT = Path(__file__).parents[2]


def build(name, *args, **options):
    if name in workloads.NEEDS:
        pytest.importorskip(workloads.NEEDS[name])
    return workloads.build(name, *args, **options)


def final_state(workload, saver=InMemorySaver):
    return workload.run(saver()).get_state(workload.config).values


def history(workload):
    graph = workload.run(InMemorySaver())
    return [state.values for state in graph.get_state_history(workload.config)][::-1]


def assert_sized(texts, about):
    sizes = [len(text) for text in texts]
    assert about / 2 <= min(sizes) < max(sizes) <= about * 3 / 2
    assert mean(sizes) == pytest.approx(about, rel=0.2)


@pytest.mark.parametrize("name", workloads.TURNS)
def test_a_workload_depends_on_its_seed_alone_even_on_the_saver_that_does_nothing(name):
    turns = 1 if name == "documents" else 2
    workload = build(name, turns)
    first = digest(final_state(workload))
    assert digest(final_state(workload, NothingSaver)) == first
    assert digest(final_state(build(name, turns), NothingSaver)) == first
    assert digest(final_state(build(name, turns, seed=1), NothingSaver)) != first


def test_the_saver_that_does_nothing_replays_parallel_writes_across_snapshots():
    def extend(items, batches):
        return [*items, *(item for batch in batches for item in batch)]

    class State(TypedDict):
        items: Annotated[list, versions.delta_channel(extend, snapshot_frequency=5)]

    builder = StateGraph(State)
    for name in "bac":
        builder.add_node(name, lambda _, name=name: {"items": [name]}).add_edge(START, name)
    graph, config, expected = builder.compile(NothingSaver()), workloads.thread("t"), []
    for turn in range(8):
        if turn % 2:
            graph.invoke({"items": [turn]}, config)
        else:
            asyncio.run(graph.ainvoke({"items": [turn]}, config))
        expected += [turn, *"abc"]
        assert graph.get_state(config).values == {"items": expected}


def test_create_agent_has_short_chats_with_a_tool_and_a_providers_metadata():
    workload = build("create_agent", 12)
    assert len(workload.threads) == 2
    last_chat = workloads.Workload(workload.builder, workload.script[10:])
    messages = final_state(last_chat)["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"] * 2
    assert all(1000 <= len(result.content) <= 3000 for result in messages[2::4])
    for reply in messages[1::2]:
        cached = reply.usage_metadata["input_token_details"]["cache_read"]
        assert reply.response_metadata["usage"]["cache_read_input_tokens"] == cached


def test_documents_are_collected_step_by_step_and_each_step_waits_for_its_checkpoint():
    workload, saver, stored, seen = build("documents", 1), NothingSaver(), [], []
    meters.watch_methods(saver, ["put"], lambda *_: stored.append(None))
    node = workload.builder.nodes["retrieve"]
    node.runnable = (lambda state: seen.append(len(stored)) or state) | node.runnable
    documents = workload.run(saver).get_state(workload.config).values["documents"]
    assert seen == list(range(2, 32))
    assert len({document.id for document in documents}) == 90
    assert_sized([document.page_content for document in documents], 1000)


def test_a_chat_turn_is_a_question_a_tool_call_a_result_and_an_answer():
    states = history(workloads.build("chat", 20))
    messages = states[-1]["messages"]
    questions, calls, results, answers = (messages[start::4] for start in range(4))
    assert len(states) == 5 * 20
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"] * 20
    assert len({message.id for message in messages}) == 80
    assert [call.tool_calls[0]["id"] for call in calls] == [r.tool_call_id for r in results]
    assert all(reply.usage_metadata and reply.response_metadata for reply in calls + answers)
    for group, about in ((questions, 200), (results, 2000), (answers, 600)):
        assert_sized([message.content for message in group], about)


def test_delta_chat_is_the_same_chat_with_its_messages_outside_the_checkpoints():
    workload, saver = workloads.build("delta_chat", 3), InMemorySaver()
    state = workload.run(saver).get_state(workload.config).values
    assert state == final_state(workloads.build("chat", 3))
    assert "messages" not in saver.get_tuple(workload.config).checkpoint["channel_values"]


@pytest.mark.parametrize("nested", [False, True])
def test_a_trimmed_chat_keeps_its_last_messages(nested):
    workload, saver = workloads.trimmed_chat(5, window=8, nested=nested), InMemorySaver()
    messages = workload.run(saver).get_state(workload.config).values["messages"]
    assert messages == final_state(workloads.build("chat", 5))["messages"][-8:]
    namespaces = {found.config["configurable"]["checkpoint_ns"] for found in saver.list(None)}
    assert len(namespaces) == (6 if nested else 1)


def test_window_is_the_chat_with_its_last_sixty_messages():
    workload = workloads.build("window", 16)
    messages = final_state(workload)["messages"]
    assert len(messages) == 60
    assert messages[::4] == [call.input["messages"][0] for call in workload.script[1:]]
    assert workload.script == workloads.build("chat", 16).script
    assert workloads.TURNS["window"] == workloads.TURNS["chat"]


def test_a_crowd_is_twenty_chats_that_take_twenty_turns_each():
    whole = workloads.build("crowd")
    threads = [call.config["configurable"]["thread_id"] for call in whole.script]
    assert len(set(threads)) == 20
    assert threads == threads[:20] * 20
    assert len({call.input["messages"][0].content for call in whole.script}) == 400

    first_chat = workloads.Workload(whole.builder, whole.script[::20])
    assert len(final_state(first_chat)["messages"]) == 4 * 20


@pytest.mark.parametrize(("name", "nodes"), [("sensor", 10), ("window", 3)])
def test_a_pause_comes_before_every_node_and_changes_no_state(name, nodes, monkeypatch):
    pauses = []
    monkeypatch.setattr(workloads, "time", SimpleNamespace(sleep=pauses.append))
    assert history(workloads.build(name, 1, pause=7)) == history(workloads.build(name, 1))
    assert pauses == [7] * nodes


def test_a_coder_turn_edits_one_file_among_forty():
    versions = {len(state["log"]): state["files"] for state in history(workloads.build("coder", 5))}
    assert list(versions) == [0, 1, 2, 3, 4, 5]
    assert len(versions[0]) == 40
    assert_sized(versions[0].values(), 12_000)
    for old, new in pairwise(versions.values()):
        (name,) = (name for name in old if old[name] != new[name])
        assert 150 - 225 <= len(new[name]) - len(old[name]) <= 450 - 75


def test_a_rag_thread_fetches_once_and_then_changes_a_note():
    workload = workloads.build("rag", 2)
    steps = [state for state in history(workload) if state.get("step")]
    assert len({call.config["configurable"]["thread_id"] for call in workload.script}) == 2
    assert len({state["note"] for state in steps}) == len(steps) == 15
    assert all(state["documents"] == steps[0]["documents"] for state in steps)
    assert len(steps[0]["documents"]) == 30
    assert_sized(steps[0]["documents"], 3300)


def test_a_sensor_turn_is_ten_readings_of_three_floats():
    states = history(workloads.build("sensor", 2))
    readings = {tuple(state["reading"]) for state in states if "reading" in state}
    assert states[-1].keys() == {"reading", "count"}
    assert states[-1]["count"] == len(readings) == 20
    assert {tuple(map(type, reading)) for reading in readings} == {(float, float, float)}


def test_every_frame_is_new_and_does_not_compress():
    frames = {state["frame"] for state in history(workloads.build("frames", 1)) if "frame" in state}
    assert [len(frame) for frame in frames] == [200_000] * 10
    assert all(len(zlib.compress(frame)) >= len(frame) for frame in frames)


@pytest.mark.parametrize("kind", ["prose", "code"])
def test_text_does_not_repeat_and_compresses_as_real_text_does(kind):
    text = Text()
    whole = "".join(getattr(text, kind)(2000) for _ in range(200))
    paragraphs = [part for part in whole.split("\n\n") if len(part) > 80]
    assert len(set(paragraphs)) > 0.99 * len(paragraphs)
    assert 2.5 < len(whole) / len(zlib.compress(whole.encode())) < 6


def test_text_runs_out_rather_than_repeat():
    with pytest.raises(EdgeError, match="too little code"):
        Text().code(10**10)


def test_timing_a_saver_keeps_what_langgraph_inspects():
    saver = InMemorySaver()
    samples = meters.time_methods(saver, "put", "put_writes")
    workloads.build("chat", 2).run(saver)
    assert len(samples["put"]) == 10
    assert isinstance(saver, InMemorySaver)
    assert "task_path" in signature(saver.put_writes).parameters


def test_disk_use_leaves_out_the_holes_of_a_sparse_file(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(Text().code(100_000).encode()[:50_000])
        file.truncate(100_000_000)
    assert 0 < meters.disk_bytes(tmp_path) < 1_000_000


# Each case runs in a new directory, with `fd` open on the empty file "a": (code, flushes, pages).
KNOWN_WRITES = {
    "nothing written": ("fsync(fd)", 1, 0),
    "one page twice": ("write(fd, b'x'); write(fd, b'x'); fdatasync(fd); fsync(fd)", 2, 1),
    "one page in two flushes": ("write(fd, b'x'); fsync(fd); write(fd, b'x'); fsync(fd)", 2, 2),
    "whole pages": ("pwrite(fd, PAGE * 2, 4096); fsync(fd)", 1, 2),
    "pwrite across pages": ("pwrite(fd, b'xx', 4095); fsync(fd)", 1, 2),
    "write across pages": ("lseek(fd, 4095, 0); write(fd, b'xx'); fsync(fd)", 1, 2),
    "writev": ("lseek(fd, 1, 0); writev(fd, [PAGE, PAGE]); fsync(fd)", 1, 3),
    "pwritev": ("pwritev(fd, [PAGE, PAGE], 1); fsync(fd)", 1, 3),
    "far apart": ("write(fd, b'x'); pwrite(fd, b'x', 1 << 32); fsync(fd)", 1, 2),
    "append": ("write(fd, PAGE); pwrite(new('a', O_APPEND), b'x', 0); fsync(fd)", 1, 2),
    "two descriptors": ("write(fd, PAGE); fsync(new('a')); write(new('a'), PAGE)", 1, 2),
    "two files": ("write(fd, PAGE); write(new('b'), PAGE); fsync(fd); unlink('b')", 1, 1),
    "synchronous": ("write(fd, PAGE * 3); write(new('a', O_DSYNC), b'x'); unlink('a')", 1, 1),
    "clean after synchronous": ("write(fd, PAGE * 3); write(new('a', O_SYNC), b'x')", 1, 3),
    "never flushed": ("write(fd, PAGE * 2); pwrite(fd, PAGE, 0)", 0, 2),
    "renamed": ("write(fd, PAGE); rename('a', 'b')", 0, 1),
    "unlinked": ("write(fd, PAGE); fsync(fd); write(fd, PAGE); unlink('a')", 1, 1),
    "replaced": ("write(fd, PAGE * 3); close(fd); unlink('a'); pwrite(new('a'), b'x', 9999)", 0, 1),
    "truncated": ("write(fd, PAGE * 3); truncate('a', 4097)", 0, 2),
    "truncated before a flush": ("write(fd, PAGE * 3); ftruncate(fd, 1); fsync(fd)", 1, 1),
    "truncated and extended": ("write(fd, PAGE); ftruncate(fd, 0); ftruncate(fd, 9999)", 0, 0),
    "truncated and written": ("write(fd, PAGE * 3); new('a', O_TRUNC); write(fd, b'x')", 0, 1),
    "a directory": ("write(fd, PAGE); fsync(open('.', O_RDONLY)); unlink('a')", 1, 0),
    "a subdirectory": ("mkdir('d'); write(new('d/a'), PAGE)", 0, 1),
    "outside": ("write(new(getcwd() + '-beside'), PAGE)", 0, 0),
}
COUNT_WRITES = """
import json, sys
from os import *
from pathlib import Path
from benchmarks.flush_meter import counting

PAGE = bytes(4096)
def new(name, flags=0):
    return open(name, O_WRONLY | O_CREAT | flags)

found = {}
for name, (code, *_) in json.loads(sys.argv[2]).items():
    directory = Path(sys.argv[1], name)
    mkdir(directory)
    chdir(directory)
    with counting(directory) as counts:
        fd = new("a")
        exec(code)
    found[name] = [code, counts["flush_count"], counts["wear_bytes"] / 4096]
print(json.dumps(found))
"""


@pytest.fixture
def preloading(tmp_path):
    try:
        return os.environ | flush_meter.build(tmp_path)
    except flush_meter.Unavailable as obstacle:
        if sys.platform == "linux" and shutil.which("cc"):
            raise
        pytest.skip(f"the flush meter: {obstacle}")


def test_the_flush_meter_counts_known_writes_exactly(preloading, tmp_path):
    command = [sys.executable, "-c", COUNT_WRITES, tmp_path, json.dumps(KNOWN_WRITES)]
    found = json.loads(subprocess.check_output(command, cwd=ROOT, env=preloading))
    assert {name: tuple(case) for name, case in found.items()} == KNOWN_WRITES


def test_a_flush_meter_that_is_not_preloaded_raises_rather_than_count_nothing(tmp_path):
    with (
        pytest.raises(flush_meter.Unavailable, match="not preloaded"),
        flush_meter.counting(tmp_path),
    ):
        pass


@pytest.mark.parametrize(("flushes", "pages"), [(9, 10), (10, 9)])
def test_counts_too_low_for_a_durable_saver_fail_the_trial(flushes, pages):
    check_counts({"flush_count": 10, "wear_bytes": 10 * 4096}, turns=10)
    with pytest.raises(RuntimeError, match="the meter saw only"):
        check_counts({"flush_count": flushes, "wear_bytes": pages * 4096}, turns=10)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, 3, 1, (), (), Console(quiet=True))


@pytest.fixture
def section():
    return Section("Title", "Method.", [{"wall_seconds": "wall time"}])


def test_a_target_is_judged_on_medians_and_printed_beside_its_ratio(bench, section):
    def trial(*seconds):
        return ({"wall_seconds": one} for one in seconds).__next__

    trials = {("chat", "edgeckpt"): trial(9, 1, 2), ("chat", "sqlite-normal"): trial(5, 4, 6)}
    bench.measure(section, trials)
    gain = section.gain("wall_seconds", "chat", "sqlite-normal")
    section.at_least("modest", gain, 2.2)
    section.at_least("bold", gain, 3)
    section.at_most("ceiling", gain, 2)
    section.at_least("unmeasured", section.gain("wall_seconds", "chat", "lmdb"), 1)
    lines = [
        " ".join(line.split()) for line in report.markdown({"scale": 1}, [section]).split("\n")
    ]
    assert "| chat | edgeckpt | yes | 2 s |" in lines
    assert "| chat | sqlite-normal | no | 5 s |" in lines
    assert lines[-4:-1] == [
        "| modest | 2.5 | at least 2.2 | met |",
        "| bold | 2.5 | at least 3 | MISSED |",
        "| ceiling | 2.5 | at most 2 | MISSED |",
    ]


def test_flushes_and_wear_are_judged_against_sqlite(section):
    for backend, flushes, worn in (("edgeckpt", 50, 100), ("sqlite", 100, 400)):
        figures = {"flush_count": flushes, "wear_bytes": worn}
        section.rows += [Row(case, backend, True, figures, []) for case in ("sensor", "window")]
    wear.judge_against_sqlite(section)
    verdicts = [(target.measured, target.bound, target.met) for target in section.targets]
    assert verdicts == [(0.5, 0.6, True), (4, 3, True), (0.5, 0.6, True), (4, 10, False)]


def rows(figure, **values):
    return [Row("sensor", backend, True, {figure: value}, []) for backend, value in values.items()]


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines() if line]


def test_the_report_opens_with_each_figure_from_the_section_that_measures_it():
    results = {name: Section(name, "", []) for name in ("savers", "slow_flush", "wear")}
    for backend, seconds, disk in (("edgeckpt", 4, 100), ("sqlite", 2, 700)):
        figures = {"wall_seconds": seconds, "disk_bytes": disk}
        results["savers"].rows.append(Row("sensor", backend, True, figures, []))
    results["slow_flush"].rows += rows("wall_seconds", edgeckpt=3, sqlite=9)
    results["wear"].rows += rows("wear_bytes", edgeckpt=10, sqlite=50)

    def first_row():
        return lines_of(report.markdown({"scale": 1}, [], headline.summarize(results)))[4]

    assert first_row() == (
        "| sensor | **0.5** (4 s against 2 s) | **3** (3 s against 9 s) "
        "| **5** (10 B against 50 B) | **7** (100 B against 700 B) |"
    )
    del results["slow_flush"]
    assert "2 s) | - | **5**" in first_row()


def test_a_workload_is_judged_against_both_durable_peers_and_shown_beside_the_limit(bench, section):
    section.rows += rows("wall_seconds", edgeckpt=4, sqlite=6, lmdb=3, nothing=2)
    savers.run(bench, section)
    assert [(target.measured, target.met) for target in section.targets] == [
        (1.5, True),
        (0.75, False),
    ]
    lines = lines_of(report.markdown({"scale": 1}, [section]))
    assert "| sensor | **1.5** (4 s against 6 s) | **3** (2 s against 6 s) |" in lines


def test_no_workload_is_left_out_of_the_headline():
    assert list(savers._FASTER) == list(slow_flush._TURNS) == list(workloads.TURNS)


def test_a_replay_that_loses_a_call_fails_the_trial(tmp_path, monkeypatch):
    assert calls.measure(tmp_path / "whole", "window", 2).keys() == calls.TABLES[0].keys()
    record = calls._record

    def all_but_the_last_put(*args):
        recorded = record(*args)
        last = max(at for at, call in enumerate(recorded) if call.method == "put")
        return recorded[:last]

    monkeypatch.setattr(calls, "_record", all_but_the_last_put)
    with pytest.raises(RuntimeError, match="another checkpoint"):
        calls.measure(tmp_path / "cut", "window", 2)


def test_a_trial_that_raises_is_reported_and_the_others_go_on(bench, section):
    bench.measure(section, {("chat", "lmdb"): lambda: 1 / 0, ("chat", "sqlite"): dict})
    assert [row.backend for row in section.rows] == ["sqlite"]
    assert "chat, lmdb: ZeroDivisionError" in section.failed[0]


def test_a_backend_that_ends_in_another_state_fails_the_run(bench, section):
    trials = {("chat", "sqlite"): lambda: {"state": "a"}, ("chat", "lmdb"): lambda: {"state": "b"}}
    bench.measure(section, trials)
    check_states_agree(section, "chat")
    assert "different states" in section.failed[0]


def test_an_unknown_name_is_refused_with_the_known_ones(tmp_path):
    result = CliRunner().invoke(main, ["--out", str(tmp_path / "out"), "--workloads", "chat,nap"])
    assert result.exit_code == 2
    assert "'nap' is not one of chat, coder" in result.output
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_tiny_run_of_every_section_writes_its_files_and_cleans_up(tmp_path):
    card, out = tmp_path / "card", tmp_path / "out"
    card.mkdir()
    (card / "mine.txt").write_text("untouched")
    options = ["--quick", "--scale", "0.005", "--workloads", "chat,sensor"]
    options += ["--sections", ",".join(SECTIONS), "--backends", "edgeckpt,sqlite"]
    command = [sys.executable, "-m", "benchmarks", *options, "--dir", card, "--out", out]
    subprocess.run(command, cwd=ROOT, check=True)

    sections = json.loads((out / "results.json").read_text())["sections"]
    assert list(sections) == list(SECTIONS)
    assert all(found["rows"] or found["skipped"] for found in sections.values())
    disk = {
        row["backend"]: row["medians"].get("disk_bytes")
        for row in sections["savers"]["rows"]
        if row["case"] == "chat"
    }
    target = sections["savers"]["targets"][0]
    assert (target["measured"], target["bound"]) == (disk["sqlite"] / disk["edgeckpt"], 200)
    assert target["what"] in (out / "results.md").read_text(encoding="utf-8")
    for name in ("slow_flush", "wear", "paced_wear"):
        assert len(sections[name]["targets"]) == 2 or sections[name]["skipped"]
    if find_spec("matplotlib"):
        for plot in ("disk.png", "latency.png"):
            assert (out / plot).read_bytes().startswith(b"\x89PNG")
    assert [path.name for path in card.iterdir()] == ["mine.txt"]
