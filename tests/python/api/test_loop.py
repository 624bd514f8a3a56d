"""Each field of the server's loop, by its effect, on each chat route."""

import fcntl
import json

import pytest

from harness import until

from .dialects import WEATHER, Chat, event_types, frames

LOOP = {"enabled_tools": ["python"]}
PYTHON = {"name": "python", "parameters": {"type": "object"}}


def loop_events(response):
    """The loop's own events in a stream, wherever this API puts them."""
    for frame in frames(response):
        event = frame.get("_toolEvent", frame)
        if event.get("type") in {"tool_output", "approval_required", "nudge", "tool_start", "tool_end"}:
            yield event


@pytest.mark.parametrize(
    ("model", "nudge", "nudged"),
    [("nudging", None, True), ("nudging", False, False), ("scripted", None, False), ("scripted", True, True)],
)
def test_the_nudge_has_three_states(api, model, nudge, nudged):
    answer = api.ask(model, "[stall]", nudge_tool_calls=nudge, stream_events=True, **LOOP)
    assert answer.results == (["42\n"] if nudged else [])
    assert answer.events == (["nudge", "tool_start", "tool_output", "tool_end"] if nudged else [])


@pytest.mark.parametrize("nudge", [None, True])
def test_the_clients_own_tools_are_nudged_only_on_request(api, nudge):
    assert bool(api.ask("nudging", "[stall]", [PYTHON], nudge_tool_calls=nudge).calls) == bool(nudge)


def test_live_events_follow_each_apis_rule(api):
    def streamed(**extra):
        with api.post(api.body("nudging", "[stall]") | LOOP | {"stream": True} | extra) as response:
            return list(dict.fromkeys(event_types(list(loop_events(response)))))

    if isinstance(api, Chat):
        assert streamed() == ["nudge", "tool_start", "tool_output", "tool_end"]
    else:
        assert (streamed(), streamed(stream_events=True)) == ([], ["nudge", "tool_output"])


def test_a_tool_event_rides_in_an_empty_chunk(chat):
    with chat.post(chat.body("scripted", "[python]") | LOOP | {"stream": True}) as response:
        chunks = [chunk for chunk in frames(response) if "_toolEvent" in chunk]
    assert all(chunk["choices"] == [{"index": 0, "delta": {}, "finish_reason": None}] for chunk in chunks)
    start, end = chunks[0]["_toolEvent"], chunks[-1]["_toolEvent"]
    call = {"tool_call_id": start["tool_call_id"]}
    assert (
        start == {"type": "tool_start", "tool_name": "python", "arguments": {"code": "print(6 * 7)"}} | call
    )
    assert end == {"type": "tool_end", "result": "42\n", "is_error": False, "files": []} | call


def test_enable_tools_turns_the_loop_on_and_off(api):
    assert api.ask("scripted", "[python]", enable_tools=True).results == ["42\n"]
    assert api.ask("scripted", "[python]", enable_tools=False, **LOOP).results == []


def test_a_clients_call_follows_the_servers(api, stream):
    answer = api.ask("scripted", "[both]", [WEATHER], stream, **LOOP)
    assert (answer.results, [call.name for call in answer.calls]) == (["42\n"], ["get_weather"])
    assert answer.finish == "calls"


def test_healing_can_be_turned_off(api):
    free = LOOP | {"constrain_tool_calls": False}
    assert api.ask("scripted", "[damaged]", **free).results == ["42\n"]
    assert (
        "could not be read" in api.ask("scripted", "[damaged]", auto_heal_tool_calls=False, **free).results[0]
    )


def test_calls_are_counted(api):
    answer = api.ask("scripted", "[two pythons]", max_tool_calls_per_message=1, **LOOP)
    assert (answer.results, answer.text) == (["42\n"], "Done.")


def test_a_call_times_out(api, stream):
    assert (
        "timed out" in api.ask("scripted", "[lock]", stream=stream, tool_call_timeout=0.2, **LOOP).results[0]
    )


def test_a_session_is_private_to_its_key(api):
    session = LOOP | {"session_id": type(api).__name__}
    api.ask("scripted", "[write]", **session)
    assert api.ask("scripted", "[read]", **session).results == ["kept\n"]
    assert (
        "FileNotFoundError" in type(api)(api.url, "other-key").ask("scripted", "[read]", **session).results[0]
    )


def test_tools_work_in_the_workdir(api, workdir):
    api.ask("scripted", "[write]", workdir=str(workdir), **LOOP)
    assert (workdir / "note").read_text() == "kept"


@pytest.mark.parametrize("approve", [True, False])
def test_only_the_asking_key_approves_and_only_once(api, approve, workdir):
    def answer(client, event):
        with client.post({"approve": approve}, f"/v1/approvals/{event['approval_id']}") as response:
            return response.status

    fields = {"stream": True, "stream_events": True, "confirm_tool_calls": True, "workdir": str(workdir)}
    with api.post(api.body("scripted", "[write]") | LOOP | fields) as response:
        asked = next(event for event in loop_events(response) if event["type"] == "approval_required")
        assert asked["tool_name"] == "python" and "note" in asked["arguments"]["code"]
        assert not (workdir / "note").exists()
        assert [answer(client, asked) for client in (Chat(api.url, "other-key"), api, api)] == [404, 200, 404]
        assert b"Done." in response.read()
    assert (workdir / "note").exists() == approve


def test_an_approval_that_cannot_be_seen_is_refused(api):
    unseen = [{"stream_events": True}] + ([] if isinstance(api, Chat) else [{"stream": True}])
    for fields in unseen:
        with api.post(
            api.body("scripted", "[python]") | LOOP | {"confirm_tool_calls": True} | fields
        ) as response:
            assert response.status == 400
            assert "stream" in json.load(response)["error"]["message"]


def test_leaving_stops_a_running_tool(api, stream, workdir):
    def is_free(lock):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    with api.sent(api.body("scripted", "[lock]") | LOOP | {"stream": stream, "workdir": str(workdir)}):
        until((workdir / "held").exists, "the tool runs")
    with (workdir / "lock").open() as lock:
        until(lambda: is_free(lock), "the tool has ended")


def test_leaving_stops_the_model(api, stream, prompts):
    # The model has one slot, and this answer would hold it for over half an hour.
    cue = f"[endless] {api.path} {stream}"
    with api.sent(api.body("slow", cue, max_tokens=100_000) | {"stream": stream}):
        until(lambda: prompts("slow", cue), "the model answers")
    assert api.ask("slow", "Hi", max_tokens=1).finish == "length"
