"""One way to talk to each of the three chat APIs through its official SDK, so that a test can cover them all.

The clients validate every reply and frame against the SDK's own types.
"""

import http.client
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import urlsplit

import anthropic
import openai

Json = dict[str, Any]

KEY = "test-key"
WEATHER: Json = {
    "name": "get_weather",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def user(text: str) -> Json:
    return {"role": "user", "content": text}


@dataclass
class Call:
    id: str
    name: str
    arguments: Json


@dataclass
class Answer:
    """A reply, in terms that do not depend on the API."""

    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    # What the server's tools returned.
    results: list[str] = field(default_factory=list)
    # The types of the loop's own events, where the API shows them.
    events: list[str] = field(default_factory=list)
    # "stop", "length" or "calls".
    finish: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    # The reply as a client would send it back, and `_messages`.
    echo: list[Any] = field(default_factory=list)
    appended: list[Json] = field(default_factory=list)


class Api:
    path: ClassVar[str]
    conversation_key: ClassVar[str] = "messages"
    max_tokens_key: ClassVar[str] = "max_tokens"
    schema_key: ClassVar[str]

    def __init__(self, url: str, key: str = KEY) -> None:
        self.url, self.key = url, key
        options: Json = {"api_key": key, "max_retries": 0, "_strict_response_validation": True}
        self.openai = openai.OpenAI(base_url=f"{url}/v1", **options)
        self.anthropic = anthropic.Anthropic(base_url=url, **options)

    def ask(
        self,
        model: str,
        conversation: str | list[Any],
        tools: list[Json] | None = None,
        stream: bool = False,
        max_tokens: int = 2000,
        **extra: Any,
    ) -> Answer:
        """Streams go through the SDK's accumulating helper. `extra` goes in the body as it is."""
        return self.send(self.body(model, conversation, tools, max_tokens), stream, extra)

    def body(
        self,
        model: str,
        conversation: str | list[Any],
        tools: list[Json] | None = None,
        max_tokens: int = 2000,
    ) -> Json:
        entries = [user(conversation)] if isinstance(conversation, str) else conversation
        body = {"model": model, self.conversation_key: entries, self.max_tokens_key: max_tokens}
        return body | ({"tools": [self.tool(tool) for tool in tools]} if tools else {})

    @contextmanager
    def post(self, body: Json | bytes, path: str = "", **headers: str) -> Iterator[http.client.HTTPResponse]:
        """A request without the SDK. Leaving the block closes the connection."""
        with self.sent(body, path, **headers) as connection, connection.getresponse() as response:
            yield response

    @contextmanager
    def sent(
        self, body: Json | bytes, path: str = "", **headers: str
    ) -> Iterator[http.client.HTTPConnection]:
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=120)
        try:
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            connection.request("POST", path or self.path, data, {"x-api-key": self.key} | headers)
            yield connection
        finally:
            connection.close()

    def send(self, body: Json, stream: bool, extra: Json) -> Answer:
        raise NotImplementedError

    def tool(self, function: Json) -> Json:
        raise NotImplementedError

    def results(self, calls: list[Call], texts: list[str]) -> list[Json]:
        """The entries that answer `calls`."""
        raise NotImplementedError

    def schema(self, schema: Json) -> Json:
        """The fields that hold the answer to `schema`."""
        raise NotImplementedError

    def force(self, name: str | None = None) -> Json:
        """The `tool_choice` that requires this tool, or any."""
        raise NotImplementedError


def frames(response: http.client.HTTPResponse) -> Iterator[Json]:
    """The data of each frame but `[DONE]`. An `event:` line must repeat the data's type."""
    assert response.status == 200, response.read()
    name = None
    for line in map(bytes.decode, response):
        if line.startswith("event: "):
            name = line.removeprefix("event: ").strip()
        elif line.startswith("data: {"):
            data = json.loads(line.removeprefix("data: "))
            assert data.get("type") == name
            name = None
            yield data


def event_types(events: list[Json]) -> list[str]:
    return [event["type"] for event in events]


