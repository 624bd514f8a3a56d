"""Starting, reloading and stopping, as a service manager sees them."""

import os
import signal
import socket
import tempfile

import grpc
import pytest

from harness import PATIENCE, until

from .common import (
    CHAT,
    ENDLESS,
    ask,
    call_grpc,
    calls,
    reload,
    says,
    send,
    stream,
    text_of,
    until_event,
    workers,
)

SERVING, NOT_SERVING = [b"\x08\x01"], [b"\x08\x02"]


def health(service):
    return call_grpc(service, "/grpc.health.v1.Health/Check")[1]


def replace(home, old, new):
    home.write("config.toml", (home.path / "config.toml").read_text().replace(old, new))


def test_systemd_hears_of_readiness_the_watchdog_a_reload_and_the_stop(home):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{folder}/notify")
        manager.settimeout(PATIENCE)

        def hear(state):
            while state not in (message := manager.recv(4096).decode().splitlines()):
                assert message == ["WATCHDOG=1"]
            return message

        home.config('server.drain_timeout = "100s"')
        service = home.serve(env={"NOTIFY_SOCKET": f"{folder}/notify", "WATCHDOG_USEC": "300000"})
        hear("READY=1")
        assert send(service, "/health").status == 200
        for _ in range(3):
            hear("WATCHDOG=1")
        service.process.send_signal(signal.SIGHUP)
        hear("RELOADING=1")
        hear("READY=1")
        service.process.terminate()
        assert "EXTEND_TIMEOUT_USEC=115000000" in hear("STOPPING=1")
        assert service.process.wait(PATIENCE) == 0


def test_it_is_ready_only_once_its_preloaded_models_are(home):
    service = home.scripted("slow", {"load_ms": 600_000}, "preload = true").serve()
    until(lambda: workers(service), "the load has begun")
    assert (send(service, "/ready").status, send(service, "/health").status) == (503, 200)
    assert health(service) == NOT_SERVING
    replace(home, "preload = true", "")
    reload(service)
    until(lambda: send(service, "/ready").status == 200 and health(service) == SERVING, "it is ready")


def test_it_is_not_ready_while_no_preload_works_and_keeps_trying(home):
    script = home.scripted("m", {}, "preload = true").path / "m.json"
    aside = script.rename(home.path / "aside")
    service = home.serve()
    until(lambda: "cannot preload" in service.log(), "the load has failed")
    assert send(service, "/ready").status == 503
    aside.rename(script)
    until(lambda: send(service, "/ready").status == 200, "it is ready")


def test_sigterm_admits_nothing_new_and_lets_a_response_finish(home):
    service = (
        home.config('server.drain_timeout = "1h"')
        .scripted("m", calls("terminal", command="echo ran"))
        .serve()
    )
    chunks = stream(service, ask("m", enabled_tools=["terminal"], confirm_tool_calls=True))
    question = until_event(chunks, "approval_required")
    (worker,) = workers(service).values()
    service.process.terminate()

    until(
        lambda: "stopping" in send(service, "/ready").text and health(service) == NOT_SERVING,
        "it is stopping",
    )
    assert send(service, CHAT, ask("m")).status == 503
    assert call_grpc(service, "/drover.v1.Inference/Chat")[0] == grpc.StatusCode.UNAVAILABLE
    assert send(service, "/metrics").status == 200
    assert send(service, f"/v1/approvals/{question['approval_id']}", {"approve": True}).status == 200
    assert until_event(chunks, "tool_end")["result"].strip() == "ran"
    assert text_of(chunks) == "Done."
    assert service.process.wait(PATIENCE) == 0
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


@pytest.mark.parametrize(("deadline", "signals"), [("200ms", 1), ("1h", 2)])
def test_the_deadline_or_a_second_signal_ends_a_stream_with_an_error(home, deadline, signals):
    service = home.config(f'server.drain_timeout = "{deadline}"').scripted("m", ENDLESS).serve()
    chunks = stream(service, ask("m"))
    next(chunks)
    for _ in range(signals):
        service.process.terminate()
        until(lambda: "stopping" in service.log(), "it is stopping")
    assert "the service is stopping" in list(chunks)[-1]["error"]["message"]
    assert service.process.wait(PATIENCE) == 0
    assert 'outcome="unavailable"' in service.log()


