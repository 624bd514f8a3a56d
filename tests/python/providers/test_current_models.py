"""What current hosted models refuse, and what they need back."""

import json

import anthropic
import pytest
from provider_rig import HELLO, WEATHER
from scripted_provider import Reply, chunk, completion, message, refusal, response, text, use

HI = message(text("Hi"))
SHOWN = {"display": "summarized"}
BUDGET = {"type": "enabled", "budget_tokens": 2000}


@pytest.mark.parametrize(
    ("asked", "refusals", "sent"),
    [
        ({"type": "adaptive", "display": "omitted"}, [], [{"type": "adaptive", "display": "omitted"}]),
        (
            BUDGET,
            ['"thinking.type.enabled" is not supported. Use "thinking.type.adaptive"'],
            [BUDGET | SHOWN, {"type": "adaptive"} | SHOWN],
        ),
        (
            {"type": "adaptive"},
            ["adaptive thinking is not supported on this model"],
            [{"type": "adaptive"} | SHOWN, BUDGET | SHOWN | {"budget_tokens": 3999}],
        ),
        (
            {"type": "disabled"},
            ['Send "thinking": {"type": "between_tools"} instead', "thinking is always on"],
            [{"type": "disabled"}, {"type": "between_tools"}, None],
        ),
        (BUDGET, ["thinking.enabled.display: Extra inputs are not permitted"], [BUDGET | SHOWN, BUDGET]),
    ],
)
def test_the_thinking_mode_is_forwarded_and_falls_back(rig, asked, refusals, sent):
    rig.play(*(refusal(400, it) for it in refusals), HI)
    client = anthropic.Anthropic(base_url=rig.service.http, api_key="first")
    client.messages.create(
        model="anthropic/m", max_tokens=4000, messages=HELLO, extra_body={"thinking": asked}
    )
    assert [body.get("thinking") for body in rig.bodies] == sent


def test_thinking_that_is_bound_to_another_prefix_is_stripped(rig):
    first = message(
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, use("python", {"code": "6"})
    )
    unbound = refusal(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    rig.ask("anthropic", first, unbound, HI, enabled_tools=["python"])
    kinds = [[block["type"] for block in body["messages"][1]["content"]] for body in rig.bodies[1:]]
    assert kinds == [["thinking", "tool_use"], ["tool_use"]]


def test_a_refused_tool_choice_is_asked_for_in_words(rig):
    unforced = refusal(400, 'tool_choice: type "tool" and "any" are not supported for this model.')
    rig.ask("anthropic", unforced, message(use("weather", {})), tools=[WEATHER], tool_choice=WEATHER)
    assert rig.bodies[1]["tool_choice"] == {"type": "auto"}
    assert "`weather`" in rig.bodies[1]["messages"][-1]["content"][-1]["text"]


@pytest.mark.parametrize(("union", "required"), [("anyOf", ["a"]), ("oneOf", ["a"]), ("allOf", ["a", "b"])])
def test_a_union_at_the_root_of_a_tool_is_folded(rig, union, required):
    number = {"type": "number"}
    parts = [{"properties": {"a": number}, "required": ["a"]}, {"$ref": "#/$defs/both"}]
    schema = {
        union: parts,
        "$defs": {"both": {"properties": {"a": number, "b": number}, "required": ["a", "b"]}},
    }
    rig.ask("anthropic", HI, tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}])
    sent = rig.bodies[0]["tools"][0]["input_schema"]
    assert union not in sent
    assert (sent["type"], sent["properties"], sent["required"]) == (
        "object",
        {"a": number, "b": number},
        required,
    )


def test_a_response_schema_is_rewritten_as_the_sdk_does(rig):
    def bare(schema):
        return json.loads(
            json.dumps(schema), object_hook=lambda it: {k: v for k, v in it.items() if k != "description"}
        )

    tags = {"type": "array", "items": {"type": "string", "format": "colour"}, "minItems": 2}
    when = {"oneOf": [{"type": "string", "format": "date"}, {"type": "integer", "minimum": 3}]}
    schema = {"type": "object", "properties": {"tags": tags, "when": when}, "required": ["tags"]}
    asked = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": True}}
    rig.ask("anthropic", HI, response_format=asked)
    sent = rig.bodies[0]["output_config"]["format"]["schema"]
    assert bare(sent) == bare(anthropic.transform_schema(schema))
    assert "minItems" in sent["properties"]["tags"]["description"]
    rig.ask("openai", completion(text("Hi")), response_format=asked)
    assert rig.bodies[0]["response_format"] == asked


def test_reasoning_details_and_a_calls_extra_content_are_replayed(rig):
    detail, extra = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "c2ln"}}
    parts = [detail | {"text": "H"}, detail | {"text": "m."}, detail | {"signature": "cw=="}]
    call = {"id": "", "function": {"name": "python", "arguments": '{"code": "6"}'}, "extra_content": extra}
    frames = [*(chunk({"reasoning_details": [it]}) for it in parts), chunk({"tool_calls": [call]}, "stop")]
    rig.ask("openai", Reply(frames), completion(text("Hi")), enabled_tools=["python"])
    replayed = rig.bodies[1]["messages"][1]
    assert replayed["reasoning_details"] == [detail | {"text": "Hm.", "signature": "cw=="}]
    assert replayed["tool_calls"][0]["extra_content"] == extra


def test_a_routers_error_quotes_its_own_provider(rig):
    error = {"message": "Provider returned error", "metadata": {"raw": "Missing thought_signature"}}
    assert "Missing thought_signature" in rig.failure("openai", Reply(status=400, body={"error": error}))[1]


@pytest.mark.parametrize(
    ("kind", "build"), [("anthropic", message), ("openai", completion), ("responses", response)]
)
def test_a_providers_arguments_stream(rig, kind, build):
    cities = [{"city": "Llanfairpwllgwyngyll"}, {}, {"city": "Oslo"}]
    reply = build(*(use("weather", city, f"call_{at}") for at, city in enumerate(cities)))
    chunks = rig.ask(kind, reply, stream=True, tools=[WEATHER], stream_tool_arguments=True)
    deltas = [call for it in chunks for call in it.choices[0].delta.tool_calls or []]
    texts = ["".join(it.function.arguments for it in deltas if it.index == at) for at in range(3)]
    assert [json.loads(it) for it in texts] == cities and len(deltas) > 5
    assert [it.id for it in deltas if it.id] == ["call_0", "call_1", "call_2"]
