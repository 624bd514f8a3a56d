"""Renders conversations with transformers, through each chat template that trl ships.

Reads {"variables": {...}, "sources": [more templates], "conversations": [{"messages": [...], ...}, ...]}
and prints, for each template, its name, its source, and each prompt (null where the template raises).
"""

import json
import sys
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template


def render(source: str, conversation: dict[str, Any], variables: dict[str, Any]) -> str | None:
    options = {"add_generation_prompt": True, **variables, **conversation}
    try:
        prompts, _ = render_jinja_template([options.pop("messages")], chat_template=source, **options)
    except Exception:  # noqa: BLE001 - a template can raise anything
        return None
    return str(prompts[0])


def main() -> None:
    request = json.load(sys.stdin)
    # Importing trl would import torch.
    folder = Path(str(distribution("trl").locate_file("trl/chat_templates")))
    sources = {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.jinja"))}
    sources |= {source: source for source in request["sources"]}
    templates = [
        {
            "name": name,
            "source": source,
            "prompts": [render(source, each, request["variables"]) for each in request["conversations"]],
        }
        for name, source in sources.items()
    ]
    json.dump(templates, sys.stdout)


if __name__ == "__main__":
    main()
