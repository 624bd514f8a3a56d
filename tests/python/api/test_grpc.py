"""The gRPC API from Python, with stubs generated from the protos as a user would."""

import importlib
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import grpc
import pytest

from harness import ROOT, until

from .dialects import KEY, WEATHER, user
from .scripts import BIG_NUMBER

LOOP = {"enabled_tools": {"names": ["python"]}}


def bearer(key):
    return [("authorization", f"Bearer {key}")]


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    protos = ["drover/v1/inference.proto", "drover/v1/models.proto"]
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *protos], cwd=ROOT / "proto", check=True
    )
    return folder


@pytest.fixture(scope="module")
def rpc(stubs, service):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(stubs)
        pb, pb_grpc, models, models_grpc = (
            importlib.import_module(f"drover.v1.{name}_pb2{kind}")
            for name in ("inference", "models")
            for kind in ("", "_grpc")
        )
    with grpc.insecure_channel(service.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        inference = pb_grpc.InferenceStub(channel)

        def chat(prompt, model="scripted", key=KEY, **fields):
            messages = [user(prompt)] if isinstance(prompt, str) else prompt
            request = pb.ChatRequest(model=model, messages=messages, **fields)
            return inference.Chat(request, metadata=bearer(key), timeout=120)

        yield SimpleNamespace(
            channel=channel,
            pb=pb,
            inference=inference,
            chat=chat,
            models=models,
            admin=models_grpc.ModelsStub(channel),
        )


def kinds(events):
    return list(dict.fromkeys(event.WhichOneof("event") for event in events))


def failure(call):
    with pytest.raises(grpc.RpcError) as caught:
        list(call())
    return caught.value


def test_the_loop_streams_typed_events(rpc):
    events = list(rpc.chat("What is 812 * 77? Tell me your plan first.", "starter", **LOOP))
    assert kinds(events) == ["started", "text", "nudge", "tool_start", "tool_output", "tool_end", "finish"]
    assert "".join(event.text for event in events).endswith("The result is 62524.")
    finish = events[-1].finish
    assert (finish.reason, finish.messages[-2].role) == ("stop", "tool")
    assert 0 < finish.usage.cached_tokens < finish.usage.prompt_tokens


def test_false_and_empty_differ_from_unset(rpc):
    assert "nudge" not in kinds(rpc.chat("[stall]", "nudging", nudge_tool_calls=False, **LOOP))
    assert "tool_start" not in kinds(rpc.chat("[python]", enabled_tools={"names": []}))


def test_a_round_with_the_clients_tool_keeps_its_json(rpc, last_prompt):
    tools = [{"name": "lookup", "parameters": '{"type": "object"}'}]
    *_, called, end = rpc.chat("[big number] over gRPC", tools=tools)
    assert called.tool_call.arguments == f'{{"z":{BIG_NUMBER},"a":1}}'
    assert end.finish.reason == "tool_calls"
    result = {"role": "tool", "tool_call_id": called.tool_call.id, "content": "found"}
    list(rpc.chat([user("[big number] over gRPC"), *end.finish.messages, result], tools=tools))
    assert f'{{"z": {BIG_NUMBER}, "a": 1}}' in last_prompt()


def test_output_is_enforced(rpc):
    schema = json.dumps({"enum": ["heads", "tails"]})
    events = rpc.chat("Hi", "starter", response_format={"schema": schema})
    assert json.loads("".join(event.text for event in events)) in {"heads", "tails"}
    tool = WEATHER | {"parameters": json.dumps(WEATHER["parameters"]), "strict": True}
    assert "tool_call" in kinds(
        rpc.chat("Riga is a city.", "starter", tools=[tool], tool_choice="get_weather")
    )


def test_a_call_waits_for_approval(rpc):
    events = rpc.chat("[python]", confirm_tool_calls=True, **LOOP)
    asked = next(event.approval_required for event in events if event.HasField("approval_required"))
    answer = rpc.pb.ApproveRequest(approval_id=asked.approval_id, approve=True)
    stranger = failure(lambda: rpc.inference.Approve(answer, metadata=bearer("other-key")))
    assert stranger.code() == grpc.StatusCode.NOT_FOUND
    rpc.inference.Approve(answer, metadata=bearer(KEY))
    assert [event.tool_end.result for event in events if event.HasField("tool_end")] == ["42\n"]


def test_counting_takes_messages_beyond_the_usual_limit(rpc):
    def count(text):
        request = rpc.pb.ChatRequest(model="scripted", messages=[user(text)])
        return rpc.inference.CountTokens(request, metadata=bearer(KEY)).prompt_tokens

    assert count("Hi") == next(rpc.chat("Hi")).started.prompt_tokens
    assert count("x" * (5 << 20)) > 5 << 20


def test_tools_are_listed_with_their_schemas(rpc):
    tools = rpc.inference.ListTools(rpc.pb.ListToolsRequest(), metadata=bearer(KEY)).tools
    assert "code" in json.loads({tool.name: tool.parameters for tool in tools}["python"])["properties"]


@pytest.mark.parametrize(
    ("fields", "code", "label", "cause"),
    [
        ({"key": "wrong"}, "UNAUTHENTICATED", "unauthenticated", "hint: "),
        ({"model": "absent"}, "NOT_FOUND", "not_found", "scripted"),
        ({"model": "broken"}, "FAILED_PRECONDITION", "load_failed", "the weights are cut off"),
        ({"model": "short"}, "INVALID_ARGUMENT", "context_length_exceeded", "tokens > 511 maximum"),
        ({"top_p": float("nan")}, "INVALID_ARGUMENT", "invalid_request", "`top_p`"),
        (
            {"tools": [{"name": "f", "parameters": "{"}]},
            "INVALID_ARGUMENT",
            "invalid_request",
            "tools[0].parameters",
        ),
    ],
)
def test_an_error_has_a_status_a_label_and_a_cause(rpc, fields, code, label, cause):
    error = failure(lambda: rpc.chat("word " * 600, **fields))
    assert (error.code().name, dict(error.trailing_metadata())["drover-error"]) == (code, label)
    assert cause in error.details()


def test_only_an_admin_key_loads_models(rpc):
    request = rpc.models.LoadRequest(model="scripted")
    assert failure(lambda: rpc.admin.Load(request, metadata=bearer(KEY))).code().name == "PERMISSION_DENIED"
    assert rpc.admin.Load(request, metadata=bearer("admin-key")).workers[0].state == "ready"


def test_cancelling_stops_the_model(rpc, prompts):
    # The model has one slot, and this answer would hold it for over an hour.
    call = rpc.chat("[endless] over gRPC", "slow")
    until(lambda: prompts("slow", "over gRPC"), "the model answers")
    call.cancel()
    assert list(rpc.chat("Hi", "slow", max_tokens=1))[-1].finish.reason == "length"


def test_health_and_reflection_need_no_key(rpc):
    # Encoded by hand, to need no more packages: `status: SERVING`, and `list_services: "*"`.
    serving, list_services = b"\x08\x01", b"\x3a\x01*"
    assert rpc.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving
    for version in ("v1", "v1alpha"):
        reflect = rpc.channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        )
        (listing,) = reflect(iter([list_services]))
        assert b"drover.v1.Inference" in listing and b"drover.v1.Models" in listing


def test_the_manuals_client_works(stubs, service):
    (client,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/grpc.md").read_text(), re.DOTALL)
    client = client.replace("127.0.0.1:7431", service.grpc)
    environment = {"PATH": os.environ["PATH"], "DROVER_API_KEY": KEY}
    printed = subprocess.check_output([sys.executable, "-c", client], cwd=stubs, env=environment, text=True)
    assert "The result is 62524." in printed
