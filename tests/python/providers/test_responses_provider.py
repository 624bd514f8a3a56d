"""The Responses provider: the exact request, and reasoning that travels between turns."""

import anthropic
import pytest
from provider_rig import HELLO, KEY, WEATHER, content, reason
from scripted_provider import Reply, refusal, response, text, use

HI = response(text("Hi"))
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "ZW5j"}
PLAIN = {
    "model": "m",
    "input": HELLO,
    "stream": True,
    "store": False,
    "include": ["reasoning.encrypted_content"],
}


def test_a_request_holds_what_the_client_set(rig):
    reply = rig.ask("responses", HI)
    [request] = rig.provider.requests
    assert (request.path, request.headers["authorization"], request.body) == (
        "/v1/responses",
        f"Bearer {KEY}",
        PLAIN,
    )
    assert (content(reply), reply["usage"]["prompt_tokens_details"]["cached_tokens"]) == ("Hi", 60)

    schema = {"name": "a", "schema": {"type": "object"}, "strict": True}
    fields = {"tools": [WEATHER], "tool_choice": "required", "max_tokens": 99, "reasoning_effort": "low"}
    rig.ask("responses", HI, response_format={"type": "json_schema", "json_schema": schema}, **fields)
    assert rig.bodies[0] == PLAIN | {
        "tools": [{"type": "function", "description": "", "strict": False} | WEATHER["function"]],
        "tool_choice": "required",
        "max_output_tokens": 99,
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"format": {"type": "json_schema"} | schema},
    }
    assert rig.failure("responses", stop=["END"])[0] == 400


def test_encrypted_reasoning_comes_back_within_a_response_and_after_it(rig):
    first = response(THINKING, text("Running."), use("python", {"code": "6"}))
    reply = rig.ask("responses", first, HI, enabled_tools=["python"])
    assert reply["choices"][0]["message"]["reasoning_content"] == "Hm."
    replayed = rig.bodies[1]["input"][1:]
    assert replayed[0]["encrypted_content"] == "ZW5j"
    assert replayed[1:] == [
        {"role": "assistant", "content": "Running.", "phase": "commentary"},
        {"type": "function_call", "call_id": "toolu_1", "name": "python", "arguments": '{"code":"6"}'},
        {"type": "function_call_output", "call_id": "toolu_1", "output": "6\n"},
    ]
    foreign = refusal(400, "The encrypted content for item item_0 could not be verified.")
    rig.ask("responses", foreign, HI, messages=HELLO + reply["_messages"] + HELLO)
    assert [body["input"][1] for body in rig.bodies] == replayed[:2]


def test_chat_completions_that_refuse_tools_hand_over_to_responses(rig):
    refused = refusal(
        400, "Function tools are not supported for m in /v1/chat/completions. Use /v1/responses instead."
    )
    reply = rig.ask("openai", refused, response(use("python", {"code": "6"})), HI, enabled_tools=["python"])
    assert [request.path for request in rig.provider.requests] == [
        "/v1/chat/completions",
        *["/v1/responses"] * 2,
    ]
    assert content(reply) == "Hi"


@pytest.mark.parametrize(
    ("stop", "expected"), [("max_output_tokens", "length"), ("content_filter", "content_filter")]
)
def test_an_incomplete_response(rig, stop, expected):
    assert reason(rig.ask("responses", response(text("Hi"), stop=stop))) == expected


def test_failures(rig):
    failed = {"type": "response.failed", "response": {"status": "failed", "error": {"message": "It broke."}}}
    assert "It broke." in rig.failure("responses", Reply([HI.frames[0], failed]))[1]
    assert "before the answer was complete" in rig.failure("responses", Reply(HI.frames[:-1]))[1]
    rig.ask("responses", refusal(400, "Unsupported parameter: 'temperature'"), HI, temperature=0)
    assert rig.bodies[1] == PLAIN


def test_counting(rig):
    rig.play(Reply(body={"input_tokens": 7}))
    client = anthropic.Anthropic(base_url=rig.service.http, api_key="first")
    assert client.messages.count_tokens(model="responses/m", messages=HELLO).input_tokens == 7
    assert rig.provider.requests[0].path == "/v1/responses/input_tokens"
