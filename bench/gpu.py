"""Runs the benchmark's workloads on each backend that has a GPU here, and prints a Markdown table.

The workers are asked for the GPU by number, so one that cannot use it fails, and never measures the CPU.
"""

import argparse
import sys
import time
from pathlib import Path

import servers
from run import GGUF, heading, row, spread, take_turns, warm_up
from servers import Server
from workloads import WORKLOADS

# The starter's file for each backend.
MODELS = {"gguf": GGUF, "mlx" if sys.platform == "darwin" else "safetensors": "base"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True, help="the starter model's folder")
    parser.add_argument("--gpus", type=int, default=1, help="how many may be used; 0 is a trial on the CPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    args = parser.parse_args()

    heading("Tokens per second", *(f"`{name}`" for name in args.only))
    for backend, file in MODELS.items():
        keys, devices = f"backend = '{backend}'", list(range(args.gpus))
        with servers.drover(args.drover, args.models / file, 1, keys, devices) as server:
            warm_up(server)
            row(backend, *(spread(rates(server, name, args.rounds), 0) for name in args.only))


def rates(server: Server, workload: str, rounds: int) -> list[float]:
    def rate(server: Server, seed: int) -> float:
        started = time.perf_counter()
        return WORKLOADS[workload](server, seed) / (time.perf_counter() - started)

    return take_turns([server], rate, rounds)[0]


if __name__ == "__main__":
    main()
