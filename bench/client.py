"""A streaming client of OpenAI-compatible servers, which notes when each piece of text arrives."""

import json
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field

from servers import MODEL, Server


@dataclass
class Answer:
    started: float = field(default_factory=time.perf_counter)
    arrivals: list[float] = field(default_factory=list)
    text: str = ""
    tokens: int = 0
    prompt_tokens: int = 0


def user(text: str) -> dict:
    return {"role": "user", "content": text}


def chat(
    server: Server,
    messages: list[dict],
    max_tokens: int,
    temperature: float,
    answer: Answer | None = None,
    **fields: object,
) -> Answer:
    """Fills in `answer` as it streams, for another thread to watch."""
    answer = answer or Answer()
    body = {"model": MODEL, "messages": messages, "max_tokens": max_tokens, "temperature": temperature}
    body |= {"top_k": 40, "top_p": 0.95, "seed": 7, "stream": True, "stream_options": {"include_usage": True}}
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(
        f"{server.url}/v1/chat/completions", json.dumps(body | fields).encode(), headers
    )
    try:
        response = urllib.request.urlopen(request, timeout=1800)
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"{server.url} answered {error.code}: {error.read()[:1000]!r}") from None
    with response:
        for line in response:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line[6:])
            if text := "".join(choice["delta"].get("content") or "" for choice in chunk.get("choices", [])):
                answer.text += text
                answer.arrivals.append(time.perf_counter())
            if usage := chunk.get("usage"):
                answer.tokens, answer.prompt_tokens = usage["completion_tokens"], usage["prompt_tokens"]
    if not answer.tokens:
        raise RuntimeError(f"{server.url} reported no completion tokens")
    return answer
