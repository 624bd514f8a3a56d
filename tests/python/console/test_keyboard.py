"""The runs' and the fleet's pages, without a mouse."""

from playwright.sync_api import expect

from operations.common import ENDLESS
from runs.common import start

from .common import button, link, visit

MOST_TABS = 40


def press(page, control):
    """Tabs to it, sees that the focus shows, and presses Enter."""
    expect(control).to_be_enabled()
    for _ in range(MOST_TABS):
        page.keyboard.press("Tab")
        if control.evaluate("it => it === document.activeElement"):
            break
    else:
        raise AssertionError(f"Tab never reaches {control}")
    assert control.evaluate("it => getComputedStyle(it).outlineStyle") != "none"
    page.keyboard.press("Enter")


def test_runs_and_models_are_managed_by_keyboard(home, page):
    service = home.scripted("m", ENDLESS | {"step_ms": 50}).serve()
    start(service, text="Go on")
    visit(page, service)
    dialog = page.get_by_role("dialog")
    press(page, link(page, "Runs"))
    press(page, page.get_by_role("link", name="Go on"))
    expect(link(page, "All runs")).to_be_visible()
    press(page, page.get_by_role("button", name="Cancel"))
    press(page, button(dialog, "Cancel the run"))
    expect(dialog).to_have_count(0)
    press(page, page.get_by_role("button", name="Delete"))
    press(page, button(dialog, "Delete"))
    expect(page.get_by_text("No runs yet")).to_be_visible()

    press(page, link(page, "Fleet"))
    press(page, button(page, "Unload m"))
    expect(page.get_by_text("No model is loaded")).to_be_visible()
    press(page, button(page, "Load m"))
    expect(page.get_by_role("list", name="Workers")).to_contain_text("ready")
