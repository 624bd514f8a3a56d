"""`/v1/runs`, the commands over gRPC's `Runs`, and what is stored for whom."""

import json
import signal
import sqlite3
import subprocess

import pytest

from harness import BIN, PATIENCE, until
from operations.common import CHAT, ENDLESS, ask, calls, says, send

from .common import SLOW_STORY, STORY, bearer, ended, events, first, get, start, text_of

RESPONSES = "/v1/responses"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, ask("m")),
        ("/v1/messages", ask("m", max_tokens=99)),
        ("/v1/completions", {"model": "m", "prompt": "Hi"}),
    ],
)
def test_every_api_takes_background(home, path, body, stream):
    service = home.scripted("m", says("Hello")).serve()
    reply = send(service, path, body | {"background": True, "stream": stream})
    assert reply.status == 200 and (stream or "Hello" in str(json.loads(reply.text)))
    assert text_of(events(service, reply.headers["x-run-id"])) == "Hello"


def test_clients_attach_from_any_event(home):
    service = home.scripted("m", SLOW_STORY).serve()
    run = start(service)
    live = list(events(service, run, 20))
    whole = list(events(service, run))
    assert text_of(whole) == STORY and live == whole[21:] == list(events(service, run, 20))
    resumed = send(service, f"/v1/runs/{run}/events", headers={"last-event-id": str(len(whole) - 2)})
    assert resumed.text.startswith(f"id: {len(whole) - 1}\n") and not list(events(service, run, 10**6))
    assert "`after`" in send(service, f"/v1/runs/{run}/events?after=soon").text


def test_tokens_that_wait_share_a_write(home):
    service = home.config("server.state_dir = 'state'").scripted("m", says("w" * 3000)).serve()
    count = ended(service, start(service))["events"]
    [(writes,)] = sqlite3.connect(home.path / "state/runs/journal.db").execute("SELECT count(*) FROM events")
    assert writes < count / 3


def test_a_run_is_private_to_its_key(home):
    service = home.config("server.api_keys = ['mine', 'yours']").scripted("m", ENDLESS).serve()
    made = send(service, RESPONSES, {"model": "m", "input": "Hi", "background": True}, bearer("mine"))
    run, response = f"/v1/runs/{made.headers['x-run-id']}", json.loads(made.text)["id"]
    path = f"{RESPONSES}/{response}"
    routes = [("GET", it) for it in (run, f"{run}/events", path, f"{path}/input_items", "/v1/runs/%ff")]
    routes += [("POST", f"{run}/cancel"), ("POST", f"{path}/cancel"), ("DELETE", run), ("DELETE", path)]
    for method, route in routes:
        assert send(service, route, None, bearer("yours"), method).status == 404, route
    continued = {"model": "m", "input": "Hi", "previous_response_id": response}
    assert send(service, RESPONSES, continued, bearer("yours")).status == 404
    assert get(service, "/v1/runs", "yours")["data"] == [] and not get(service, run, "mine")["ended_at"]


def test_only_background_runs_and_stored_responses_reach_the_disk(home):
    service = home.config("server.state_dir = 'state'").scripted("m", says("Hello")).serve()
    send(service, CHAT, ask("m", "secret-one"))
    send(service, RESPONSES, {"model": "m", "input": "secret-two", "store": False})
    assert send(service, CHAT, ask("nothing", "secret-three", background=True)).status == 404
    run = ended(service, start(service, text="secret-four"))["id"]

    def stored():
        return b"".join(file.read_bytes() for file in (home.path / "state").rglob("*") if file.is_file())

    assert [it["id"] for it in get(service, "/v1/runs")["data"]] == [run]
    assert b"secret-four" in stored() and b"secret-t" not in stored() and b"secret-one" not in stored()
    assert send(service, f"/v1/runs/{run}", method="DELETE").status == 200
    assert b"secret" not in stored()


