"""Plants faults in the CUDA kernels and their host code, one at a time, and checks that the tests notice each.

Usage: make test-faults    (it edits the source in place, and puts it back)
"""

import signal
import subprocess
import sys
from pathlib import Path

CUDA = Path(__file__).parents[1] / "workers/cuda"

# What is broken, the file, its right and its wrong text, and the test program and filter that must fail.
FAULTS = [
    (
        "a window one key too long",
        "kernels/attention.cuh",
        ("age >= p.window", "age > p.window"),
        ("kernels", "heads_of_128"),
    ),
    (
        "a missing barrier",
        "kernels/attention.cuh",
        ("__syncthreads();  // This block has arrived", "// This block has arrived"),
        ("kernels", "heads_of_64"),
    ),
    (
        "a stage read before it has arrived",
        "kernels/experts.cuh",
        ("copy_wait<STAGES - 2>", "copy_wait<STAGES - 1>"),
        ("kernels", "own_experts_matrix"),
    ),
    (
        "a recurrent state that starts from what was there",
        "kernels/delta.cuh",
        ("has[part] && run.position", "has[part]"),
        ("kernels", "delta_net"),
    ),
    (
        "a shared page that is not copied",
        "src/fused.rs",
        ("stage.caches.copy_page(pages)", "stage.caches.copy_page((pages.1, pages.1))"),
        ("worker", "conformance::cuda::a_fork"),
    ),
    (
        "a graph's inputs that move from step to step",
        "src/inputs.rs",
        ("self.tiles.split_tokens, padded)", "self.tiles.split_tokens, None)"),
        ("worker", "emulated_cuda_continues"),
    ),
    (
        "a launch with too few blocks",
        "src/kernels/experts.rs",
        ("bands.div_ceil(8)", "bands.div_ceil(16)"),
        ("kernels", "own_experts_matrix"),
    ),
    (
        "a GPU that does not wait for the one before",
        "src/driver/gpu.rs",
        ("driver::event::record(self.sent, self.stream)", "driver::event::record(self.sent, other.stream)"),
        ("worker", "over_two_gpus"),
    ),
]


def passes(flags: list[str], program: str, name: str) -> bool:
    # A fault that does not compile proves nothing.
    subprocess.run(["cargo", "build", "--quiet", *flags], check=True)
    test = ["cargo", "test", "--quiet", *flags, "--test", program]
    subprocess.run([*test, "--no-run"], check=True)
    return subprocess.run([*test, name], capture_output=True, check=False).returncode == 0


def main(flags: list[str]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    missed = 0
    for description, file, (right, wrong), test in FAULTS:
        path = CUDA / file
        source = path.read_text()
        if source.count(right) != 1:
            sys.exit(f"{path} no longer has `{right}` once; update this fault")
        try:
            path.write_text(source.replace(right, wrong))
            is_missed = passes(flags, *test)
        finally:
            path.write_text(source)
        print("MISSED" if is_missed else "caught", description, flush=True)
        missed += is_missed
    if not all(passes(flags, *test) for test in {test for *_, test in FAULTS}):
        sys.exit("the tests fail without any fault, so this shows nothing")
    sys.exit(missed > 0)


if __name__ == "__main__":
    main(sys.argv[1:])
