"""The address of a page. Ids can be any text, so they go in the query and never in the path."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from edgeckpt.errors import InputError


def link(page: str, /, **query: object) -> str:
    """Relative, since all pages lie side by side under the token. None leaves a field out."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"{page}?{urlencode(given, errors='surrogatepass')}" if given else page


class Address(NamedTuple):
    page: str
    query: dict[str, str]

    @classmethod
    def parse(cls, page: str, query: bytes) -> "Address":
        try:
            return cls(page, dict(parse_qsl(query.decode(), True, errors="surrogatepass")))
        except ValueError as error:
            raise InputError("This address is garbled. Start again from the threads.") from error

    def but(self, /, **changes: object) -> str:
        """A link to the same page, with some fields changed."""
        return link(self.page, **{**self.query, **changes})

    def with_fields(self, /, **fields: str) -> "Address":
        return self._replace(query=self.query | fields)

    def text(self, name: str) -> str:
        if name not in self.query:
            raise InputError(f"This address lacks its {name}. Start again from the threads.")
        return self.query[name]

    def number(self, name: str) -> int | None:
        if (text := self.query.get(name)) is None:
            return None
        if not re.fullmatch("[0-9]{1,9}", text):
            raise InputError(f"{name} is {text[:100]!r}. Give a whole number, 0 or more.")
        return int(text)