def test_retention_ends_runs_and_zero_stores_nothing(home):
    service = home.config("server.run_retention = '1s'").scripted("m", says("Hello")).serve()
    run = start(service)
    until(lambda: send(service, f"/v1/runs/{run}").status == 404, "it expires")
    config = home.path / "config.toml"
    config.write_text(config.read_text().replace("'1s'", "0"))
    service = service.restart()
    assert json.loads(send(service, RESPONSES, {"model": "m", "input": "Hi"}).text)["store"] is False
    refused = send(service, CHAT, ask("m", background=True))
    assert refused.status == 400 and "run_retention" in refused.text


def test_the_oldest_runs_make_room(home):
    service = home.config("server.max_run_storage = '1MiB'").scripted("m", says("Hello")).serve()

    def store(size):
        return send(service, RESPONSES, {"model": "m", "input": "Hi", "metadata": {"pad": "x" * size}})

    runs = [store(300_000).headers["x-run-id"] for _ in range(6)]
    too_large = store(2 << 20)
    assert too_large.status == 503 and "max_run_storage" in too_large.text
    kept = [it["id"] for it in get(service, "/v1/runs")["data"]]
    assert 2 <= len(kept) <= 3 and kept == runs[::-1][: len(kept)]
    assert send(service, f"/v1/runs?after={runs[0]}").status == 404
    page = get(service, f"/v1/runs?limit=1&after={kept[0]}")
    assert (page["first_id"], page["has_more"]) == (kept[1], len(kept) == 3)


@pytest.mark.parametrize(("megabytes", "file_status"), [(4, 200), (6, 200), (12, 404)])
def test_large_files_cost_no_other_run_its_place_needlessly(home, megabytes, file_status):
    home.config("server.max_run_storage = '10MiB'").scripted("small", says("Hello"))
    service = home.scripted("m", calls("terminal", command=f"head -c {megabytes}M /dev/zero > large")).serve()
    runs = [start(service, "small"), start(service, enabled_tools=["terminal"])]
    [file] = first(service, runs[1], "tool_end")["files"]
    assert [ended(service, run)["status"] for run in runs] == ["completed"] * 2
    service = service.restart(signal.SIGTERM)
    ended(service, start(service, "small"))
    assert [it["id"] for it in get(service, "/v1/runs")["data"]][1:] == runs[::-1]
    assert send(service, f"/v1/files/{file['id']}").status == file_status


def test_the_commands_start_list_follow_and_cancel(home):
    assert "drover serve" in home.drover("run", "--background", "Hi").stderr
    service = home.scripted("m", SLOW_STORY).scripted("endless", ENDLESS).serve()
    run = service.drover("run", "-m", "m", "--background", "Tell a story").stdout.strip()
    command, env = [BIN / "drover", "attach", run], home.env | {"DROVER_ADDR": service.grpc}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, bufsize=0) as attached:
        begun = attached.stdout.read(1)
        service = service.restart()
        assert (begun + attached.communicate(timeout=PATIENCE)[0]).decode() == STORY + "\n"
    assert attached.returncode == 0

    endless = service.drover("run", "-m", "endless", "--background", "Go on").stdout.strip()
    assert "is cancelled" in service.drover("cancel", endless).stderr
    assert "already ended" in service.drover("cancel", run).stderr
    rows = [line.split()[:3] for line in service.drover("runs").stdout.splitlines()[1:]]
    assert rows == [[endless, "cancelled", "endless"], [run, "completed", "m"]]
    failed = service.drover("attach", "--json", endless)
    assert failed.returncode == 1 and json.loads(failed.stdout.splitlines()[-1])["code"] == "cancelled"
    assert "no stored run" in service.drover("attach", "run_1").stderr


def test_attach_asks_only_for_the_approval_that_is_open(home):
    service = home.scripted("m", calls("terminal", command="echo ran")).serve()
    run = start(service, enabled_tools=["terminal"], confirm_tool_calls=True)
    first(service, run, "approval_required")
    asked, again = (service.drover("attach", run, input="y\n") for _ in range(2))
    assert "Run terminal?" in asked.stderr and "Run terminal?" not in again.stderr
    assert "| ran" in again.stderr and asked.stdout == again.stdout == "Done.\n"
