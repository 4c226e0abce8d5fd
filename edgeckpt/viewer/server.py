"""The listening socket, and the threads that serve it."""

import logging
import socket
import sys
from collections.abc import Collection
from ipaddress import ip_address

import waitress
from werkzeug import Request

from edgeckpt.errors import EdgeError
from edgeckpt.viewer.address import link
from edgeckpt.viewer.guard import Guard, Responder


class Server:
    def __init__(self, respond: Responder, host: str, port: int, names: Collection[str]) -> None:
        listener = _bind(host, port)
        bound, self.port = listener.getsockname()[:2]
        address = ip_address(bound)
        self.is_local = address.is_loopback
        self.host = f"[{bound}]" if address.version == 6 else bound
        if not self.is_local:
            machine = socket.gethostname()
            names = [*names, host, machine, f"{machine}.local"]
            self.host = machine if address.is_unspecified else self.host
        self._guard = Guard(respond, names, is_local=self.is_local)
        logging.getLogger("waitress.queue").setLevel(
            logging.ERROR
        )  # a browser asks for much at once
        self._server = waitress.create_server(
            Request.application(self._guard),
            sockets=[listener],
            ident="edgeckpt",
            max_request_body_size=1024,
            outbuf_overflow=sys.maxsize,  # or a large page would go through a file, in the clear
        )

    def url(self, thread: str | None = None) -> str:
        page = "" if thread is None else link("conversation", thread=thread)
        return f"http://{self.host}:{self.port}/{self._guard.token}/{page}"

    def run(self) -> None:
        """Returns at Ctrl-C."""
        self._server.run()

    def close(self) -> None:
        self._server.close()


def _bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]") or "127.0.0.1", port), family=family)
    except (OSError, TypeError, UnicodeError) as error:
        raise EdgeError(
            f"cannot listen on port {port} of {host}: {error}. Give another --port or --host."
        ) from error
