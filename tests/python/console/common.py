"""What a user does on the page, and the servers that stand in for other hosts."""

import os
import signal
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from playwright.sync_api import expect

from operations.common import workers
from runs.common import STORY

# The first worker hangs in mid-answer, so a test has all the time it needs. Its successor finishes the story.
HALF_TOLD = {"rules": [{"reply": STORY}], "faults": [{"action": "hang", "after": "word30", "times": 1}]}
FIRST_PART = STORY[: STORY.index(" word20")]


def rule(heard, reply):
    return {"last_turn_contains": heard, "reply": reply}


def visit(page, service, route=""):
    response = page.goto(f"{service.http}/#/{route}")
    assert response is None or "<script" in response.text(), "this drover has no console; run `make build`"


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def say(page, text):
    """Sends a message, and gives its answer."""
    answers = page.get_by_role("article", name="Answer")
    page.get_by_role("textbox", name="Message").fill(text)
    earlier = answers.count()
    button(page, "Send").click()
    return answers.nth(earlier)


def ended(answer):
    expect(answer).to_have_attribute("aria-busy", "false")
    return answer


def enable_tools(page, *names, **choices):
    """`choices` are the dialog's lists, by the start of their labels."""
    button(page, "Tools").click()
    for name in names:
        page.get_by_role("checkbox", name=name, exact=True).check()
    for label, choice in choices.items():
        page.get_by_role("combobox", name=label).select_option(choice)
    button(page, "Done").click()


def confirm(page, action):
    button(page.get_by_role("dialog"), action).click()


def kill_worker(service, model="m"):
    os.kill(workers(service)[model], signal.SIGKILL)


@contextmanager
def loopback(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
