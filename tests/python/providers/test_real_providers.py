"""The starter model behind a real llama-server, and behind another Drover."""

import contextlib
import os
import re
import subprocess

import anthropic
import openai
import pytest
from provider_rig import HELLO, content

from harness import MODELS, PATIENCE, Home, until

LLAMA_SERVER = os.environ.get("DROVER_TEST_LLAMA_SERVER", "")
QUESTION = [{"role": "user", "content": "What is 812 * 77? Tell me your plan first."}]


def serve(home, kind, url, keys=""):
    service = home.config(f'[providers.far]\nkind = "{kind}"\nbase_url = "{url}/v1"\n{keys}').serve()
    return service, openai.OpenAI(
        base_url=f"{service.http}/v1", api_key="any", max_retries=0, timeout=PATIENCE
    )


def check_tool_round(client):
    fields = {"enabled_tools": ["python"], "nudge_tool_calls": True}
    reply = client.chat.completions.create(
        model="far/starter", messages=QUESTION, temperature=0, max_tokens=100, extra_body=fields
    ).model_dump()
    kinds = [event["type"] for event in reply["_toolEvents"] if event["type"] != "tool_output"]
    assert kinds == ["nudge", "tool_start", "tool_end"] and content(reply).endswith("62524.")
    assert reply["usage"]["prompt_tokens"] > 0


@contextlib.contextmanager
def llama_server(home):
    log = home.path / "llama-server.log"
    command = [LLAMA_SERVER, "-m", MODELS / "tools-q8_0.gguf", "--host", "127.0.0.1", "--port", "0"]
    with log.open("w") as file:
        process = subprocess.Popen(
            [*command, "-c", "2048", "-np", "1", "-t", "1"], env=home.env, stdout=file, stderr=file
        )

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"listening on (http://127\.0\.0\.1:\d+)", log.read_text())

    try:
        yield until(address, "llama-server listens")[1]
    finally:
        process.kill()
        process.wait()


@pytest.mark.skipif(
    not os.path.isfile(LLAMA_SERVER), reason="DROVER_TEST_LLAMA_SERVER does not name a llama-server"
)
def test_a_tool_round_on_llama_server(home):
    with llama_server(home) as url:
        service, client = serve(home, "openai", url, 'tool_format = "hermes"')
        check_tool_round(client)
        counter = anthropic.Anthropic(base_url=service.http, api_key="any").messages
        assert counter.count_tokens(model="far/starter", messages=HELLO).input_tokens > 0
        with pytest.raises(openai.BadRequestError, match=r"prompt is too long: \d+ tokens > 2048 maximum"):
            client.chat.completions.create(
                model="far/starter", messages=[{"role": "user", "content": "a " * 3000}]
            )


@pytest.fixture(scope="module")
def other_drover(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("far")) as far:
        yield far.starter("starter").serve()


@pytest.mark.parametrize("kind", ["openai", "anthropic", "responses"])
def test_a_tool_round_on_another_drover(home, other_drover, kind):
    check_tool_round(serve(home, kind, other_drover.http)[1])
