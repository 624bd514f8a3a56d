"""Drover against itself: idle prefixes, the disk cache, a draft model and constrained decoding."""

import argparse
import json
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from client import chat, user
from report import heading, over, row, spread
from servers import Server
from tasks import CLIENT_TOOLS, TEXT, function
from turns import drover, running, take_turns
from workloads import code, filler, rate_of, rewrite, single

STARTER = "base-q8_0.gguf"
IDLE_CONVERSATIONS = 8


def idle(args: argparse.Namespace) -> None:
    """On llama.cpp's own attention, and the smallest model, of whose step attention is the largest part."""
    keys = "flash_attention = true\nspeculation = false\ncache_tokens = 8192\n"
    starts = [
        drover(args, keys + more, args.models / STARTER)
        for more in ["", "", "[fleet]\nprompt_cache_memory = 0"]
    ]
    texts = [filler(random.Random(index), args.prompt_lines // 9) for index in range(IDLE_CONVERSATIONS)]
    with running(*starts) as started:

        def measure(server: Server, seed: int) -> float:
            if server is not started[0]:
                with ThreadPoolExecutor(len(texts)) as pool:
                    list(pool.map(lambda text: chat(server, [user(text)], 16, 0), texts))
            time.sleep(1)
            return rate_of(single)(server, seed)

        empty, *full = take_turns(started, measure, args.rounds)
    heading("One stream after idle conversations", "Tokens per second", "With an empty cache", "Ratio")
    for name, rates in zip(["idle", "idle_without_prompt_cache"], full, strict=True):
        row(f"`{name}`", spread(rates, 1), spread(empty, 1), spread(over(rates, empty), 2))


def disk(args: argparse.Namespace) -> None:
    """Each try is a new service, whose model is loaded, and whose prompt cache is not in the page cache."""
    prompt, seconds = [user(filler(random.Random(0), args.prompt_lines))], []
    # Beside the model, since a temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=args.model.parent) as state:
        for _ in range(1 + args.rounds):
            leave_page_cache(Path(state))
            with running(drover(args, "[fleet]\nprompt_cache_disk = '8GiB'", state=Path(state))) as (server,):
                answer = chat(server, prompt, 1, 0)
                seconds.append(answer.arrivals[0] - answer.started)
    computed, *restored = seconds
    heading("Seconds to the first token", "Prompt tokens", "From disk", "Computed", "Times sooner")
    row(
        "`disk`",
        answer.prompt_tokens,
        spread(restored, 1),
        f"{computed:.1f}",
        spread([computed / it for it in restored], 2),
    )


def draft(args: argparse.Namespace) -> None:
    heading("Tokens per second", "With a draft", "Without", "Ratio")
    with running(
        drover(args, f"draft = {json.dumps(str((args.models / STARTER).absolute()))}"), drover(args)
    ) as started:
        for workload in (single, code, rewrite):
            drafted, plain = take_turns(started, rate_of(workload), args.rounds)
            row(
                f"`{workload.__name__}`",
                spread(drafted, 1),
                spread(plain, 1),
                spread(over(drafted, plain), 2),
            )


def grammar(args: argparse.Namespace) -> None:
    """From a cached prompt, so that the time is the grammar's compilation and the decoding.

    Many short pairs, because a machine's speed drifts by more than the grammar costs.
    """
    tools = [function("send_letter", "Send a letter.", text=TEXT), *CLIENT_TOOLS]
    story = " ".join(filler(random.Random(0), 12).split())
    call = {"name": "send_letter", "arguments": json.dumps({"text": story})}
    replies: dict[str, list[dict]] = {
        "prose": [{"role": "assistant", "content": story}],
        "call": [
            {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "1", "content": "Error: the post office was busy. Call again."},
        ],
    }
    heading("Tokens per second", "Constrained", "Free", "Ratio")
    with running(drover(args, "speculation = false")) as (server,):
        for name, reply in replies.items():
            messages = [user(f"Pass this on, word for word: {story}"), *reply, user("Do exactly that again.")]
            chat(server, messages, 1, 0, tools=tools)
            rates: dict[bool, list[float]] = {True: [], False: []}
            for turn in range(8 * args.rounds):
                is_on = turn % 4 in (0, 3)
                fields = {"tools": tools, "constrain_tool_calls": is_on}
                answer = chat(server, messages, 32, 0, None, **fields)
                if bool(answer.text) != (name == "prose"):
                    raise RuntimeError(f"the model wrote no {name}: {answer.text!r}")
                rates[is_on].append(answer.tokens / (time.perf_counter() - answer.started))
            row(
                name,
                spread(rates[True], 1),
                spread(rates[False], 1),
                spread(over(rates[True], rates[False]), 2),
            )


def leave_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
