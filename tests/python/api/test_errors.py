"""Bad input and missing keys get each API's own error."""

import json
import urllib.error
import urllib.request

import anthropic
import openai
import pytest

from harness import PATIENCE

from .dialects import WEATHER, Chat, Messages, frames, user
from .scripts import SCRIPTS

REFUSED = (openai.APIStatusError, anthropic.APIStatusError)


def refusal(api, body, path="", **headers):
    """The status and the message of an error, which must have the API's shape."""
    with api.post(body, path, **headers) as response:
        reply = json.load(response)
    if isinstance(api, Messages):
        assert (reply["type"], set(reply["error"])) == ("error", {"type", "message"})
    else:
        assert set(reply["error"]) == {"message", "type", "param", "code"}
        assert (reply["error"]["param"] or "") in reply["error"]["message"]
    return response.status, reply["error"]["message"]


def assert_names(api, fields, name, status=400):
    found, message = refusal(api, api.body("scripted", "Hi") | fields)
    assert found == status and name in message, message


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"model": ', "not valid JSON"),
        (b'{"model": "\xff"}', "not valid JSON"),
        (b"", "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"model": ' + b"[" * 100_000, "levels deep"),
    ],
    ids=["cut", "bytes", "empty", "array", "deep"],
)
def test_a_malformed_body(api, body, cause):
    status, message = refusal(api, body)
    assert status == 400 and cause in message


def test_a_body_over_the_limit(api):
    status, message = refusal(api, b" " * (33 << 20))
    assert status == 413 and "32 MiB" in message


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"temperature": "warm"}, "`temperature`"),
        ({"top_p": 7}, "`top_p`"),
        ({"stream": "yes"}, "`stream`"),
        ({"nudge_tool_calls": 1}, "`nudge_tool_calls`"),
        ({"enabled_tools": ["python", 1]}, "`enabled_tools[1]`"),
        ({"enabled_tools": ["pithon"]}, "terminal"),
        ({"tools": {}}, "`tools`"),
        ({"guided_regex": "a+"}, "`guided_regex`"),
    ],
)
def test_a_bad_field_is_named(api, fields, name):
    assert_names(api, fields, name)


def test_a_field_is_named_as_its_api_spells_it(api, stream):
    key = api.conversation_key
    for fields, name in [
        ({api.max_tokens_key: -1}, f"`{api.max_tokens_key}`"),
        ({key: []}, f"`{key}`"),
        ({key: [user("Hi"), {"role": "user", "content": 5}]}, f"`{key}[1].content`"),
        ({key: [{"role": "narrator", "content": "Hi"}]}, f"`{key}[0].role`"),
        (api.schema({"type": "string", "pattern": "("}), api.schema_key),
        (api.force("absent") | {"tools": [api.tool(WEATHER)]}, "`tool_choice`"),
        ({"tools": [api.tool(WEATHER | {"name": f"t{n}"}) for n in range(2049)]}, "at most 2048"),
        ({"tools": [api.tool({"name": "python"})], "enabled_tools": ["python"]}, "`python`"),
    ]:
        assert_names(api, fields | {"stream": stream}, name)


def test_audio_and_files_are_refused(api):
    status, message = refusal(api, api.body("scripted", [{"role": "user", "content": [{"type": "file"}]}]))
    assert status == 400 and f"{api.conversation_key}[0].content[0]" in message and "takes no" in message


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("chat", "n", 2),
        ("chat", "functions", [WEATHER]),
        ("chat", "modalities", ["text", "audio"]),
        ("responses", "conversation", "conv_1"),
        ("messages", "mcp_servers", [{"name": "notes"}]),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(request, name, field, value):
    assert_names(request.getfixturevalue(name), {field: value}, f"`{field}")


def test_unknown_fields_are_ignored(api):
    assert api.ask("scripted", "Hi", frobnicate={"a": 1}, user="u", store=True, top_p=None).finish == "stop"


def test_an_unknown_model(api, stream):
    with pytest.raises(REFUSED, match="scripted") as caught:
        api.ask("absent", "Hi", stream=stream)
    assert caught.value.status_code == 404


def test_a_prompt_past_the_context_gives_both_counts(api, stream):
    with pytest.raises(REFUSED, match=r"prompt is too long: \d+ tokens > 511 maximum") as caught:
        api.ask("short", "word " * 600, stream=stream)
    assert caught.value.status_code == 400
    assert isinstance(api, Messages) or caught.value.code == "context_length_exceeded"


def test_a_model_that_fails_to_load_gives_its_reason(api):
    with pytest.raises(REFUSED, match="the weights are cut off") as caught:
        api.ask("broken", "Hi")
    assert caught.value.response.headers["x-should-retry"] == "false"


def test_a_failure_after_a_tool_is_not_retried(api):
    retrying = type(api)(api.url)
    retrying.openai.max_retries = retrying.anthropic.max_retries = 2
    with pytest.raises(REFUSED) as caught:
        retrying.ask("failing", "[python]", enabled_tools=["python"])
    assert caught.value.status_code >= 500
    assert caught.value.request.headers["x-stainless-retry-count"] == "0"


def test_a_stream_that_fails_ends_with_one_error(api):
    with api.post(
        api.body("failing", "[python]") | {"stream": True, "enabled_tools": ["python"]}
    ) as response:
        errors = [frame.get("response", frame).get("error") for frame in frames(response)]
    assert errors[-1]["message"] and not any(errors[:-1])


def test_a_service_that_stops_ends_its_streams_with_an_error(home):
    service = home.config("server.drain_timeout = 0").scripted("slow", SCRIPTS["slow"]).serve()
    chat = Chat(service.http)
    with chat.post(chat.body("slow", "[endless]", max_tokens=100_000) | {"stream": True}) as response:
        service.process.terminate()
        *_, last = frames(response)
    assert last["error"]["code"] == "unavailable"
    assert service.process.wait(PATIENCE) == 0


def test_an_unknown_route_is_a_404(api):
    assert refusal(api, {}, f"{api.path}/absent/too")[0] == 404


def test_a_wrong_key_is_refused_and_never_repeated(api):
    with pytest.raises(REFUSED) as caught:
        type(api)(api.url, "wrong-secret").ask("scripted", "Hi")
    assert caught.value.status_code == 401 and "wrong-secret" not in caught.value.response.text


def status_of(url, **headers):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(url, headers=headers), timeout=60
        ) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_only_health_needs_no_key(chat):
    assert [status_of(chat.url + path) for path in ("/health", "/v1/models", "/absent")] == [200, 401, 401]
    assert status_of(chat.url + chat.path, authorization=f"Bearer {chat.key}") == 405


def test_a_service_without_keys_refuses_web_pages(home):
    models = f"{home.serve().http}/v1/models"
    assert status_of(models) == 200
    assert status_of(models, origin="https://page.example") == 403
    assert status_of(models, host="page.example") == 403
