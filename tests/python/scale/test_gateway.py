"""Two Drovers behind the real SGLang model gateway, with the options that docs/scaling.md gives."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import httpx2 as httpx
import openai
import pytest

from harness import PATIENCE, Home, free_port, until

KEY = "shared-key"
OPTIONS = ["--health-check-endpoint", "/ready", "--health-check-interval-secs", "2"]
OPTIONS += ["--disable-tokenizer-autoload", "--api-key", KEY]
TAIL = " Then come enough words that a stream is always in flight."
CALL = '<tool_call>\n{"name": "python", "arguments": {"code": "print(6 * 7)"}}\n</tool_call>'


def script(name):
    return {
        "rules": [
            {"last_turn_contains": "42", "reply": "It is 42."},
            {"contains": "Multiply", "reply": CALL},
            {"reply": name + TAIL},
        ],
        "step_ms": 2,
    }


@pytest.fixture
def cluster(tmp_path):
    """The gateway's address, and the two services by name."""
    with contextlib.ExitStack() as stack:
        services = {}
        for name in ("first", "second"):
            home = stack.enter_context(Home(tmp_path / name))
            home.config(f'default_model = "m"\nserver.api_keys = ["{KEY}"]').scripted("another", {})
            services[name] = home.scripted("m", script(name), "preload = true").serve()
        port = str(free_port())
        command = [Path(sys.executable).with_name("smg"), "launch", "--host", "127.0.0.1", "--port", port]
        command += ["--prometheus-port", str(free_port()), "--policy", "round_robin", *OPTIONS]
        command += ["--worker-urls", *(service.http for service in services.values())]
        log = stack.enter_context((tmp_path / "smg.log").open("w"))
        gateway = subprocess.Popen(command, env=home.env, stdout=log, stderr=log)
        stack.callback(gateway.wait)
        stack.callback(gateway.kill)
        address = f"http://127.0.0.1:{port}"

        def has_both():
            assert gateway.poll() is None, (tmp_path / "smg.log").read_text()
            with contextlib.suppress(httpx.TransportError):
                listed = httpx.get(f"{address}/workers", headers={"authorization": f"Bearer {KEY}"}).json()
                return sum(worker["is_healthy"] for worker in listed["workers"]) == 2

        until(has_both, "the gateway has both services")
        yield address, services


def client_of(address, key=KEY):
    return openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0, timeout=PATIENCE)


def test_no_request_is_lost_when_one_of_two_is_stopped_under_load(cluster):
    address, services = cluster
    answers, enough = [], threading.Event()

    def keep_asking():
        with client_of(address) as client:
            while not enough.is_set():
                messages = [{"role": "user", "content": "Who are you?"}]
                chunks = client.chat.completions.create(model="m", messages=messages, stream=True)
                answers.append("".join(it.delta.content or "" for chunk in chunks for it in chunk.choices))

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(keep_asking) for _ in range(8)]

        def answered(name, count):
            until(lambda: answers.count(name + TAIL) >= count or any(it.done() for it in clients), name)

        try:
            for name in services:
                answered(name, 20)
            services["first"].process.terminate()
            assert services["first"].process.wait(PATIENCE) == 0
            answered("second", answers.count("second" + TAIL) + 80)
        finally:
            enough.set()
        for client in clients:
            client.result()
    assert set(answers) == {"first" + TAIL, "second" + TAIL}


def test_the_tool_loop_and_the_keys_work_through_the_gateway(cluster):
    address, _ = cluster
    messages, loop = [{"role": "user", "content": "Multiply."}], {"enabled_tools": ["python"]}
    reply = client_of(address).chat.completions.create(model="m", messages=messages, extra_body=loop)
    assert reply.choices[0].message.content == "It is 42."

    claude = anthropic.Anthropic(base_url=address, auth_token=KEY, max_retries=0, timeout=PATIENCE)
    reply = claude.messages.create(model="m", max_tokens=200, messages=messages, extra_body=loop)
    assert reply.content[-1].text == "It is 42."

    with pytest.raises(openai.AuthenticationError):
        client_of(address, "wrong").chat.completions.create(model="m", messages=messages)
