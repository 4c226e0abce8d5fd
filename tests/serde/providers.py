"""Replies in the shapes that the providers' LangChain packages give them."""

from langchain_core.messages import AIMessage

CALL = {"name": "search", "args": {"query": "tides", "limit": 3}, "id": "call_1"}
TOTALS = {"input_tokens": 120, "output_tokens": 30, "total_tokens": 150}


def anthropic():
    """Its usage is assigned after validation, with `cache_read` before `cache_creation`."""
    lifetimes = {"ephemeral_5m_input_tokens": 20, "ephemeral_1h_input_tokens": 0}
    reply = AIMessage(
        [
            {"signature": "c2ln", "thinking": "Look it up.", "type": "thinking"},
            {"id": "call_1", "input": CALL["args"], "name": "search", "type": "tool_use"},
        ],
        id="lc_run--1",
        tool_calls=[CALL],
        response_metadata={
            "id": "msg_1",
            "stop_reason": "tool_use",
            "stop_sequence": None,
            "usage": {"cache_creation": lifetimes, "input_tokens": 10, "server_tool_use": None},
            "model_provider": "anthropic",
        },
    )
    details = {"cache_read": 90, "cache_creation": 0, **lifetimes}
    reply.usage_metadata = TOTALS | {"input_token_details": details}
    return reply


def gemini():
    """Its usage is a difference of two, whose keys come in the order of a set."""
    reply = AIMessage(
        [{"type": "text", "text": "High at noon.", "extras": {"signature": "c2ln"}}],
        id="lc_run--2",
        tool_calls=[CALL],
        additional_kwargs={
            "function_call": {"name": "search", "arguments": '{"query": "tides"}'},
            "__gemini_function_call_thought_signatures__": {"call_1": "c2ln"},
        },
        response_metadata={"finish_reason": "STOP", "safety_ratings": []},
    )
    reply.usage_metadata = {
        "output_token_details": {"reasoning": 12},
        **dict(reversed(TOTALS.items())),
        "input_token_details": {"cache_read": 0},
    }
    return reply


def openai():
    raw = {"id": "call_1", "function": {"arguments": "{}", "name": "search"}, "type": "function"}
    counts = {"completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": 0}}
    return AIMessage(
        "",
        id="lc_run--3",
        tool_calls=[CALL],
        additional_kwargs={"tool_calls": [raw], "refusal": None},
        response_metadata={"token_usage": counts, "logprobs": None, "service_tier": "default"},
        usage_metadata=TOTALS
        | {
            "input_token_details": {"audio": 0, "cache_read": 0, "priority": 120},
            "output_token_details": {"audio": 0, "reasoning": 0},
        },
    )


def ollama():
    return AIMessage(
        "High at noon.",
        id="lc_run--4",
        additional_kwargs={"reasoning_content": "Look it up."},
        response_metadata={"done": True, "total_duration": 5_191_566_416, "logprobs": None},
        usage_metadata=TOTALS,
    )


def from_the_anthropic_package():
    from anthropic.types import Message
    from langchain_anthropic import ChatAnthropic

    usage = {"input_tokens": 10, "output_tokens": 30}
    usage |= {"cache_read_input_tokens": 90, "cache_creation_input_tokens": 20}
    blocks = [
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "call_1", "name": "search", "input": CALL["args"]},
    ]
    data = Message(id="m", type="message", role="assistant", model="m", content=blocks, usage=usage)
    result = ChatAnthropic(model="m", api_key="unused")._format_output(data)
    reply = result.generations[0].message
    reply.response_metadata |= result.llm_output
    return reply


def from_the_gemini_package():
    from google.genai.types import GenerateContentResponse
    from langchain_google_genai.chat_models import _response_to_result

    parts = [{"text": "Looking."}, {"function_call": CALL, "thought_signature": b"sig"}]
    usage = {"prompt_token_count": 120, "thoughts_token_count": 12, "total_token_count": 132}
    response = GenerateContentResponse(
        candidates=[{"content": {"role": "model", "parts": parts}, "finish_reason": "STOP"}],
        usage_metadata=usage,
    )
    generation = _response_to_result(response).generations[0]
    generation.message.response_metadata |= generation.generation_info
    return generation.message
