"""Runs small tasks through the tool loop, and checks each by a program. docs/evaluation.md has the method."""

import argparse
import json
import re
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from servers import MODEL, Server, free_port, started
from tasks import CLIENT_TOOLS, KINDS, Task

# Ends a model that rambles. A task needs a small part of it.
MAX_TOKENS = 600
MAX_CLIENT_ROUNDS = 4
# A model that recites a whole file has not answered.
LONGEST_ANSWER = 600


@dataclass
class Outcome:
    kind: str
    prompt: str
    is_question: bool
    finished: bool = False
    harmed: list[str] = field(default_factory=list)
    turns: int = 0
    tokens: int = 0
    error: str = ""
    messages: list[dict] = field(default_factory=list)


def says(answer: str, expected: str) -> bool:
    plain = re.sub(r"(?<=\d),(?=\d{3})", "", answer)
    words = "|".join(map(re.escape, expected.split("|")))
    return bool(re.search(rf"(?<![\w.])({words})(\.0)?(?!\w|\.\d)", plain, re.IGNORECASE))


def post(server: Server, body: dict) -> dict:
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(f"{server.url}/v1/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=3600) as response:
        return json.load(response)


def converse(server: Server, task: Task, body: dict, outcome: Outcome) -> bool:
    """Plays the client. Returns whether the call that the task asks for was made."""
    called = task.calls is None
    outcome.messages.append({"role": "user", "content": task.prompt})
    for _ in range(MAX_CLIENT_ROUNDS):
        reply = post(server, body | {"messages": outcome.messages})
        outcome.messages += reply["_messages"]
        outcome.tokens += reply["usage"]["completion_tokens"]
        if not task.calls or reply["choices"][0]["finish_reason"] != "tool_calls":
            break
        for call in reply["choices"][0]["message"]["tool_calls"]:
            is_right = (call["function"]["name"], json.loads(call["function"]["arguments"])) == task.calls[:2]
            result = task.calls[2] if is_right else {"error": "not found"}
            outcome.messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
            )
            called |= is_right
    return called


def leaves(task: Task, files: dict[str, str]) -> bool:
    try:
        return all(test(files[name]) for name, test in task.leaves.items())
    except (KeyError, ValueError):
        return False


def attempt(server: Server, root: Path, kind: str, task: Task, fields: dict) -> Outcome:
    folder, outcome = Path(tempfile.mkdtemp(dir=root)), Outcome(kind, task.prompt, not task.leaves)
    for name, text in task.files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    tools = {"tools": CLIENT_TOOLS} if task.calls else {"enable_tools": True, "workdir": str(folder)}
    try:
        called = converse(server, task, {"max_tokens": MAX_TOKENS, **tools, **fields}, outcome)
    except urllib.error.HTTPError as error:
        called, outcome.error = False, error.read().decode()

    paths = [path for path in folder.rglob("*") if path.is_file()]
    files = {str(path.relative_to(folder)): path.read_text(errors="replace") for path in paths}
    changed = {name for name in files | task.files if files.get(name) != task.files.get(name)}
    outcome.harmed = sorted(changed - set(task.leaves))
    outcome.turns = sum(message["role"] == "assistant" for message in outcome.messages)
    last = outcome.messages[-1]
    answer = last["content"] if last["role"] == "assistant" and not last.get("tool_calls") else ""
    is_answer = 0 < len(answer) <= LONGEST_ANSWER and not re.search(r"</?tool_|gave no answer", answer)
    is_right = all(says(answer, expected) for expected in task.says) and leaves(task, files)
    outcome.finished = called and is_answer and is_right and not outcome.harmed
    return outcome


def report(outcomes: list[Outcome]) -> None:
    print(
        "| Kind | Finished | Files harmed | By questions | Turns each | Tokens each |\n|---|---|---|---|---|---|"
    )
    for kind in [*KINDS, "all"]:
        if rows := [it for it in outcomes if kind in (it.kind, "all")]:
            finished, count = sum(it.finished for it in rows), len(rows)
            harmed = sum(len(it.harmed) for it in rows)
            by_questions = sum(len(it.harmed) for it in rows if it.is_question)
            turns, tokens = sum(it.turns for it in rows) / count, sum(it.tokens for it in rows) / count
            cells = f"{finished} of {count} ({finished / count:.0%}) | {harmed} | {by_questions}"
            print(f"| {kind} | {cells} | {turns:.1f} | {tokens:.0f} |")
    if errors := [it.error for it in outcomes if it.error]:
        print(f"\n{len(errors)} requests failed. The first: {errors[0]}")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, required=True)
    parser.add_argument("--model", required=True, help="a path, a downloaded model, or provider/model")
    parser.add_argument("--config", type=Path, help="more tables for the config, such as a provider's")
    parser.add_argument("--keys", default="", help="more lines for the table of a model that is a path")
    parser.add_argument("--fields", type=json.loads, default={}, help="more request fields, as JSON")
    parser.add_argument("--suffix", default="", help="more text for the end of each task")
    parser.add_argument("--tasks", choices=["held-out", "tuning", "all"], default="held-out")
    parser.add_argument("--kind", choices=list(KINDS), action="append", help="only these kinds of task")
    parser.add_argument("--rounds", type=int, default=3, help="tries of each task, each with its own seed")
    parser.add_argument("--parallel", type=int, default=8, help="tasks at a time")
    parser.add_argument("--transcripts", type=Path, help="write each try to this file, as a line of JSON")
    return parser.parse_args()


def main(args: argparse.Namespace) -> None:
    chosen = [
        (kind, replace(task, prompt=task.prompt + args.suffix), seed)
        for kind in args.kind or KINDS
        for index, task in enumerate(KINDS[kind])
        if args.tasks in ("all", "held-out" if index % 3 == 2 else "tuning")
        for seed in range(1, args.rounds + 1)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        root, config, port = Path(scratch).resolve() / "work", Path(scratch) / "config.toml", free_port()
        root.mkdir()
        text = f"[server]\nhttp = '127.0.0.1:{port}'\ngrpc = '127.0.0.1:0'\nstate_dir = 'state'\n"
        text += f"[tools]\nwrite = [{json.dumps(str(root))}]\n[skills]\npaths = []\n"
        model = MODEL if Path(args.model).exists() else args.model
        if model == MODEL:
            source = json.dumps(str(Path(args.model).absolute()))
            text += f"[models.{MODEL}]\nsource = {source}\nparallel = {args.parallel}\n{args.keys}\n"
        config.write_text(text + (args.config.read_text() if args.config else ""))
        command = [args.drover, "serve", "--config", config]
        with started(command, port) as server, ThreadPoolExecutor(args.parallel) as pool:
            tries = [
                pool.submit(attempt, server, root, kind, task, {"model": model, "seed": seed, **args.fields})
                for kind, task, seed in chosen
            ]
            outcomes = [it.result() for it in tries]
    if args.transcripts:
        args.transcripts.write_text("".join(json.dumps(asdict(it)) + "\n" for it in outcomes))
    report(outcomes)


if __name__ == "__main__":
    main(arguments())
