"""One request for a page."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from edgeckpt.storage import Database
from edgeckpt.tools.inspect.inspector import Inspector
from edgeckpt.viewer.address import Address

Context = dict[str, Any]


class Visit(NamedTuple):
    db: Database
    inspector: Inspector
    preview: Callable[[str, Hashable], str]  # of a thread; read again if the second argument is new
    here: Address
