"""Prints the licences of the crates that Drover is built from, to go with its binaries."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

NAMES = ("LICENSE", "LICENCE", "COPYING", "NOTICE")


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    host = output("rustc", "--print", "host-tuple").strip()
    metadata = json.loads(
        output("cargo", "metadata", "--format-version=1", "--locked", f"--filter-platform={host}")
    )
    users = defaultdict(list)
    for package in (package for package in metadata["packages"] if package["source"]):
        folder = Path(package["manifest_path"]).parent
        # A folder further down holds a bundled C library, such as llama.cpp.
        files = [
            path for path in (*folder.glob("*"), *folder.glob("*/*")) if path.name.upper().startswith(NAMES)
        ]
        texts = [path.read_text(errors="replace").strip() for path in sorted(files) if path.is_file()]
        for text in texts or [f"Licence: {package['license']}"]:
            users[text].append(f"{package['name']} {package['version']}")
    for text, names in users.items():
        print(f"==== {', '.join(names)}\n\n{text}\n")


if __name__ == "__main__":
    main()
