"""The service is killed at random points of runs with several tools. DROVER_TEST_KILLS sets how often."""

import http.client
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

from harness import PATIENCE, quoted, until
from operations.common import send

from .common import call, ended, events, get, start, text_of

KILLS = int(os.environ.get("DROVER_TEST_KILLS", "12"))
STEPS = 4
AT_ONCE = 3


def step(number):
    command = f"echo {number} >> effects; echo working; sleep 0.0{2 * number}; echo step-{number}-done"
    return f"<think>Step {number} is next.</think>Now I take step {number}.\n" + call(
        "terminal", command=command
    )


def script():
    last = {"contains": f"step-{STEPS}-done", "reply": "All of the steps are done, and this is the report."}
    rules = [{"contains": f"step-{it}-done", "reply": step(it + 1)} for it in reversed(range(1, STEPS))]
    return {"rules": [last, *rules, {"reply": step(1)}], "step_ms": 1}


def follow(service, run, approves):
    """All that a client sees which comes back whenever it is cut off. The ports stay the same."""
    seen, unanswered, deadline = [], None, time.monotonic() + PATIENCE
    while not seen or seen[-1]["type"] not in ("finish", "error"):
        assert time.monotonic() < deadline, seen[-3:]
        try:
            unanswered = unanswered and answer(service, unanswered)
            for event in events(service, run, seen[-1]["number"] if seen else None):
                seen.append(event)
                deadline = time.monotonic() + PATIENCE
                if approves and (unanswered := event.get("approval_id")):
                    unanswered = answer(service, unanswered)
        except (OSError, http.client.HTTPException):
            time.sleep(0.01)
    return seen


def answer(service, approval):
    # A 404 means that an earlier try was stored.
    assert send(service, f"/v1/approvals/{approval}", {"approve": True}).status in (200, 404)


def kill_often(service, begin, kills, longest_pause):
    """Keeps runs going through the kills. Gives the last service, and what each run's two clients saw."""
    rng, clients = random.Random(1), {}

    def state(run):
        return get(service, f"/v1/runs/{run}")

    with ThreadPoolExecutor(4 * AT_ONCE) as pool:
        for kill in range(kills):
            going = {run: it for run in list(clients)[-50:] if not (it := state(run))["ended_at"]}
            # Runs that never got further would rightly be given up.
            for run, was in going.items() if kill % 3 == 2 else ():
                until(
                    lambda run=run, was=was: (it := state(run))["ended_at"] or it["events"] > was["events"],
                    "it moves",
                )
            for _ in range(AT_ONCE - len(going)):
                run = begin(service, len(clients))
                clients[run] = [pool.submit(follow, service, run, approves) for approves in (True, False)]
            time.sleep(rng.uniform(0, longest_pause))
            service = service.restart()
        seen = {run: [client.result() for client in both] for run, both in clients.items()}
    for run, (one, other) in seen.items():
        assert one == other == list(events(service, run))
        assert [event["number"] for event in one] == list(range(ended(service, run)["events"]))
        kinds = [event["type"] for event in one]
        assert (kinds[0], kinds[-1]) == ("started", "finish"), one[-1]
        assert kinds.count("started") == kinds.count("finish") == 1
    return service, [one for one, _ in seen.values()]


def test_nothing_is_lost_or_repeated(home):
    home.config(f"tools.write = [{quoted(home.path / 'work')}]").scripted("m", script())

    def begin(service, index):
        folder = home.write(f"work/{index}/effects", "").parent
        return start(
            service, enabled_tools=["terminal"], workdir=str(folder), confirm_tool_calls=index % 3 == 2
        )

    (home.path / "work").mkdir()
    service, runs = kill_often(home.serve(), begin, KILLS, 0.5)
    calm = list(events(service, begin(service, 3 * len(runs))))
    cuts = 0
    for index, seen in enumerate(runs):
        assert text_of(seen) == text_of(calm)
        starts, ends = ([it for it in seen if it["type"] == kind] for kind in ("tool_start", "tool_end"))
        assert [it["tool_call_id"] for it in starts] == [it["tool_call_id"] for it in ends] and len(
            ends
        ) == STEPS
        effects = (home.path / f"work/{index}/effects").read_text().split()
        for number, end in enumerate(ends, 1):
            cuts += end["is_error"]
            assert "cut short" in end["result"] if end["is_error"] else str(number) in effects
        assert effects == sorted(set(effects))
    print(f"{KILLS} kills, {len(runs)} runs, {cuts} calls cut short")


def test_a_real_model_goes_on_from_its_last_token(home):
    home.starter("m", "base-q8_0.gguf", "context = 512\nparallel = 1")
    fields = {"max_tokens": 80, "ignore_eos": True, "temperature": 0, "logprobs": True}
    _, runs = kill_often(
        home.serve(), lambda service, _: start(service, text="Tell a story.", **fields), 4, 1.5
    )
    for seen in runs:
        tokens = [token["bytes"] for event in seen for token in event.get("tokens", [])]
        assert len(tokens) == seen[-1]["usage"]["completion_tokens"] == 80
        assert bytes(byte for token in tokens for byte in token).decode().strip() == text_of(seen).strip()
    assert any("resuming a background run" in log.read_text() for log in home.path.glob("serve-*.log"))
