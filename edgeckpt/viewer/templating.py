"""The templates, and the files that are served as they are."""

import os
import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgeckpt.compat import schema
from edgeckpt.tools.common import units
from edgeckpt.viewer import markdown
from edgeckpt.viewer.address import link

# These would let a stored text read as another, so they are shown as escapes.
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")
_environment = Environment(
    loader=PackageLoader("edgeckpt.viewer"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals["link"] = link
_environment.filters.update(
    age=units.age,
    basename=os.path.basename,
    counted=units.count,
    duration=units.duration,
    markdown=markdown.render,
    number=lambda value: f"{value:,}" if isinstance(value, int) else value,
    repr=repr,
    shortened=units.shortened,
    size=units.size,
    tally=units.tally,
    time=units.local_time,
    without_built_in=schema.without_built_in,
)


def render(name: str, context: Mapping[str, Any]) -> Iterator[bytes]:
    parts = _environment.get_template(f"{name}.html").generate(context)
    escaped = (_REORDERING.sub(lambda found: ascii(found[0])[1:-1], part) for part in parts)
    return (part.encode(errors="backslashreplace") for part in escaped)  # for lone surrogates


def static(name: str) -> str:
    return (files("edgeckpt.viewer") / "static" / name).read_text("utf-8")
