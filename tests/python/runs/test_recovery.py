"""What a background run survives, and how it ends when it cannot go on."""

import json
import signal
import subprocess

import pytest

from harness import until
from operations.common import CHAT, ENDLESS, ask, calls, reload, says, send

from .common import SLOW_STORY, STORY, ended, events, first, get, start, text_of

RESPONSES = "/v1/responses"


def test_sigterm_parks_it_at_once_and_tells_its_clients(home):
    service = home.config("server.drain_timeout = '1h'").scripted("m", ENDLESS).serve()
    stream = events(service, run := start(service))
    seen = [next(stream), next(stream)]
    service = service.restart(signal.SIGTERM)
    *rest, last = stream
    assert last["type"] == "detached" and f"drover attach {run}" in last["error"]["message"]
    after = (seen + rest)[-1]["number"]
    assert next(events(service, run, after))["number"] == after + 1


@pytest.mark.parametrize("approve", [True, False])
def test_an_approval_waits_with_nobody_attached(home, approve):
    service = home.scripted("m", calls("terminal", command="echo ran")).serve()
    run = start(service, enabled_tools=["terminal"], confirm_tool_calls=True)
    approval = first(service, run, "approval_required")["approval_id"]
    for _ in range(7):
        service = service.restart()
    assert get(service, f"/v1/runs/{run}")["approval_id"] == approval
    assert send(service, f"/v1/approvals/{approval}", {"approve": approve}).status == 200
    assert (first(service, run, "tool_end")["result"] == "ran\n") == approve
    assert ended(service, run)["status"] == "completed"


def test_a_tool_that_was_cut_short_is_not_run_again(home):
    script = calls("terminal", command="echo once >> log; cat log; sleep 600") | {"record": "prompts"}
    service = home.scripted("m", script).serve()
    run = start(service, enabled_tools=["terminal"])
    first(service, run, "tool_output")
    service = service.restart()
    assert "cut short" in first(service, run, "tool_end")["result"]
    assert ended(service, run)["status"] == "completed" and "cut short" in str(home.records("prompts")[-1])
    assert [log.read_text() for log in home.path.rglob("work/log")] == ["once\n"]


@pytest.mark.parametrize(("gone", "said"), [("model", 'no model named "m"'), ("tool", "terminal")])
def test_it_ends_clearly_when_its_model_or_tool_is_gone(home, gone, said):
    service = home.scripted("m", calls("terminal", command="echo on; sleep 600")).serve()
    run = start(service, enable_tools=True)
    first(service, run, "tool_output")
    config = home.path / "config.toml"
    config.write_text("" if gone == "model" else "tools.allow = ['python']\n" + config.read_text())
    end = ended(service.restart(), run)
    assert end["status"] == "failed" and said in end["error"]["message"]


def test_a_run_under_which_the_service_keeps_dying_is_given_up(home):
    service = home.scripted("m", says("Hello")).serve()
    home.write("m.json", json.dumps({"load_ms": 600_000}))
    run = json.loads(send(service, RESPONSES, {"model": "m", "input": "Hi", "background": True}).text)["id"]
    for _ in range(6):
        until(lambda service=service: "loading" in service.drover("ps").stdout, "the run is at work")
        service = service.restart()
    assert "given up" in ended(service, run)["error"]["message"]


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_a_revoked_keys_runs_stop(home, how):
    home.write("keys", "one\ntwo\n")
    service = home.config("server.api_keys_file = 'keys'").scripted("m", ENDLESS).serve()
    revoked, kept = (start(service, key=key) for key in ("one", "two"))
    home.write("keys", "two\n")
    service = service.restart() if how == "restart" else reload(service) and service
    home.write("keys", "one\ntwo\n")
    reload(service)
    assert "revoked" in ended(service, revoked, "one")["error"]["message"]
    assert get(service, f"/v1/runs/{kept}", "two")["status"] == "in_progress"


def test_a_damaged_journal_is_set_aside(home):
    service = home.config("server.state_dir = 'state'").scripted("m", SLOW_STORY).serve()
    ended(service, start(service))
    service.process.kill()
    service.process.wait()
    folder = home.path / "state/runs"
    for file in folder.iterdir():
        file.write_bytes(b"not a database" * 1000)
    service = home.serve()
    assert "the journal of runs is damaged" in service.log()
    assert [it.read_bytes()[:14] for it in folder.glob("journal-damaged-*.db")] == [b"not a database"]
    assert text_of(events(service, start(service))) == STORY


def test_a_full_disk_fails_that_run_alone(home):
    (home.path / "state").mkdir()
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none state && exec "$@"', "sh"]
    if subprocess.run(["sh", "-c", '"$@"', "sh", *mount, "true"], cwd=home.path, check=False).returncode:
        pytest.skip("this system does not let a test mount a small disk")
    service = home.config("server.state_dir = 'state'").scripted("m", ENDLESS).serve(prefix=mount)
    earlier = ended(service, start(service, text="short"))
    run = start(service)
    filler = home.path / f"/proc/{service.process.pid}/root{home.path}/state/filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(5 << 20))
    *seen, last = events(service, run)
    assert last["type"] == "error" and "make room on the disk" in last["error"]["message"]
    assert send(service, CHAT, ask("m", "short")).answer == "Done."
    assert send(service, RESPONSES, {"model": "m", "input": "short", "store": False}).status == 200

    filler.unlink()
    assert ended(service, start(service, text="short"))["status"] == "completed"
    assert (
        list(events(service, run)) == [*seen, last] and get(service, f"/v1/runs/{earlier['id']}") == earlier
    )
