"""Chatting: the tool loop, attachments, and answers that outlive the page, a worker or the service."""

import re

import pytest
from playwright.sync_api import expect

from harness import ROOT, until
from operations.common import ENDLESS, says
from runs.common import STORY, call, get

from .common import (
    FIRST_PART,
    HALF_TOLD,
    button,
    confirm,
    enable_tools,
    ended,
    kill_worker,
    link,
    rule,
    say,
    visit,
)

PICTURE = ROOT / "tests/models/fitting.png"
NO_STORAGE = "server.run_retention = 0"
STALLING = {
    "rules": [
        rule("denied", "Then I will not."),
        rule("<tool_response>", "It is **42**."),
        rule("You described a plan", call("python", code="print(6 * 7)")),
        rule("Thanks", "You are welcome."),
        {"reply": "<think>\nA product.\n</think>\n\nI'll use the python tool to find out."},
    ],
    "nudge_by_default": True,
    "record": "prompts.jsonl",
}


@pytest.mark.parametrize("config", ["", NO_STORAGE], ids=["stored", "unstored"])
def test_a_chat_goes_through_a_nudge_and_an_approval(home, page, config):
    visit(page, home.config(config).scripted("m", STALLING).serve())
    enable_tools(page, "python")
    answer = say(page, "What is 6 * 7?")
    expect(answer).to_contain_text(re.compile(r"find out\.\s*Nudged.*print\(6 \* 7\)"))
    button(answer, "Approve").click()
    expect(answer.get_by_role("group", name="Output")).to_have_text("42")
    expect(ended(answer).locator(".markdown strong")).to_have_text("42")
    expect(answer).to_contain_text("tokens/s")
    answer.get_by_role("button", name="Thought for").click()
    expect(answer).to_contain_text("A product.")

    expect(say(page, "Thanks")).to_contain_text("You are welcome.")
    assert "<tool_response>\n42" in home.records("prompts.jsonl")[-1]["prompt"]


def test_an_approval_survives_a_reload_and_is_denied_by_keyboard(home, page):
    visit(page, home.scripted("m", STALLING).serve())
    enable_tools(page, "python")
    answer = say(page, "What is 6 * 7?")
    expect(button(answer, "Deny")).to_be_visible()
    page.reload()
    expect(button(answer, "Deny")).to_be_visible()
    expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        page.keyboard.press(key)
    expect(ended(answer)).to_contain_text(re.compile("Denied.*Then I will not", re.DOTALL))


def test_a_reload_in_mid_answer_loses_nothing_nor_does_a_killed_worker(home, page):
    service = home.scripted("m", HALF_TOLD).serve()
    visit(page, service)
    answer = say(page, "Tell a story")
    expect(answer).to_contain_text(FIRST_PART)
    page.reload()
    expect(answer).to_contain_text(FIRST_PART)
    expect(button(page, "Stop")).to_be_visible()
    kill_worker(service)
    expect(ended(answer).locator(".markdown")).to_have_text(STORY)
    expect(answer).to_contain_text("Worker restarted")
    assert len(get(service, "/v1/runs")["data"]) == 1


def test_a_reload_while_the_model_loads_finds_the_run_and_can_stop_it(home, page):
    service = home.scripted("m", {"load_ms": 600_000}).serve()
    visit(page, service)
    answer = say(page, "Hi")
    expect(answer).to_contain_text("Loading m")
    page.reload()
    button(page, "Stop").click()
    expect(ended(answer)).to_contain_text("Stopped.")
    assert [run["status"] for run in get(service, "/v1/runs")["data"]] == ["cancelled"]


def test_the_page_says_when_the_service_is_gone_and_the_answer_goes_on(home, page):
    service = home.scripted("m", HALF_TOLD).serve()
    visit(page, service)
    answer = say(page, "Tell a story")
    expect(answer).to_contain_text(FIRST_PART)
    service.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    service.restart()
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(ended(answer).locator(".markdown")).to_have_text(STORY)


