"""From a request to a response: a page, an attachment in one, or one of our static files."""

from functools import lru_cache
from hashlib import blake2b
from io import BytesIO
from typing import Any

from werkzeug import Request, Response
from werkzeug.exceptions import RequestedRangeNotSatisfiable
from werkzeug.utils import redirect, send_file

from edgeckpt.errors import CorruptionError, EdgeError, InputError, NotFoundError
from edgeckpt.storage import Database
from edgeckpt.tools.inspect.inspector import Inspector
from edgeckpt.viewer import templating
from edgeckpt.viewer.address import Address, link
from edgeckpt.viewer.pages import memory, storage, thread, threads
from edgeckpt.viewer.pages.visit import Visit
from edgeckpt.viewer.presenter import Attachment, Presenter

# Each page's name is its template's too. A page with a version is live: the browser asks again and
# again, and gets it anew once that has changed.
_PAGES = {
    "threads": (threads.listed, threads.version),
    "search": (threads.found, None),
    "conversation": (thread.conversation, thread.version),
    "changes": (thread.changes, thread.version),
    "state": (thread.state, thread.version),
    "steps": (thread.steps, thread.version),
    "memory": (memory.listed, None),
    "item": (memory.item, None),
    "storage": (storage.overview, None),
}
_PREVIEWS = 500  # kept for the live list, since a first message may hold a photo
_STATIC = {"viewer.css": "text/css", "viewer.js": "text/javascript", "icon.svg": "image/svg+xml"}
_FAILURES: dict[type[EdgeError], tuple[int, str]] = {
    InputError: (400, "That cannot be shown"),
    NotFoundError: (404, "Not found"),
    CorruptionError: (500, "Damaged"),
    EdgeError: (503, "The database cannot be read"),
}


class App:
    def __init__(self, db: Database, inspector: Inspector) -> None:
        self._db, self._inspector = db, inspector
        self._preview = lru_cache(_PREVIEWS)(lambda name, version: inspector.preview(name))

    def __call__(self, request: Request, name: str) -> Response:
        if name in _STATIC:
            kept = {"Cache-Control": "private, max-age=86400"}  # the next start has other addresses
            return Response(templating.static(name), mimetype=_STATIC[name], headers=kept)
        try:
            return self._respond(request, Address.parse(name or "threads", request.query_string))
        except EdgeError as error:
            status, title = next(how for kind, how in _FAILURES.items() if isinstance(error, kind))
            return self._html("failure", {"title": title, "message": str(error)}, status)

    def _respond(self, request: Request, here: Address) -> Response:
        visit = Visit(self._db, self._inspector, self._preview, here)
        if here.page == "hit":
            return redirect(thread.of_hit(visit))
        if here.page == "search" and not here.query.get("q", "").strip():  # only filters
            return redirect(link("threads", **{k: v for k, v in here.query.items() if v.strip()}))
        if here.page not in _PAGES:
            raise NotFoundError("There is no such page.")
        read, version_of = _PAGES[here.page]
        # The version comes first, so that the page is never older than it.
        version = (
            version_of and blake2b(ascii(version_of(visit)).encode(), digest_size=8).hexdigest()
        )
        if version and version in request.if_none_match:
            return Response(status=304)
        context = read(visit)
        presenter = Presenter(context.get("pinned", here), full="full" in here.query)
        page = self._html(here.page, context | {"here": here, "p": presenter, "version": version})
        # An attachment is found by making its page again, so the server keeps none in memory.
        if (digest := here.query.get("attachment")) is None:
            return page
        if digest not in presenter.attachments:
            raise NotFoundError("That attachment is no longer there.")
        return _send(request, presenter.attachments[digest])

    def _html(self, name: str, context: dict[str, Any], status: int = 200) -> Response:
        parts = templating.render(name, {"database": self._db.path, "page": name, **context})
        return Response(b"".join(parts), status, mimetype="text/html")


def _send(request: Request, attachment: Attachment) -> Response:
    try:
        response = send_file(
            BytesIO(attachment.media.data()),
            request.environ,
            attachment.mime_type,
            as_attachment=attachment.element is None,
            download_name=attachment.file_name,
        )
    except RequestedRangeNotSatisfiable as error:
        return error.get_response()
    response.headers["Cache-Control"] = "no-store"
    return response
