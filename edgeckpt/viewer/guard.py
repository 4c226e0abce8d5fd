"""Who may ask: a browser that has the token, and that calls this machine by a name of its own.

The token is the first part of every path. A cookie would also go to the machine's other ports.
"""

import hmac
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from werkzeug import Request, Response
from werkzeug.utils import redirect

# Styles and scripts come from our own files alone, and nothing at all from another host.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; media-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",  # an address holds the token
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_WRONG_HOST = "This host name is not allowed. Use localhost, or give it to --allow-host."
_WRONG_TOKEN = "Open the whole address that `edgeckpt view` printed. Each start makes a new one."

Responder = Callable[[Request, str], Response]  # the string is the path after the token


class Guard:
    """Any port passes, since a tunnel may change it. `is_local` refuses other hosts' addresses."""

    def __init__(self, respond: Responder, names: Collection[str], *, is_local: bool) -> None:
        self.token = secrets.token_urlsafe(16)
        self._respond, self._is_local = respond, is_local
        self._names = {"localhost", *(name.lower() for name in names)}

    def __call__(self, request: Request) -> Response:
        response = self._admit(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _admit(self, request: Request) -> Response:
        token, slash, page = request.path[1:].partition("/")
        if not self._knows(request.headers.get("Host", "")):
            return Response(_WRONG_HOST, 403)
        if not hmac.compare_digest(token.encode(), self.token.encode()):
            return Response(_WRONG_TOKEN, 403)
        if request.method not in ("GET", "HEAD"):
            return Response("The viewer only reads.", 405, {"Allow": "GET, HEAD"})
        return self._respond(request, page) if slash else redirect(f"/{self.token}/")

    def _knows(self, host: str) -> bool:
        """A stranger's site can point its own name at this machine, but not a bare address."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ip_address(name).is_loopback or not self._is_local
        return False
