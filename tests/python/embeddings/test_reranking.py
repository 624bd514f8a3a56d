"""Rerankers, against the scores of `transformers`."""

import json
import shutil
from pathlib import Path

import grpc
import openai
import pytest
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file

from harness import MODELS, PATIENCE, Home, quoted

from . import convert
from .common import REFERENCE, worker_of
from .conftest import connect

SCORES = json.loads((REFERENCE / "scores.json").read_text())
MS_MARCO = SCORES["ms_marco"]
TINY = REFERENCE / "xlm-roberta-reranker"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = Path(
        snapshot_download(
            "cross-encoder/ms-marco-MiniLM-L6-v2", allow_patterns=["*.json", "model.safetensors"]
        )
    )
    with Home(tmp_path_factory.mktemp("reranking")) as home:
        convert.bert(folder, home.path / "gguf.gguf", keeps_pooler=True)
        convert.bert(folder, home.path / "no-pooler.gguf")
        convert.decoder_reranker(MODELS / "base-q8_0.gguf", home.path / "qwen3.gguf")
        sources = {"safetensors": folder, "xlm-roberta": TINY, "embedder": REFERENCE / "mpnet"}
        sources |= {name: home.path / f"{name}.gguf" for name in ("gguf", "no-pooler", "qwen3")}
        home.config('default_model = "safetensors"')
        for name, source in sources.items():
            home.config(f"[models.{name}]\nsource = {quoted(source)}\nthreads = 1")
        yield home.serve()


def rerank(service, model, case=MS_MARCO, **fields):
    body = {"model": model, "query": case["query"], "documents": case["documents"], "truncate": True}
    return connect(service).post("/rerank", body=body | fields, cast_to=object)


def scores_of(reply):
    scores = [result["relevance_score"] for result in reply["results"]]
    assert scores == sorted(scores, reverse=True)
    return [result["relevance_score"] for result in sorted(reply["results"], key=lambda it: it["index"])]


@pytest.mark.parametrize(
    ("model", "case", "tolerance"),
    [
        ("safetensors", "ms_marco", 0.001),
        ("gguf", "ms_marco", 0.05),
        ("xlm-roberta", "xlm-roberta", 0.0001),
        ("qwen3", "qwen3", 0.002),
    ],
)
def test_scores_match_the_reference(service, model, case, tolerance):
    reply = rerank(service, model, SCORES[case])
    assert scores_of(reply) == pytest.approx(SCORES[case]["scores"], abs=tolerance)
    if tokens := SCORES[case].get("tokens"):
        assert reply["usage"]["total_tokens"] == sum(tokens)


def test_a_file_without_its_pooler_still_ranks_and_is_warned_of(service):
    assert rerank(service, "no-pooler")["results"][0]["index"] == 1
    assert "lacks the model's pooler" in service.log()


def test_the_best_few_come_with_their_text(service):
    documents = [{"text": text} for text in MS_MARCO["documents"]]
    reply = rerank(service, "", documents=documents, top_n=2, return_documents=True)
    shown = [(it["index"], it["document"], it.get("truncated")) for it in reply["results"]]
    assert (reply["model"], shown) == ("safetensors", [(1, documents[1], None), (5, documents[5], True)])


def test_grpc_reranks(service, pb):
    with grpc.insecure_channel(service.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        codecs = pb.RerankRequest.SerializeToString, pb.RerankResponse.FromString
        call = channel.unary_unary("/drover.v1.Inference/Rerank", *codecs)
        request = pb.RerankRequest(query=MS_MARCO["query"], documents=MS_MARCO["documents"][:3], top_n=1)
        (best,) = call(request, timeout=PATIENCE).results
    assert (best.index, best.relevance_score) == (1, pytest.approx(MS_MARCO["scores"][1], abs=0.001))


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"query": None}, "query", "is required"),
        ({"query": ""}, "query", "is empty"),
        ({"query": "a" * (2**20 + 1)}, "query", "limit is 1048576"),
        ({"documents": []}, "documents", "is empty"),
        ({"documents": ["a", 7]}, "documents[1]", "a string, or an object"),
        ({"documents": [{"image": "a"}]}, "documents[0].text", "is required"),
        ({"documents": ["a"] * 2049}, "documents", "limit is 2048"),
        ({"truncate": False}, "documents[5]", r"too long with the query: \d+ tokens > 512"),
        ({"top_n": 0}, "top_n", "at least 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_field(service, fields, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as refused:
        rerank(service, "safetensors", **fields)
    assert refused.value.param == param


def test_each_kind_of_model_is_sent_to_its_own_route(service, model):
    with pytest.raises(openai.BadRequestError, match=r"(?s)is a reranker.*/v1/rerank"):
        connect(service).chat.completions.create(model=model, messages=[{"role": "user", "content": "hi"}])
    with pytest.raises(openai.BadRequestError, match="is a reranker, and not an embedding model"):
        connect(service).embeddings.create(model=model, input="a")
    with pytest.raises(openai.BadRequestError, match="is an embedding model, and not a reranker"):
        rerank(service, "embedder")
    assert worker_of(service, "embedder") is None
    supports = {it.id: it.supports for it in connect(service).models.list()}
    assert (supports[model], supports["embedder"]) == (["reranking"], ["embedding"])


def test_a_classifier_with_several_labels_is_refused(home, tmp_path):
    weights = shutil.copytree(TINY, tmp_path / "tiny") / "model.safetensors"
    save_file(
        {name: it.repeat(3, 0) if "out_proj" in name else it for name, it in load_file(weights).items()},
        weights,
    )
    with pytest.raises(openai.InternalServerError, match="classifier with 3 labels"):
        rerank(home.config(f"[models.m]\nsource = {quoted(weights.parent)}").serve(), "m")
