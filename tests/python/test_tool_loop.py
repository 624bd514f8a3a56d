"""The loop's limits on a real model. Its other corners are tested in `orchestrator/agent/tests`."""

import openai
import pytest

from harness import PATIENCE


@pytest.fixture(scope="module")
def ask(module_home):
    service = module_home.starter("starter", keys="context = 1024").serve()
    client = openai.OpenAI(base_url=f"{service.http}/v1", api_key="any", max_retries=0, timeout=PATIENCE)

    def ask(question, **fields):
        messages = [{"role": "user", "content": question}]
        return client.chat.completions.create(
            model="starter", messages=messages, temperature=0, max_tokens=150, extra_body=fields
        ).model_dump()

    return ask


def test_the_model_answers_once_its_budget_is_spent(ask):
    reply = ask("What is 812 * 77?", enabled_tools=["python"], max_tool_calls_per_message=1)
    assert reply["choices"][0]["message"]["content"] == "The result is 62524."


def test_the_model_hears_of_a_time_out(ask):
    reply = ask("Run `sleep 30; echo river`.", enabled_tools=["terminal"], tool_call_timeout=0.2)
    assert "timed out" in reply["_toolEvents"][-1]["result"]
    assert reply["choices"][0]["message"]["content"] == "The tool call failed."


def test_a_result_larger_than_the_context_is_cut_to_fit(ask):
    reply = ask("Run `seq 30000`.", enabled_tools=["terminal"])
    assert "cut to fit the model's context" in reply["_messages"][1]["content"]
    assert reply["_messages"][2]["role"] == "assistant"
