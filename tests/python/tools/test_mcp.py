"""MCP over both transports, against a server written with the official SDK."""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from harness import free_port

from .bench import Bench, alive, until

SERVER = str(Path(__file__).with_name("mcp_server.py"))
KEY = "sk-do-not-show"


def stdio(bench, **settings):
    return {"command": sys.executable, "args": [SERVER, bench.top], **settings}


def start_http(bench, port):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    bench.http = subprocess.Popen([sys.executable, SERVER, bench.top, str(port)])
    until(listening, "the MCP server listens")


def ready(bench, tool="echo"):
    until(lambda: f"mcp__notes__{tool}" in bench.cli("tools"), f"{tool} is offered")
    return bench


def about(bench, **arguments):
    return json.loads(bench.ok("mcp__notes__about", arguments))


@pytest.fixture(scope="module", params=["stdio", "http"])
def box(request):
    with Bench() as bench:
        bench.http, bench.mcp_port = None, free_port()
        notes = stdio(bench, env={"GIVEN": "a b"}, pass_env=["PASSED"])
        if request.param == "http":
            start_http(bench, bench.mcp_port)
            notes = {
                "url": f"http://127.0.0.1:{bench.mcp_port}/mcp",
                "headers": {"Authorization": f"Bearer {KEY}"},
            }
        try:
            yield ready(bench.start(mcp={"notes": notes}, env={"SECRET_KEY": "hunter2", "PASSED": "c"}))
        finally:
            if bench.http:
                bench.http.kill()
                bench.http.wait()


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("echo", ('echo {"a": [1]}', False)),
        ("files_read_all", ('files/read.all {"a": [1]}', False)),
        ("structured", ('{"total":3}', False)),
        ("fail", ("No such note.", True)),
    ],
)
def test_tools_from_every_page_can_be_called(box, tool, expected):
    assert box.call(f"mcp__notes__{tool}", {"a": [1]}) == expected


def test_each_kind_of_content_becomes_text(box):
    assert box.ok("mcp__notes__kinds", {}).splitlines() == [
        "Here:",
        "[image: image/png, 4 bytes, not shown]",
        "[audio: audio/wav, 4 bytes, not shown]",
        "[resource: note://a]",
        "A note.",
        "[resource: note://b, binary, 4 bytes, not shown]",
        "[link: More at note://c]",
    ]
    huge = box.ok("mcp__notes__huge", {})
    assert len(huge) <= 65_536 and "truncated" in huge


def test_a_changed_list_is_followed(box):
    box.ok("mcp__notes__grow", {})
    assert ready(box, "grown").ok("mcp__notes__grown", {}) == "grown {}"


def test_a_server_gets_only_what_its_config_gives_it(box):
    seen = about(box)
    if box.http:
        assert seen["headers"]["authorization"] == f"Bearer {KEY}"
    else:
        assert [seen["env"].get(name) for name in ["GIVEN", "PASSED", "SECRET_KEY"]] == ["a b", "c", None]
        assert seen["env"]["HOME"] == str(box.top)


def test_cancelling_reaches_the_server_and_holds_up_no_other_call(box):
    events = box.events("mcp__notes__wait", {})
    next(events)
    until((box.top / "waiting").exists)
    pid = about(box)["pid"]
    events.close()
    until((box.top / "cancelled").exists)
    assert about(box)["pid"] == pid


def test_a_server_that_dies_fails_its_call_and_comes_back(box):
    first = about(box)["pid"]
    result, is_error = box.call("mcp__notes__die", {})
    assert is_error and "MCP server `notes`" in result
    if box.http:
        box.http.wait()
        start_http(box, box.mcp_port)
        ready(box)
    assert about(box)["pid"] != first


def test_a_server_and_its_children_die_with_the_service_even_when_stuck(bench):
    ready(bench.start(mcp={"notes": stdio(bench, call_timeout=1)}))
    seen = about(bench, child=True)
    assert "timed out after 1s" in bench.call("mcp__notes__block", {})[0]
    assert alive(seen["pid"]) and alive(seen["child"])
    bench.process.kill()
    until(lambda: not alive(seen["pid"]) and not alive(seen["child"]))


def test_broken_servers_are_warnings_with_their_causes_and_no_keys(bench):
    visits = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            visits.append(self.path)
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response({"/moved": 307}.get(self.path, 403))
            self.send_header("location", f"http://localhost:{self.server.server_port}/elsewhere")
            self.end_headers()
            self.wfile.write(f"Bad key {self.headers['x-key']}".encode())

    with HTTPServer(("127.0.0.1", 0), Refuser) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        url, headers = f"http://127.0.0.1:{web.server_port}", {"x-key": KEY}
        crash = {"command": "sh", "args": ["-c", "echo bad $TOKEN >&2; exit 3"], "env": {"TOKEN": KEY}}
        servers = {
            "missing": (
                {"command": "no-such-server", "env": {"PATH": "/one:/two"}},
                "searched was /one:/two",
            ),
            "crashes": (crash, "(exit code 3). Its last output: bad [hidden]"),
            "silent": ({"command": "sleep", "args": ["600"], "startup_timeout": 0.2}, "within 200ms"),
            "empty": ({}, "either `command` or `url`"),
            "schemeless": ({"url": "localhost/mcp"}, "starts with http://"),
            "closed": ({"url": f"http://127.0.0.1:{free_port()}/mcp?key={KEY}"}, "Connection refused"),
            "forbidden": ({"url": f"{url}/mcp", "headers": headers}, "403"),
            "moved": ({"url": f"{url}/moved", "headers": headers}, "redirects to another host"),
        }
        bench.start(mcp={name: config for name, (config, _) in servers.items()})
        listing = until(lambda: "still starting" not in (text := bench.cli("tools")) and text)
        web.shutdown()
    for name, (_, reason) in servers.items():
        assert any(f"`{name}`" in line and reason in line for line in listing.splitlines()), listing
    assert KEY not in listing + bench.log() and "/elsewhere" not in visits
    assert bench.shell("echo fine") == "fine\n"


def test_a_server_that_never_answers_holds_up_no_other_tool(bench):
    bench.start(mcp={"stuck": {"command": "sleep", "args": ["600"], "startup_timeout": "1h"}})
    assert bench.shell("echo fine") == "fine\n"
