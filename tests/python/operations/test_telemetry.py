"""Metrics and logs."""

import json
import subprocess

import anthropic
import openai
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import BIN, ROOT, quoted, until

from .common import CHAT, ENDLESS, ask, call_grpc, calls, metrics, reload, says, send, stream

ROUTERS = [("vllm:num_requests_waiting",), ("vllm:num_requests_running",), ("vllm:kv_cache_usage_perc",)]


def test_metrics_count_what_happened(home):
    script = calls("terminal", command="true")
    script["rules"].insert(1, {"last_turn_contains": "Plan", "reply": "I'll check that now."})
    script["faults"] = [{"action": "crash", "after": "Do", "times": 1}]
    copied = "the quick brown fox jumps over the lazy dog " * 4
    service = home.scripted("m", script).scripted("copy", says(copied) | {"draft_tokens": 8}).serve()
    assert [metrics(service)[name] for name in ROUTERS] == [0, 0, 0]

    reply = send(service, CHAT, ask("m", "Plan", enabled_tools=["terminal"], nudge_tool_calls=True))
    usage = json.loads(reply.text)["usage"]
    assert send(service, CHAT, ask("copy", copied)).answer.strip() == copied.strip()
    assert send(service, CHAT, ask("made-up")).status == 404
    seen = metrics(service)
    expected = {
        ("drover_responses_total", "m", "stop"): 1,
        ("drover_responses_total", "", "not_found"): 1,
        ("drover_time_to_first_token_seconds_count", "m"): 1,
        ("drover_prompt_tokens_total", "m"): usage["prompt_tokens"],
        ("drover_cached_tokens_total", "m"): usage["prompt_tokens_details"]["cached_tokens"],
        ("drover_completion_tokens_total", "m"): usage["completion_tokens"],
        ("drover_nudges_total", "m"): 1,
        ("drover_tool_calls_total", "terminal", "ok"): 1,
        ("drover_resumes_total", "m"): 1,
        ("drover_worker_deaths_total", "m"): 1,
        ("drover_worker_loads_total", "m"): 2,
    }
    assert {name: seen.get(name) for name in expected} == expected
    guessed, right = (
        seen[f"drover_speculation_{kind}_tokens_total", "copy"] for kind in ("guessed", "accepted")
    )
    assert 0 < right <= guessed == metrics(service)["drover_speculation_guessed_tokens_total", "copy"]
    assert seen["drover_device_memory_bytes", "m", "cpu"] > 1 << 20
    # The other parser is the strict one.
    assert "drover_nudges" in [
        it.name for it in text_string_to_metric_families(send(service, "/metrics").text)
    ]


def test_routers_see_the_queue_and_the_cache(home):
    service = home.scripted("m", ENDLESS, "parallel = 1\ncontext = 100000").serve()
    running = stream(service, ask("m"))
    next(running)
    waiting = subprocess.Popen(
        [BIN / "drover", "run", "-m", "m", "short"],
        env=home.env | {"DROVER_ADDR": service.grpc},
        stdout=subprocess.PIPE,
    )

    def load():
        seen = metrics(service)
        return [seen[name] for name in ROUTERS]

    assert 0 < until(lambda: (now := load())[:2] == [1, 1] and now, "one waits and one runs")[2] < 1
    running.close()
    assert waiting.communicate()[0] == b"Done.\n"
    until(lambda: load() == [0, 0, 0], "idle prefixes count as free")
    assert metrics(service)["drover_responses_total", "m", "cancelled"] == 1


def test_one_id_goes_from_the_client_through_the_worker(home):
    script = says("An answer.") | {"faults": [{"action": "crash", "after": "An", "times": 1}]}
    service = home.scripted("m", script).serve(env={"DROVER_LOG": "debug"})
    reply = send(service, CHAT, ask("m", "a secret"), {"x-request-id": "trace-1"})
    assert reply.headers["x-request-id"] == "trace-1"

    def lines():
        return "\n".join(line for line in service.log().splitlines() if "request{id=trace-1}" in line)

    until(
        lambda: all(it in lines() for it in ("resuming", "a generation ended", "response")), "all have logged"
    )
    assert "a secret" not in service.log() and "An answer" not in service.log()

    assert (
        send(service, "/health", None, {"x-request-id": "a b=c"}).headers["x-request-id"].startswith("req_")
    )
    call_grpc(service, "/drover.v1.Inference/Chat", metadata=[("x-request-id", "over-grpc")])
    by_openai = openai.OpenAI(base_url=f"{service.http}/v1", api_key="-").chat.completions.create(**ask("m"))
    by_anthropic = anthropic.Anthropic(base_url=service.http, api_key="-").messages.create(
        **ask("m"), max_tokens=9
    )
    for name in ("over-grpc", by_openai._request_id, by_anthropic._request_id):
        until(lambda name=name: f"request{{id={name}}}: response" in service.log(), f"{name} is logged")


def test_json_logs_hold_prompts_only_when_asked(home):
    service = home.config('[server]\nlog_format = "json"').scripted("m", says("An answer.")).serve()
    send(service, CHAT, ask("m", "first"))
    home.write(
        "config.toml",
        (home.path / "config.toml").read_text().replace("[server]", "[server]\nlog_prompts = true"),
    )
    reload(service)
    send(service, CHAT, ask("m", "second\nline"), {"x-request-id": "two"})
    until(lambda: service.log().count('"outcome"') == 2, "both are logged")
    lines = [json.loads(line) for line in service.log().splitlines()]
    second = [line for line in lines if line.get("span", {}).get("id") == "two"]
    assert [(line["message"], line.get("text")) for line in second] == [
        ("prompt", "second\nline"),
        ("answer", "An answer."),
        ("response", None),
    ]
    assert second[-1]["outcome"] == "stop" and sum("text" in line for line in lines) == 2


def test_embeddings_are_counted(home):
    tiny = quoted(ROOT / "tests/python/embeddings/reference/xlm-roberta")
    service = home.config(f"[models.e]\nsource = {tiny}").serve()
    reply = json.loads(send(service, "/v1/embeddings", {"model": "e", "input": "a b"}).text)
    seen = metrics(service)
    assert seen["drover_responses_total", "e", "embedded"] == 1
    assert seen["drover_prompt_tokens_total", "e"] == reply["usage"]["prompt_tokens"]
