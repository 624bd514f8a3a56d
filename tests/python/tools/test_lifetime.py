"""However a call ends, none of its processes is left."""

import os
import shutil
import signal

import pytest

from .bench import DROVER, alive, linux_only, until

# The main process, a child, a new session, and a daemon that ignores SIGTERM. Prints all four ids at once.
FAMILY = """
import os, signal, subprocess, time
pids = [os.getpid()] + [subprocess.Popen(["sleep", "600"], start_new_session=new).pid for new in (False, True)]
reader, writer = os.pipe()
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        os.write(writer, str(os.getpid()).encode())
        time.sleep(600)
    os._exit(0)
os.write(1, " ".join(map(str, [*pids, int(os.read(reader, 20))])).encode())
"""
WAITING = {"code": FAMILY + "time.sleep(600)"}


def running_family(events):
    pids = next(event for event in events if event["type"] == "tool_output")["text"].split()
    assert len(pids) == 4 and all(map(alive, pids))
    return pids


@pytest.mark.parametrize("unconfined", [False, True])
def test_they_are_dead_when_the_result_arrives(bench, unconfined):
    pids = bench.start(tools={"unconfined": unconfined}).python(FAMILY).split()
    assert len(pids) == 4 and not any(map(alive, pids))


def test_they_die_at_the_time_limit(bench):
    bench.start().python("pass")
    events = bench.events("python", WAITING, tool_call_timeout=3)
    pids = running_family(events)
    [end] = events
    assert end["is_error"] and "timed out" in end["result"]
    until(lambda: not any(map(alive, pids)) and not bench.folders())


def test_they_die_when_the_client_leaves(bench):
    events = bench.start().events("python", WAITING)
    pids = running_family(events)
    events.close()
    until(lambda: not any(map(alive, pids)) and not bench.folders())


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_they_die_with_the_service_and_the_next_one_sweeps_up(bench, kill):
    events = bench.start(popen={"start_new_session": True}).events("python", WAITING)
    pids = running_family(events)
    kill(bench.process.pid, signal.SIGKILL)
    until(lambda: not any(map(alive, pids)))
    bench.process.wait()
    assert bench.folders()
    bench.start()
    until(lambda: not bench.folders())


@linux_only
def test_code_still_runs_after_the_binary_is_replaced(bench):
    binary = bench.top / "drover"
    shutil.copy(DROVER, binary)
    bench.start(binary)
    bench.write("newer", "not a program").replace(binary)
    assert bench.python("print(6 * 7)") == "42\n"
