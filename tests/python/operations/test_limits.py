"""A request past a limit is refused at once, and takes no memory to refuse."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from harness import until

from .common import CHAT, ENDLESS, GRPC_CHAT, ask, call_grpc, calls, connect, field, says, send, stream


def test_a_connection_past_the_limit_is_told_so_and_can_still_ask_for_health(home):
    service = home.config("server.max_connections = 2").scripted("m", says("OK.")).serve()
    held = [connect(service) for _ in range(2)]
    for connection in held:
        connection.request("GET", "/health")
        connection.getresponse().read()
    refused = send(service, CHAT, ask("m"))
    assert refused.status == 429 and "max_connections" in refused.text
    assert send(service, "/health").status == 200
    held.pop().close()
    until(lambda: send(service, CHAT, ask("m")).status == 200, "there is room again")


def test_requests_in_flight_share_one_budget(home):
    service = home.config('server.max_request_memory = "1MiB"').scripted("m", ENDLESS).serve()
    large = ask("m", "short", user="x" * 50_000)
    running = stream(service, large | ask("m", "Go on."))
    next(running)
    refused = send(service, CHAT, large)
    assert (refused.status, refused.headers["retry-after"]) == (
        429,
        "1",
    ) and "max_request_memory" in refused.text
    assert send(service, CHAT, ask("m", "short")).answer == "Done."
    alone = send(service, CHAT, ask("m", "x" * 200_000))
    assert alone.status == 413 and "max_request_memory" in alone.text
    running.close()
    until(lambda: send(service, CHAT, large).status == 200, "the budget is returned")


def test_a_wrong_key_is_401_even_under_a_large_body(home):
    service = home.config('server.api_keys = ["key"]').serve()
    assert send(service, CHAT, b" " * (20 << 20), {"x-api-key": "wrong"}).status == 401


def test_a_declared_size_is_refused_before_the_body_comes(home):
    connection = connect(home.serve())
    connection.request("POST", CHAT, b"{", {"content-length": str(1 << 40)})
    assert connection.getresponse().status == 413


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_flood_of_oversized_requests_stays_under_the_memory_limit(home):
    service = home.config('server.max_request_memory = "256MiB"').scripted("m", says("OK.")).serve()
    # Parsed, each of these would take from 300 MB to 2 GB.
    many_values = json.dumps(ask("m"))[:-1].encode() + b',"x":[' + b"0," * 4_000_000 + b"0]}"
    many_messages = field(2, b"") * 4_000_000
    many_calls = field(2, field(4, b"") * 4_000_000)
    wide_json = field(2, field(1, b"user") + field(4, field(3, b'{"a":[' + b"0," * 4_000_000 + b"0]}")))
    attempts = [
        lambda: send(service, CHAT, many_values).status,
        lambda: send(service, CHAT, b" " * (33 << 20)).status,
    ]
    attempts += [
        lambda it=it: call_grpc(service, GRPC_CHAT, it)[0] for it in (many_messages, many_calls, wide_json)
    ]

    invalid, full = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED
    assert [attempt() for attempt in attempts] == [400, 413, invalid, invalid, invalid]
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda attempt: attempt(), attempts * 4)) <= {400, 413, 429, invalid, full}
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1])
    assert peak < 256 << 10
    assert send(service, CHAT, ask("m")).answer == "OK."


def test_a_work_folder_stops_growing_at_its_limit_and_can_be_emptied(home):
    home.config('tools.max_folder_size = "2MiB"')
    commands = {
        "one": "head -c 9000000 /dev/zero >big; wc -c <big; rm big",
        "many": "for i in 1 2 3 4; do head -c 1000000 /dev/urandom >$i; done; sleep 600",
        "more": "env echo hello >new; echo size $(wc -c <new); rm 1 2 3",
        "again": "echo hello >new; cat new",
    }
    for name, command in commands.items():
        home.scripted(name, calls("terminal", command=command))
    home.scripted("python", calls("python", code="import os; os.remove('1'); print('removed')"))
    service = home.scripted("edit", calls("edit_file", path="new", new_string="hi")).serve()

    def result(model):
        reply = send(
            service, CHAT, ask(model, enabled_tools=["terminal", "edit_file", "python"], session_id="s")
        )
        return json.loads(reply.text)["_toolEvents"][-1]["result"]

    assert str(2 << 20) in result("one")
    assert "stopped, because the work folder holds more than 2 MiB" in result("many")
    assert "delete files to make room" in result("edit")
    assert "nothing can be written" in (full := result("more")) and "size 0" in full
    assert result("again").strip() == "hello"
    assert "stopped" in result("many") and result("python").endswith("removed\n")
