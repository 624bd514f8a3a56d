"""What the model is shown of the conversation that a client sends."""

import pytest

from .dialects import WEATHER, user

LOOP = {"enabled_tools": ["python"]}


def part(text, kind="text"):
    return {"type": kind, "text": text}


@pytest.mark.parametrize("content", [{}, {"content": None}])
def test_a_tool_turn_needs_no_content_and_its_result_may_be_in_parts(chat, last_prompt, content):
    call = {
        "id": "call_1",
        "type": "function",
        "function": {"name": "get_weather", "arguments": '{"city": "Riga"}'},
    }
    result = {"role": "tool", "tool_call_id": "call_1", "content": [part("sunny"), part("21 C")]}
    chat.ask(
        "scripted",
        [user(f"{content}"), {"role": "assistant", "tool_calls": [call]} | content, result],
        [WEATHER],
    )
    assert 'assistant\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "Riga"}}' in last_prompt()
    assert "<tool_response>\nsunny\n21 C\n</tool_response>" in last_prompt()


def test_leading_instructions_merge_and_later_ones_stay_in_place(responses, last_prompt):
    conversation = [
        {"role": "developer", "content": [part("Second.", "input_text")]},
        user("Question."),
        {"role": "assistant", "content": [part("Answer.", "output_text")]},
        {"role": "developer", "content": "Later."},
        user("Again."),
    ]
    responses.ask("scripted", conversation, instructions="First.")
    prompt = last_prompt()
    assert prompt.startswith("<|im_start|>system\nFirst.\n\nSecond.<|im_end|>")
    assert prompt.index("Answer.") < prompt.index("Later.") < prompt.index("Again.")


def test_claude_codes_turns_keep_their_cached_prefix(messages, last_prompt):
    def ask(conversation, request_hash):
        billing = part(f"x-anthropic-billing-header: cc_version=2; cch={request_hash};")
        system = [billing, part("Be brief. " * 20) | {"cache_control": {"type": "ephemeral"}}]
        return messages.ask("scripted", conversation, system=system, metadata={"user_id": "u"})

    conversation = [user("One."), {"role": "system", "content": "It is Monday."}]
    first = ask(conversation, "aaaaa")
    second = ask(
        [*conversation, *first.echo, user("Two."), {"role": "system", "content": "It is Tuesday."}], "bbbbb"
    )
    prompt = last_prompt()
    assert "billing" not in prompt
    assert prompt.index("One.") < prompt.index("Monday") < prompt.index("Two.") < prompt.index("Tuesday")
    assert second.cached_tokens >= first.prompt_tokens


def test_echoed_reasoning_reaches_the_template(api, stream, last_prompt):
    question = [user(f"[think] {api.path} {stream}")]
    api.ask("scripted", [*question, *api.ask("scripted", question, stream=stream).echo, user("More.")])
    assert "assistant\n<think>\nLet me see.\n</think>\n\nSeen.<|im_end|>" in last_prompt()


@pytest.mark.parametrize("cue", ["[python]", "[stall]", "[two pythons]"])
def test_appended_messages_continue_the_very_same_prompt(api, stream, cue, last_prompt):
    question = [user(f"{cue} {api.path} {stream}")]
    answer = api.ask("scripted", question, stream=stream, nudge_tool_calls=True, **LOOP)
    last_turn = last_prompt()
    api.ask("scripted", [*question, *answer.appended, user("[think]")], **LOOP)
    assert last_prompt().startswith(f"{last_turn}Done.<|im_end|>")


@pytest.mark.parametrize("name", ["messages", "responses"])
def test_an_echoed_reply_keeps_the_servers_calls(name, request, stream, last_prompt):
    api = request.getfixturevalue(name)
    question = [user(f"[python] echoed {name} {stream}")]
    answer = api.ask("scripted", question, stream=stream, **LOOP)
    last_turn = last_prompt()
    api.ask("scripted", [*question, *answer.echo, user("More.")], **LOOP)
    assert last_prompt().startswith(f"{last_turn}Done.<|im_end|>")


def test_half_an_emoji_does_not_block_a_conversation(api, last_prompt):
    with api.post(api.body("scripted", f"{api.path} cut \ud83d")) as response:
        assert response.status == 200
    assert f"{api.path} cut \ufffd" in last_prompt()


def test_thinking_can_be_turned_off(messages):
    answer = messages.ask("scripted", "[think]", thinking={"type": "disabled"})
    assert (answer.reasoning, answer.text) == ("", "Seen.")


def test_template_arguments_reach_the_template(api, last_prompt):
    api.ask("scripted", f"kwargs {api.path}", chat_template_kwargs={"enable_thinking": False})
    assert last_prompt().endswith("<think>\n\n</think>\n\n")


def test_a_last_assistant_message_is_continued(messages, last_prompt):
    messages.ask("scripted", [user("Name a colour."), {"role": "assistant", "content": "My colour is"}])
    assert "assistant\nMy colour is" in last_prompt() and "My colour is<|im_end|>" not in last_prompt()
