"""The vectors are the model's own, as transformers computes them."""

import base64
import json

import numpy as np
import openai
import pytest

from harness import MODELS

from . import convert
from .common import CASES, REFERENCE, TEXTS, TOO_LONG, VECTORS, vectors_of, worst_cosine


def test_minilm_matches_its_reference(client, model):
    reply = client.embeddings.create(model=model, input=TEXTS)
    cosine = worst_cosine(vectors_of(reply), CASES)
    print(f"{model}: the worst cosine is {cosine:.7f}")
    assert cosine >= 0.999
    assert np.allclose(np.linalg.norm(vectors_of(reply), axis=1), 1, atol=1e-5)
    assert reply.model == model
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(case["tokens"] for case in CASES)


def test_every_form_of_input_gives_the_same_vector(client, model):
    text, ids = CASES[0]["text"], CASES[0]["ids"]
    for input in [text, [text], ids, [ids], ids[1:-1]]:
        reply = client.embeddings.create(model=model, input=input)
        assert worst_cosine(vectors_of(reply), CASES[:1]) >= 0.9999
        assert reply.usage.prompt_tokens == len(ids)


def test_floats_and_base64_hold_the_same_numbers(client):
    def embed(encoding):
        return client.embeddings.create(model="gguf", input="a", encoding_format=encoding).data[0].embedding

    assert np.array_equal(np.frombuffer(base64.b64decode(embed("base64")), "<f4"), np.float32(embed("float")))


def test_many_inputs_keep_their_order(client, model):
    cases = CASES[:3] * 50
    reply = client.embeddings.create(model=model, input=[case["text"] for case in cases])
    assert worst_cosine(vectors_of(reply), cases) >= 0.999


def test_fewer_dimensions_are_normalized_again(client, model):
    [vector] = vectors_of(client.embeddings.create(model=model, input=TEXTS[0], dimensions=64))
    start = np.array(CASES[0]["vector"][:64])
    assert np.allclose(vector, start / np.linalg.norm(start), atol=5e-3)


def test_a_long_input_is_refused_with_both_counts_or_cut_on_request(client, model):
    input = ["short", TOO_LONG["text"]]
    with pytest.raises(openai.BadRequestError, match=f"{TOO_LONG['tokens']} tokens > 256 maximum") as refused:
        client.embeddings.create(model=model, input=input)
    assert (refused.value.code, refused.value.param) == ("context_length_exceeded", "input[1]")

    reply = client.embeddings.create(model=model, input=input, extra_body={"truncate": True})
    assert [item.model_extra for item in reply.data] == [{}, {"truncated": True}]
    assert worst_cosine(vectors_of(reply)[1:], [TOO_LONG]) >= 0.999
    assert reply.usage.prompt_tokens == 3 + 256


@pytest.mark.parametrize("architecture", ["xlm-roberta", "mpnet"])
def test_other_encoders_match_under_every_pooling(embedder, architecture):
    cases = VECTORS[architecture]
    reply = embedder(REFERENCE / architecture)([case["text"] for case in cases])
    assert np.allclose(vectors_of(reply), [case["vector"] for case in cases], atol=1e-3)


def test_the_folders_own_settings_are_followed(embedder, tiny):
    (tiny / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    (tiny / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 42, "do_lower_case": True}))
    embed, case = embedder(tiny), VECTORS["xlm-roberta"][1]
    assert np.allclose(vectors_of(embed(case["text"].upper())), [case["vector"][:8]], atol=1e-3)
    with pytest.raises(openai.BadRequestError, match="43 tokens > 42"):
        embed(case["text"] + " a")


def test_a_bare_encoder_is_averaged_with_a_warning(home, embedder, tiny):
    (tiny / "modules.json").unlink()
    case = VECTORS["xlm-roberta"][1]
    assert np.allclose(vectors_of(embedder(tiny)(case["text"])), [case["vector"][16:24]], atol=1e-3)
    assert "averaged" in home.drover("run", "-m", "m", "hi").stderr


def test_a_decoder_embeds_by_its_last_token_even_past_one_batch(embedder, tmp_path):
    convert.pooled_decoder(MODELS / "base-q8_0.gguf", tmp_path / "decoder.gguf")
    cases = VECTORS["decoder"]
    reply = embedder(tmp_path / "decoder.gguf", "context = 1024")([case["text"] for case in cases])
    assert reply.usage.prompt_tokens > 600
    # The reference is not quantized.
    assert worst_cosine(vectors_of(reply), cases) >= 0.995
