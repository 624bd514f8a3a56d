"""Ollama's store, and keeping models loaded as its clients ask."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

import ollama
import pytest

from harness import MODELS, ROOT, until
from operations.common import CHAT, ask, says, send

WEIGHTS = (ROOT / "tests/models/parrot.gguf").read_bytes()


def store(home, path, **layers):
    """Writes a model as Ollama does."""
    listed = []
    for kind, content in layers.items():
        digest = hashlib.sha256(content).hexdigest()
        home.write(f"ollama/blobs/sha256-{digest}", "").write_bytes(content)
        listed.append({"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"})
    home.write(f"ollama/manifests/{path}", json.dumps({"schemaVersion": 2, "layers": listed}))


def test_its_models_are_used_in_place_and_never_changed(home):
    starter = (MODELS / "base-q8_0.gguf").read_bytes()
    store(
        home,
        "registry.ollama.ai/library/smol/latest",
        model=starter,
        params=b'{"num_predict": 3}',
        system=b"Hi. " * 50,
    )
    store(home, "registry.ollama.ai/someone/parrot/v2", model=WEIGHTS)
    store(home, "hf.co/owner/repo/Q8_0", model=WEIGHTS)
    store(home, "registry.ollama.ai/library/cloud/latest")
    home.write("ollama/manifests/registry.ollama.ai/library/damaged/latest", "{")

    def files():
        return {file: file.stat().st_ctime_ns for file in (home.path / "ollama").rglob("*")}

    before, service = files(), home.serve()
    client = ollama.Client(service.http)
    assert [it.model for it in client.list().models] == [
        "hf.co/owner/repo:Q8_0",
        "smol:latest",
        "someone/parrot:v2",
    ]
    assert client.show("hf.co/owner/repo:Q8_0").details.format == "gguf"
    reply = client.generate("Smol", "Count to ten.")
    assert reply.eval_count == 3 and reply.prompt_eval_count > 100
    assert send(service, CHAT, ask("smol")).status == 200 and client.pull("smol").status == "success"
    assert service.drover("run", "smol", input="Hi\n").stdout.strip()
    assert "ollama rm" in service.drover("rm", "--yes", "smol").stderr
    with pytest.raises(ollama.ResponseError, match="Hugging Face"):
        client.pull("llama3.2")
    assert files() == before

    store(home, "registry.ollama.ai/library/smol/latest", model=starter, params=b'{"num_predict": 2}')
    assert client.generate("smol", "Count to ten.").eval_count == 2


def test_a_file_that_only_ollama_reads_says_what_to_do(home):
    architecture = WEIGHTS[WEIGHTS.index(b"general.architecture") + 32 :][:3]
    store(home, "registry.ollama.ai/library/odd/latest", model=WEIGHTS.replace(architecture, b"odd"))
    assert "read by Ollama alone" in home.drover("run", "-m", "odd", "Hi").stderr


def test_keep_alive_loads_keeps_and_unloads(home):
    service = home.scripted("m", says("Hello")).scripted("kept", says("Hi"), "keep_alive = 'forever'").serve()
    client = ollama.Client(service.http)

    def stays():
        return {it.model: it.expires_at - datetime.now(UTC) for it in client.ps().models}

    assert client.generate("m").done_reason == "load" and stays()["m:latest"] < timedelta(minutes=11)
    client.generate("m", "Hi", keep_alive="2h")
    client.generate("m", "Hi")
    until(lambda: timedelta(hours=1) < stays()["m:latest"] <= timedelta(hours=2), "it is idle")
    client.chat("m", keep_alive=-1)
    assert stays()["m:latest"] > timedelta(days=999)
    assert [it.done_reason for it in client.chat("m", keep_alive=0, stream=True)] == [
        "unload"
    ] and not stays()
    for model in "kept", "m":
        client.generate(model, "Hi", keep_alive=0)
    until(lambda: list(stays()) == ["kept:latest"], "only the config's choice stays")


def test_a_file_with_its_vision_weights_inside_is_marked(home):
    store(
        home,
        "registry.ollama.ai/library/seeing/latest",
        model=WEIGHTS.replace(b"output_norm.", b"v.post_norm."),
    )
    listed = home.drover("ls")
    assert "unusable" in listed.stdout and "holds its vision weights too" in listed.stderr
    assert ollama.Client(home.serve().http).list().models == []
