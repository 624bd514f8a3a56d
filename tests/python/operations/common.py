"""Plain HTTP and gRPC calls, for tests that look at statuses and headers."""

import http.client
import json
import signal
from dataclasses import dataclass
from urllib.parse import urlsplit

import grpc
from prometheus_client.parser import text_string_to_metric_families

from harness import PATIENCE, until

CHAT = "/v1/chat/completions"
GRPC_CHAT = "/drover.v1.Inference/Chat"
NO_PROXY = [("grpc.enable_http_proxy", 0)]
ENDLESS = {"rules": [{"contains": "short", "reply": "Done."}, {"then_repeat": "and on "}], "step_ms": 2}


def says(text):
    return {"rules": [{"reply": text}]}


def calls(name, **arguments):
    """A script that makes one call, and then answers."""
    call = f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
    return {"rules": [{"last_turn_contains": "<tool_response>", "reply": "Done."}, {"reply": call}]}


def ask(model, text="Hi", **fields):
    return {"model": model, "messages": [{"role": "user", "content": text}], **fields}


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def answer(self):
        return json.loads(self.text)["choices"][0]["message"]["content"]


def connect(service):
    return http.client.HTTPConnection(urlsplit(service.http).netloc, timeout=PATIENCE)


def send(service, path, body=None, headers=None, method=None):
    connection = connect(service)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
    response = connection.getresponse()
    reply = Reply(response.status, response.headers, response.read().decode())
    connection.close()
    return reply


def stream(service, body):
    """The chunks of a streamed chat completion, as they come."""
    connection = connect(service)
    try:
        connection.request("POST", CHAT, json.dumps(body | {"stream": True}))
        response = connection.getresponse()
        assert response.status == 200
        yield from (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))
    finally:
        connection.close()


def text_of(chunks):
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


def until_event(chunks, kind):
    return next(chunk["_toolEvent"] for chunk in chunks if chunk.get("_toolEvent", {}).get("type") == kind)


def field(number, content):
    """A length-delimited protobuf field."""

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    return varint(number << 3 | 2) + varint(len(content)) + content


def call_grpc(service, method, message=b"", metadata=()):
    """The status and the details of a call with raw bytes."""
    with grpc.insecure_channel(service.grpc, NO_PROXY) as channel:
        call = channel.unary_stream(method)(message, metadata=metadata, timeout=PATIENCE)
        try:
            return grpc.StatusCode.OK, list(call)
        except grpc.RpcError as error:
            return error.code(), error.details()


def metrics(service):
    """Each sample, by its name and its labels' values."""
    families = text_string_to_metric_families(send(service, "/metrics").text)
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


def workers(service):
    return {worker["model"]: worker["pid"] for worker in json.loads(service.drover("ps", "--json").stdout)}


def reload(service):
    """Sends SIGHUP, and returns what the service logged about it."""
    before = len(service.log())
    service.process.send_signal(signal.SIGHUP)
    until(lambda: "the config" in service.log()[before:], "the reload is logged")
    return service.log()[before:]
