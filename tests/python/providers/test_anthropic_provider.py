"""The Anthropic provider: the exact request, hosted tools, containers and paused turns."""

import anthropic
import pytest
from provider_rig import HELLO, KEY, WEATHER, content, events, reason
from scripted_provider import Reply, message, refusal, text, use

HI = message(text("Hi"))
CACHE = {"cache_control": {"type": "ephemeral"}}
CODE = {"enabled_tools": ["code_execution"]}
THINKING = {"type": "thinking", "thinking": "Let me see.\n", "signature": "c2lnbmVk"}
BASH, EDITOR = "bash_code_execution", "text_editor_code_execution"
PAGE = {
    "type": "web_search_result",
    "title": "Tides",
    "url": "https://a.example/",
    "encrypted_content": "ZW5j",
}
DOCUMENT = {
    "type": "document",
    "title": "Tides",
    "source": {"type": "text", "media_type": "text/plain", "data": "x"},
}


def hosted(name, result, arguments=None):
    outcome = {"type": f"{name}_tool_result", "tool_use_id": "srvtoolu_1", "content": result}
    return use(name, arguments or {"command": "ls"}, "srvtoolu_1", "server_tool_use"), outcome


def bash(stdout, stderr="", code=0):
    return {"type": f"{BASH}_result", "stdout": stdout, "stderr": stderr, "return_code": code, "content": []}


def test_a_plain_request_holds_nothing_that_the_client_did_not_set(rig):
    assert content(rig.ask("anthropic", HI)) == "Hi"
    [request] = rig.provider.requests
    assert request.path == "/v1/messages" and "anthropic-beta" not in request.headers
    assert (request.headers["x-api-key"], request.headers["anthropic-version"]) == (KEY, "2023-06-01")
    messages = [{"role": "user", "content": [text("Hello") | CACHE]}]
    assert request.body == {"model": "m", "messages": messages, "stream": True, "max_tokens": 32000}


