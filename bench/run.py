"""Measures Drover against llama-server and candle's stock Llama, and prints Markdown tables.

Servers take turns within each round. A figure is the median of the rounds, with the lowest and the highest.
Needs Linux and the standard library.
"""

import argparse
import os
import signal
import statistics
import subprocess
from pathlib import Path

import chart
import features
import servers
from client import chat
from latency import LATENCIES
from report import heading, over, row, spread
from turns import CACHE_TOKENS, PEERS, drover, peer, running, take_turns
from workloads import TOPICS, WORKLOADS, concurrent, essay, rate_of

# The peer's settings that can matter to each workload. The first is the usual one.
TRIED = {
    "single": ["8 slots", "1 slot", "1 slot, `-fa off`"],
    "concurrent": ["8 slots", "8 slots, one cache", "8 slots, one cache, `-fa off`"],
    "agents": ["8 slots", "1 slot", "1 slot, `-fa off`"],
    "rewrite": ["8 slots", "n-grams", "n-grams, `-fa off`"],
}


def main() -> None:
    own = (features.idle, features.disk, features.draft, features.grammar)
    extras = {it.__name__: it for it in (latency, memory, *own)}
    extras |= {"scaling": scaling, "safetensors": safetensors}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, required=True)
    parser.add_argument("--peer", type=Path, required=True, help="llama-server")
    parser.add_argument("--stock", type=Path, required=True, help="the program in bench/stock")
    parser.add_argument("--model", type=Path, required=True, help="the GGUF file to measure")
    parser.add_argument("--models", type=Path, required=True, help="the starter model's folder")
    parser.add_argument("--threads", type=int, default=physical_cores())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default=",".join([*WORKLOADS, *extras]), help="default: %(default)s")
    parser.add_argument("--prompt-lines", type=int, default=414, help="of a long prompt, at 19 tokens each")
    parser.add_argument("--keys", default="", help="more lines for Drover's model table")
    parser.add_argument("--peer-speculation", default="ngram-simple", help="llama-server's --spec-type")
    parser.add_argument("--chart", type=Path, help="where to write an SVG of the ratios")
    args = parser.parse_args()
    for options in PEERS.values():
        options[:] = [args.peer_speculation if it == "ngram-simple" else it for it in options]
    # So that the servers are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = args.only.split(",")
    if unknown := set(chosen) - {*WORKLOADS, *extras}:
        parser.error(f"--only takes {', '.join([*WORKLOADS, *extras])}, not {', '.join(unknown)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"{args.rounds} rounds on {args.threads} threads, starting at a load of {os.getloadavg()[0]:.1f}")
    if workloads := [name for name in WORKLOADS if name in chosen]:
        throughput(args, workloads)
    for name in filter(chosen.__contains__, extras):
        extras[name](args)


def throughput(args: argparse.Namespace, workloads: list[str]) -> None:
    """Output tokens per second of wall clock, prefill included."""
    heading(
        "Tokens per second",
        "Drover",
        "Peer, 8 slots",
        "Peer at its best",
        "Over 8 slots",
        "Over the best",
    )
    ratios = {}
    for name in workloads:
        with running(drover(args), *(peer(args, settings) for settings in TRIED[name])) as started:
            ours, *theirs = take_turns(started, rate_of(WORKLOADS[name]), args.rounds)
        best, settings = max(zip(theirs, TRIED[name], strict=True), key=lambda it: statistics.median(it[0]))
        ratios[name] = {"8 slots": over(ours, theirs[0]), "its best settings": over(ours, best)}
        speeds = [spread(ours, 1), spread(theirs[0], 1), f"{spread(best, 1)}, {settings}"]
        row(f"`{name}`", *speeds, *(spread(values, 2) for values in ratios[name].values()))
    if args.chart:
        args.chart.write_text(chart.draw(ratios))


def latency(args: argparse.Namespace) -> None:
    heading("Milliseconds", "Drover", "Peer")
    with running(drover(args), peer(args, "8 slots")) as started:
        for name, measure in LATENCIES.items():
            row(name, *(spread(values, 0) for values in take_turns(started, measure, args.rounds)))


def memory(args: argparse.Namespace) -> None:
    heading("Resident MB", "GGUF worker", "Peer", "Orchestrator")
    with running(drover(args, f"cache_tokens = {CACHE_TOKENS}"), peer(args, "8 slots")) as (ours, theirs):
        pids = [ours.worker(), theirs.pid, ours.pid]
        row("Loaded and idle", *(f"{servers.megabytes(pid):.0f}" for pid in pids))
        take_turns([ours, theirs], concurrent, 1)
        row("Peak, with `concurrent`", *(f"{servers.megabytes(pid, 'VmHWM'):.0f}" for pid in pids))


def scaling(args: argparse.Namespace) -> None:
    """On the smallest model, since it is the orchestrator that is measured."""
    heading("Clients", "Output tokens", "Orchestrator's µs per token", "Its peak MB")
    with running(drover(args, model=args.models / features.STARTER)) as (server,):
        for clients in (8, 80):
            micros = []
            for turn in range(args.rounds):
                before = servers.processor_seconds(server.pid)
                tokens = concurrent(server, clients + turn, clients)
                micros.append((servers.processor_seconds(server.pid) - before) * 1e6 / tokens)
            row(clients, tokens, spread(micros, 0), f"{servers.megabytes(server.pid, 'VmHWM'):.0f}")


def safetensors(args: argparse.Namespace) -> None:
    """Decoding alone. Drover's figure includes its HTTP API, and has no help from speculation."""
    folder, dtypes, ours = args.models / "base", ["f32", "f16", "bf16"], []
    theirs: dict[str, list[float]] = {dtype: [] for dtype in dtypes}
    environment = os.environ | {"RAYON_NUM_THREADS": str(args.threads)}
    with running(drover(args, "speculation = false", folder)) as (server,):
        for seed in range(args.rounds):
            answer = chat(server, essay(TOPICS[seed % len(TOPICS)]), 32, 0)
            ours.append((answer.tokens - 1) / (answer.arrivals[-1] - answer.arrivals[0]))
            for dtype, rates in theirs.items():
                rates.append(float(subprocess.check_output([args.stock, folder, dtype], env=environment)))
    heading(
        "Safetensors decoding", "Drover", *(f"Stock, {dtype}" for dtype in dtypes), "Drover over the best"
    )
    best = max(theirs.values(), key=statistics.median)
    row(
        "Tokens per second",
        *(spread(rates, 1) for rates in (ours, *theirs.values())),
        spread(over(ours, best), 2),
    )


def physical_cores() -> int:
    lists = (
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list") for cpu in os.sched_getaffinity(0)
    )
    return len({file.read_text() for file in lists})


if __name__ == "__main__":
    main()
