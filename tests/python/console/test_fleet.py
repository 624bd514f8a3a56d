"""The fleet's page, and who may use it."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler

from playwright.sync_api import expect

from harness import PATIENCE, ROOT
from operations.common import ENDLESS, says, workers
from runs.common import get, start

from .common import button, confirm, ended, kill_worker, link, loopback, say, visit

WEIGHTS = (ROOT / "tests/models/parrot.gguf").read_bytes()


def hub(gate):
    """Has the repository `owner/tiny`, and holds back the end of its file until `gate` is set."""
    digest = hashlib.sha256(WEIGHTS).hexdigest()
    lfs = {"oid": digest, "size": len(WEIGHTS)}
    tree = [{"type": "file", "path": "tiny-Q8_0.gguf", "size": len(WEIGHTS), "oid": "a" * 40, "lfs": lfs}]

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            if "owner/tiny" not in self.path:
                return self.send_error(404)
            listing = tree if "/tree/" in self.path else {"id": "owner/tiny", "sha": "c" * 40}
            body = json.dumps(listing).encode() if "/api/" in self.path else WEIGHTS
            self.send_response(200)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body[:-1000])
            if body is WEIGHTS:
                gate.wait(PATIENCE)
            self.wfile.write(body[-1000:])

    return Hub


def test_a_model_is_pulled_loaded_unloaded_and_removed(home, page):
    gate = threading.Event()
    with loopback(hub(gate)) as endpoint:
        service = home.serve(env={"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0"})
        visit(page, service)
        link(page, "Pull a model").click()
        name = page.get_by_role("textbox", name="Model to pull")
        name.fill("owner/missing")
        name.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Could not pull owner/missing")
        button(page, "Dismiss").click()
        name.fill("owner/tiny")
        name.press("Enter")
        expect(page.get_by_role("progressbar")).to_have_attribute("max", str(len(WEIGHTS)))
        gate.set()
        expect(page.get_by_role("progressbar")).to_have_count(0)

    models = page.get_by_role("list", name="Models")
    models.get_by_role("button", name="Load owner/tiny").click()
    expect(page.get_by_role("list", name="Workers")).to_contain_text(re.compile("owner/tiny.*ready"))
    expect(page.get_by_role("group").filter(has_text="owner/tiny")).to_be_visible()
    models.get_by_role("button", name="Unload owner/tiny").click()
    expect(page.get_by_text("No model is loaded")).to_be_visible()

    models.get_by_role("button", name="Remove owner/tiny").click()
    confirm(page, "Keep it")
    assert len(get(service, "/v1/fleet")["models"]) == 1
    models.get_by_role("button", name="Remove owner/tiny").click()
    confirm(page, "Remove")
    expect(page.get_by_text("There are no models")).to_be_visible()
    assert list(home.path.rglob("*.gguf")) == []


def test_the_page_plots_the_load_and_shows_a_killed_worker_return(home, page):
    service = home.scripted("m", ENDLESS, "parallel = 1").serve()
    visit(page, service, "fleet")
    speed, wait = (
        page.get_by_role("figure", name=it).locator("strong") for it in ("a second", "first token")
    )
    expect(speed).to_have_text("0")
    start(service)
    expect(speed).to_have_text(re.compile("^[1-9]"))
    expect(wait).to_have_text(re.compile(r"\d m?s"))

    row, pid = page.get_by_role("list", name="Workers"), workers(service)["m"]
    expect(row).to_contain_text(re.compile(f"answering.*pid {pid}Running1 of 1Queued0Restarts0"))
    kill_worker(service)
    expect(row).to_contain_text(re.compile(rf"answering.*pid (?!{pid}\D)\d+Running1 of 1Queued0Restarts1"))


def test_a_model_that_cannot_load_says_why(home, page):
    visit(page, home.scripted("m", {"fail_load": "the weights are cut off"}).serve(), "fleet")
    button(page, "Load m").click()
    expect(page.get_by_role("alert")).to_contain_text("the weights are cut off")


def test_a_keyed_service_asks_for_a_key_and_only_an_admin_changes_models(home, page):
    service = (
        home.config("server.api_keys = ['user']\nserver.admin_keys = ['admin']")
        .scripted("m", says("Hello."))
        .serve()
    )
    visit(page, service)

    def enter(key):
        page.get_by_label("API key", exact=True).fill(key)
        page.keyboard.press("Enter")

    for wrong in ("wrong", "ключ"):
        page.reload()
        enter(wrong)
        expect(page.get_by_role("alert")).to_contain_text("does not know this key")
    enter("user")
    expect(ended(say(page, "Hi"))).to_contain_text("Hello.")
    link(page, "Fleet").click()
    page.reload()
    expect(page.get_by_text("Only an admin key can")).to_be_visible()
    assert page.get_by_role("main").get_by_role("button").count() == 0
    assert "user" not in page.evaluate("Object.values(localStorage)")

    button(page, "Forget the API key").click()
    enter("admin")
    button(page, "Unload m").click()
    expect(page.get_by_text("No model is loaded")).to_be_visible()
