"""Starts the servers of the CPU benchmark, and has them take turns."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import servers
from client import chat, user
from servers import Server

PARALLEL = 8
CACHE_TOKENS = 12288
SLOTS = ["-np", PARALLEL, "-c", CACHE_TOKENS, "--cache-ram", 0]
# llama-server's settings, by name. With one slot it computes a shared system prompt once, and saves other turns to memory.
PEERS = {
    "8 slots": [*SLOTS, "-no-kvu"],
    "8 slots, one cache": [*SLOTS, "-kvu"],
    "n-grams": [*SLOTS, "-no-kvu", "--spec-type", "ngram-simple"],
    "1 slot": ["-np", 1, "-c", 8192],
}
PEERS |= {f"{name}, `-fa off`": [*options, "-fa", "off"] for name, options in PEERS.items()}
Start = contextlib.AbstractContextManager[Server]


def drover(
    args: argparse.Namespace, keys: str = "", model: Path | None = None, state: Path | None = None
) -> Start:
    """`keys` follow the model's table."""
    keys = f"threads = {args.threads}\n{args.keys}\n{keys}"
    return servers.drover(args.drover, model or args.model, keys, state=state)


def peer(args: argparse.Namespace, name: str) -> Start:
    return servers.peer(args.peer, args.model, "-t", args.threads, *PEERS[name])


@contextlib.contextmanager
def running(*starts: Start) -> Iterator[list[Server]]:
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(start) for start in starts]
        for server in started:
            chat(server, [user("Hello")], 4, 0)
        yield started


def take_turns(
    started: list[Server], measure: Callable[[Server, int], float], rounds: int
) -> list[list[float]]:
    """The order rotates, so that a drifting machine moves all servers alike."""
    results: list[list[float]] = [[] for _ in started]
    for seed in range(1, rounds + 1):
        for turn in range(len(started)):
            index = (seed + turn) % len(started)
            results[index].append(measure(started[index], seed))
        print(f"round {seed}:", *(f"{values[-1]:.2f}" for values in results), file=sys.stderr)
    return results