def test_a_full_request(rig):
    call = {
        "id": "functions.weather:0",
        "type": "function",
        "function": {"name": "weather", "arguments": "{}"},
    }
    messages = [
        {"role": "system", "content": "Be brief."},
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "system", "content": "It is noon."},
        {"role": "tool", "tool_call_id": call["id"], "content": "rain"},
    ]
    fields = {"temperature": 0.7, "top_k": 4, "stop": ["END"], "max_tokens": 2000, "thinking_budget": 5000}
    fields |= {
        "tools": [WEATHER],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "reasoning_effort": "low",
    }
    rig.ask("anthropic", HI, messages=messages, **fields)
    result = {"type": "tool_result", "tool_use_id": "functions_weather_0", "content": "rain"}
    assert rig.bodies[0] == {
        "model": "m",
        "system": [text("Be brief.")],
        "messages": [
            {"role": "user", "content": [text("Hello")]},
            {"role": "assistant", "content": [use("weather", {}, "functions_weather_0")]},
            {"role": "user", "content": [result, text("It is noon.") | CACHE]},
        ],
        "tools": [{"name": "weather", "description": "", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "stream": True,
        "temperature": 0.7,
        "top_k": 4,
        "stop_sequences": ["END"],
        "max_tokens": 2000,
        "thinking": {"type": "enabled", "budget_tokens": 1999, "display": "summarized"},
        "output_config": {"effort": "low"},
    }


def test_hosted_tools_are_sent_only_when_named(rig):
    rig.ask("anthropic", HI, **CODE)
    assert rig.bodies[0]["tools"] == [{"type": "code_execution_20250825", "name": "code_execution"}]
    assert rig.provider.requests[0].headers["anthropic-beta"] == "code-execution-2025-08-25"

    rig.ask("anthropic", HI, enabled_tools=["web_search", "web_fetch", "python"])
    assert [tool.get("type") for tool in rig.bodies[0]["tools"]] == [
        None,
        "web_search_20250305",
        "web_fetch_20250910",
    ]
    assert "anthropic-beta" not in rig.provider.requests[0].headers

    rig.ask("anthropic", HI, enable_tools=True)
    assert not any("type" in tool for tool in rig.bodies[0]["tools"])
    assert rig.failure("openai", **CODE)[0] == 400


def test_the_config_overrides_a_version_and_betas_merge(rig):
    rig.ask("newer", HI, enabled_tools=["web_search", "code_execution"])
    assert rig.bodies[0]["tools"][1] == {"type": "web_search_20990101", "name": "web_search"}
    assert rig.provider.requests[0].headers["anthropic-beta"] == "code-execution-2025-08-25,search-2099"


@pytest.mark.parametrize(
    ("name", "result", "expected"),
    [
        (BASH, bash("a\n"), "a\n"),
        (BASH, bash("a", "oops\n", 2), "a\nstderr:\noops\nreturn_code: 2"),
        (BASH, bash("", "", -1), "return_code: -1"),
        (BASH, {"type": f"{BASH}_tool_result_error", "error_code": "unavailable"}, "Error: unavailable"),
        (EDITOR, {"type": f"{EDITOR}_create_result", "is_file_update": False}, "Created"),
        (EDITOR, {"type": f"{EDITOR}_create_result", "is_file_update": True}, "Updated"),
        (EDITOR, {"type": f"{EDITOR}_view_result", "file_type": "text", "content": "a\nb"}, "a\nb"),
        (EDITOR, {"type": f"{EDITOR}_str_replace_result", "lines": ["-a", "+b"]}, "-a\n+b"),
        ("web_search", [PAGE, PAGE], "Tides\nhttps://a.example/\n\nTides\nhttps://a.example/"),
        (
            "web_search",
            {"type": "web_search_tool_result_error", "error_code": "unavailable"},
            "Error: unavailable",
        ),
        (
            "web_fetch",
            {"type": "web_fetch_result", "url": PAGE["url"], "content": DOCUMENT},
            "Tides\n" + PAGE["url"],
        ),
    ],
)
def test_a_hosted_call_is_one_start_and_one_end(rig, name, result, expected):
    kind = {BASH: {"kind": "bash"}, EDITOR: {"kind": "text_editor"}}.get(name, {})
    tool = "code_execution" if kind else name
    reply = rig.ask(
        "anthropic", message(text("Now."), *hosted(name, result), text("Done.")), enabled_tools=[tool]
    )
    start = {"tool_name": tool, "arguments": {"command": "ls"} | kind}
    end = {"result": expected, "is_error": expected.startswith("Error")}
    assert reply["_toolEvents"] == [
        {"type": "tool_start", "tool_call_id": "srvtoolu_1"} | start,
        {"type": "tool_end", "tool_call_id": "srvtoolu_1", "files": []} | end,
    ]
    assert (content(reply), reason(reply)) == ("Now.\n\nDone.", "stop")


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"type": f"{EDITOR}_result", "is_file_update": True}, "Updated"),
        ({"type": f"{EDITOR}_result", "content": "a"}, "a"),
        ({"type": f"{EDITOR}_result", "lines": ["+b"]}, "+b"),
        (
            {"type": f"{EDITOR}_tool_result_error", "error_code": "container_expired"},
            "Error: container_expired",
        ),
    ],
)
def test_frames_are_read_loosely(rig, result, expected):
    blocks = [
        {"type": "server_tool_use", "name": EDITOR},
        {"type": f"{EDITOR}_tool_result", "content": result},
    ]
    frames = [{"type": "something_new"}]
    for block in blocks:
        frames += [{"type": "content_block_start", "content_block": block}, {"type": "content_block_stop"}]
    frames += [{"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Done."}}]
    reply = rig.ask("anthropic", Reply([*frames, {"type": "message_stop"}]), **CODE)
    start, end = reply["_toolEvents"]
    assert start["tool_call_id"] == end["tool_call_id"] != "" and start["arguments"] == {
        "kind": "text_editor"
    }
    assert (end["result"], content(reply)) == (expected, "Done.")


def test_a_container_is_kept_for_its_session_and_key(rig):
    def sent(**fields):
        rig.ask("anthropic", HI, **CODE | fields)
        return rig.bodies[0].get("container")

    rig.ask("anthropic", message(text("Hi"), container="box_1"), session_id="kept", **CODE)
    assert sent(session_id="kept") == "box_1"
    assert sent(session_id="other") is sent() is sent(session_id="kept", enabled_tools=[]) is None
    assert sent(session_id="kept", client=rig.client_for("second")) is None

    early = message(text("Hi"))
    early.frames[0]["message"]["container"] = {"id": "box_2", "expires_at": "2099-01-01T00:00:00Z"}
    rig.ask("anthropic", early, session_id="kept", **CODE)
    assert sent(session_id="kept") == "box_2"


def test_a_stale_container_is_dropped_after_one_retry(rig):
    stale, fields = refusal(400, "Container box_1 has expired"), CODE | {"session_id": "stale"}
    rig.ask("anthropic", message(text("Hi"), container="box_1"), **fields)
    assert content(rig.ask("anthropic", stale, HI, **fields)) == "Hi"
    assert [body.get("container") for body in rig.bodies] == ["box_1", None]
    assert rig.failure("anthropic", stale, **fields)[0] == 400 and len(rig.bodies) == 1


