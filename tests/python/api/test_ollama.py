"""Ollama's API: its fields, its errors, and Drover's own fields on it."""

import base64
import json

import ollama
import pytest
from PIL import Image

from operations.common import send
from vision.pictures import saved

from .dialects import KEY, WEATHER, user

HEADERS = {"authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def client(service):
    return ollama.Client(service.http, headers=HEADERS)


@pytest.fixture
def post(service):
    """Gives the status, and each line of the reply."""

    def post(route, **body):
        reply = send(service, f"/api/{route}", {"model": "scripted"} | body, HEADERS)
        return reply.status, [json.loads(line) for line in reply.text.removesuffix("\n").split("\n")]

    return post


def test_a_stream_is_lines_that_each_have_content(service):
    reply = send(service, "/api/chat", {"model": "scripted:latest", "messages": [user("[think]")]}, HEADERS)
    lines = [json.loads(line) for line in reply.text.splitlines()]
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert {line["model"] for line in lines} == {"scripted:latest"}
    assert "".join(line["message"]["content"] for line in lines) == "Seen."
    assert "".join(line["message"].get("thinking", "") for line in lines) == "Let me see."


def test_thinking_format_options_and_logprobs(client):
    def chat(text, **fields):
        return client.chat("scripted", [user(text)], **fields)

    assert chat("[think]", think=True).message.thinking and not chat("[think]", think=False).message.thinking
    for format_ in "json", {"type": "object", "required": ["a"]}:
        assert json.loads(chat("[object]", format=format_).message.content) == {"a": 1}
    cut = chat("[endless]", options={"num_predict": 5, "num_ctx": 2048, "num_gpu": 99, "mirostat": 0})
    assert (cut.done_reason, cut.eval_count) == ("length", 5)
    assert chat("Hi", options={"stop": [" END"], "num_predict": -1}).message.content == "Hello there."
    scored = chat("Hi", logprobs=True, top_logprobs=2)
    assert (
        "".join(it.token for it in scored.logprobs) == scored.message.content
        and scored.logprobs[0].top_logprobs
    )


def test_a_seed_repeats_a_real_models_answer(client):
    options = [{"seed": seed, "temperature": 1.5, "num_predict": 12} for seed in (1, 1, 2)]
    one, again, other = (client.generate("base-gguf", "Tell a story.", options=it).response for it in options)
    assert one == again != other


def test_generate_takes_a_system_prompt_images_or_raw_text(client, last_prompt):
    assert client.generate("scripted", "[think]", system="Be terse.").thinking == "Let me see."
    assert "system\nBe terse." in last_prompt()
    assert "".join(it.response for it in client.generate("scripted", "As it is", raw=True, stream=True))
    assert last_prompt() == "As it is"
    pixel = saved(Image.new("RGB", (1, 1)))
    assert client.generate("seeing", "What is it?", images=[pixel]).response == "One pixel."
    asked = user("And this?") | {"images": [base64.b64encode(pixel).decode()]}
    assert client.chat("seeing", [asked]).message.content == "One pixel."


def test_drovers_own_fields_work(post, stream, last_prompt):
    _, lines = post(
        "chat", messages=[user("[stall]")], stream=stream, enabled_tools=["python"], nudge_tool_calls=True
    )
    events = (
        [line["_toolEvent"] for line in lines if "_toolEvent" in line] if stream else lines[0]["_toolEvents"]
    )
    assert (events[0]["type"], events[-1]["result"]) == ("nudge", "42\n")
    before = last_prompt()
    post(
        "chat", messages=[user("[stall]"), *lines[-1]["_messages"], user("Thanks")], enabled_tools=["python"]
    )
    assert last_prompt().startswith(before)


def test_a_background_run_is_stored(service):
    reply = send(service, "/api/generate", {"model": "scripted", "prompt": "Hi", "background": True}, HEADERS)
    run = json.loads(send(service, f"/v1/runs/{reply.headers['x-run-id']}", headers=HEADERS).text)
    assert (run["api"], run["status"]) == ("ollama", "completed")


@pytest.mark.parametrize(
    ("route", "body", "status", "said"),
    [
        ("chat", {"model": "nothing"}, 404, 'no model named "nothing"'),
        ("chat", {"model": "starter", "options": {"num_ctx": 4096}}, 400, "options.num_ctx"),
        ("chat", {"options": {"mirostat": 2}}, 400, "`options.mirostat` is not supported"),
        ("chat", {"options": {"typical_p": 0.5}}, 400, "options.typical_p"),
        ("chat", {"options": {"repeat_penalty": 1.1, "repeat_last_n": 64}}, 400, "options.repeat_last_n"),
        ("chat", {"options": {"temperature": 7}}, 400, "`options.temperature`"),
        ("chat", {"keep_alive": "soon"}, 400, "`keep_alive` must be"),
        ("chat", {"format": "yaml"}, 400, "`format` must be"),
        ("chat", {"think": "hard"}, 400, "`think` must be"),
        ("chat", {"messages": [user("Hi") | {"images": ["no image"]}]}, 400, "messages[0].images[0]"),
        ("chat", {"messages": [], "keep_alive": 0}, 403, "admin_keys"),
        ("generate", {"suffix": "end"}, 400, "`suffix` is not supported"),
        ("generate", {"context": [1, 2]}, 400, "/api/chat"),
        ("generate", {"model": "short", "prompt": "long " * 500}, 400, "prompt is too long"),
        ("embed", {"model": "starter", "input": "Hi"}, 400, "not an embedding model"),
        ("show", {"model": None}, 400, "`model` is required"),
        ("show", {"model": "/etc/passwd"}, 404, "may not name the path"),
        ("pull", {}, 403, "admin_keys"),
        ("create", {}, 404, "[models.NAME]"),
    ],
)
def test_a_refusal_has_ollamas_shape(post, route, body, status, said):
    found, [reply] = post(route, **{"messages": [user("Hi")], "prompt": "Hi"} | body)
    assert found == status and list(reply) == ["error"] and said in reply["error"]


def test_an_error_in_mid_stream_is_raised(client):
    results = [user("Hi"), {"role": "assistant", "content": "On it."}, {"role": "tool", "content": "1"}]
    with pytest.raises(ollama.ResponseError, match="failing"):
        list(client.chat("failing", results, tools=[{"type": "function", "function": WEATHER}], stream=True))


def test_models_are_listed_and_shown_as_editors_need(service, client):
    assert send(service, "/api/tags").status == 401
    version = json.loads(send(service, "/api/version", headers=HEADERS).text)["version"]
    assert [int(part) for part in version.split(".")] >= [0, 6, 4]
    models = client.list().models
    assert models[0].model == "starter:latest" and len({it.digest for it in models}) == len(models)
    assert all(isinstance(it.details.quantization_level, str) for it in models)
    shown = client.show("starter:latest")
    assert shown.details == models[0].details and shown.capabilities == ["completion", "tools"]
    assert (shown.details.format, shown.details.parameter_size, shown.details.quantization_level) == (
        "gguf",
        "135M",
        "Q8_0",
    )
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == 1024
    assert shown.parameters == "num_ctx 1024" and "<|im_start|>" in shown.template
    assert client.show("base-safetensors").details.quantization_level == "BF16"