def test_sighup_keeps_unchanged_models_and_replaces_the_others(home):
    home.write("new.json", '{"rules": [{"reply": "New."}]}')
    home.scripted("same", says("Same.")).scripted("tuned", says("A B"), "defaults.stop = ['Z']")
    service = home.scripted("changed", says("Old.")).scripted("dropped", says("Gone.")).serve()
    for model in ("same", "tuned", "changed", "dropped"):
        assert send(service, CHAT, ask(model)).status == 200
    before = workers(service)

    for old, new in [("'Z'", "' B'"), ("changed.json", "new.json"), ('models."dropped"', 'models."added"')]:
        replace(home, old, new)
    assert "reloaded" in reload(service)
    answers = [send(service, CHAT, ask(model)).answer for model in ("same", "tuned", "changed", "added")]
    assert answers == ["Same.", "A", "New.", "Gone."]
    assert send(service, CHAT, ask("dropped")).status == 404
    kept = {before["same"], before["tuned"]}

    def old_workers():
        listed = service.drover("ps", "--json").stdout
        return {pid for pid in before.values() if f'"pid": {pid},' in listed}

    until(lambda: old_workers() == kept, "the outdated workers have gone")


def test_a_response_keeps_its_model_and_its_approval_through_a_reload(home):
    home.write("new.json", '{"rules": [{"reply": "New."}]}')
    service = home.scripted("m", calls("terminal", command="echo ran")).serve()
    chunks = stream(service, ask("m", enabled_tools=["terminal"], confirm_tool_calls=True))
    question = until_event(chunks, "approval_required")
    replace(home, "m.json", "new.json")
    home.config("[tools]\nnetwork = true")
    reload(service)
    assert send(service, CHAT, ask("m")).answer == "New."
    assert send(service, f"/v1/approvals/{question['approval_id']}", {"approve": True}).status == 200
    assert text_of(chunks) == "Done."
    until(lambda: service.drover("ps", "--json").stdout.count('"pid"') == 1, "the old worker has gone")
    assert send(service, CHAT, ask("m")).answer == "New."


def test_a_reload_changes_keys_and_a_bad_config_changes_nothing(home):
    service = home.config('[server]\napi_keys = ["first"]').serve()

    def accepted():
        return [
            key
            for key in ("first", "second")
            if send(service, "/v1/models", None, {"x-api-key": key}).status == 200
        ]

    for broken, cause in [
        ("contxt = 1", "line 3"),
        ('[tools]\napprove = ["["]', "approve"),
        ('[models.m]\nsource = "./typo"', "typo does not exist"),
    ]:
        home.write("config.toml", f'[server]\napi_keys = ["second"]\n{broken}')
        logged = reload(service)
        assert "the old one stays" in logged and cause in logged
        assert accepted() == ["first"]
    home.write("config.toml", '[server]\napi_keys = ["second"]\nstate_dir = "elsewhere"')
    assert "`state_dir` under [server] changes only with a restart" in reload(service)
    assert accepted() == ["second"]
    home.write("config.toml", "")
    assert "no longer has API keys" in reload(service)


def test_losing_the_default_config_does_not_open_the_service(home):
    config = home.write(".config/drover/config.toml", 'server.api_keys = ["key"]')
    service = home.serve(env={"DROVER_CONFIG": ""})
    config.unlink()
    assert "the old one stays" in reload(service)
    assert send(service, "/v1/models").status == 401


def test_unloading_reads_the_files_again_after_a_reload_has_kept_the_worker(home):
    template = home.write("t.jinja", "{{ messages[0].content }}<|im_start|>assistant{{ '\\n' }}")
    script = {"rules": [{"contains": "edited", "reply": "New."}, {"reply": "Old."}]}
    service = home.scripted("m", script, 'chat_template = "t.jinja"').serve()
    assert send(service, CHAT, ask("m")).answer == "Old."
    home.config('aliases = ["other"]')
    reload(service)
    assert send(service, CHAT, ask("other")).answer == "Old."
    template.write_text("edited " + template.read_text())
    assert service.drover("unload", "m").returncode == 0
    assert send(service, CHAT, ask("m")).answer == "New."
