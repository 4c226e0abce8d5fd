"""Plans for a removal: what they choose, and what they keep when they are applied."""

from datetime import timedelta

import pytest

from edgeckpt import InputError
from edgeckpt.tools.inspect.inspector import Inspector
from tests.support import graphs
from tests.support.cli import thread_ids


def test_a_plan_needs_a_clear_choice(fleet):
    with Inspector(fleet.path) as inspector:
        for unclear in ({}, {"metadata": {}}, {"thread_ids": "new-ben"}, {"older_than": 30}):
            with pytest.raises(InputError):
                inspector.plan_removal(**unclear)
        for nobody in ({"thread_ids": []}, {"status": []}):
            assert inspector.plan_removal(**nobody).apply().removed == ()
    assert len(thread_ids(fleet.path)) == 4


@pytest.mark.parametrize("keep_last", [None, 1])
def test_a_write_after_the_choice_keeps_a_thread_chosen_by_age(saver, clocks, keep_last):
    heads = {name: graphs.put(saver, graphs.put(saver, name, {}), {}) for name in "ab"}
    clocks.wait(days=2)
    with Inspector(saver.path) as inspector:
        plan = inspector.plan_removal(older_than=timedelta(days=1), keep_last=keep_last)
    clocks.set_date_by(days=-2)  # so the write has the same date as the one before it
    saver.put_writes(heads["a"], [("n", 1)], "task")
    done = plan.apply()
    assert done.spared == ("a",) and [loss.thread_id for loss in done.removed] == ["b"]
    assert len(list(saver.list(graphs.config("a")))) == 2


def test_a_thread_chosen_by_metadata_goes_for_as_long_as_it_matches(saver):
    heads = {name: graphs.put(saver, name, {}, user="ana") for name in ("hers", "given", "gone")}
    with Inspector(saver.path) as inspector:
        plan = inspector.plan_removal(metadata={"user": "ana"})
    graphs.put(saver, heads["hers"], {}, user="ana")
    graphs.put(saver, heads["given"], {}, user="ben")
    saver.delete_thread("gone")
    assert [(loss.thread_id, loss.checkpoints) for loss in plan.apply().removed] == [("hers", 2)]
    assert thread_ids(saver.path) == ["given"]
