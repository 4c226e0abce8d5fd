"""The store's namespaces and items."""

from edgeckpt.compat.messages import text_in
from edgeckpt.errors import InputError
from edgeckpt.items.layout import Namespace
from edgeckpt.tools.inspect import items, previews
from edgeckpt.viewer.pages.visit import Context, Visit
from edgeckpt.viewer.paging import Window

_PAGE = 50


def listed(visit: Visit) -> Context:
    """The namespaces one label below the chosen one, and the items in and under it."""
    prefix = _namespace(visit)
    below: dict[str, list[int]] = {}
    for found in items.namespaces(visit.db, prefix):
        for label in found["namespace"][len(prefix) : len(prefix) + 1]:
            count, size = below.get(label, (0, 0))
            below[label] = [count + found["items"], size + found["bytes"]]
    window = Window.of(len(below), _PAGE, visit.here.number("start") or 0)
    try:
        after = bytes.fromhex(visit.here.query.get("after", "")) or None
    except ValueError as error:
        raise InputError("This address is garbled. Start again from the memory.") from error
    page, position = items.page(visit.db, prefix, after, _PAGE)
    return {
        "prefix": prefix,
        "below": sorted(below.items())[window.range],
        "window": window,
        "items": [(one, _preview(one["value"])) for one in page],
        "after": position and position.hex(),
    }


def item(visit: Visit) -> Context:
    prefix = _namespace(visit)
    found = items.get(visit.db, prefix, visit.here.text("key"), keep_bytes=True)
    return {"prefix": prefix, "item": found}


def _preview(value: object) -> str:
    if not isinstance(value, dict):
        return previews.line(text_in(value))
    return previews.line(", ".join(f"{key}: {text_in(member)}" for key, member in value.items()))


def _namespace(visit: Visit) -> Namespace:
    dotted = visit.here.query.get("ns")
    return tuple(dotted.split(".")) if dotted else ()