def test_a_paused_turn_is_resent_unchanged(rig):
    call, result = hosted(BASH, bash("a"))
    paused = message(THINKING, text("Now."), call, stop="pause_turn", container="box_3")
    reply = rig.ask("anthropic", paused, message(result, text("Done.")), max_tokens=50, **CODE)
    first, second = rig.bodies
    resumed = [*first["messages"], {"role": "assistant", "content": [THINKING, text("Now."), call]}]
    assert second == first | {"messages": resumed, "container": "box_3", "max_tokens": 45}
    assert [event["type"] for event in reply["_toolEvents"]] == ["tool_start", "tool_end"]
    assert (reason(reply), reply["usage"]["completion_tokens"]) == ("stop", 10)


def test_pauses_are_capped_and_an_open_call_is_closed(rig):
    pauses = [message(text("."), stop="pause_turn")] * 10
    reply = rig.ask("anthropic", *pauses, message(hosted(BASH, {})[0], stop="pause_turn"), **CODE)
    assert reason(reply) == "length" and events(reply, "tool_end")[0]["is_error"]


def test_opaque_blocks_are_replayed_in_the_loop_and_in_a_later_request(rig):
    citation = {"type": "web_search_result_location", "url": PAGE["url"], "title": "Tides"}
    cited = text("High at six.") | {
        "citations": [citation | {"cited_text": "six", "encrypted_index": "aQ=="}]
    }
    blocks = [THINKING, {"type": "redacted_thinking", "data": "aGlk"}, *hosted("web_search", [PAGE]), cited]
    blocks.append(use("python", {"code": "print(6)"}))
    tools = {"enabled_tools": ["web_search", "python"]}
    reply = rig.ask("anthropic", message(*blocks), HI, **tools)
    assert rig.bodies[1]["messages"][1] == {"role": "assistant", "content": blocks}
    rig.ask("anthropic", HI, messages=[*HELLO, *reply["_messages"], *HELLO], **tools)
    assert rig.bodies[0]["messages"][1] == {"role": "assistant", "content": blocks}


def test_an_anthropic_client_keeps_its_cache_marks_and_signatures(rig):
    sdk = anthropic.Anthropic(base_url=rig.service.http, api_key="first", max_retries=0)
    fields = {"model": "anthropic/m", "max_tokens": 99, "system": [text("Be brief.") | CACHE]}
    rig.play(message(THINKING, text("Hi")), HI, Reply(body={"input_tokens": 42}))
    said = sdk.messages.create(messages=HELLO, **fields)
    sdk.messages.create(messages=[*HELLO, {"role": "assistant", "content": said.content}, *HELLO], **fields)
    assert rig.bodies[1]["system"] == fields["system"] and "cache_control" not in str(
        rig.bodies[1]["messages"]
    )
    assert rig.bodies[1]["messages"][1]["content"] == [THINKING, text("Hi")]
    assert sdk.messages.count_tokens(model="anthropic/m", messages=HELLO).input_tokens == 42
    assert rig.provider.requests[2].path == "/v1/messages/count_tokens"


def test_refused_sampling_is_dropped_once_and_logged(rig):
    no = refusal(400, "`temperature` and `top_p` cannot both be specified for this model.")
    assert content(rig.ask("anthropic", no, HI, temperature=0.5, top_p=0.9)) == "Hi"
    assert rig.bodies[0] == rig.bodies[1] | {"temperature": 0.5, "top_p": 0.9} != rig.bodies[1]
    assert "retrying without temperature" in rig.service.log()
    assert rig.failure("anthropic", no, no, temperature=0.5)[0] == 400 and len(rig.bodies) == 2


@pytest.mark.parametrize(
    ("words", "lowered"),
    [
        ("max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for m", 8192),
        (
            "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000, decrease input",
            10000,
        ),
    ],
)
def test_max_tokens_beyond_the_models_room_is_clamped(rig, words, lowered):
    rig.ask("anthropic", refusal(400, words), HI)
    assert rig.bodies[1]["max_tokens"] == lowered


def test_a_call_cut_off_by_max_tokens_is_not_made(rig):
    frames = message(use("weather", {"city": "Oslo"}), stop="max_tokens").frames
    for kept in (3, 4):
        reply = rig.ask("anthropic", Reply(frames[:kept] + frames[-3:]), tools=[WEATHER])
        assert reason(reply) == "length" and not reply["choices"][0]["message"]["tool_calls"]


def test_a_refusal_to_go_on_and_unsupported_fields_are_reported(rig):
    assert reason(rig.ask("anthropic", message(stop="refusal"))) == "content_filter"
    status, cause = rig.failure("anthropic", logprobs=True)
    assert status == 400 and "logprobs" in cause
    status, cause = rig.failure("anthropic", ignore_eos=True)
    assert status == 400 and "ignore_eos" in cause