@pytest.mark.parametrize("config", ["", NO_STORAGE], ids=["stored", "unstored"])
def test_an_answer_can_be_stopped_and_its_message_edited(home, page, config):
    service = home.config(config).scripted("m", ENDLESS).serve()
    visit(page, service)
    answer = say(page, "Go on")
    expect(answer).to_contain_text("and on and on")
    button(page, "Stop").click()
    expect(ended(answer)).to_contain_text("Stopped.")
    until(lambda: get(service, "/v1/fleet")["workers"][0]["active"] == 0, "the model stops")
    button(answer, "Edit your message").click()
    expect(page.get_by_role("textbox", name="Message")).to_have_value("Go on")
    expect(say(page, "Be short")).to_contain_text("Done.")
    expect(page.get_by_role("article", name="You")).to_have_text(["Be short"])


def test_tools_show_their_live_output_diffs_and_files(home, page):
    rules = [
        rule("<tool_response>", "Done."),
        rule("Edit", call("edit_file", path="note.txt", old_string="old", new_string="new")),
        rule("Copy", call("terminal", command="cp picture.bin plot.png")),
        rule("Wait", call("terminal", command="echo so far; sleep 600")),
    ]
    visit(page, home.scripted("m", {"rules": rules}).serve())
    enable_tools(page, "edit_file", "terminal")
    uploads = {"note.txt": b"old\n", "picture.bin": PICTURE.read_bytes()}
    files = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in uploads.items()]
    page.locator("input[type=file]").set_input_files(files)

    answer = say(page, "Edit it")
    expect(answer.get_by_role("group", name="Diff")).to_contain_text("-old+new")
    button(answer, "Approve").click()
    with page.expect_download() as download:
        button(ended(answer), "Download note.txt").click()
    assert download.value.path().read_text() == "new\n"

    answer = say(page, "Copy it")
    button(answer, "Approve").click()
    expect(ended(answer).get_by_role("img", name="plot.png")).not_to_have_js_property("naturalWidth", 0)

    answer = say(page, "Wait")
    button(answer, "Approve").click()
    expect(answer.get_by_role("group", name="Output")).to_have_text("so far")
    button(page, "Stop").click()
    ended(answer)


def test_an_image_reaches_a_model_that_sees_and_does_not_spoil_the_chat_of_another(home, page):
    seeing = {"rules": [{"contains": ["###", "Be brief", "Buy milk"], "reply": "A picture."}], "vision": True}
    visit(page, home.scripted("blind", says("Hello.")).scripted("seeing", seeing).serve())
    model, picker = page.get_by_role("combobox", name="Model"), page.locator("input[type=file]")
    model.select_option("blind")
    picker.set_input_files(PICTURE)
    expect(say(page, "Look").get_by_role("alert")).to_contain_text("image")
    expect(say(page, "Hi")).to_contain_text("Hello.")

    model.select_option("seeing")
    button(page, "Chat settings").click()
    page.get_by_label("System prompt").fill("Be brief")
    page.keyboard.press("Escape")
    picker.set_input_files([PICTURE, home.write("list.txt", "Buy milk")])
    expect(say(page, "Look")).to_contain_text("A picture.")


def test_chats_are_listed_in_every_tab_and_deleted_with_their_runs(home, page):
    service, other = home.scripted("m", says("Hello.")).serve(), page.context.new_page()
    visit(page, service)
    visit(other, service)
    ended(say(page, "First"))
    link(other, "First").click()
    expect(other.get_by_role("article", name="Answer")).to_contain_text("Hello.")
    ended(say(other, "Second"))
    expect(page.get_by_role("article", name="You")).to_have_text(["First", "Second"])
    page.get_by_role("button", name="Delete the chat").click()
    confirm(page, "Delete")
    expect(link(other, "First")).to_have_count(0)
    assert get(service, "/v1/runs")["data"] == []


def test_a_phone_has_a_menu_and_nothing_wider_than_itself(home, page):
    wide = "w" * 300
    page.set_viewport_size({"width": 360, "height": 640})
    visit(
        page,
        home.scripted(wide[:80], says(f"{wide}\n\n```\n{wide}\n```\n\n| {wide} |\n|---|\n| 1 |")).serve(),
    )
    ended(say(page, wide))
    overflow = "nodes => Math.max(...nodes.map(it => it.scrollWidth - it.clientWidth))"
    for name in ("Fleet", "Runs"):
        assert page.locator("html, .transcript, .page").evaluate_all(overflow) == 0
        button(page, "Menu").click()
        link(page, name).click()
        expect(page.get_by_role("list", name=re.compile(f"Models|{name}"))).to_be_visible()
        expect(link(page, name)).to_be_hidden()
    assert page.locator("html, .page").evaluate_all(overflow) == 0
