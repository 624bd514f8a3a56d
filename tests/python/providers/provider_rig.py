"""A real `drover serve` whose providers all point at one scripted server."""

import anthropic
import openai
import pydantic

from harness import PATIENCE

KEY = "sk-secret-0123456789"
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
HELLO = [{"role": "user", "content": "Hello"}]


class Rig:
    def __init__(self, service, provider):
        self.service, self.provider, self.played = service, provider, []
        self.client = self.client_for("first")

    def client_for(self, key):
        return openai.OpenAI(base_url=f"{self.service.http}/v1", api_key=key, max_retries=0, timeout=PATIENCE)

    def play(self, *replies):
        self.played += replies
        self.provider.play(*replies)

    def ask(self, provider, *replies, messages=HELLO, client=None, stream=False, **fields):
        self.play(*replies)
        create = (client or self.client).chat.completions.create
        reply = create(model=f"{provider}/m", messages=messages, stream=stream, extra_body=fields)
        return reply if stream else reply.model_dump()

    def failure(self, provider, *replies, **fields):
        try:
            reply = self.ask(provider, *replies, **fields)
        except openai.APIStatusError as error:
            return error.status_code, error.body["message"]
        raise AssertionError(f"it succeeded: {reply}")

    @property
    def bodies(self):
        return self.provider.bodies


def content(reply):
    return reply["choices"][0]["message"]["content"]


def reason(reply):
    return reply["choices"][0]["finish_reason"]


def events(reply, kind):
    return [event for event in reply.get("_toolEvents", []) if event["type"] == kind]


ANTHROPIC_EVENT = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent)
RESPONSES_EVENT = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)


def read_with_sdk(provider, reply):
    """Holds each frame to the official SDK's types, then has the SDK assemble the stream."""
    provider.play(reply)
    if reply.frames[0].get("type") == "response.created":
        for frame in reply.frames:
            RESPONSES_EVENT.validate_python(frame)
        sdk = openai.OpenAI(base_url=provider.url, api_key="any")
        with sdk, sdk.responses.stream(model="m", input="Hello") as stream:
            return list(stream)
    if "type" in reply.frames[0]:
        for frame in reply.frames:
            if frame["type"] != "ping":
                ANTHROPIC_EVENT.validate_python(frame)
        sdk = anthropic.Anthropic(base_url=provider.url, api_key="any")
        with sdk, sdk.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
            return stream.get_final_message()
    for frame in reply.frames[:-1]:
        openai.types.chat.ChatCompletionChunk.model_validate(frame)
    sdk = openai.OpenAI(base_url=provider.url, api_key="any")
    with sdk, sdk.chat.completions.stream(model="m", messages=HELLO) as stream:
        return stream.until_done().current_completion_snapshot
