"""Stored text as Markdown that can do nothing: no HTML, no images, and only links to the web."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_WEB_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_WEB_LINK.match(url))


def _open_link(renderer: Any, tokens: Sequence[Token], at: int, *context: Any) -> str:
    """The title shows where it leads, whatever its text says."""
    url = tokens[at].attrs["href"]
    tokens[at].attrs = {"href": url, "title": url, "rel": "noreferrer", "target": "_blank"}
    return str(renderer.renderToken(tokens, at, *context))


def _open_cell(renderer: Any, tokens: Sequence[Token], at: int, *context: Any) -> str:
    """The content security policy refuses a `style`."""
    if style := tokens[at].attrs.pop("style", None):
        tokens[at].attrs["class"] = str(style).removeprefix("text-align:")
    return str(renderer.renderToken(tokens, at, *context))


_parser = _Parser("commonmark", {"html": False, "breaks": True})
# An image stays as "!" and a link. A reference's definition would be text that nobody sees.
_parser.enable(["table", "strikethrough"]).disable(["image", "reference"])
_parser.add_render_rule("link_open", _open_link)
_parser.add_render_rule("th_open", _open_cell)
_parser.add_render_rule("td_open", _open_cell)


def render(text: str) -> Markup:
    return Markup(_parser.render(text))
