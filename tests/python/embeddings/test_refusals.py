"""What cannot be embedded is refused, with the cause."""

import json

import openai
import pytest

from .common import worker_of


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"input": None}, "input", "is required"),
        ({"input": 7}, "input", "a string or an array"),
        ({"input": []}, "input", "is empty"),
        ({"input": ["a", ""]}, "input[1]", "is empty"),
        ({"input": ["a", None]}, "input[1]", "a string or an array"),
        ({"input": [[1, -1]]}, "input[0][1]", "zero or more"),
        ({"input": [[5], [30522]]}, "input[1]", "only 30522 tokens"),
        ({"input": ["a"] * 2049}, "input", "limit is 2048"),
        ({"input": "a" * (2**20 + 1)}, "input[0]", "limit is 1048576"),
        ({"input": ["a" * 2**20] * 17}, "input", "bytes in all"),
        ({"dimensions": 0}, "dimensions", "from 1 to 384"),
        ({"dimensions": 385}, "dimensions", "from 1 to 384"),
        ({"encoding_format": "hex"}, "encoding_format", "float or base64"),
        ({"model": "remote/text-embedding-3-small"}, "model", "only local models"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_field(client, fields, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as refused:
        client.embeddings.create(model="gguf", input="a", extra_body=fields)
    assert refused.value.param == param


def test_an_unknown_model_is_not_found(client):
    with pytest.raises(openai.NotFoundError, match="drover pull"):
        client.embeddings.create(model="text-embedding-3-small", input="a")


def test_a_chat_model_does_not_embed_and_is_not_loaded_to_say_so(service, client):
    with pytest.raises(openai.BadRequestError, match="not an embedding model"):
        client.embeddings.create(model="chat", input="a")
    assert worker_of(service, "chat") is None


def test_an_embedding_model_does_not_chat(client, model):
    with pytest.raises(openai.BadRequestError, match="/v1/embeddings"):
        client.chat.completions.create(model=model, messages=[{"role": "user", "content": "hi"}])
    with pytest.raises(openai.BadRequestError, match="/v1/embeddings"):
        client.completions.create(model=model, prompt="hi")


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("modules.json", lambda old: [*old, {"path": "2_Dense", "type": "models.Dense"}], "module `Dense`"),
        ("modules.json", lambda old: [{"path": "gone", "type": "Pooling"}], "for its pooling"),
        ("1_Pooling/config.json", lambda old: {"pooling_mode": "median"}, "not a pooling mode"),
        ("config.json", lambda old: old | {"model_type": "distilbert"}, "distilbert"),
        ("config.json", lambda old: old | {"model_type": "llama"}, "cannot embed with the architecture"),
        ("config.json", lambda old: old | {"position_embedding_type": "rotary"}, "`rotary`"),
        ("config.json", lambda old: old | {"intermediate_size": 17}, "intermediate.dense.weight"),
    ],
)
def test_a_folder_that_would_give_wrong_vectors_is_refused(embedder, tiny, file, change, words):
    (tiny / file).write_text(json.dumps(change(json.loads((tiny / file).read_text()))))
    with pytest.raises(openai.InternalServerError, match=words):
        embedder(tiny)("a")


def test_a_context_must_fit_the_models_positions(embedder, tiny):
    with pytest.raises(openai.APIStatusError, match="at most 600 tokens"):
        embedder(tiny, "context = 601")("a")
