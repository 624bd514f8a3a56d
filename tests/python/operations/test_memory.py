"""`max_request_memory` and `memory_limit` hold under floods of the largest requests that are allowed."""

import json
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from .common import CHAT, ask, says, send, workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
COUNT = "/v1/messages/count_tokens"
MIB = 1 << 20


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


def prose(size):
    words = ["the", "quick", "brown", "fox", "jumps", "over", "12", "lazy", "dogs,", "and\nthen", "some"]
    page = " ".join(random.Random(1).choices(words, k=20_000))
    return (page * (size // len(page) + 1))[:size]


def flood(service, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda request: send(service, *request), requests))


def test_the_largest_bodies_stay_within_max_request_memory(home):
    service = home.config('server.max_request_memory = "800MiB"').scripted("m", says("OK.")).serve()
    assert send(service, CHAT, ask("m")).answer == "OK."
    idle, text = peak_mib(service.process.pid), prose(30 * MIB)
    bodies = [
        (CHAT, ask("m", text)),
        ("/v1/messages", ask("m", text)),
        ("/v1/responses", {"model": "m", "input": text}),
    ]
    bodies = [(route, json.dumps(body).encode()) for route, body in bodies]
    for _ in range(2):
        replies = flood(service, bodies * 3)
        assert {reply.status for reply in replies} == {400, 429}
        assert all("prompt is too long" in reply.text for reply in replies if reply.status == 400)
    assert peak_mib(service.process.pid) - idle < 800


@pytest.mark.parametrize("route", [CHAT, "/v1/completions", "/v1/responses"])
def test_replies_with_log_probabilities_stay_within_max_request_memory(home, route):
    script = {"rules": [{"then_repeat": "and on "}]}
    service = home.config('server.max_request_memory = "64MiB"').scripted("m", script).serve()

    def request(tokens):
        body = ask("m", logprobs=True, top_logprobs=20, max_tokens=tokens, input="Hi")
        return route, body | ({"logprobs": 20, "prompt": "Hi"} if route == "/v1/completions" else {})

    assert send(service, *request(1)).status == 200
    idle = peak_mib(service.process.pid)
    assert send(service, *request(800)).status == 200
    too_long = send(service, *request(10_000))
    assert too_long.status == 400 and "max_request_memory" in too_long.text
    assert {reply.status for reply in flood(service, [request(800)] * 6)} <= {200, 429}
    assert peak_mib(service.process.pid) - idle < 64


@pytest.mark.parametrize("file", ["tools-q8_0.gguf", "tools"])
def test_prompts_that_are_refused_or_only_counted_add_little_to_a_worker(home, file):
    service = home.starter("m", file, "context = 2048\nparallel = 8").serve()

    def count(text):
        return json.loads(send(service, COUNT, ask("m", text)).text)["input_tokens"]

    assert send(service, CHAT, ask("m", max_tokens=1)).status == 200
    worker = workers(service)["m"]
    idle = peak_mib(worker)
    # Tokenized in pieces, a long text has the tokens of its parts.
    line = prose(9000).strip() + "."
    one, two = count(line), count(f"{line}\n{line}")
    assert count("\n".join([line] * 40)) == one + 39 * (two - one)
    requests = [(CHAT, ask("m", prose(MIB // 2)))] * 6 + [(CHAT, ask("m", prose(30 * MIB)))] * 2
    replies = flood(service, [*requests, (COUNT, ask("m", prose(MIB))), (CHAT, ask("m", max_tokens=1))])
    assert [reply.status for reply in replies] == [400] * 8 + [200] * 2
    assert workers(service)["m"] == worker and peak_mib(worker) - idle < 150
