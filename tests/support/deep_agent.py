"""A real Deep Agent on a scripted model, whose threads have all that can be looked at."""

import base64
import io
import math
import struct
import wave
import zlib
from contextlib import suppress
from itertools import count

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool

from examples.scripted import ScriptedModel
from tests.support.graphs import config

PLAN = "# Watering plan\n\n- Bed 2: 10 minutes at dawn\n- Bed 3: no water\n"
ANSWER = """Bed 2 is too dry for tomatoes. The others are **fine**.

| bed | moisture | needs water |
|---|---|---|
| 2 | 11% | yes |
| 3 | 38% | no |

I wrote the plan to `/plan.md`."""


def picture(width=240, height=120):
    """A PNG of a sky over a field."""

    def chunk(kind, data):
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    def pixel(x, y):
        is_sky = y < height * 0.6 + 8 * math.sin(x / 25)
        return bytes((130 + y, 180 + y // 2, 240) if is_sky else (60, 190 - y // 2, 70))

    rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(width)) for y in range(height))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def sound():
    """A WAV file of one second."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(128 + int(60 * math.sin(n / 3)) for n in range(8000)))
    return file.getvalue()


def block(kind, mime_type, data):
    return {"type": kind, "mime_type": mime_type, "base64": base64.b64encode(data).decode()}


@tool
def moisture(bed: int) -> str:
    """Read a bed's soil moisture."""
    return {2: "11%", 3: "38%"}[bed]


@tool
def open_valve(bed: int, minutes: int) -> str:
    """Water a bed."""
    return "Done."


@tool
def forecast(days: int) -> str:
    """Ask the weather station."""
    raise TimeoutError("the weather station did not answer in 30 s")


def calling(*calls, **fields):
    listed = [{"name": name, "args": args, "id": f"call-{next(_ids)}"} for name, args in calls]
    return AIMessage("", tool_calls=listed, **fields)


_ids = count()


def reply_to(messages):
    asked = next(message.text for message in reversed(messages) if message.type == "human")
    last = messages[-1].name if messages[-1].type == "tool" else None
    match asked.split()[0], last:
        case "How", None:
            thought = {"reasoning_content": "Only beds 2 and 3 have sensors. I will read both."}
            reads = ("moisture", {"bed": 2}), ("moisture", {"bed": 3})
            return calling(*reads, additional_kwargs=thought)
        case "How", "moisture":
            errand = {"subagent_type": "botanist", "description": "Is 11% enough for tomatoes?"}
            return calling(("task", errand))
        case "Is", None:
            return AIMessage("No. Tomatoes want 25% or more.")
        case "How", "task":
            return calling(("write_file", {"file_path": "/plan.md", "content": PLAN}))
        case "How", "write_file":
            return AIMessage(ANSWER)
        case "Make", None:
            edit = {"file_path": "/plan.md", "old_string": "10 minutes", "new_string": "15 minutes"}
            return calling(("edit_file", edit))
        case "Water", None:
            return calling(("open_valve", {"bed": 2, "minutes": 15}))
        case "Will", None:
            return calling(("forecast", {"days": 3}))
        case "Remember", None:
            note = {"file_path": "/memories/notes.md", "content": "* The gate sticks.\n"}
            return calling(("write_file", note))
        case "What", None:
            return AIMessage("The field is green, and that hum is the **pump**.")
        case "Check", None:
            call = {"name": "moisture", "args": '{"bed": ', "id": "cut", "error": "Not valid JSON."}
            cut_off = {"done_reason": "length"}
            return AIMessage("", invalid_tool_calls=[call], response_metadata=cut_off)
    return AIMessage("Done.")


def with_usage(messages):
    reply = reply_to(messages)
    read, written = 400 + 35 * len(messages), 12 + len(reply.text) // 4
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    reply.usage_metadata = usage
    return reply


def build(saver, store):
    memories = StoreBackend(namespace=lambda runtime: ("users", "ada", "memories"))
    botanist = {"name": "botanist", "description": "Knows plants.", "system_prompt": "Be brief."}
    return create_deep_agent(
        ScriptedModel(script=with_usage),
        tools=[moisture, open_valve, forecast],
        subagents=[botanist],
        backend=CompositeBackend(default=StateBackend(), routes={"/memories/": memories}),
        interrupt_on={"open_valve": True},
        checkpointer=saver,
        store=store,
    )


def fill(saver, store):
    """The threads `garden` (forked, and paused), `forecast` (failed), `camera` and `cut-off`."""
    agent = build(saver, store)

    def say(where, content):
        where = config(where) if isinstance(where, str) else where
        agent.invoke({"messages": [HumanMessage(content)]}, where | {"metadata": {"user": "ada"}})
        return agent.get_state(config(where["configurable"]["thread_id"])).config

    store.put(("users", "ada"), "garden", {"beds": 4, "soil": "clay", "grows": ["tomatoes"]})
    say("gate", "Remember that the gate sticks.")
    say("cut-off", "Check bed 4, please.")
    media = [block("image", "image/png", picture()), block("audio", "audio/wav", sound())]
    manual = block("file", "application/pdf", b"%PDF-1.4 pump") | {"filename": "pump.pdf"}
    say("camera", [{"type": "text", "text": "What do you see and hear?"}, *media, manual])
    with suppress(TimeoutError):
        say("forecast", "Will it rain this week?")
    planned = say("garden", "How are the beds?")
    say("garden", "Thanks.")
    say(planned, "Make it 15 minutes.")
    say("garden", "Water bed 2 now.")
    return agent
