"""The benchmark still runs. Its speeds are not judged."""

import re
import subprocess
import sys

import pytest

from harness import BIN, MODELS, ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")
def test_a_workload_runs_on_each_backend(home):
    command = [sys.executable, "-B", ROOT / "bench/gpu.py", "--drover", BIN / "drover", "--models", MODELS]
    command += ["--gpus", "0", "--rounds", "1", "--only", "single"]
    table = subprocess.check_output(command, env=home.env, text=True)
    assert re.findall(r"(?m)^\| (\w+) \| \d+ \(", table) == ["gguf", "safetensors"]
