"""Cutting text into the terms that a search compares.

A term is a run of letters and digits, without case or accents. Scripts that are written without
spaces are matched by pairs of characters, which needs no dictionary.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from operator import add

from edgeckpt.system import native

Counts = tuple[int, dict[bytes, int]]  # how many terms a text has, and how often each wanted one

_NOT_ASCII = re.compile("[^\0-\x7f]+")
_CHINESE = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_UNSPACED = re.compile(
    "(["
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uac00-\ud7af"  # kana, and Korean with its suffixes
    f"{_CHINESE.pattern[1:-1]}"
    "]+)"
)
# Marks that writers often leave out. Others, such as the vowels of Indic scripts, are letters.
_OPTIONAL_MARKS = re.compile(
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff"  # accents
    "\u0591-\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"  # Hebrew and Arabic points
    "\ufe00-\ufe0f\U000e0100-\U000e01ef]"  # variation selectors
)
# Unicode does not take these for letters with an accent.
_PLAIN_LETTERS = str.maketrans(
    {"\xf8": "o", "\u0142": "l", "\u0111": "d", "\u0131": "i", "\xe6": "ae", "\u0153": "oe"}
)
_ZERO_WIDTH_SPACE = "\u200b"
_APOSTROPHE = "\u02bc"  # which Unicode counts as a letter
_GRAMS_AT_ONCE = 4096  # each is an object, so a long text is done in parts
_CACHED_RUN = 40  # characters; a longer run is unlikely to come again

# Lowers ASCII letters, and turns the rest of ASCII, apart from digits, into spaces.
_ASCII = bytes(c if c > 127 or chr(c).isalnum() else 32 for c in bytes(range(256)).lower())
_SIEVE_LENGTHS = 16

_BASE64_LINE = 60
_BASE64_DIGITS = string.ascii_letters + string.digits + "+/_-"
_BASE64_MASK = bytes(chr(c) in _BASE64_DIGITS for c in range(256))
_BASE64 = re.compile(
    rf"data:[\w.+/-]*;base64,[\w+/=-]*|(?P<lines>[\w+/-]{{{_BASE64_LINE},}}(?:\r?\n[\w+/-]+=+)?=*)",
    re.ASCII,
)


def of_query(query: str) -> list[bytes]:
    """Its distinct terms."""
    return list(dict.fromkeys(_folded(query, is_query=True).translate(_ASCII).split()))


def counter(terms: Collection[bytes]) -> Callable[[str], Counts]:
    """A function that counts `terms` in a text."""
    wanted, sieve = frozenset(terms), bytearray(_SIEVE_LENGTHS * 256)
    for term in wanted:
        sieve[len(term) % _SIEVE_LENGTHS * 256 + term[0]] = 1
    count_in = partial(_count, _ASCII, bytes(sieve), wanted)
    return lambda text: count_in(text.encode() if text.isascii() else _folded(text, False))


def without_base64(text: str) -> str:
    if _has_run(_BASE64_MASK, _BASE64_LINE, text.encode("ascii", "replace")) or ";base64," in text:
        return _BASE64.sub(_blank_if_base64, text)
    return text


def python_count(fold: bytes, sieve: bytes, terms: frozenset[bytes], text: bytes) -> Counts:
    """`sieve` marks the lengths and first bytes of `terms`, so that C can skip most lookups."""
    found = text.translate(fold).split()
    return len(found), dict(Counter(filter(terms.__contains__, found)))


def python_has_run(members: bytes, length: int, text: bytes) -> bool:
    """Whether `length` bytes in a row are all marked with a 1 in `members`."""
    return b"\1" * length in text.translate(members)


_count, _has_run = python_count, python_has_run
if _c := native.load("edgeckpt.search._words"):
    _count, _has_run = _c.count, _c.has_run


def _blank_if_base64(match: re.Match[str]) -> str:
    """Base64 has about 40% capitals. A long path has fewer, and a hash has only one case."""
    if run := match["lines"]:
        sample = run[:1000]
        if sample.isupper() or sum(map(str.isupper, sample)) < 0.3 * len(sample):
            return match[0]
    return " "


def _folded(text: str, is_query: bool) -> bytes:
    """UTF-8 in which only ASCII separates terms, and only ASCII has case."""

    def fold(run: re.Match[str]) -> str:
        return (_fold_cached if len(run[0]) <= _CACHED_RUN else _fold)(run[0], is_query)

    return _NOT_ASCII.sub(fold, text).encode()


def _fold(run: str, is_query: bool) -> str:
    # Signs go first, since one such as ™ would become letters.
    if not run.isalpha() or _APOSTROPHE in run:
        run = "".join(map(_in_a_word, run))
    letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", run).casefold())
    letters = _OPTIONAL_MARKS.sub("", letters).translate(_PLAIN_LETTERS)
    if not letters.isalpha():
        letters = "".join(map(_in_a_word, letters))
    parts = _UNSPACED.split(unicodedata.normalize("NFC", letters))
    parts[1::2] = [f" {' '.join(_grams(part, is_query))} " for part in parts[1::2]]
    return "".join(parts)


_fold_cached = lru_cache(4096)(_fold)


@lru_cache(4096)
def _in_a_word(character: str) -> str:
    """A space for a character that ends a word, and nothing for an invisible one."""
    category = unicodedata.category(character)
    if character in (_ZERO_WIDTH_SPACE, _APOSTROPHE):
        return " "
    if category == "Cf":
        return ""
    return character if category[0] in "LNM" or category == "Cn" else " "


def _grams(run: str, is_query: bool) -> Iterator[str]:
    """Pairs of characters, and single ones. A query has those only where they can be words."""
    for start in range(0, len(run), _GRAMS_AT_ONCE):
        part = run[start : start + _GRAMS_AT_ONCE + 1]
        singles = _CHINESE.findall(part) if is_query and len(run) > 1 else part[:_GRAMS_AT_ONCE]
        yield " ".join([*singles, *map(add, part, part[1:])])
