"""`show` tells what a model did, in whichever provider's form that is stored."""

import base64

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from tests.support import graphs
from tests.support.cli import report, run

DATA = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(2992)).decode()
URL = f"data:image/png;base64,{DATA}"


def said(saver, message):
    graphs.put(saver, "t", {"messages": [message]})
    text = run("show", saver.path, "t", "--full").stdout
    return [line.strip() for line in text.partition("messages:\n")[2].splitlines()[1:]]


def test_a_malformed_call_is_shown_with_its_cause(saver):
    call = {"name": "water", "args": "{bed: 2", "id": "1", "error": "Not JSON."}
    message = AIMessage(
        "", invalid_tool_calls=[call], response_metadata={"finish_reason": "length"}
    )
    assert said(saver, message) == [
        '-> invalid call: water("{bed: 2")',
        "Not JSON.",
        "(finish reason: length)",
    ]


def test_a_providers_own_calls_are_read(saver):
    calls = [{"function": {"name": "water", "arguments": a}} for a in ('{"bed": 2}', "[" * 5000)]
    good, bad, _ = said(saver, {"role": "assistant", "tool_calls": calls})
    assert good == "-> water(bed=2)" and bad.startswith("-> invalid call: water(")
    block = {"type": "tool_use", "name": "water", "input": {"bed": 3}}
    assert said(saver, {"role": "assistant", "content": [block]}) == ["-> water(bed=3)"]


@pytest.mark.parametrize(
    "metadata, shown",
    [
        ({"done_reason": "length"}, ["(finish reason: length)"]),
        ({"stop_reason": "max_tokens"}, ["(finish reason: max_tokens)"]),
        ({"incomplete_details": {"reason": "content_filter"}}, ["(finish reason: content_filter)"]),
        ({"finish_reason": "STOP"}, []),
    ],
)
def test_only_an_unusual_finish_is_shown(saver, metadata, shown):
    assert said(saver, AIMessage("", response_metadata=metadata)) == ["(empty)", *shown]


@pytest.mark.parametrize(
    "message",
    [
        AIMessage("Yes.", additional_kwargs={"reasoning_content": "Dry."}),
        AIMessage("Yes.", additional_kwargs={"reasoning": {"summary": [{"text": "Dry."}]}}),
        AIMessage([{"type": "reasoning", "reasoning": "Dry."}, "Yes."]),
        AIMessage([{"type": "reasoning", "summary": [{"text": "Dry."}]}, "Yes."]),
        AIMessage([{"type": "thinking", "thinking": "Dry.", "signature": "x"}, "Yes."]),
        AIMessage("<think>\nDry.\n</think>\n\nYes."),
    ],
)
def test_reasoning_is_set_apart(saver, message):
    assert said(saver, message) == ["(reasoning)", "| Dry.", "Yes."]


@pytest.mark.parametrize(
    "block, name",
    [
        ({"type": "image", "base64": DATA, "mime_type": "image/png"}, "image/png"),
        ({"type": "image", "source_type": "base64", "data": DATA}, "image"),
        ({"type": "image_url", "image_url": {"url": URL}}, "image/png"),
        ({"type": "image_url", "image_url": URL}, "image/png"),
        ({"type": "image", "source": {"type": "base64", "media_type": "a/b", "data": DATA}}, "a/b"),
        ({"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}}, "audio/wav"),
        ({"type": "file", "file": {"file_data": URL, "filename": "a.png"}}, "a.png, image/png"),
    ],
)
def test_media_is_named_and_stays_whole_in_json(saver, block, name):
    assert said(saver, HumanMessage([block])) == [f"<{name}, 3.0 kB>"]
    assert report("show", saver.path, "t")["channels"]["messages"]["value"][0]["content"] == [block]


def test_media_is_named_outside_messages_too_and_other_data_is_not(saver):
    values = {"frame": DATA, "links": {"camera": URL}, "job": {"type": "file", "data": "notes"}}
    graphs.put(saver, "t", values)
    text = run("show", saver.path, "t", "--full").stdout
    assert text.count("<image/png, 3.0 kB>") == 2 and DATA[:40] not in text
    assert 'job: {"type": "file", "data": "notes"}' in text


def test_a_call_in_the_older_form_is_shown(saver):
    legacy = {"function_call": {"name": "water", "arguments": '{"bed": 2}'}}
    assert said(saver, AIMessage("", additional_kwargs=legacy)) == ["-> water(bed=2)"]


def test_a_dict_that_looks_like_media_or_a_message_keeps_its_other_fields(saver):
    upload = {"path": "/keys", "encoding": "base64", "content": DATA}
    event = {"type": "system", "content": "Disk full.", "severity": 3}
    word = {"type": "file", "mime_type": "text/plain", "data": "password"}
    graphs.put(saver, "t", {"upload": upload, "event": event, "word": word})
    text = run("show", saver.path, "t").stdout
    assert '<file, 3.0 kB> {"path": "/keys"}' in text and '{"severity": 3}' in text
    assert '"password"' in text
