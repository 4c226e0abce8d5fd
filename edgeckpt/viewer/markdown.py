"""Stored text as Markdown that can do nothing: no HTML, no images, and only links to the web."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

_WEB_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_WEB_LINK.match(url))


def _open_link(renderer: Any, tokens: Sequence[Token], at: int, *context: Any) -> str:
    """The title shows where it leads, whatever its text says."""
    url = tokens[at].attrs["href"]
    tokens[at].attrs = {"href": url, "title": url, "rel": "noreferrer", "target": "_blank"}
    is_empty = tokens[at + 1].type == "link_close"
    return f"{renderer.renderToken(tokens, at, *context)}{escape(url) if is_empty else ''}"


def _fence(renderer: Any, tokens: Sequence[Token], at: int, *context: Any) -> str:
    """A small model may put a whole tool call where the language's name belongs."""
    language = Markup('<small class="language">{}</small>').format(tokens[at].info.strip())
    return str(language + Markup("<pre><code>{}</code></pre>").format(tokens[at].content))


def _open_cell(renderer: Any, tokens: Sequence[Token], at: int, *context: Any) -> str:
    """The content security policy refuses a `style`."""
    if style := tokens[at].attrs.pop("style", None):
        tokens[at].attrs["class"] = str(style).removeprefix("text-align:")
    return str(renderer.renderToken(tokens, at, *context))


_parser = _Parser("commonmark", {"html": False, "breaks": True})
# An image stays as "!" and a link. A reference's definition would be text that nobody sees.
_parser.enable(["table", "strikethrough"]).disable(["image", "reference"])
_parser.add_render_rule("link_open", _open_link)
_parser.add_render_rule("fence", _fence)
_parser.add_render_rule("th_open", _open_cell)
_parser.add_render_rule("td_open", _open_cell)


def render(text: str) -> Markup:
    """Markdown drops some text, such as a row's extra cells. Then all of it is shown as it is."""
    tokens = _parser.parse(text)
    if _letters(text) - _letters(" ".join(_shown(tokens))):
        return Markup("<pre>\n{}</pre>").format(text)
    return Markup(_parser.renderer.render(tokens, _parser.options, {}))


def _shown(tokens: Sequence[Token]) -> Iterator[str]:
    for token in tokens:
        if token.children is not None:
            yield from _shown(token.children)
        elif token.type != "link_open":
            yield from (
                token.content,
                token.info if token.type in ("fence", "list_item_open") else "",
            )
        elif token.markup != "autolink":
            yield str(token.attrs["href"])


def _letters(text: str) -> Counter[str]:
    counts = Counter(unquote(html.unescape(text)))
    return Counter({letter: count for letter, count in counts.items() if letter.isalnum()})
