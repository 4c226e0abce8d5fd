"""Seeded calls on a saver and a store, and a plain model of what each prefix of them leaves."""

import random
from typing import NamedTuple

from edgeckpt import EdgeSaver, restore
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.tools.check.threads import verify
from tests.support.children import in_child
from tests.support.graphs import config, put
from tests.support.internals import database_of
from tests.support.page_faults import page_faults

NAMESPACE = ("notes",)


class State(NamedTuple):
    threads: dict  # name -> (id, values, pending writes) of each checkpoint, oldest first
    items: dict

    def with_thread(self, name, history):
        threads = {other: kept for other, kept in self.threads.items() if other != name}
        return State(threads | ({name: history} if history else {}), self.items)


def make(seed, length, weights, *, threads=3, size=3000, keep_last=None):
    """The calls, and the state before the first and after each."""
    rng = random.Random(seed)
    calls, states = [], [State({}, {})]
    for number in range(length):
        state, name, key = states[-1], f"t{rng.randrange(threads)}", f"k{rng.randrange(12)}"
        history = state.threads.get(name, ())
        (verb,) = rng.choices(list(weights), weights.values())
        head, values, writes = history[-1] if history else (None, {"log": b""}, ())
        if verb == "put" or (verb == "write" and not history):
            log = values["log"][-4000:] + rng.randbytes(rng.randrange(300))
            values = {"log": log, "frame": rng.randbytes(rng.randrange(size)), "step": number}
            calls.append(("put", name, head, f"{number:06}", values))
            history = (*history, (f"{number:06}", values, ()))
            state = state.with_thread(name, history[-(keep_last or length) :])
        elif verb == "write":
            write = (f"task {number:06}", "log", rng.randbytes(200))
            calls.append((verb, name, head, write))
            state = state.with_thread(name, (*history[:-1], (head, values, (*writes, write))))
        elif verb in ("delete", "prune"):
            calls.append((verb, name))
            state = state.with_thread(name, history[-1:] if verb == "prune" else ())
        elif verb == "remember":
            value = {"text": rng.randbytes(rng.choice([20, size])).hex()}
            calls.append((verb, key, value))
            state = State(state.threads, state.items | {key: value})
        elif verb == "forget":
            calls.append((verb, key))
            state = State(state.threads, {k: v for k, v in state.items.items() if k != key})
        elif verb.startswith("restore"):
            backup = max((call[1] for call in calls if call[0] == "backup"), default=None)
            if backup is None or (verb == "restore thread" and name not in states[backup].threads):
                calls.append(("backup", number))
            elif verb == "restore":
                calls.append((verb, backup, None))
                state = states[backup]
            else:
                calls.append((verb, backup, [name]))
                state = state.with_thread(name, states[backup].threads[name])
        else:
            calls.append((verb, number))
        states.append(state)
    return calls, states


def perform(call, saver, store):
    match call:
        case "put", name, parent, id, values:
            put(saver, config(name, checkpoint_ns="", checkpoint_id=parent), values, id=id)
        case "write", name, id, (task, channel, value):
            where = config(name, checkpoint_ns="", checkpoint_id=id)
            saver.put_writes(where, [(channel, value)], task)
        case "delete", name:
            saver.delete_thread(name)
        case "prune", name:
            saver.prune([name])
        case "remember", key, value:
            store.put(NAMESPACE, key, value)
        case "forget", key:
            store.delete(NAMESPACE, key)
        case "backup", number:
            saver.backup(f"{saver.path} backup {number}")
        case "restore" | "restore thread", number, threads:
            in_child(lambda: restore(saver.path, f"{saver.path} backup {number}", threads=threads))
        case "compact elsewhere", _:
            in_child(lambda: EdgeSaver(saver.path).compact())
        case verb, _:
            getattr(saver, verb)()


def entry(found):
    checkpoint = found.checkpoint
    return checkpoint["id"], checkpoint["channel_values"], tuple(map(tuple, found.pending_writes))


def history_of(saver, name):
    return tuple(map(entry, saver.list(config(name))))[::-1]


def items_of(store):
    return {item.key: item.value for item in store.search(NAMESPACE, limit=1000)}


def observe(saver, store):
    names = [thread.thread_id for thread in saver.threads()]
    return State({name: history_of(saver, name) for name in names}, items_of(store))


def is_trimmed_from(seen, state):
    """Whether `seen` is `state` less some of its oldest history, as under a size cap."""
    return (
        seen.items == state.items
        and seen.threads.keys() == state.threads.keys()
        and all(kept == state.threads[name][-len(kept) :] for name, kept in seen.threads.items())
    )


def assert_intact(saver):
    """No other process may be writing."""
    saver.flush()
    list(each_thread(database_of(saver), verify))
    assert not (faults := page_faults(saver.path)), faults
