"""Random turns, forks, clock steps, pruning and cut links, after which the target must agree."""

import random
from collections import Counter
from contextlib import closing, suppress

import pytest
from langgraph.types import Command

from edgeckpt import EdgeError, EdgeSaver, Retention, push
from edgeckpt.admin.opening import open_existing
from edgeckpt.tools.common.reports import Tally
from edgeckpt.tools.push import send_thread
from edgeckpt.tools.push.push import open_target
from tests.support.graphs import config
from tests.tools.push.support import Failing, is_unchanged, latest, states, workshop


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_target_ends_at_the_devices_state(tmp_path, far, reboot, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(send_thread, "BATCH_BYTES", chance.choice([1, 8_000_000]))
    policy = Retention(keep_last=[None, 1, 3, 7][seed % 4])
    with (
        EdgeSaver(tmp_path, flush_interval=9, retention=policy) as edge,
        open_existing(tmp_path) as db,
    ):
        graph, failing = workshop(edge), Failing()

        def send(saver):
            """As a later round of `keep_pushing` does, or as `push` does."""
            with closing(open_target(saver, False)) as target:
                send_thread.send_thread(
                    db, target, Tally(None), "", "t", whole=chance.random() < 0.3
                )

        for turn in range(14):
            if chance.random() < 0.3:
                reboot(chance.choice([-9000, -2, -1, 0, 0, 1]))
            state = graph.get_state(config())
            durability = chance.choice(["sync", "async", "async", "exit"])
            if state.interrupts:
                graph.invoke(Command(resume=str(turn)), config(), durability=durability)
            else:
                ended = [s for s in graph.get_state_history(config()) if not s.next]
                is_fork = seed % 4 == 0 and ended and chance.random() < 0.3
                order = {"order": f"{turn}{chance.choice(['', '', '?'])}"}
                where = chance.choice(ended).config if is_fork else config()
                graph.invoke(order, where, durability=durability)
            if chance.random() < 0.2:
                edge.sweep()
            failing.left[0] = chance.randrange(30)
            with suppress(EdgeError):
                send(failing)
            failing.left[0] = float("inf")
            for saver in (far, failing) if chance.random() < 0.5 or turn == 13 else ():
                send(saver)
                assert latest(workshop(saver)) == latest(graph)
                here = states(graph)
                assert states(workshop(saver))[: len(here)] == here
                assert is_unchanged(push(tmp_path, saver))
        reboot(0)
        for given in (Command(resume="x"), Command(resume="y"), {"order": "z"}):
            if isinstance(given, dict) or graph.get_state(config()).interrupts:
                calls = [[], [], []]
                for saver, made in zip((edge, far, failing), calls, strict=True):
                    workshop(saver, made).invoke(given, config())
                    assert latest(workshop(saver))[1:3] == latest(graph)[1:3]
                    assert Counter(made) == Counter(calls[0])
