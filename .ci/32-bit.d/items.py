"""`write DB` stores items with vectors and TTLs. `read DB` compares them with new ones."""

import sys
import tempfile
from random import Random

from edgeckpt import EdgeStore

INDEX = {"dims": 2, "embed": lambda texts: [[len(t), 900.0] for t in texts], "fields": ["text"]}


def fill(store):
    for number in range(60):
        rng = Random(number)
        value = {"text": rng.randbytes(number**2).hex(), "wide": rng.randrange(-(2**63), 2**63)}
        store.put(("user", f"u{number % 3}"), f"item {number}", value, ttl=number % 2 * 600 or None)


def contents(store):
    items = sorted((item.namespace, item.key, item.value) for item in store.search((), limit=99))
    nearest = [item.key for item in store.search(("user",), query="x" * 800, limit=5)]
    return items, nearest, store.list_namespaces()


action, path = sys.argv[1:]
with EdgeStore(path, index=INDEX) as store:
    if action == "write":
        fill(store)
    else:
        with tempfile.TemporaryDirectory() as scratch, EdgeStore(scratch, index=INDEX) as new:
            fill(new)
            if contents(store) != contents(new):
                sys.exit("the items differ from those of a new store")
    print(f"{action}: {len(contents(store)[0])} items")
