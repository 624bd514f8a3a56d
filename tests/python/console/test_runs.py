"""The stored runs' pages."""

from playwright.sync_api import expect

from operations.common import ENDLESS, calls
from runs.common import get, start

from .common import button, confirm, link, visit


def test_a_run_is_listed_cancelled_and_deleted(home, page):
    service = home.scripted("m", ENDLESS).serve()
    visit(page, service, "runs")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    run = start(service, text="Go on")
    row = page.get_by_role("list", name="Runs").get_by_role("listitem")
    expect(row).to_contain_text("running")
    row.get_by_role("button", name="Cancel").click()
    confirm(page, "Cancel the run")
    expect(row).to_contain_text("cancelled")
    row.get_by_role("button", name="Delete").click()
    confirm(page, "Delete")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert get(service, "/v1/runs")["data"] == []
    visit(page, service, f"runs/{run}")
    expect(page.get_by_text("There is no such run")).to_be_visible()


def test_a_timeline_follows_another_clients_run_and_takes_its_approval(home, page):
    service = home.scripted("m", calls("terminal", command="echo ran")).serve()
    start(service, text="Do it", enabled_tools=["terminal"], confirm_tool_calls=True)
    visit(page, service)
    link(page, "Runs").click()
    expect(page.get_by_role("list", name="Runs")).to_contain_text("needs approval")
    page.get_by_role("link", name="Do it").click()
    button(page, "Approve").click()
    expect(page.locator(".step .when strong")).to_have_text(["Start", "Tool call", "Text", "End"])
    expect(page.get_by_role("group", name="Output")).to_have_text("ran")
    expect(page.get_by_text("completed")).to_be_visible()
