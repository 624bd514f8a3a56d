"""What is known of a model before it has loaded, and what a reload changes after."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from harness import BIN, MODELS, ROOT, quoted, until

from .common import CHAT, ask, field, reload, says, send, workers


def test_a_prompt_that_cannot_fit_is_a_400_while_its_model_loads(home):
    service = home.scripted("m", says("OK.") | {"load_ms": 600_000}, "context = 1000").serve()
    refused = send(service, CHAT, ask("m", "x" * 1500, stream=True))
    assert refused.status == 400 and "prompt is too long: 1500 tokens > 999 maximum" in refused.text


def test_a_prompt_with_more_bytes_than_the_context_but_fewer_tokens_waits_for_the_load(home):
    service = home.scripted("m", says("OK.") | {"load_ms": 2500}, "context = 1000").serve()
    assert send(service, CHAT, ask("m", " the" * 800)).answer == "OK."


@pytest.mark.parametrize("worker, file", [("gguf", "tools-q8_0.gguf"), ("safetensors", "tools")])
def test_real_workers_count_tokens_without_loading(worker, file):
    request = field(1, field(1, bytes(MODELS / file))) + field(2, b"one two three")
    answer = subprocess.run(
        [BIN / f"drover-worker-{worker}", "--count-tokens"], input=request, capture_output=True, check=True
    )
    assert json.loads(answer.stdout) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_listing_reads_a_header_again_only_after_its_file_has_changed(home):
    repository = home.path / "hub/models--a--b"
    (repository / "snapshots/1").mkdir(parents=True)
    downloaded = shutil.copy(ROOT / "tests/models/parrot.gguf", repository / "snapshots/1/b-Q8_0.gguf")
    own = shutil.copy(downloaded, home.path)
    service = home.config(f'server.models_dir = "hub"\n[models.m]\nsource = {quoted(own)}').serve()

    def listed():
        return [model["id"] for model in json.loads(send(service, "/v1/models").text)["data"]]

    def bytes_read():
        with open(f"/proc/{service.process.pid}/io") as counts:
            return int(counts.readline().split()[1])

    assert listed() == ["m", "a/b:Q8_0"]
    before = bytes_read()
    assert [listed() for _ in range(5)] == [["m", "a/b:Q8_0"]] * 5
    assert bytes_read() - before < 20_000
    for file in (own, downloaded):
        os.truncate(file, 1000)
    assert listed() == []


def test_a_new_keep_alive_applies_to_a_loaded_worker(home):
    service = home.scripted("m", says("OK.")).serve()
    assert send(service, CHAT, ask("m")).answer == "OK."
    home.config('[fleet]\nkeep_alive = "1s"')
    reload(service)
    until(lambda: not workers(service), "the worker leaves")


def test_a_body_that_cannot_be_parsed_gets_a_log_line_without_its_text(home):
    service = home.serve()
    assert send(service, CHAT, b'{"messages": "secret', {"x-request-id": "odd"}).status == 400
    until(lambda: 'request{id=odd}: response outcome="invalid_request"' in service.log(), "it is logged")
    assert "secret" not in service.log()
