"""One request for a page."""

from typing import Any, NamedTuple

from edgeckpt.storage import Database
from edgeckpt.tools.inspect.inspector import Inspector
from edgeckpt.viewer.address import Address

Context = dict[str, Any]


class Visit(NamedTuple):
    db: Database
    inspector: Inspector
    here: Address
