"""Images on every API: to both kinds of provider, and to a model that cannot see them."""

import base64
import json
import sys

import anthropic
import openai
import pytest
from provider_rig import Rig
from scripted_provider import Provider, completion, message, refusal, text, use

from harness import ROOT, Home, quoted

GIF = "R0lGODlhAQABAAAAACw="
URL = f"data:image/gif;base64,{GIF}"
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": GIF}}
PART = {"type": "image_url", "image_url": {"url": URL}}
NOTE = "this model cannot see images"
SAY = {"anthropic": message, "openai": completion}
SCREENSHOT = "mcp__desk__screenshot"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Provider() as provider, Home(tmp_path_factory.mktemp("images")) as home:
        for kind in SAY:
            home.config(f'[providers.{kind}]\nkind = "{kind}"\nbase_url = "{provider.url}/v1"')
        args = f"[{quoted(ROOT / 'tests/python/tools/mcp_server.py')}, {quoted(home.path)}]"
        home.config(f"[mcp.desk]\ncommand = {quoted(sys.executable)}\nargs = {args}")
        home.scripted("local", {"rules": [{"reply": "Fine."}], "record": "local.jsonl"})
        yield Rig(home.serve(), provider)


def on_chat(rig, model, content, in_result):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    parts = [{"type": "image_url", "image_url": {"url": it}} if ":" in it else text(it) for it in content]
    result = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": parts},
    ]
    messages = [{"role": "user", "content": "Look." if in_result else parts}, *(result if in_result else [])]
    rig.client.chat.completions.create(model=model, messages=messages)


def on_responses(rig, model, content, in_result):
    parts = [
        {"type": "input_image", "image_url": it} if ":" in it else {"type": "input_text", "text": it}
        for it in content
    ]
    result = [
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": parts},
    ]
    items = [{"role": "user", "content": "Look." if in_result else parts}, *(result if in_result else [])]
    rig.client.responses.create(model=model, input=items)


def on_messages(rig, model, content, in_result):
    def block(url):
        # The wrong type, as clients often state it.
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
        return {"type": "image", "source": source if url.startswith("data:") else {"type": "url", "url": url}}

    blocks = [block(it) if ":" in it else text(it) for it in content]
    result = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": blocks}]},
    ]
    messages = [{"role": "user", "content": "Look." if in_result else blocks}, *(result if in_result else [])]
    client = anthropic.Anthropic(base_url=rig.service.http, api_key="any", max_retries=0)
    client.messages.create(model=model, max_tokens=9, messages=messages)


@pytest.fixture(params=[on_chat, on_responses, on_messages])
def ask(request, rig):
    return lambda model, *content, in_result=False: request.param(rig, model, content, in_result)


def last_content(rig):
    content = rig.bodies[-1]["messages"][-1]["content"]
    return [{key: value for key, value in part.items() if key != "cache_control"} for part in content]


@pytest.mark.parametrize(("kind", "image"), [("anthropic", BLOCK), ("openai", PART)])
def test_a_users_image_reaches_a_provider_in_its_place(rig, ask, kind, image):
    rig.play(SAY[kind](text("A dot.")))
    ask(f"{kind}/m", "Is this", URL, "a dot?")
    assert last_content(rig) == [text("Is this"), image, text("a dot?")]


def test_a_tools_image_reaches_each_provider_as_it_takes_one(rig, ask):
    rig.play(message(text("A dot.")), completion(text("A dot.")))
    ask("anthropic/m", "Seen.", URL, in_result=True)
    assert last_content(rig)[0]["content"] == [text("Seen."), BLOCK]
    ask("openai/m", "Seen.", URL, in_result=True)
    assert rig.bodies[-1]["messages"][-2] == {"role": "tool", "tool_call_id": "c", "content": "Seen."}
    assert last_content(rig)[1:] == [PART]


@pytest.mark.parametrize(
    "refused",
    [refusal(400, "m is not a multimodal model"), refusal(500, "image input is not supported - hint")],
)
def test_a_provider_without_vision_gets_a_note_for_a_tools_image_only(rig, refused):
    rig.play(refused, completion(text("Fine.")), refused)
    on_chat(rig, "openai/m", [URL], in_result=True)
    assert NOTE in rig.bodies[-1]["messages"][-1]["content"]
    with pytest.raises(openai.BadRequestError, match="provider `openai`"):
        on_chat(rig, "openai/m", [URL], in_result=False)


def test_a_local_model_gets_a_note_for_a_tools_image_and_refuses_a_users(rig, ask):
    ask("local", "Seen.", URL, in_result=True)
    assert "Seen.\n[An image is left out" in rig.service.home.records("local.jsonl")[-1]["prompt"]
    assert "tool results are left out" in rig.service.log()
    with pytest.raises(
        (openai.BadRequestError, anthropic.BadRequestError), match="'local' cannot see images"
    ):
        ask("local", URL)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("data:image/png;base64,PHN2Zy8+", "is not a PNG"),
        ("data:image/png;base64,%%", "is not valid base64"),
        ("https://example.invalid/a.png", "may not fetch from"),
    ],
)
def test_a_bad_image_is_refused_by_its_place(ask, url, words):
    with pytest.raises(
        (openai.BadRequestError, anthropic.BadRequestError), match=rf"\[0\].content\[1\].*{words}"
    ):
        ask("openai/m", "See.", url)


def test_an_mcp_tools_image_reaches_the_model_and_the_next_request(rig):
    replies = message(use(SCREENSHOT, {})), message(text("A dot."))
    reply = rig.ask("anthropic", *replies, enabled_tools=[SCREENSHOT])
    expected = [text("[image: image/gif, 14 bytes]"), BLOCK, text("\nTaken.")]
    assert last_content(rig)[0]["content"] == expected
    again = [{"role": "user", "content": "Hello"}, *reply["_messages"], {"role": "user", "content": "Again?"}]
    rig.ask("anthropic", message(text("Still.")), messages=again)
    assert rig.bodies[0]["messages"][2]["content"][0]["content"] == expected


def test_run_sends_an_image_with_its_prompt(rig):
    file = rig.service.home.path / "a dot.png"
    file.write_bytes(base64.b64decode(GIF))
    rig.play(completion(text("A dot.")))
    assert rig.service.drover("run", "-m", "openai/m", "--image", file, "What?").stdout.strip() == "A dot."
    assert last_content(rig) == [PART, text("What?")]
    file.write_text(json.dumps("no image"))
    for path, words in [(file, "is not a PNG"), (file.with_name("gone.png"), "cannot read")]:
        assert words in rig.service.drover("run", "-m", "openai/m", "--image", path, "What?").stderr
