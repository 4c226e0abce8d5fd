"""The figures for a monitor."""

import json

from tests.support.graphs import chat, noise, put, talk


def kinds(stats):
    return [warning["kind"] for warning in stats["warnings"]]


def test_stats_are_plain_data(saver):
    talk(chat(saver), 3)
    put(saver, "large", {"small": 1, "text": noise(0, 100_000)})
    stats = saver.stats()
    assert json.loads(json.dumps(stats)) == stats
    assert (stats["threads"], stats["checkpoints"], stats["warnings"]) == (2, 10, [])
    assert 50_000 < stats["live_bytes"] <= stats["file_bytes"]
    assert 100_000 < stats["logical_bytes"] < 130_000
    assert [entry["thread_id"] for entry in stats["largest_threads"]] == ["large", "t"]
    assert [entry["channel"] for entry in stats["largest_channels"]][:2] == ["text", "messages"]
    assert [stats["latency"][call]["count"] for call in ("put", "get")] == [10, 3]


def test_stats_warn_at_thresholds_that_can_be_changed(saver, clocks):
    put(saver, "{small}", {})
    clocks.wait(days=1)
    assert kinds(saver.stats(warn_threads=0, warn_call_seconds=0)) == ["threads", "call_seconds"]
    put(saver, "{large}", {"text": noise(0, 1_100_000)})
    assert kinds(saver.stats(warn_call_seconds=None)) == ["checkpoint_bytes", "daily_growth"]
    clocks.wait(hours=2)
    put(saver, "{small}", {})
    clocks.wait(days=1)
    assert kinds(saver.stats(warn_checkpoint_bytes=2_000_000, warn_call_seconds=None)) == []
