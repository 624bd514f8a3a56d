"""The shape of replies on every API, for outputs that a real model seldom gives."""

import anthropic
import openai
import pytest

from .dialects import WEATHER, frames, user
from .scripts import BIG_NUMBER, PATCH


def test_reasoning_is_apart_from_the_text(api, stream):
    answer = api.ask("scripted", "[think]", stream=stream)
    assert (answer.reasoning.strip(), answer.text, answer.finish) == ("Let me see.", "Seen.", "stop")


def test_parallel_calls_stay_apart(api, stream):
    answer = api.ask("scripted", "[two calls]", [WEATHER], stream)
    assert [call.arguments["city"] for call in answer.calls] == ["Riga", "Oslo"]
    assert len({call.id for call in answer.calls}) == 2
    assert (answer.text, answer.finish) == ("", "calls")


def test_parallel_calls_can_be_turned_off(api, messages):
    off = {"parallel_tool_calls": False}
    if api.path == messages.path:
        off = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    assert len(api.ask("scripted", "[two calls]", [WEATHER], **off).calls) == 1


def test_a_call_without_arguments_has_an_empty_object(api, stream):
    (call,) = api.ask("scripted", "[no arguments]", [{"name": "now"}], stream).calls
    assert call.arguments == {}


def test_arguments_keep_large_integers_and_their_order(api, stream):
    lookup = {"name": "lookup", "parameters": {"type": "object"}}
    (call,) = api.ask("scripted", "[big number]", [lookup], stream).calls
    assert list(call.arguments.items()) == [("z", BIG_NUMBER), ("a", 1)]


def test_a_call_that_is_cut_off_is_a_length_stop(api, stream):
    answer = api.ask("scripted", "[endless call]", [WEATHER], stream, max_tokens=80)
    assert (answer.calls, answer.finish, answer.output_tokens) == ([], "length", 80)


def test_max_tokens_beyond_the_context_is_clamped(api):
    answer = api.ask("short", "[endless]", max_tokens=5000)
    assert (answer.finish, answer.prompt_tokens + answer.output_tokens) == ("length", 512)


def test_a_stop_sequence_is_reported(messages):
    reply = messages.anthropic.messages.create(**messages.body("scripted", "Hi"), stop_sequences=["END"])
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "END")
    assert reply.content[0].text.strip() == "Hello there."


@pytest.mark.parametrize("include_usage", [False, True])
def test_a_usage_chunk_comes_last_and_only_when_asked_for(chat, include_usage):
    body = chat.body("scripted", "Hi") | {"stream": True, "stream_options": {"include_usage": include_usage}}
    with chat.post(body) as response:
        *chunks, done, end = response.read().decode().split("\n\n")
    assert (done, end) == ("data: [DONE]", "")
    without_choices = ['"choices":[]' in chunk for chunk in chunks]
    assert without_choices == [False] * (len(chunks) - 1) + [include_usage]


def test_blocks_close_in_turn_over_the_whole_loop(messages):
    body = messages.body("scripted", "[python]") | {"stream": True, "enabled_tools": ["python"]}
    with messages.post(body) as response:
        events = list(frames(response))
    assert [event["type"] for event in events[:1] + events[-2:]] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    blocks, is_open = [], False
    for event in (event for event in events[1:-2] if event["type"] != "ping"):
        assert is_open == (event["type"] != "content_block_start")
        blocks += [] if is_open else [event["content_block"]["type"]]
        assert event["index"] == len(blocks) - 1
        is_open = event["type"] != "content_block_stop"
    assert blocks == ["thinking", "text", "mcp_tool_use", "mcp_tool_result", "text"]
    assert sum(event.get("delta", {}).get("type") == "signature_delta" for event in events) == 1


def test_the_plain_anthropic_client_gets_through_the_servers_blocks(messages):
    client = anthropic.Anthropic(base_url=messages.url, api_key=messages.key)
    body = messages.body("scripted", "[python]")
    with client.messages.stream(**body, extra_body={"enabled_tools": ["python"]}) as helper:
        assert "".join(helper.text_stream) == "Computing.\n\nDone."
        assert helper.get_final_message().content[2].input == {"code": "print(6 * 7)"}


def test_responses_number_their_events(responses):
    body = responses.body("scripted", "[python]") | {"stream": True, "enabled_tools": ["python"]}
    with responses.post(body | {"stream_events": True}) as response:
        events = list(frames(response))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"]
    assert [item["type"] for item in done] == ["reasoning", "message", "mcp_call", "message"]


CODEX_TOOLS = [
    {"type": "web_search"},
    {
        "type": "custom",
        "name": "apply_patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "a: b"},
    },
    {
        "type": "namespace",
        "name": "mcp__notes",
        "description": "Notes.",
        "tools": [{"type": "function", "name": "find", "parameters": {"type": "object"}}],
    },
]


def codex_reply(client: openai.OpenAI, conversation, stream):
    request = {"model": "scripted", "input": conversation, "tools": CODEX_TOOLS}
    if not stream:
        return client.responses.create(**request)
    with client.responses.stream(**request) as helper:
        return helper.get_final_response()


def test_a_custom_tool_gets_raw_text(responses, stream, last_prompt):
    (call,) = codex_reply(responses.openai, "[patch]", stream).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "apply_patch", PATCH)
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "applied"}
    assert codex_reply(responses.openai, [user("[patch]"), call, result], stream).output_text == "Done."
    assert '{"name": "apply_patch", "arguments": {"input": "*** Begin Patch' in last_prompt()


def test_a_namespace_is_flattened_and_restored(responses, stream, last_prompt):
    reply = codex_reply(responses.openai, "[namespace]", stream)
    (call,) = reply.output
    assert (call.namespace, call.name) == ("mcp__notes", "find")
    assert "web_search" in reply.model_extra["_warnings"][0]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "none"}
    codex_reply(responses.openai, [user("[namespace]"), call, result], stream)
    assert '{"name": "mcp__notes__find", "arguments": {"query": "bees"}}' in last_prompt()


def test_both_sdks_list_the_models(chat):
    chat.ask("short", "Hi")
    short = next(model for model in chat.openai.models.list() if model.id == "short")
    assert (short.context_length, short.state) == (512, "ready")
    assert chat.anthropic.models.retrieve("short").max_input_tokens == 512
    assert "scripted" in [model.id for model in chat.anthropic.models.list()]


def test_an_alias_reaches_its_model(messages):
    assert messages.anthropic.messages.create(**messages.body("claude-anything", "Hi")).model == "coder"


def test_a_models_capabilities_come_from_its_files(chat):
    supports = {model.id: model.supports for model in chat.openai.models.list()}
    # The base model's template has no tools, so the stand-in gives it them.
    for name in ["starter", "base-gguf", "base-safetensors"]:
        assert supports[name] == ["completion", "chat", "tools"]


@pytest.mark.parametrize("model", ["scripted", "slow"])
def test_reasoning_tokens_are_exact_at_any_speed(chat, model):
    reply = chat.openai.chat.completions.create(model=model, messages=[user("[sheep]")], logprobs=True)
    assert reply.choices[0].message.content == "Three of them."
    tokens = [it.token for it in reply.choices[0].logprobs.content]
    assert reply.usage.completion_tokens_details.reasoning_tokens == tokens.index("</think>")
