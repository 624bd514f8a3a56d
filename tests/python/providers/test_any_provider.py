"""What holds for both kinds of provider: the loop, failures, retries and keys."""

import email.utils
import json
import time

import openai
import pytest
from provider_rig import KEY, WEATHER, content, events, read_with_sdk, reason
from scripted_provider import Provider, Reply, completion, message, refusal, text, use

from harness import PATIENCE

STALL = text("I'll check that now.")
PRODUCT = use("python", {"code": "print(812 * 77)"})


@pytest.fixture(params=["anthropic", "openai"])
def kind(request):
    return request.param


@pytest.fixture
def say(kind):
    return message if kind == "anthropic" else completion


def test_the_official_sdks_read_the_scripted_frames(rig):
    blocks = [text("Größe 語, in pieces."), PRODUCT]
    assert [
        it.to_dict(exclude_none=True) for it in read_with_sdk(rig.provider, message(*blocks)).content
    ] == blocks
    said = read_with_sdk(rig.provider, completion(*blocks)).choices[0].message
    assert said.content == blocks[0]["text"]
    assert said.tool_calls[0].function.arguments == '{"code": "print(812 * 77)"}'


def test_a_stall_is_nudged_into_a_server_tool(rig, kind, say):
    replies = say(STALL), say(PRODUCT), say(text("It is 62524."))
    reply = rig.ask(kind, *replies, enabled_tools=["python"], nudge_tool_calls=True, max_tokens=50)
    kinds = [event["type"] for event in reply["_toolEvents"] if event["type"] != "tool_output"]
    assert kinds == ["nudge", "tool_start", "tool_end"]
    assert content(reply) == "I'll check that now.\n\nIt is 62524."
    assert "62524" in str(rig.bodies[2]["messages"][-1])
    assert [body["max_tokens"] for body in rig.bodies] == [50, 45, 40]
    usage = reply["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (300, 15)
    assert usage["prompt_tokens_details"]["cached_tokens"] == 180


def test_the_nudge_is_off_unless_the_request_or_the_defaults_ask(rig, kind, say):
    assert not events(rig.ask(kind, say(STALL), enabled_tools=["python"]), "nudge")
    reply = rig.ask(f"{kind}-keyless", say(STALL), say(use("weather", {})), tools=[WEATHER])
    assert events(reply, "nudge") and reason(reply) == "tool_calls"
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("approve", [True, False])
def test_a_call_waits_for_approval_by_the_same_key(rig, kind, say, approve):
    fields = {"enabled_tools": ["python"], "confirm_tool_calls": True}
    results = []
    for chunk in rig.ask(kind, say(PRODUCT), say(text("Done.")), stream=True, **fields):
        event = chunk.model_extra.get("_toolEvent", {})
        if event.get("type") == "approval_required":
            answer = {
                "path": f"/approvals/{event['approval_id']}",
                "body": {"approve": approve},
                "cast_to": object,
            }
            with pytest.raises(openai.NotFoundError):
                rig.client_for("second").post(**answer)
            rig.client.post(**answer)
        results += [event["result"].strip()] if "result" in event else []
    assert results == ["62524" if approve else "The user denied this call."]
    assert results[0] in str(rig.bodies[1]["messages"][-1])


def test_calls_beyond_the_budget_leave_no_call_without_a_result(rig, kind, say):
    replies = say(PRODUCT, PRODUCT | {"id": "toolu_2"}), say(text("Done."))
    rig.ask(kind, *replies, enabled_tools=["python"], max_tool_calls_per_message=1)
    assert "toolu_1" in str(rig.bodies[1]) and "toolu_2" not in str(rig.bodies[1])
    assert rig.bodies[1]["tool_choice"] in ("none", {"type": "none"})


@pytest.mark.parametrize("status", [408, 409, 429, 500, 529, None])
def test_a_passing_failure_is_retried(rig, kind, say, status):
    failure = refusal(status, "not now", retry_after="0") if status else Reply(then="reset")
    assert content(rig.ask(kind, failure, say(text("Hi")))) == "Hi"
    assert rig.bodies[0] == rig.bodies[1]


def test_it_is_retried_twice_after_the_wait_asked_for(rig, kind):
    past = email.utils.formatdate(time.time() - 5, usegmt=True)
    busy = [refusal(529, "Overloaded", "overloaded_error", retry_after=wait) for wait in ("1", past, "0")]
    status, cause = rig.failure(kind, *busy)
    assert status == 429 and "529 overloaded_error: Overloaded" in cause
    assert rig.provider.requests[1].at - rig.provider.requests[0].at >= 1


def test_a_long_wait_is_left_to_the_client(rig, kind):
    status, cause = rig.failure(kind, refusal(429, "Slow down", retry_after="3600"))
    assert status == 429 and "3600 seconds" in cause and len(rig.bodies) == 1


@pytest.mark.parametrize(
    ("status", "words", "expected", "also"),
    [
        (400, "That will not do", 400, "invalid_request_error"),
        (401, "Bad key", 502, "PROVIDER_KEY"),
        (404, "No such model", 404, "base_url"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", 400, "shorten"),
        (
            400,
            "The maximum context length is 8 tokens. You sent 9 tokens.",
            400,
            "too long: 9 tokens > 8 maximum",
        ),
    ],
)
def test_a_refusal_reaches_the_client_with_its_cause(rig, kind, status, words, expected, also):
    got, cause = rig.failure(kind, refusal(status, words))
    assert got == expected and words in cause and also in cause and len(rig.bodies) == 1


def test_a_stream_cut_anywhere_is_an_error_and_is_not_retried(rig, kind, say):
    frames = say(text("Hello there"), use("weather", {"city": "Oslo"})).frames
    # OpenAI's answer is whole at its finish reason; only the usage and `[DONE]` follow that.
    for count in range(len(frames) - (0 if kind == "anthropic" else 2)):
        status, cause = rig.failure(kind, Reply(frames[:count]), tools=[WEATHER])
        assert status == 502 and "before the answer was complete" in cause and len(rig.bodies) == 1


def test_an_error_frame_ends_the_stream_with_its_cause(rig, kind, say):
    error = {"type": "error", "error": {"type": "api_error", "message": f"It broke, {KEY}"}}
    stream = rig.ask(kind, Reply([*say(text("Hello there")).frames[:4], error], then="hang"), stream=True)
    with pytest.raises(openai.APIError, match=r"It broke, \[key\]"):
        list(stream)


def test_lines_that_the_standard_does_not_know_are_skipped(rig, kind, say):
    first, *rest = say(text("Hello there")).frames
    odd = json.dumps(first) + "\r\nvendor: field\r\nbare\r\n: comment"
    assert rig.ask(kind, Reply([odd, *rest]))["choices"][0]["message"]["content"] == "Hello there"


def test_a_reply_that_is_not_a_stream_of_json_is_an_error(rig, kind):
    assert "not an event stream" in rig.failure(kind, Reply(body={"hello": 1}))[1]
    assert "not a JSON object" in rig.failure(kind, Reply(["{oops"], then="hang"))[1]


@pytest.mark.parametrize(
    ("name", "then", "key"), [("idle", "hang", "] idle_timeout"), ("brief", "drip", "] timeout")]
)
def test_a_hung_provider_ends_at_its_time_limit(rig, kind, name, then, key):
    status, cause = rig.failure(f"{kind}-{name}", Reply(then=then))
    assert status == 502 and "timed out" in cause and key in cause
    assert rig.provider.hung_up.wait(PATIENCE)


def test_a_client_that_leaves_hangs_up_on_the_provider(rig, kind, say):
    with rig.ask(kind, Reply(say(text("Hello there")).frames[:4], then="hang"), stream=True) as stream:
        next(stream)
    assert rig.provider.hung_up.wait(PATIENCE)


def test_a_missing_key_names_the_setting(rig, kind, say):
    cause = rig.failure(f"{kind}-unset")[1]
    assert "NO_SUCH_KEY" in cause and f"[providers.{kind}-unset] api_key_env" in cause
    (rig.service.home.path / "key").unlink(missing_ok=True)
    assert "api_key_file" in rig.failure(f"{kind}-file")[1]
    rig.service.home.write("key", "\ufefffrom-file\r\n")
    rig.ask(f"{kind}-file", say(text("Hi")))
    assert {"from-file", "Bearer from-file"} & set(rig.provider.requests[0].headers.values())


def test_a_server_without_keys_is_sent_none(rig, kind, say):
    rig.ask(f"{kind}-keyless", say(text("Hi")))
    assert not {"authorization", "x-api-key"} & set(rig.provider.requests[0].headers)


def test_the_key_reaches_no_error_log_or_tool(rig, kind, say):
    cause = rig.failure(kind, refusal(500, f"Saw {KEY}", retry_after="0"), refusal(401, f"Bad key {KEY}"))[1]
    assert "Bad key [key]" in cause and "Saw [key]" in rig.service.log()
    reply = rig.ask(
        kind, say(use("terminal", {"command": "env"})), say(text("Done.")), enabled_tools=["terminal"]
    )
    assert "PATH=" in events(reply, "tool_end")[0]["result"] and KEY not in str(reply)


def test_a_redirect_is_followed_only_within_the_same_origin(rig, kind, say):
    assert content(rig.ask(kind, Reply(status=307, headers={"location": "/moved"}), say(text("Hi")))) == "Hi"
    with Provider() as other:
        status, cause = rig.failure(kind, Reply(status=307, headers={"location": f"{other.url}/v1"}))
        assert status == 502 and other.url in cause and not other.requests


def test_configured_models_are_listed(rig):
    assert {"anthropic/m", "openai/m"} <= {model.id for model in rig.client.models.list()}


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ('base_url = "localhost:8080"', "base_url"),
        (f'base_url = "http://me:{KEY}@127.0.0.1:1"', "base_url"),
        (f'api_key_env = "{KEY}"', "api_key_env"),
        ('api_key_env = "A"\napi_key_file = "b"', "keep one"),
        ('timeout = "soon"', "is not a time"),
        ('tool_format = "hermes"', "tool_format"),
        ("defaults.top_p = 7", "top_p"),
        ('hosted_tools.bash.type = "x"', "code_execution"),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_named(home, keys, named):
    home.config(f'[providers.p]\nkind = "anthropic"\n{keys}')
    done = home.drover("serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0")
    assert done.returncode != 0 and named in done.stderr and KEY not in done.stderr
