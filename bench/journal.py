"""What storing runs costs: throughput with 16 streams, and start-up and listing with 10,000 stored runs."""

import argparse
import json
import os
import statistics
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

from client import chat, user
from servers import Server, drover

STREAMS = 16


def throughput(server: Server, tokens: int, background: bool) -> float:
    def stream(index: int) -> int:
        messages = [user(f"Tell story number {index}.")]
        return chat(server, messages, tokens, 0.7, ignore_eos=True, background=background).tokens

    began = time.perf_counter()
    with ThreadPoolExecutor(STREAMS) as pool:
        return sum(pool.map(stream, range(STREAMS))) / (time.perf_counter() - began)


def compare(server: Server, rounds: int, tokens: int) -> None:
    throughput(server, 8, False)
    ratios, shares = [], []
    for round_ in range(rounds):
        speed, busy = {}, {}
        # Each goes first in turn.
        for background in (round_ % 2 == 0, round_ % 2 == 1):
            before = cpu_seconds(server)
            speed[background] = throughput(server, tokens, background)
            busy[background] = (cpu_seconds(server) - before) * speed[background] / (STREAMS * tokens)
        ratios.append(speed[True] / speed[False])
        shares.append(busy[True] - busy[False])
        print(f"  plain {speed[False]:.1f} tokens/s, background {speed[True]:.1f}", flush=True)
    print(
        f"  background / plain: median {statistics.median(ratios):.3f}, {min(ratios):.3f} to {max(ratios):.3f}"
    )
    print(f"  the orchestrator takes {statistics.median(shares):.1%} more of one core")


def cpu_seconds(server: Server) -> float:
    times = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


def scripted(args: argparse.Namespace, state: Path, script: dict) -> AbstractContextManager[Server]:
    path, worker = state.with_name("script.json"), args.drover.absolute().with_name("drover-worker-scripted")
    path.write_text(json.dumps(script))
    return drover(args.drover, path, f"worker = {json.dumps(str(worker))}\nparallel = {STREAMS}", state=state)


def paced(args: argparse.Namespace, state: Path) -> None:
    """A step takes 20 ms and leaves the CPU free, as on a GPU."""
    with scripted(args, state, {"rules": [{"then_repeat": "and on "}], "step_ms": 20}) as server:
        compare(server, args.rounds, args.tokens)


def real(args: argparse.Namespace, state: Path) -> None:
    with drover(args.drover, args.model, f"parallel = {STREAMS}\ncontext = 1024", state=state) as server:
        compare(server, args.rounds, args.tokens)


def crowd(args: argparse.Namespace, state: Path) -> None:
    script = {"rules": [{"reply": "An answer of some length. " * 10}]}
    with scripted(args, state, script) as server, ThreadPoolExecutor(STREAMS) as pool:
        body = json.dumps({"model": "measured", "input": "A question of some length. " * 20}).encode()
        list(
            pool.map(
                lambda _: urllib.request.urlopen(f"{server.url}/v1/responses", body).read(), range(args.runs)
            )
        )
    began = time.perf_counter()
    with scripted(args, state, script) as server:
        started = time.perf_counter()
        with urllib.request.urlopen(f"{server.url}/v1/runs?limit=10000") as reply:
            listed = len(json.load(reply)["data"])
        print(
            f"  start-up {started - began:.2f} s; listing {listed} runs {time.perf_counter() - started:.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--only", choices=["paced", "real", "crowd"])
    args = parser.parse_args()
    # Beside the binary, since a temporary folder may be in memory.
    for measure in (it for it in (paced, real, crowd) if args.only in (None, it.__name__)):
        print(measure.__name__)
        with tempfile.TemporaryDirectory(dir=args.drover.parent) as folder:
            measure(args, Path(folder) / "state")


if __name__ == "__main__":
    main()
