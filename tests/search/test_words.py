"""Which queries find which texts."""

import base64
import random

import pytest

from edgeckpt.search import words
from edgeckpt.search.snippets import snippet
from tests.support.twins import assert_no_leak, needs

NOISE = random.Random(0).randbytes(300)


def finds(query, text):
    terms = words.of_query(query)
    return bool(terms) and words.counter(terms)(words.without_base64(text))[1].keys() == {*terms}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("STRASSE", "Straße"),
        ("cafe", "CAFÉ"),
        ("café", "cafe\u0301"),
        ("f28", "\uff26\uff12\uff18"),
        ("lodz", "Łódź"),
        ("istanbul", "İSTANBUL"),
        ("ΟΔΟΣ", "οδός"),
        ("ёлка", "ЕЛКА"),
        ("file", "ﬁle"),
        ("boiler", "boi\xadler"),
        ("שלום", "שָׁלוֹם"),
        ("كتب", "كَتَبَ"),
        ("ボイラー", "ﾎﾞｲﾗｰ"),
        ("don't", "don\u2019t"),
    ],
)
def test_two_spellings_find_each_other(one, other):
    assert finds(one, f"a {other}, b") and finds(other, f"a {one}, b")


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("F28", "error:F28."),
        ("boiler", "the boiler_room"),
        ("boiler", "“boiler”—hot🔥"),
        ("vaillant", "Vaillant™"),
        ("锅炉", "我们的锅炉坏了"),
        ("猫", "我的猫很好"),
        ("F28", "锅炉显示F28错误"),
        ("給湯器", "昨日給湯器が壊れました"),
        ("보일러", "보일러가 고장났다"),
        ("หม้อน้ำ", "หม้อน้ำเสียแล้ว"),
        ("किताब", "यह किताब है"),
        ("שלום", "בית־שלום"),
        ("boiler", "a\ud800boiler\0"),
        ("ab" * 32, "sha256 " + "AB" * 32),
        ("example", "src/main/java/com/example/heating/controllers/BoilerTemperatureController"),
        (
            "f28",
            "https://x.org/Docs/BoilerManual/ErrorCodes/F28/HowToResetTheBoilerAfterLowPressure",
        ),
        pytest.param("锅炉", "好" * 4095 + "锅炉", id="a long run"),
        ("after", f"before {base64.b64encode(NOISE).decode()} after"),
    ],
)
def test_a_word_is_found(query, text):
    assert finds(query, text)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("F2", "F28"),
        ("boil", "boiler"),
        ("锅炉", "炉锅"),
        ("锅炉", "锅。炉"),
        ("かき", "かぎ"),
        ("कताब", "किताब"),
        ("png", "![](data:image/png;base64,abc+f28/==)"),
        ("f28", "![](data:image/png;base64,abc+f28/==)"),
        ("f28", base64.b64encode(NOISE).decode()[:100] + "+f28/Abc"),
        ("f28", base64.encodebytes(NOISE[:285]).decode() + "Ab+f28/=="),
    ],
)
def test_a_word_is_not_found(query, text):
    assert not finds(query, text)


def test_one_chinese_character_is_a_word_within_a_query():
    assert words.counter(words.of_query("猫はどこ"))("猫が好き")[1] == {"猫".encode(): 1}


def test_every_character_can_be_searched_for():
    every = [chr(code) for code in (*range(0x3400), *range(0xD7F0, 0x11000), 0x1F525, 0x10FFFF)]
    assert all(finds(c, f"a {c} b") for c in every if words.of_query(c))


def test_a_snippet_shows_the_weightiest_words_in_their_own_spelling():
    filler = "and so the story goes on " * 40
    text = f"{filler}The  CAFÉ\nboiler is hot. {filler}"
    shown = snippet(text, {b"the": 0.1, b"cafe": 3.0, b"boiler": 2.0})
    before, found, after = shown.partition("The CAFÉ boiler")
    assert found and shown[0] == shown[-1] == "…" and len(shown) < 250
    assert min(len(before), len(after)) > 30
    assert snippet(filler * 30 + text, {b"cafe": 3.0}).count("The CAFÉ boiler is hot.") == 1
    assert snippet("Short.", {b"short": 1.0}) == "Short."
    assert "锅炉" in snippet("很好" * 500 + "锅炉" + "很好" * 500, {"锅炉".encode(): 1.0})


@needs("edgeckpt.search._words")
def test_the_c_functions_equal_their_twins():
    from edgeckpt.search import _words

    rng, fold = random.Random(1), bytes(32 if c < 48 else c | 32 for c in range(256))
    members, sieve = bytes(c != 32 for c in range(256)), b"\1" * 4096
    for _ in range(2000):
        text = bytes(rng.choices(b"aAb\xff\0 ", [5, 5, 5, 1, 1, 3], k=rng.randrange(60)))
        terms = frozenset(rng.sample([b"a", b"ab", b"aa", b"b\xff", b"bab"], 2))
        assert _words.count(fold, sieve, terms, text) == words.python_count(
            fold, sieve, terms, text
        )
        length = rng.randrange(12)
        assert _words.has_run(members, length, text) == words.python_has_run(members, length, text)
    assert_no_leak(_words.count, fold, sieve, frozenset([b"ab"]), b"ab c " * 300)
    with pytest.raises(TypeError):
        _words.count(fold, b"", frozenset(), b"a")
