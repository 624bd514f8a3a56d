"""Make the benchmark's models from SmolLM2-1.7B-Instruct, a download of 3.4 GB.

Usage: python make_bench_models.py LLAMA_QUANTIZE DIR [SIZE]

Writes DIR/1.7b-q4_k_m.gguf and DIR/1.7b-q8_0.gguf. SIZE names another of the family, such as 360M.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from make_models import read_safetensors, staged, write_gguf


def main(quantize: Path, out: Path, size: str = "1.7B") -> None:
    base = Path(
        snapshot_download(
            f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    )
    template = json.loads((base / "tokenizer_config.json").read_text())["chat_template"]
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        whole = Path(scratch) / "SmolLM2.gguf"
        write_gguf(whole, base, read_safetensors(base / "model.safetensors"), template, "F16")
        for kind in ["Q8_0", "Q4_K_M"]:
            with staged(out / f"{size.lower()}-{kind.lower()}.gguf") as path:
                subprocess.run([quantize, whole, path, kind], check=True, capture_output=True)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
