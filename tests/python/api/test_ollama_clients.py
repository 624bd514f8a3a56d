"""Ollama's own libraries, and LangChain's, each finish a tool round."""

import os
import re
import subprocess
from pathlib import Path

import ollama
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_ollama import ChatOllama

from harness import PATIENCE

from .dialects import KEY, user

HEADERS = {"authorization": f"Bearer {KEY}"}
RESULTS = re.compile("Snow in Riga.*Snow in Oslo", re.DOTALL)


def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"Snow in {city}"


def python(code: str) -> str:
    """Run Python code."""
    return "62524"


@pytest.mark.parametrize(
    ("model", "function", "question", "answer"),
    [("scripted", get_weather, "[two calls]", "Done."), ("starter", python, "What is 812 * 77?", "62524")],
)
def test_python(service, stream, model, function, question, answer):
    client, messages = ollama.Client(service.http, headers=HEADERS), [user(question)]

    def turn():
        reply = client.chat(model, messages, tools=[function], stream=stream)
        parts = list(reply) if stream else [reply]
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        assert parts[-1].done_reason == "stop" and parts[-1].eval_count > 0 < parts[-1].eval_duration
        calls = [call for part in parts for call in part.message.tool_calls or []]
        text = "".join(part.message.content for part in parts)
        messages.append(ollama.Message(role="assistant", content=text, tool_calls=calls))
        return messages[-1]

    for call in turn().tool_calls:
        messages.append({"role": "tool", "content": function(**call.function.arguments)})
    assert len(messages) > 2 and answer in turn().content


@pytest.mark.skipif(
    "DROVER_TEST_AGENTS" not in os.environ, reason="DROVER_TEST_AGENTS does not name npm's packages"
)
def test_javascript(service, stream, last_prompt):
    script = Path(__file__).with_name("ollama_round.mjs")
    command = ["node", script, os.environ["DROVER_TEST_AGENTS"], service.http, KEY, str(stream)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert done.stdout == "Done.\n", done.stderr
    assert RESULTS.search(last_prompt())


def test_langchain(service, stream, last_prompt):
    weather, messages = tool(get_weather), [HumanMessage("[two calls]")]
    model = ChatOllama(
        model="scripted",
        base_url=service.http,
        client_kwargs={"headers": HEADERS},
        validate_model_on_init=True,
    ).bind_tools([weather])

    def turn():
        first, *rest = model.stream(messages) if stream else [model.invoke(messages, stream=False)]
        messages.append(sum(rest, first))
        return messages[-1]

    calls = turn().tool_calls
    messages += [weather.invoke(call) for call in calls]
    answer = turn()
    assert (
        answer.content == "Done."
        and answer.usage_metadata["output_tokens"] > 0
        and RESULTS.search(last_prompt())
    )
