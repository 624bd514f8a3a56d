"""What storing runs costs: throughput with 16 streams, and start-up and listing with 10,000 stored runs."""

import argparse
import json
import statistics
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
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


def compare(args: argparse.Namespace, state: Path) -> None:
    with drover(args.drover, args.model, f"parallel = {STREAMS}\ncontext = 1024", state=state) as server:
        throughput(server, 8, False)
        ratios = []
        for round_ in range(args.rounds):
            # Each goes first in turn.
            speed = {it: throughput(server, args.tokens, it) for it in (round_ % 2 == 0, round_ % 2 == 1)}
            ratios.append(speed[True] / speed[False])
            print(f"plain {speed[False]:.1f} tokens/s, background {speed[True]:.1f}", flush=True)
        print(
            f"background / plain: median {statistics.median(ratios):.3f}, {min(ratios):.3f} to {max(ratios):.3f}"
        )


def crowd(args: argparse.Namespace, state: Path) -> None:
    script = state.with_name("script.json")
    script.write_text(json.dumps({"rules": [{"reply": "An answer of some length. " * 10}]}))
    keys = f"worker = {json.dumps(str(args.drover.absolute().with_name('drover-worker-scripted')))}"
    with drover(args.drover, script, keys, state=state) as server, ThreadPoolExecutor(STREAMS) as pool:
        body = json.dumps({"model": "measured", "input": "A question of some length. " * 20}).encode()
        list(
            pool.map(
                lambda _: urllib.request.urlopen(f"{server.url}/v1/responses", body).read(), range(args.runs)
            )
        )
    began = time.perf_counter()
    with drover(args.drover, script, keys, state=state) as server:
        started = time.perf_counter()
        with urllib.request.urlopen(f"{server.url}/v1/runs?limit=10000") as reply:
            listed = len(json.load(reply)["data"])
        print(
            f"start-up {started - began:.2f} s; listing {listed} runs {time.perf_counter() - started:.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--runs", type=int, default=10_000)
    args = parser.parse_args()
    # Beside the binary, since a temporary folder may be in memory.
    for measure in (compare, crowd):
        with tempfile.TemporaryDirectory(dir=args.drover.parent) as folder:
            measure(args, Path(folder) / "state")


if __name__ == "__main__":
    main()
