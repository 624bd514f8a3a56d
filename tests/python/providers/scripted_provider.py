"""A loopback server that plays a provider, and the frames of both APIs."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    frames: list = field(default_factory=list)
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: dict | None = None
    # What follows the frames: "close", "hang", "drip" (comments for ever) or "reset" (before any status).
    then: str = "close"
    # Whether it is an ordinary reply, which the official SDK must accept too.
    regular: bool = False


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    at: float


class Provider(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.hung_up = threading.Event()
        self.play()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def play(self, *replies):
        self.replies, self.requests = list(replies), []
        self.hung_up.clear()

    @property
    def bodies(self):
        return [request.body for request in self.requests]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(Received(self.path, headers, body, time.monotonic()))
        reply = self.server.replies.pop(0) if self.server.replies else refusal(418, "one request too many")
        if reply.then == "reset":
            return
        self.send_response(reply.status)
        kind = "text/event-stream" if reply.body is None else "application/json"
        for name, value in ({"content-type": kind} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        try:
            self.write(reply)
        except OSError:
            self.server.hung_up.set()

    def write(self, reply):
        if reply.body is not None:
            self.wfile.write(json.dumps(reply.body).encode())
        for frame in reply.frames:
            event = f"event: {frame['type']}\n" if isinstance(frame, dict) and "type" in frame else ""
            data = frame if isinstance(frame, str) else json.dumps(frame, ensure_ascii=False)
            self.wfile.write(f"{event}data: {data}\n\n".encode())
        while reply.then == "drip":
            self.wfile.write(b": still here\n\n")
            time.sleep(0.02)
        if reply.then == "hang":
            self.rfile.read(1)
            self.server.hung_up.set()

    def log_message(self, *_):
        pass


def refusal(status, message, kind="invalid_request_error", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply(status=status, headers=headers, body={"error": {"type": kind, "message": message}})


def pieces(whole):
    return [whole[at : at + 7] for at in range(0, len(whole), 7)]


def text(words):
    return {"type": "text", "text": words}


def use(name, arguments, id="toolu_1", type="tool_use"):
    return {"type": type, "id": id, "name": name, "input": arguments}


def message(*blocks, stop=None, container=None):
    """An Anthropic message of these blocks, with 100 prompt tokens, 60 of them cached, and 5 generated."""
    usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    frames = [{"type": "message_start", "message": start | {"usage": usage | {"output_tokens": 1}}}]
    frames.append({"type": "ping"})
    for index, block in enumerate(blocks):
        empty, deltas = split(block)
        frames.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        frames += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        frames.append({"type": "content_block_stop", "index": index})
    calls = any(block["type"] == "tool_use" for block in blocks)
    delta = {"stop_reason": stop or ("tool_use" if calls else "end_turn"), "stop_sequence": None}
    if container:
        delta["container"] = {"id": container, "expires_at": "2099-01-01T00:00:00Z"}
    frames += [
        {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
    return Reply(frames, regular=True)


def split(block):
    """The fields that a block starts with empty, and the deltas that fill them."""
    if "input" in block:
        whole = json.dumps(block["input"]) if block["input"] else ""
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": it} for it in pieces(whole)]
    keys = [key for key in ("text", "thinking") if key in block]
    empty = dict.fromkeys(keys, "")
    deltas = [{"type": f"{key}_delta", key: it} for key in keys for it in pieces(block[key])]
    if "signature" in block:
        empty["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    if "citations" in block:
        empty["citations"] = []
        deltas += [{"type": "citations_delta", "citation": it} for it in block["citations"]]
    return empty, deltas


def chunk(delta=None, finish=None, **more):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish} | more
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def completion(*blocks, stop=None):
    """The same blocks and usage as an OpenAI completion."""
    frames, calls = [chunk({"role": "assistant"})], 0
    for block in blocks:
        frames += [chunk({"content": it}) for it in pieces(block.get("text", ""))]
        frames += [chunk({"reasoning_content": it}) for it in pieces(block.get("thinking", ""))]
        if block["type"] == "tool_use":
            head = {
                "id": block["id"],
                "type": "function",
                "function": {"name": block["name"], "arguments": ""},
            }
            parts = [head, *({"function": {"arguments": it}} for it in pieces(json.dumps(block["input"])))]
            frames += [chunk({"tool_calls": [{"index": calls} | part]}) for part in parts]
            calls += 1
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105}
    usage["prompt_tokens_details"] = {"cached_tokens": 60}
    frames += [
        chunk(finish=stop or ("tool_calls" if calls else "stop")),
        chunk() | {"choices": [], "usage": usage},
    ]
    return Reply([*frames, "[DONE]"], regular=True)


def response(*blocks, stop=None):
    """The same blocks and usage on the Responses API. A signature becomes `encrypted_content`."""
    whole = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    frames, output = [{"type": "created", "response": whole}], []
    for index, block in enumerate(blocks):
        at = {"output_index": index, "item_id": f"item_{index}"}
        item, empty, events = output_item(block)
        output.append(item | {"id": at["item_id"]})
        frames.append({"type": "output_item.added", "item": output[-1] | empty} | at)
        frames += [event | at for event in events]
        frames.append({"type": "output_item.done", "item": output[-1]} | at)
    usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    status = "incomplete" if stop else "completed"
    end = {
        "status": status,
        "output": output,
        "usage": usage,
        "incomplete_details": stop and {"reason": stop},
    }
    frames.append({"type": status, "response": whole | end})
    numbered = [
        it | {"type": f"response.{it['type']}", "sequence_number": at} for at, it in enumerate(frames)
    ]
    return Reply(numbered, regular=True)


def output_item(block):
    """The item, the fields that it starts with empty, and the events that fill them."""
    if "input" in block:
        arguments = json.dumps(block["input"])
        item = {
            "type": "function_call",
            "call_id": block["id"],
            "name": block["name"],
            "arguments": arguments,
        }
        return (
            item,
            {"arguments": ""},
            [{"type": "function_call_arguments.delta", "delta": it} for it in pieces(arguments)],
        )
    if "thinking" in block:
        summary = [{"type": "summary_text", "text": block["thinking"]}]
        delta = {"type": "reasoning_summary_text.delta", "summary_index": 0, "delta": block["thinking"]}
        return (
            {"type": "reasoning", "summary": summary, "encrypted_content": block["signature"]},
            {"summary": []},
            [delta],
        )
    part = {"type": "output_text", "text": block["text"], "annotations": []}
    item = {
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [part],
        "phase": "commentary",
    }
    events = [{"type": "content_part.added", "part": part | {"text": ""}}]
    events += [{"type": "output_text.delta", "delta": it, "logprobs": []} for it in pieces(block["text"])]
    return item, {"content": []}, [event | {"content_index": 0} for event in events]
