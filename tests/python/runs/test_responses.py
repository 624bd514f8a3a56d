"""Stored responses, through OpenAI's SDKs."""

import agents
import openai
import pytest

from harness import until
from operations.common import ENDLESS

from .common import SLOW_STORY, STORY, call, sdk

SCRIPT = {
    "rules": [
        {"last_turn_contains": "<tool_response>", "reply": "Done."},
        {"last_turn_contains": "[write]", "reply": call("terminal", command="echo kept > note")},
        {"last_turn_contains": "[read]", "reply": call("terminal", command="cat note")},
        {"last_turn_contains": "the weather?", "reply": call("weather", city="Oslo")},
        {"last_turn_contains": "[sleep]", "reply": call("terminal", command="sleep 600")},
        {"contains": ["I am Blue", "Who am I"], "reply": "You are Blue."},
        {"reply": "<think>Hm.</think>Hello."},
    ],
    "record": "prompts",
}
TERMINAL = {"extra_body": {"enabled_tools": ["terminal"]}}


@pytest.fixture(scope="module")
def service(module_home):
    return module_home.scripted("m", SCRIPT).scripted("endless", ENDLESS).serve()


@pytest.fixture
def responses(service):
    return sdk(service).responses


def test_it_is_stored_listed_and_deleted(responses):
    made = responses.create(model="m", input="I am Blue", metadata={"a": "b"})
    assert made.store and responses.retrieve(made.id) == made
    later = responses.create(model="m", input="Who am I?", previous_response_id=made.id)
    items = list(responses.input_items.list(later.id, order="asc", limit=1))
    assert [it.content[0].text for it in items] == ["I am Blue", "Hm.", "Hello.", "Who am I?"]
    responses.delete(made.id)
    with pytest.raises(openai.NotFoundError, match="previous_response_id"):
        responses.create(model="m", input="Hi", previous_response_id=made.id)
    assert (
        responses.create(model="m", input="Who am I?", previous_response_id=later.id).output_text
        == "You are Blue."
    )
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(responses.create(model="m", input="Hi", store=False).id)


def test_a_continued_response_keeps_the_cache_and_the_folder_but_not_the_instructions(responses, service):
    wrote = responses.create(model="m", input="[write]", **TERMINAL)
    read = responses.create(model="m", input="[read]", previous_response_id=wrote.id, **TERMINAL)
    assert read.output[0].output == "kept\n" and wrote.output[0].model_extra["_files"][0]["name"] == "note"
    assert read.usage.input_tokens_details.cached_tokens > 0.9 * read.usage.input_tokens
    assert responses.create(model="m", input="[read]", **TERMINAL).output[0].error

    told = responses.create(model="m", input="Hi", instructions="Be terse.")
    responses.create(model="m", input="Again", previous_response_id=told.id)
    assert "terse" not in str(service.home.records("prompts")[-1])


def test_items_can_be_sent_by_reference(responses, service):
    made = responses.create(model="m", input="[write]", **TERMINAL)
    ask, then = ([{"role": "user", "content": text}] for text in ("[write]", "Thanks"))
    for items in made.output, [{"type": "item_reference", "id": item.id} for item in made.output]:
        responses.create(model="m", input=ask + items + then)
    whole, referred = (it["prompt"] for it in service.home.records("prompts")[-2:])
    assert whole == referred and "echo kept" in whole
    with pytest.raises(openai.NotFoundError, match=r"input\[0\].id"):
        responses.create(model="m", input=[{"type": "item_reference", "id": "msg_1"}])


def test_a_background_response_is_polled_and_cancelled(responses):
    made = responses.create(model="endless", input="Go", background=True)
    assert (made.status, made.background) == ("queued", True)
    until(lambda: responses.retrieve(made.id).output_text, "it writes")
    with pytest.raises(openai.BadRequestError, match="has not ended"):
        responses.create(model="m", input="Hi", previous_response_id=made.id)
    cancelled = responses.cancel(made.id)
    assert cancelled.status == "cancelled" and responses.cancel(made.id) == cancelled
    assert responses.create(model="m", input="Hi", previous_response_id=made.id).status == "completed"
    with pytest.raises(openai.BadRequestError, match="only a background"):
        responses.cancel(responses.create(model="m", input="Hi").id)


def test_a_call_that_was_cancelled_is_in_the_next_turn(responses, service):
    made = responses.create(model="m", input="[sleep]", background=True, **TERMINAL)
    until(lambda: responses.retrieve(made.id).output, "the tool runs")
    responses.create(model="m", input="Stop", previous_response_id=responses.cancel(made.id).id)
    assert all(it in service.home.records("prompts")[-1]["prompt"] for it in ("sleep 600", "cut short"))


def test_a_foreground_response_dies_with_its_connection(responses):
    with responses.create(model="endless", input="Go", stream=True) as stream:
        response = next(stream).response.id
    until(lambda: responses.retrieve(response).status == "cancelled", "it is cancelled")


def test_a_stream_resumes_across_a_restart(home):
    service = home.scripted("m", SLOW_STORY).serve()
    stream = sdk(service).responses.create(model="m", input="Go", background=True, stream=True)
    seen = [next(stream) for _ in range(20)]
    responses, response = sdk(service.restart()).responses, seen[0].response.id
    seen += responses.retrieve(response, stream=True, starting_after=seen[-1].sequence_number)
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert [event.type for event in seen[:3]] == [
        "response.created",
        "response.queued",
        "response.in_progress",
    ]
    assert "".join(it.delta for it in seen if it.type == "response.output_text.delta") == STORY
    assert list(responses.retrieve(response, stream=True)) == seen
    with responses.stream(response_id=response, starting_after=10) as helper:
        assert helper.get_final_response().output_text == STORY


def test_the_agents_sdk_holds_a_conversation(service):
    @agents.function_tool
    def weather(city: str) -> str:
        return f"Snow in {city}"

    agents.set_tracing_disabled(True)
    model = agents.OpenAIResponsesModel(
        "m", openai.AsyncOpenAI(base_url=f"{service.http}/v1", api_key="none")
    )
    agent, last = agents.Agent(name="Helper", model=model, tools=[weather]), None
    for text, expected in [
        ("I am Blue", "Hello."),
        ("And the weather?", "Done."),
        ("Who am I?", "You are Blue."),
    ]:
        result = agents.Runner.run_sync(agent, text, previous_response_id=last)
        assert result.final_output == expected
        last = result.last_response_id
    assert service.home.records("prompts")[-1]["prompt"].count("Snow in Oslo") == 1
