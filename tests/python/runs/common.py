"""Starting stored runs, and following them."""

import json

import openai

from harness import PATIENCE, until
from operations.common import CHAT, ask, connect, send

STORY = " ".join(f"word{number}" for number in range(60))
SLOW_STORY = {"rules": [{"reply": STORY}], "step_ms": 5}


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def sdk(service, key="none"):
    return openai.OpenAI(base_url=f"{service.http}/v1", api_key=key, max_retries=0, timeout=PATIENCE)


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def start(service, model="m", text="Hi", key=None, **fields):
    """Starts a background run, hangs up, and gives its id."""
    connection = connect(service)
    body = ask(model, text, background=True, stream=True, **fields)
    connection.request("POST", CHAT, json.dumps(body), bearer(key))
    response = connection.getresponse()
    assert response.status == 200, response.read()
    connection.close()
    return response.headers["x-run-id"]


def get(service, path, key=None):
    reply = send(service, path, headers=bearer(key))
    assert reply.status == 200, reply.text
    return json.loads(reply.text)


def events(service, run, after=None, key=None):
    connection = connect(service)
    try:
        query = "" if after is None else f"?after={after}"
        connection.request("GET", f"/v1/runs/{run}/events{query}", headers=bearer(key))
        response = connection.getresponse()
        assert response.status == 200, response.read()
        yield from (
            json.loads(line[6:]) for line in response if line.startswith(b"data: {") and line.endswith(b"\n")
        )
    finally:
        connection.close()


def first(service, run, kind, key=None):
    return next(event for event in events(service, run, key=key) if event["type"] == kind)


def ended(service, run, key=None):
    return until(lambda: (it := get(service, f"/v1/runs/{run}", key))["ended_at"] and it, "the run ends")


def text_of(seen):
    return "".join(event["text"] for event in seen if event["type"] == "text")
