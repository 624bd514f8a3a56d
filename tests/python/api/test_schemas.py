"""The base model knows no JSON, so whatever valid JSON it gives is the grammar's doing."""

import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

RUNS = 100
SCHEMAS = [
    {
        "type": "object",
        "properties": {"n": {"type": "integer", "minimum": 3, "maximum": 40}, "ok": {"type": "boolean"}},
        "required": ["n", "ok"],
        "additionalProperties": False,
    },
    {"type": "array", "items": {"enum": ["red", "é", 7, None]}, "minItems": 1, "maxItems": 3},
    {
        "type": "object",
        "properties": {"id": {"type": "string", "pattern": "^[A-C]-[0-9]{2}$"}},
        "required": ["id"],
        "additionalProperties": False,
    },
    {
        "$defs": {"word": {"type": "string", "minLength": 2, "maxLength": 8}},
        "type": "object",
        "properties": {"a": {"anyOf": [{"$ref": "#/$defs/word"}, {"type": "null"}]}},
        "required": ["a"],
        "additionalProperties": False,
    },
]


@pytest.mark.parametrize("model", ["base-gguf", "base-safetensors"])
def test_every_seeded_run_is_valid(chat, model):
    def run(seed):
        schema = SCHEMAS[seed % len(SCHEMAS)]
        answer = chat.ask(model, "Hi", max_tokens=64, seed=seed, temperature=1, **chat.schema(schema))
        assert answer.finish == "stop", (seed, answer.text)
        jsonschema.validate(json.loads(answer.text), schema)
        return answer.text

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(run, range(RUNS)))
    assert len(set(answers)) > RUNS / 4, "the seeds should give different answers"


def test_each_api_asks_for_a_schema_in_its_own_way(api, stream):
    answer = api.ask("base-gguf", "Hi", stream=stream, **api.schema(SCHEMAS[2]))
    jsonschema.validate(json.loads(answer.text), SCHEMAS[2])


def test_json_object_mode_gives_an_object(chat):
    answer = chat.ask("scripted", "[object]", response_format={"type": "json_object"})
    assert json.loads(answer.text) == {"a": 1}
    assert answer.reasoning.strip() == "Not JSON."
