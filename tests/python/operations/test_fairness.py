"""One key's flood does not starve another key, and a key can be held to limits of its own."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import until

from .common import CHAT, ENDLESS, GRPC_CHAT, ask, call_grpc, connect, field, metrics, send

A, B = ({"x-api-key": key} for key in "ab")
SHORT = ask("m", "short")


def serve(home, settings, keys=""):
    home.config(f'server.api_keys = ["a", "b"]\nserver.keyless_metrics = true\n{settings}')
    return home.scripted("m", ENDLESS, keys).serve()


def begin(service, **fields):
    """An endless reply for key A, which lasts until the connection is closed."""
    connection = connect(service)
    connection.request("POST", CHAT, json.dumps(ask("m", "Go on.", stream=True, **fields)), A)
    return connection


def test_a_key_gets_the_next_place_in_a_queue_that_another_has_filled(home):
    service = serve(home, "fleet.max_queue = 6", "parallel = 1")
    flood = [begin(service)]
    assert flood[0].getresponse().status == 200
    for count in range(1, 7):
        flood.append(begin(service))
        until(lambda count=count: metrics(service)["drover_turns_waiting", "m"] == count, "it waits")
    assert send(service, CHAT, SHORT, A).status == 429
    with ThreadPoolExecutor() as pool:
        other = pool.submit(send, service, CHAT, SHORT, B)
        assert flood[-1].getresponse().status == 429
        for connection in flood[:2]:
            connection.close()
        assert other.result().answer == "Done."


def test_a_key_cannot_take_all_of_the_memory(home):
    service = serve(home, 'server.max_request_memory = "4MiB"', "parallel = 32")
    flood, padding = [], "x" * 20_000
    while not flood or flood[-1][1].status == 200:
        connection = begin(service, user=padding)
        flood.append((connection, connection.getresponse()))
    assert b"their share" in flood[-1][1].read()
    assert send(service, CHAT, SHORT | {"user": padding}, B).answer == "Done."


def test_a_key_cannot_take_all_of_the_connections(home):
    service = serve(home, "server.max_connections = 3")
    flood = [begin(service) for _ in range(3)]
    responses = [connection.getresponse() for connection in flood]
    assert [response.status for response in responses] == [200] * 3
    assert send(service, CHAT, SHORT, A).status == 429
    assert send(service, CHAT, SHORT, B).answer == "Done."


def test_a_keys_running_requests_can_be_limited(home):
    service = serve(home, "server.max_requests_per_key = 1")
    assert [send(service, CHAT, SHORT, A).status for _ in range(20)] == [200] * 20
    running = begin(service)
    response = running.getresponse()
    for route, body in [
        (CHAT, SHORT),
        ("/v1/messages", SHORT),
        ("/v1/embeddings", {"model": "m", "input": "a"}),
    ]:
        refused = send(service, route, body, A)
        assert (refused.status, refused.headers["retry-after"]) == (429, "1")
        assert "max_requests_per_key" in refused.text
    message = field(1, b"m") + field(2, field(1, b"user") + field(2, b"short"))
    assert call_grpc(service, GRPC_CHAT, message, list(A.items()))[0] == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert send(service, "/v1/models", headers=A).status == send(service, CHAT, SHORT, B).status == 200
    response.close()
    running.close()
    until(lambda: send(service, CHAT, SHORT, A).status == 200, "its place is free")


@pytest.mark.parametrize("leaves", [False, True])
def test_a_keys_tokens_a_minute_can_be_limited(home, leaves):
    service = serve(home, "server.max_tokens_per_minute_per_key = 100")
    long = {"messages": [{"role": "user", "content": "x" * 1000}]}
    if leaves:
        connection = begin(service, **long)
        assert connection.getresponse().status == 200
        connection.close()
    else:
        assert send(service, CHAT, ask("m", max_tokens=1) | long, A).status == 200
    refused = send(service, CHAT, SHORT, A)
    assert refused.status == 429 and "max_tokens_per_minute_per_key" in refused.text
    assert 400 < int(refused.headers["retry-after"]) < 700
    assert send(service, CHAT, SHORT, B).answer == "Done."
