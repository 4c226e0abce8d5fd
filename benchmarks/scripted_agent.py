"""A real `create_agent` with a search tool, and a model that replies as `ChatAnthropic` does."""

import random
import string
import uuid
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph

from edgeckpt.demo.text import Text

_MODEL = "claude-sonnet-4-5"


class _ScriptedModel(BaseChatModel):
    replies: dict[str, AIMessage]
    """By the id of the message that each answers."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> BaseChatModel:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        reply = self.replies[messages[-1].id].model_copy()
        return ChatResult(generations=[ChatGeneration(message=reply)])


class ScriptedAgent:
    """Each of its `questions` leads to a tool call, 2 KB of code as its result, and an answer."""

    def __init__(self, turns: int, seed: int) -> None:
        self._random, text = random.Random(seed), Text(seed)
        self.questions: list[HumanMessage] = []
        self._replies: dict[str, AIMessage] = {}
        self._results: dict[str, tuple[str, str]] = {}  # by call id: a message id and its text
        for _ in range(turns):
            question = HumanMessage(text.prose(200), id=self._uuid())
            call_id, result_id = self._provider_id("toolu"), self._uuid()
            self.questions.append(question)
            self._replies[question.id] = self._request(text.prose(80), call_id, text.prose(30))
            self._results[call_id] = (result_id, text.code(2000))
            self._replies[result_id] = self._reply(text.prose(600), [])

    def compile(self, checkpointer: BaseCheckpointSaver | None = None) -> CompiledStateGraph:
        @tool
        def search(query: str, call_id: Annotated[str, InjectedToolCallId]) -> ToolMessage:
            """Find code in the standard library."""
            # A whole message, since LangGraph would give a plain result a random id.
            message_id, code = self._results[call_id]
            return ToolMessage(code, id=message_id, name="search", tool_call_id=call_id)

        return create_agent(
            _ScriptedModel(replies=self._replies),
            [search],
            system_prompt="Answer questions about Python. Search its library first.",
            checkpointer=checkpointer,
        )

    def _request(self, remark: str, call_id: str, query: str) -> AIMessage:
        content = [
            {"text": remark, "type": "text"},
            {"id": call_id, "input": {"query": query}, "name": "search", "type": "tool_use"},
        ]
        return self._reply(content, [{"name": "search", "args": {"query": query}, "id": call_id}])

    def _reply(self, content: Any, tool_calls: list[dict[str, Any]]) -> AIMessage:
        """The keys, and their order, are those of langchain-anthropic 1.9."""
        draw = self._random.randrange
        fresh, cached, stored, output = draw(3, 400), draw(20_000), draw(1, 900), draw(20, 300)
        stop_reason = "tool_use" if tool_calls else "end_turn"
        return AIMessage(
            content,
            id=f"run--{self._uuid()}-0",  # LangChain would replace one that starts with "lc_".
            tool_calls=tool_calls,
            response_metadata={
                "id": self._provider_id("msg"),
                "container": None,
                "diagnostics": None,
                "model": _MODEL,
                "stop_details": None,
                "stop_reason": stop_reason,
                "stop_sequence": None,
                "usage": {
                    "cache_creation": {
                        "ephemeral_1h_input_tokens": 0,
                        "ephemeral_5m_input_tokens": stored,
                    },
                    "cache_creation_input_tokens": stored,
                    "cache_read_input_tokens": cached,
                    "inference_geo": None,
                    "input_tokens": fresh,
                    "output_tokens": output,
                    "output_tokens_details": None,
                    "server_tool_use": None,
                    "service_tier": "standard",
                    "speed": None,
                },
                "model_name": _MODEL,
                "model_provider": "anthropic",
                "finish_reason": stop_reason,
                "normalized_finish_reason": "tool_call" if tool_calls else "stop",
                "finish_state": "complete",
            },
            usage_metadata={
                "input_tokens": fresh + cached + stored,
                "output_tokens": output,
                "total_tokens": fresh + cached + stored + output,
                "input_token_details": {
                    "cache_read": cached,
                    "cache_creation": 0,
                    "ephemeral_5m_input_tokens": stored,
                    "ephemeral_1h_input_tokens": 0,
                },
            },
        )

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))

    def _provider_id(self, kind: str) -> str:
        letters = self._random.choices(string.ascii_letters + string.digits, k=22)
        return f"{kind}_01{''.join(letters)}"
