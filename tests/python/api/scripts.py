"""What the scripted models say."""

import json
from typing import Any

from .dialects import Json


def call(tool: str, **arguments: Any) -> str:
    return f"<tool_call>\n{json.dumps({'name': tool, 'arguments': arguments})}\n</tool_call>"


def rule(heard: str, reply: str, **more: Any) -> Json:
    return {"last_turn_contains": heard, "reply": reply} | more


BIG_NUMBER = 2**63 + 1
PATCH = "*** Begin Patch\n*** End Patch\n"
LONG_TEXT = 'A "long" line, é 🐑\n' * 20
SIX_TIMES_SEVEN = call("python", code="print(6 * 7)")
# The file's lock is free again once the tool has been stopped.
HOLD_A_LOCK = "import fcntl, time; f = open('lock', 'w'); fcntl.flock(f, fcntl.LOCK_EX); "
HOLD_A_LOCK += "open('held', 'w'); time.sleep(600)"

RULES = [
    rule("<tool_response>", "Done."),
    rule("[think]", "<think>\nLet me see.\n</think>\n\nSeen."),
    rule("[two calls]", f"{call('get_weather', city='Riga')}\n{call('get_weather', city='Oslo')}"),
    rule("[no arguments]", call("now")),
    rule("[object]", '<think>\nNot JSON.\n</think>\n\n{"a": 1} and more'),
    rule("[big number]", call("lookup", z=BIG_NUMBER, a=1)),
    rule("[endless call]", '<tool_call>\n{"name": "get_weather", "arguments": {"city": "R', then_repeat="i"),
    rule("[endless]", "One", then_repeat=" more"),
    rule("[python]", f"<think>\nMultiply.\n</think>\n\nComputing.\n{SIX_TIMES_SEVEN}"),
    rule("[two pythons]", f"{SIX_TIMES_SEVEN}\n{call('python', code='print(1)')}"),
    rule("[both]", f"{SIX_TIMES_SEVEN}\n{call('get_weather', city='Riga')}"),
    rule("[damaged]", SIX_TIMES_SEVEN.replace('"}}', '",}}')),
    rule("[write]", call("python", code="open('note', 'w').write('kept')")),
    rule("[read]", call("python", code="print(open('note').read())")),
    rule("[lock]", call("python", code=HOLD_A_LOCK)),
    rule("[long call]", call("get_weather", city=LONG_TEXT) + "\n" + call("get_weather", city="Oslo")),
    rule("[long patch]", call("apply_patch", input=LONG_TEXT)),
    rule("[broken call]", call("get_weather", city=LONG_TEXT).replace('"}}', '" 7 "}}')),
    rule("[invented]", call("get_wether", properties={"city": "Riga"})),
    rule("[sheep]", "<think>One 🐑, two</think>Three of them."),
    rule("[wide]", call("set", k599=1)),
    rule("[patch]", call("apply_patch", input=PATCH)),
    rule("[namespace]", call("mcp__notes__find", query="bees")),
    rule("[stall]", "I'll use the python tool to find out."),
    {"contains": "[stall]", "reply": SIX_TIMES_SEVEN},
    {"reply": "Hello there. END Goodbye."},
]

NOTE = "heron-5120"
AGENT_RULES = [
    {"contains": NOTE, "reply": f"The note says {NOTE}."},
    {"contains": "[1x1 ###", "reply": "One pixel."},
    {"contains": "cannot see images", "reply": "I cannot see it."},
    rule("<tool_response>", "Found."),
    rule("[screenshot]", call("Read", file_path="shot.png")),
    rule("[claude]", f"<think>\nRead it.\n</think>\n\n{call('Read', file_path='note.txt')}"),
    rule("[deferred]", call("ToolSearch", query="select:NotebookEdit", max_results=1)),
    rule("[codex]", f"<think>\nRead it.\n</think>\n\n{call('exec_command', cmd='cat note.txt')}"),
    rule("[code mode]", call("exec", input="text(await tools.exec_command({cmd: 'cat note.txt'}))")),
]

SCRIPTS: dict[str, Json] = {
    # These two differ as the GGUF and safetensors backends do.
    "scripted": {"rules": RULES, "record": "scripted.jsonl"},
    "nudging": {"rules": RULES, "nudge_by_default": True},
    "short": {"rules": RULES, "context": 512},
    "roomy": {"rules": RULES, "context": 1 << 20},
    "slow": {"rules": RULES, "step_ms": 20, "record": "slow.jsonl"},
    # Slow enough that a call arrives in many pieces.
    "paced": {"rules": RULES, "step_ms": 1},
    "coder": {"rules": AGENT_RULES, "record": "coder.jsonl"},
    "seeing": {"rules": AGENT_RULES, "vision": True},
    "failing": {"rules": RULES, "faults": [{"action": "nan", "after": "Don"}]},
    "broken": {"fail_load": "the weights are cut off"},
}
