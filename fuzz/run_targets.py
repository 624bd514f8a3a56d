"""Runs the fuzz targets with `cargo fuzz`, each from seeds that the tests' own files give."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / "tests/models"
MAX_INPUT_BYTES = 16384


def outputs() -> Iterator[bytes]:
    for path in sorted((ROOT / "orchestrator/chat/tests/cases").glob("*.jsonl")):
        for line in path.read_text().splitlines():
            case = json.loads(line)
            yield f"{case['family']}\n\0{case['output']}".encode()


def gguf_headers() -> Iterator[bytes]:
    yield (MODELS / "parrot.gguf").read_bytes()[:MAX_INPUT_BYTES]


def safetensors_headers() -> Iterator[bytes]:
    for path in sorted(MODELS.glob("*/model.safetensors")):
        weights = path.read_bytes()
        header = weights[8 : 8 + int.from_bytes(weights[:8], "little")]
        yield (path.parent / "config.json").read_bytes() + b"\0" + header


def schemas() -> Iterator[bytes]:
    yield bytes(range(256))


def skills() -> Iterator[bytes]:
    text = (ROOT / "deploy/skills/csv-summary/SKILL.md").read_text()
    yield from (text.encode(), text.encode("utf-16"))
    yield b"---\nname: &a 'x'\ndescription: >-\n  Use when: [a, {b: *a}]\ndisable-model-invocation: !!str no\n...\n"


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "output": outputs,
    "gguf": gguf_headers,
    "safetensors": safetensors_headers,
    "schema": schemas,
    "skill": skills,
}


def fuzz(target: str, seconds: int, folder: Path) -> bool:
    corpus, findings = folder / "corpus" / target, folder / "findings" / target
    for made in (corpus, findings):
        made.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed-{index}").write_bytes(seed)
    # The parsers are safe Rust, so no sanitizer is needed, and without one the stable toolchain will do.
    cargo = ["cargo", "fuzz", "run", "--sanitizer=none", "--features=libfuzzer", "--codegen-units=16"]
    limits = [
        f"-max_total_time={seconds}",
        f"-max_len={MAX_INPUT_BYTES}",
        "-timeout=10",
        "-rss_limit_mb=2048",
    ]
    command = [
        *cargo,
        f"--target-dir={folder}",
        target,
        str(corpus),
        "--",
        *limits,
        f"-artifact_prefix={findings}/",
    ]
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "target/fuzz", help="for builds, corpora and findings"
    )
    args = parser.parse_args()
    failed = [target for target in args.only if not fuzz(target, args.seconds, args.folder.resolve())]
    if failed:
        sys.exit(f"{', '.join(failed)} failed; see {args.folder / 'findings'}")


if __name__ == "__main__":
    main()
