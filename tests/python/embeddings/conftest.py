"""One service, with all-MiniLM-L6-v2 on both backends."""

import shutil
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from huggingface_hub import snapshot_download

from harness import PATIENCE, ROOT, Home, quoted

from . import convert
from .common import MINILM, REFERENCE


@pytest.fixture(scope="package")
def minilm():
    patterns = ["*.json", "model.safetensors"]
    return Path(snapshot_download(MINILM, allow_patterns=patterns))


@pytest.fixture(scope="package")
def service(tmp_path_factory, minilm):
    with Home(tmp_path_factory.mktemp("embeddings")) as home:
        convert.bert(minilm, home.path / "minilm.gguf")
        home.config('default_model = "safetensors"')
        home.config('[providers.remote]\nkind = "openai"\nbase_url = "http://127.0.0.1:0/v1"')
        home.config(f"[models.safetensors]\nsource = {quoted(minilm)}\nthreads = 1")
        # A GGUF file does not record that the model was tuned on 256 tokens.
        home.config('[models.gguf]\nsource = "./minilm.gguf"\nthreads = 1\ncontext = 256')
        yield home.starter("chat").serve()


@pytest.fixture(scope="package")
def client(service):
    return connect(service)


@pytest.fixture(params=["gguf", "safetensors"])
def model(request):
    return request.param


@pytest.fixture
def embedder(home):
    """Serves one model, and gives its `embeddings.create`."""

    def serve(source, keys=""):
        service = home.config(f"[models.m]\nsource = {quoted(source)}\nthreads = 1\n{keys}").serve()
        return lambda input: connect(service).embeddings.create(model="m", input=input)

    return serve


@pytest.fixture
def tiny(tmp_path):
    """A tiny encoder's folder, to change."""
    return shutil.copytree(REFERENCE / "xlm-roberta", tmp_path / "tiny")


@pytest.fixture
def pb(tmp_path, monkeypatch):
    """The messages of the public gRPC API."""
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--python_out={tmp_path}"]
    subprocess.run([*protoc, "drover/v1/inference.proto"], cwd=ROOT / "proto", check=True)
    monkeypatch.syspath_prepend(tmp_path / "drover/v1")
    import inference_pb2

    return inference_pb2


def connect(service):
    return openai.OpenAI(base_url=f"{service.http}/v1", api_key="none", max_retries=0, timeout=PATIENCE)
