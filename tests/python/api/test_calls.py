"""Calls that follow their schemas by construction, and arguments that stream."""

import json

import anthropic
import jsonschema
import openai
import pytest

from .dialects import WEATHER, frames, user
from .scripts import LONG_TEXT

STREAMS = {"stream_tool_arguments": True}
REFUSED = (openai.BadRequestError, anthropic.BadRequestError)


def tool(schema, **more):
    return {"name": "set", "parameters": schema} | more


def chain(length):
    links = {f"d{at}": {"$ref": f"#/$defs/d{at + 1}"} for at in range(length)} | {
        f"d{length}": {"type": "integer"}
    }
    return {"type": "object", "properties": {"k599": {"$ref": "#/$defs/d0"}}, "$defs": links}


def raw(api, cue, max_tokens=2000, **fields):
    with api.post(
        api.body("paced", cue, [WEATHER], max_tokens) | {"stream": True} | STREAMS | fields
    ) as response:
        return list(frames(response))


def pieces(all_frames):
    kinds = ['"input_json_delta"', '"response.function_call_arguments.delta"']
    chunks = sum(
        "tool_calls" in choice["delta"] for frame in all_frames for choice in frame.get("choices", [])
    )
    return chunks + sum(any(kind in json.dumps(frame) for kind in kinds) for frame in all_frames)


def test_an_invented_name_and_shape_cannot_be_written(api):
    [call] = api.ask("scripted", "[invented]", [WEATHER], max_tool_calls_per_message=1).calls
    assert call.name == "get_weather"
    jsonschema.validate(call.arguments, WEATHER["parameters"])
    assert api.ask("scripted", "[invented]", [WEATHER], constrain_tool_calls=False).calls == []


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("count", [600, 2000])
def test_an_object_may_have_very_many_optional_properties(chat, strict, count):
    schema = {"type": "object", "properties": {f"k{at}": {"type": "integer"} for at in range(count)}}
    answer = chat.ask("scripted", "[wide]", [tool(schema, strict=strict)])
    assert [call.arguments for call in answer.calls] == [{"k599": 1}]
    jsonschema.validate(json.loads(chat.ask("scripted", "Hi", **chat.schema(schema)).text), schema)


def test_a_hostile_schema_is_refused_if_strict_and_costs_no_worker(chat, service):
    doubling = {f"d{at}": {"allOf": [{"$ref": f"#/$defs/d{at + 1}"}] * 2} for at in range(40)}
    doubling["d40"] = {"anyOf": [{"type": "integer", "minimum": n} for n in range(9)]}
    impossible = {"type": "integer", "minimum": 3, "maximum": 1}
    hostile = [
        chain(10_000),
        chain(0) | {"$defs": doubling},
        {"type": "object", "properties": {"k599": impossible}, "required": ["k599"]},
    ]
    for schema in hostile:
        assert [call.arguments for call in chat.ask("roomy", "[wide]", [tool(schema)]).calls] == [{"k599": 1}]
        with pytest.raises(REFUSED, match="schema|parameters"):
            chat.ask("roomy", "[wide]", [tool(schema, strict=True)])
        with pytest.raises(REFUSED, match="response_format"):
            chat.ask("roomy", "[wide]", **chat.schema(schema))
    # The longest chain that the limit lets through.
    assert chat.ask("scripted", "[wide]", [tool(chain(1990), strict=True)]).calls[0].arguments == {"k599": 1}
    assert "resuming" not in service.log()


def test_arguments_stream_only_when_asked(api):
    answer = api.ask("paced", "[long call]", [WEATHER], stream=True, **STREAMS)
    assert [call.arguments["city"] for call in answer.calls] == [LONG_TEXT, "Oslo"]
    assert answer.finish == "calls" and answer.calls[0].id in json.dumps(answer.appended)
    assert pieces(raw(api, "[long call]")) > 4
    assert pieces(raw(api, "[long call]", stream_tool_arguments=None)) == 2


def test_a_streamed_call_that_is_cut_off_or_broken_never_looks_complete(api):
    whole = ["content_block_stop", "response.output_item.done", "response.function_call_arguments.done"]
    for sent, ending in [
        (raw(api, "[endless call]", 300), ['"length"', '"max_tokens"', '"incomplete"']),
        (raw(api, "[broken call]", constrain_tool_calls=False), ["malformed"]),
    ]:
        assert pieces(sent) and not any(frame.get("type") in whole for frame in sent)
        assert any(word in json.dumps(sent[-2:]) for word in ending)
        assert not sent[-1].get("response", {}).get("output")


def test_a_custom_tools_input_streams_as_text(responses):
    body = responses.body("paced", "[long patch]") | {"tools": [{"type": "custom", "name": "apply_patch"}]}
    with responses.post(body | {"stream": True} | STREAMS) as response:
        sent = list(frames(response))
    deltas = [frame["delta"] for frame in sent if frame["type"] == "response.custom_tool_call_input.delta"]
    assert len(deltas) > 2 and "".join(deltas) == LONG_TEXT == sent[-1]["response"]["output"][0]["input"]


def test_a_server_tools_arguments_stream_before_it_starts(chat):
    answer = chat.ask("paced", "[python]", stream=True, enabled_tools=["python"], **STREAMS)
    assert answer.events[0] == "tool_arguments" and answer.results == ["42\n"]


@pytest.mark.parametrize("arguments", ['{"city": "Ri', '{"city": "Ri\\ud83d"}'])
def test_damaged_past_arguments_do_not_end_a_conversation(chat, last_prompt, arguments):
    call = {"id": "a", "type": "function", "function": {"name": "get_weather", "arguments": arguments}}
    history = [
        user("Hi"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "?"},
    ]
    assert chat.ask("scripted", history, [WEATHER]).text == "Done." and "Ri" in last_prompt()


def test_a_message_between_agents_reaches_the_model(responses, last_prompt):
    parts = [{"type": "input_text", "text": "The tests pass."}]
    responses.ask(
        "scripted", [{"type": "agent_message", "author": "/root/a", "recipient": "/root", "content": parts}]
    )
    assert "/root/a:\nThe tests pass." in last_prompt()


def test_anthropics_own_tool_is_skipped_with_a_warning(messages):
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    reply = messages.anthropic.messages.create(
        model="scripted", max_tokens=99, messages=[user("Hi")], tools=tools
    )
    assert reply.content[0].text and "web_search_20250305" in reply.model_extra["_warnings"][0]


def test_zero_max_tokens_warms_the_cache(messages, stream):
    question = f"A question of its own, {stream}. " * 20
    warm = messages.ask("scripted", question, stream=stream, max_tokens=0)
    assert (warm.echo[0]["content"], warm.finish, warm.output_tokens) == ([], "length", 0)
    assert messages.ask("scripted", question).cached_tokens > 0.9 * warm.prompt_tokens


@pytest.mark.parametrize("levels", [64, 65])
def test_past_arguments_may_nest_64_levels(chat, levels):
    function = {"name": "get_weather", "arguments": '{"a":' * levels + "1" + "}" * levels}
    call = {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]}
    history = [user("Hi"), call, {"role": "tool", "tool_call_id": "a", "content": "?"}]
    if levels == 64:
        assert chat.ask("scripted", history, [WEATHER]).text == "Done."
    else:
        with pytest.raises(REFUSED, match="64 levels deep"):
            chat.ask("scripted", history, [WEATHER])
