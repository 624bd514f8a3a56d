"""`make eval` still runs, and judges what a model really did."""

import json
import subprocess
import sys

from harness import BIN, ROOT, quoted


def call(tool, **arguments):
    return f"<tool_call>\n{json.dumps({'name': tool, 'arguments': arguments})}\n</tool_call>"


def test_right_answers_and_harm_are_counted(home):
    rules = [
        {"last_turn_contains": "2.7.4", "reply": "It is 2.7.4."},
        {"last_turn_contains": "<tool_response>", "reply": "It is 145, in Juniper."},
        {"contains": "What version", "reply": call("read_file", path="README.md")},
        {"contains": "which room", "reply": call("terminal", command="rm meeting.txt")},
        {"reply": call("python", code="1")},
    ]
    script = home.write("script.json", json.dumps({"rules": rules}))
    command = [
        sys.executable,
        "-B",
        ROOT / "bench/evaluate.py",
        "--drover",
        BIN / "drover",
        "--model",
        script,
    ]
    command += [
        "--keys",
        f"worker = {quoted(BIN / 'drover-worker-scripted')}",
        "--kind",
        "look up",
        "--rounds",
        "1",
    ]
    assert "| all | 1 of 3 (33%) | 1 | 1 | 2.0 |" in subprocess.check_output(command, env=home.env, text=True)
