"""Embedding models in the rest of the service: gRPC, the commands, and workers that fail."""

import hashlib
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import ollama
import pytest

from harness import PATIENCE, quoted, until

from .common import CASES, TEXTS, TOO_LONG, VECTORS, vectors_of, worker_of, worst_cosine
from .conftest import connect

reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads a worker's CPU time from /proc")


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def loaded(service, model):
    assert service.drover("load", model).returncode == 0
    return worker_of(service, model)["pid"]


def test_grpc_embeds_texts_and_ids(service, pb):
    with grpc.insecure_channel(service.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        codecs = pb.EmbedRequest.SerializeToString, pb.EmbedResponse.FromString
        call = channel.unary_unary("/drover.v1.Inference/Embed", *codecs)

        def embed(**fields):
            return call(pb.EmbedRequest(**fields), timeout=PATIENCE)

        reply = embed(input=[TEXTS[0], TOO_LONG["text"]], truncate=True)
        assert (reply.model, reply.prompt_tokens) == ("safetensors", 8 + 256)
        assert [(item.tokens, item.truncated) for item in reply.embeddings] == [(8, False), (256, True)]
        assert worst_cosine([item.values for item in reply.embeddings], [CASES[0], TOO_LONG]) >= 0.999
        ids = [{"ids": CASES[0]["ids"]}]
        assert len(embed(model="gguf", input_tokens=ids, dimensions=5).embeddings[0].values) == 5
        for fields, words in [
            ({"input": [TOO_LONG["text"]]}, "> 256"),
            ({"input": ["a"], "input_tokens": ids}, "both"),
        ]:
            with pytest.raises(grpc.RpcError, match=words) as refused:
                embed(**fields)
            assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_load_ps_and_ls_show_an_embedding_model(service, model):
    loaded(service, model)
    worker = worker_of(service, model)
    assert (worker["backend"], worker["state"], worker["context"]) == (model, "ready", 256)
    assert not [warning for warning in worker["warnings"] if "template" in warning]
    assert f"{model} (embedding)" in service.drover("ls").stdout
    [listed] = [item for item in json.loads(service.drover("ls", "--json").stdout) if item["name"] == model]
    assert (listed["state"], listed["context"], listed["problem"]) == ("ready", 256, None)


def test_pull_fetches_the_pooling_and_the_length(home, tiny):
    (tiny / "sentence_bert_config.json").write_text('{"max_seq_length": 50}')
    files = {str(path.relative_to(tiny)): path.read_bytes() for path in tiny.rglob("*.*")}
    tree = [
        {
            "type": "file",
            "path": name,
            "size": len(data),
            "oid": hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest(),
        }
        for name, data in files.items()
    ]

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            listing = tree if "/tree/" in self.path else {"id": "owner/tiny", "sha": "c" * 40}
            body = json.dumps(listing).encode() if "/api/" in self.path else files[self.path.split("/", 5)[5]]
            self.send_response(200)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.02], daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
        pulled = home.drover("pull", "owner/tiny", env=env)
        hub.shutdown()
    assert pulled.returncode == 0, pulled.stderr
    service, cases = home.serve(), VECTORS["xlm-roberta"][:1]
    reply = connect(service).embeddings.create(model="owner/tiny", input=cases[0]["text"])
    assert worst_cosine(vectors_of(reply), cases) >= 0.999
    assert worker_of(service, "owner/tiny")["context"] == 50


@reads_proc
def test_a_call_goes_on_after_its_worker_is_killed(service, client):
    pid, cases = loaded(service, "gguf"), CASES * 16
    start = cpu_seconds(pid)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(client.embeddings.create, model="gguf", input=[case["text"] for case in cases])
        until(lambda: cpu_seconds(pid) > start + 0.3, "some inputs are done")
        os.kill(pid, signal.SIGKILL)
    assert worst_cosine(vectors_of(reply.result()), cases) >= 0.999
    assert worker_of(service, "gguf")["pid"] != pid


def test_a_call_goes_on_after_its_worker_freezes(home, tiny):
    service = home.config(f'fleet.stall_timeout = "2s"\n[models.m]\nsource = {quoted(tiny)}').serve()
    os.kill(loaded(service, "m"), signal.SIGSTOP)
    cases = VECTORS["xlm-roberta"][:1]
    reply = connect(service).embeddings.create(model="m", input=cases[0]["text"])
    assert worst_cosine(vectors_of(reply), cases) >= 0.999


@reads_proc
def test_a_long_call_holds_its_worker_lets_others_by_and_ends_when_its_client_leaves(service, client, model):
    pid = loaded(service, model)
    start = cpu_seconds(pid)
    connection = HTTPConnection(service.http.removeprefix("http://"))
    connection.request(
        "POST", "/v1/embeddings", json.dumps({"model": model, "input": [CASES[-1]["ids"]] * 2048})
    )
    until(lambda: cpu_seconds(pid) > start + 0.3, "the worker computes")
    assert worst_cosine(vectors_of(client.embeddings.create(model=model, input=TEXTS[0])), CASES[:1]) >= 0.999
    assert worker_of(service, model)["active"] == 1
    connection.close()
    until(lambda: worker_of(service, model)["active"] == 0, "the lease ends")

    def rests():
        before = cpu_seconds(pid)
        time.sleep(0.5)
        return cpu_seconds(pid) == before

    until(rests, "the worker rests")
    # The whole call is half a million tokens, which take minutes.
    assert cpu_seconds(pid) < start + 20


def test_ollamas_routes_give_the_same_vectors(service, client, model):
    own, texts = ollama.Client(service.http), ["A cat.", "long " * 999]
    expected = client.embeddings.create(model=model, input=texts[0]).data[0].embedding
    reply = own.embed(f"{model}:latest", texts)
    assert reply.embeddings[0] == pytest.approx(expected, abs=1e-3) and reply.prompt_eval_count > 256
    assert own.embeddings(model, texts[0]).embedding == pytest.approx(expected, abs=1e-3)
    assert (
        len(own.embed(model, texts[0], dimensions=8).embeddings[0]) == 8 and own.embed(model).embeddings == []
    )
    assert own.show(model).capabilities == ["embedding"]
    with pytest.raises(ollama.ResponseError, match="too long"):
        own.embed(model, texts, truncate=False)
