"""The benchmarks still run. Their speeds are not judged."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BIN, MODELS, ROOT

PEER = Path(os.environ.get("DROVER_TEST_LLAMA_SERVER", "llama-server"))

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not PEER.is_file(), reason="the benchmarks need Linux and llama-server"
)


def measured(home, script, *options):
    """The first cell of each row that ends in a ratio."""
    command = [sys.executable, "-B", ROOT / "bench" / script, "--drover", BIN / "drover", "--peer", PEER]
    table = subprocess.check_output([*command, *options], env=home.env, text=True)
    return re.findall(r"(?m)^\| `(\w+)` \|.* \d+\.\d\d \|$", table)


def test_the_gpu_benchmark_runs_every_workload_on_each_kind_of_model(home, tmp_path):
    options = ["--tokenizer", MODELS / "tools/tokenizer.json", "--models", tmp_path, "--gpus", "0"]
    options += ["--prompt-tokens", "64", "--peer-batches", "512"]
    workloads = [
        "single",
        "streams_8",
        "streams_16",
        "schema_8",
        "prefill",
        "agents",
        "long_8",
        "single_after",
    ]
    assert measured(home, "run_gpu.py", *options, "--cases", "tiny:safetensors") == workloads
    others = ["--cases", "tiny-experts:safetensors", "tiny:gguf", "--only", "prefill"]
    assert measured(home, "run_gpu.py", *options, *others) == ["prefill"] * 2


def test_the_cpu_benchmark_runs_against_the_peer_and_against_itself(home):
    options = ["--stock", "unused", "--model", MODELS / "base-q8_0.gguf", "--models", MODELS, "--rounds", "1"]
    only = ["--prompt-lines", "9", "--only", "single,disk"]
    assert measured(home, "run.py", *options, *only) == ["single", "disk"]