class Chat(Api):
    path = "/v1/chat/completions"
    schema_key = "response_format"

    def send(self, body: Json, stream: bool, extra: Json) -> Answer:
        reply: Any
        if stream:
            options: Any = {"include_usage": True}
            with self.openai.chat.completions.stream(
                **body, stream_options=options, extra_body=extra
            ) as helper:
                chunks: list[Json] = [event.chunk.to_dict() for event in helper if event.type == "chunk"]
                reply = helper.current_completion_snapshot
            events = [chunk["_toolEvent"] for chunk in chunks if "_toolEvent" in chunk]
            appended = chunks[-2]["_messages"]
        else:
            reply = self.openai.chat.completions.create(**body, extra_body=extra)
            events, appended = reply.model_extra.get("_toolEvents", []), reply.model_extra["_messages"]
        message = reply.choices[0].message
        return Answer(
            text=message.content or "",
            reasoning=getattr(message, "reasoning_content", ""),
            calls=[
                Call(c.id, c.function.name, json.loads(c.function.arguments))
                for c in message.tool_calls or []
            ],
            results=[event["result"] for event in events if event["type"] == "tool_end"],
            events=event_types(events),
            finish={"stop": "stop", "length": "length", "tool_calls": "calls"}[
                reply.choices[0].finish_reason
            ],
            prompt_tokens=reply.usage.prompt_tokens,
            cached_tokens=reply.usage.prompt_tokens_details.cached_tokens,
            output_tokens=reply.usage.completion_tokens,
            echo=[message],
            appended=appended,
        )

    def tool(self, function: Json) -> Json:
        return {"type": "function", "function": function}

    def results(self, calls: list[Call], texts: list[str]) -> list[Json]:
        return [
            {"role": "tool", "tool_call_id": call.id, "content": text}
            for call, text in zip(calls, texts, strict=True)
        ]

    def schema(self, schema: Json) -> Json:
        return {
            "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        }

    def force(self, name: str | None = None) -> Json:
        return {"tool_choice": {"type": "function", "function": {"name": name}} if name else "required"}


class Messages(Api):
    path = "/v1/messages"
    schema_key = "output_config.format"

    def send(self, body: Json, stream: bool, extra: Json) -> Answer:
        # Only the beta types have the blocks that show a server's tools.
        server_loop = "enabled_tools" in extra or "enable_tools" in extra
        messages: Any = self.anthropic.beta.messages if server_loop else self.anthropic.messages
        if stream:
            with messages.stream(**body, extra_body=extra) as helper:
                (last,) = [event for event in helper if event.type == "message_delta"]
                reply = helper.get_final_message()
        else:
            last = reply = messages.create(**body, extra_body=extra)
        blocks, usage = reply.content, reply.usage
        return Answer(
            text="".join(block.text for block in blocks if block.type == "text"),
            reasoning="".join(block.thinking for block in blocks if block.type == "thinking"),
            calls=[Call(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
            results=[block.content[0].text for block in blocks if block.type == "mcp_tool_result"],
            events=event_types(last.model_extra.get("_toolEvents", [])),
            finish={"end_turn": "stop", "max_tokens": "length", "tool_use": "calls"}[reply.stop_reason],
            prompt_tokens=usage.input_tokens + usage.cache_read_input_tokens,
            cached_tokens=usage.cache_read_input_tokens,
            output_tokens=usage.output_tokens,
            echo=[{"role": "assistant", "content": blocks}],
            appended=last.model_extra["_messages"],
        )

    def tool(self, function: Json) -> Json:
        return {"input_schema" if key == "parameters" else key: value for key, value in function.items()}

    def results(self, calls: list[Call], texts: list[str]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": text}
            for call, text in zip(calls, texts, strict=True)
        ]
        return [{"role": "user", "content": blocks}]

    def schema(self, schema: Json) -> Json:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def force(self, name: str | None = None) -> Json:
        return {"tool_choice": {"type": "tool", "name": name} if name else {"type": "any"}}


class Responses(Api):
    path = "/v1/responses"
    conversation_key = "input"
    max_tokens_key = "max_output_tokens"
    schema_key = "text.format"

    def send(self, body: Json, stream: bool, extra: Json) -> Answer:
        reply: Any
        if stream:
            with self.openai.responses.stream(**body, extra_body=extra) as helper:
                last: Any = list(helper)[-1]
                reply = helper.get_final_response() if last.type == "response.completed" else last.response
        else:
            reply = self.openai.responses.create(**body, extra_body=extra)
        items = reply.output
        calls = [Call(i.call_id, i.name, json.loads(i.arguments)) for i in items if i.type == "function_call"]
        return Answer(
            text=reply.output_text,
            reasoning="".join(item.content[0].text for item in items if item.type == "reasoning"),
            calls=calls,
            results=[item.output for item in items if item.type == "mcp_call"],
            events=event_types(reply.model_extra.get("_toolEvents", [])),
            finish={"incomplete": "length", "completed": "calls" if calls else "stop"}[reply.status],
            prompt_tokens=reply.usage.input_tokens,
            cached_tokens=reply.usage.input_tokens_details.cached_tokens,
            output_tokens=reply.usage.output_tokens,
            echo=items,
            appended=reply.model_extra["_messages"],
        )

    def tool(self, function: Json) -> Json:
        return {"type": "function"} | function

    def results(self, calls: list[Call], texts: list[str]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": text}
            for call, text in zip(calls, texts, strict=True)
        ]

    def schema(self, schema: Json) -> Json:
        return {"text": {"format": {"type": "json_schema", "name": "answer", "schema": schema}}}

    def force(self, name: str | None = None) -> Json:
        return {"tool_choice": {"type": "function", "name": name} if name else "required"}


APIS = [Chat, Messages, Responses]
