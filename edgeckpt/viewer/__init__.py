"""`edgeckpt view`: a database as read-only web pages, or one thread as an HTML file.

A request passes `guard`, and `app` gives it to one of the `pages`, which reads what its template
needs. Stored data reaches a template only through Jinja's escaping, `markdown` or `presenter`.
"""

from collections.abc import Collection
from importlib.util import find_spec
from typing import TYPE_CHECKING

from edgeckpt.errors import EdgeError
from edgeckpt.storage import Database
from edgeckpt.tools.inspect.inspector import Inspector

if TYPE_CHECKING:
    from edgeckpt.viewer.server import Server
    from edgeckpt.viewer.standalone import Written

_EXTRA_MODULES = "filetype", "jinja2", "markdown_it", "waitress", "werkzeug"


def listen(
    db: Database, inspector: Inspector, host: str, port: int, names: Collection[str]
) -> "Server":
    _require_extra()
    from edgeckpt.viewer.app import App
    from edgeckpt.viewer.server import Server

    return Server(App(db, inspector), host, port, names)


def write_file(
    db: Database, thread: str, file: str, *, overwrite: bool, plaintext: bool
) -> "Written":
    _require_extra()
    from edgeckpt.viewer import standalone

    return standalone.write(db, thread, file, overwrite, plaintext)


def _require_extra() -> None:
    if missing := [name for name in _EXTRA_MODULES if find_spec(name) is None]:
        raise EdgeError(
            f"The viewer needs {missing[0]}, which is not installed. Install the viewer extra: "
            "pip install 'edgeckpt[viewer]', or pip install '.[viewer]' in a checkout."
        )
