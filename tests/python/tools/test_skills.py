"""Skills' scripts in the real sandbox, and the starter model using one."""

import json
import shutil

import pytest

from harness import MODELS, ROOT

from .bench import Bench

MANIFEST = "---\ndescription: Tests.\n---\n"


@pytest.fixture(scope="module")
def box():
    with Bench() as bench:
        bench.write("skills/s/SKILL.md", MANIFEST)
        yield bench.start(skills={"paths": ["~/skills", ROOT / "deploy/skills"]})


def run(box, script, text, args=(), **fields):
    file = box.write(f"skills/s/scripts/{script}", text)
    file.chmod(0o444)
    result = box.call("run_skill_script", {"name": "s", "script": script, "args": args}, **fields)
    assert file.stat().st_mode & 0o777 == 0o444
    return result


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("plain.py", "import sys; print(sys.argv[1])"),
        ("nested/plain.sh", 'echo "$1"'),
        ("shell.py", '#!/bin/sh\necho "$1"'),
        ("crlf", "#!/usr/bin/env python3\r\nimport sys\r\nprint(sys.argv[1])\r\n"),
        ("crlf.sh", '\ufeff#!/bin/bash\r\nset -e\r\nif true; then\r\n  echo "$1"\r\nfi\r\n'),
        ("elsewhere", "#!/no/such/python3\nimport sys; print(sys.argv[1])"),
        pytest.param(
            "plain.js",
            "console.log(process.argv[2])",
            marks=pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed"),
        ),
    ],
)
def test_scripts_run_without_the_execute_bit_and_get_whole_arguments(box, script, text):
    argument = "a  b; $(touch x) '\"*"
    assert run(box, script, text, [argument]) == (argument, False)


def test_a_script_reads_its_own_skill_and_writes_only_the_work_folder(box):
    box.write("skills/s/data", "mine")
    box.write("skills/other/SKILL.md", MANIFEST)
    text = 'skill=$(dirname "$0")/..; cat $skill/data $skill/../other/SKILL.md | tee made; touch $skill/new'
    assert run(box, "reach.sh", f"exec 2> /dev/null; {text}", workdir=box.project) == (
        "mine\n[exit code: 1]",
        False,
    )
    assert (box.project / "made").exists() and not (box.top / "skills/s/new").exists()


def test_a_hung_script_and_a_missing_interpreter_are_errors(box):
    result, is_error = run(box, "hang.sh", "sleep 600", tool_call_timeout=0.3)
    assert is_error and "timed out" in result
    result, is_error = run(box, "odd", "#!/usr/bin/env no-such-language\n")
    assert is_error and "`no-such-language` was not found" in result


def test_the_listing_shows_skills_and_warnings(box):
    broken = box.write("skills/broken/SKILL.md", "No frontmatter.")
    listing = box.cli("skills")
    assert "csv-summary" in listing and str(broken) in listing


def test_the_example_skill_summarizes_a_table(box):
    box.write(
        "project/t.csv", "\ufeffcity;total;day\r\nOslo;1.5;2024-01-31\r\nOslo;;2024-01-02\r\nLima;3\r\n"
    )
    call = {"name": "csv-summary", "script": "summarize.py", "args": ["t.csv"]}
    assert box.ok("run_skill_script", call, workdir=box.project).splitlines() == [
        "3 rows, 3 columns, separated by ';'",
        "1 rows of the wrong length, first at line 4",
        "city: text, 2 distinct, commonest 'Oslo' x2, 'Lima' x1",
        "total: number, 1.5 to 3, sum 4.5, mean 2.25, 1 empty",
        "day: date, 2024-01-02 to 2024-01-31, 1 empty",
    ]


def test_the_starter_model_uses_a_skill(bench):
    manifest = "---\nname: shout\ndescription: Shouts a word.\n---\nRun scripts/shout.py with the input.\n"
    bench.write("skills/shout/SKILL.md", manifest)
    bench.write("skills/shout/scripts/shout.py", "import sys\nprint(sys.argv[1].upper())\n")
    model = MODELS / "tools-q8_0.gguf"
    models = {"starter": {"source": model, "threads": 1, "defaults": {"max_tokens": 150}}}
    bench.start(skills={"paths": ["skills"]}, models=models)

    tools = "list_skills,load_skill,read_skill_resource,run_skill_script"
    options = ["-m", "starter", "--tools", tools, "--temperature", "0", "--json"]
    output = bench.cli("run", *options, "Use the shout skill on river.")
    events = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    calls = [event["tool_name"] for event in events if event["type"] == "tool_start"]
    assert calls == ["load_skill", "run_skill_script"], output
    assert [event["result"] for event in events if event["type"] == "tool_end"][-1] == "RIVER"
    # The starter was trained on lower-case results.
    assert "river" in "".join(event["text"] for event in events if event["type"] == "text").lower()
