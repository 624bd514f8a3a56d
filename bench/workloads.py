"""The traffic whose speed is compared. Each workload takes a seed, and returns the output tokens that it got."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from client import chat, user
from servers import Server

TOPICS = ["bridges", "bees", "volcanoes", "chess", "rivers", "bread", "comets", "glass"]
WORDS = ["order", "parcel", "refund", "invoice", "address", "courier", "stock", "label", "customer"]
WORDS += ["warehouse", "delay", "ticket"]
FUNCTION = """\
def find_{0}(rows, key):
    \"\"\"Return the {0} with this key.\"\"\"
    return rows["{1}"].get(key)
"""


def single(server: Server, seed: int) -> int:
    """One stream of prose."""
    return chat(server, essay(TOPICS[seed % len(TOPICS)]), 128, 0.8).tokens


def concurrent(server: Server, seed: int, clients: int = 8) -> int:
    """Eight streams of prose at once."""
    topics = [f"{TOPICS[index % 8]} in {1900 + seed + index // 8}" for index in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(lambda topic: chat(server, essay(topic), 64, 0.8).tokens, topics))


def agents(server: Server, seed: int) -> int:
    """Eight agents start together on one unseen 1,000-token system prompt and take three turns."""
    system = {"role": "system", "content": filler(random.Random(seed), 56)}

    def agent(index: int) -> int:
        rng, messages, total = random.Random(seed * 100 + index + 1), [system], 0
        for _ in range(3):
            messages.append(user(f"{filler(rng, 2)}\nExplain these rules at length."))
            answer = chat(server, messages, 24, 0.8)
            messages.append({"role": "assistant", "content": answer.text})
            total += answer.tokens
        return total

    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(agent, range(8)))


def rewrite(server: Server, seed: int) -> int:
    """The answer mostly repeats the prompt, as when a model edits a file."""
    source = "\n".join(FUNCTION.format(name, name.upper()) for name in random.Random(seed).sample(WORDS, 5))
    return chat(server, [user(f"Copy this Python code exactly.\n\n```python\n{source}```")], 160, 0).tokens


def code(server: Server, seed: int) -> int:
    """New code, which a draft model finds easier to guess than prose."""
    task = f"Write a Python class that stores each {WORDS[seed % len(WORDS)]}, with methods to add, find and remove one."
    return chat(server, [user(task)], 128, 0).tokens


def rate_of(workload: Callable[[Server, int], int]) -> Callable[[Server, int], float]:
    def rate(server: Server, seed: int) -> float:
        started = time.perf_counter()
        return workload(server, seed) / (time.perf_counter() - started)

    return rate


def essay(topic: str) -> list[dict]:
    return [user(f"Write a long, detailed essay about {topic}.")]


def filler(rng: random.Random, lines: int) -> str:
    """About 19 tokens a line."""
    rule = "Rule {}: check the {} and the {} before you change the {}."
    return "\n".join(rule.format(rng.randint(100, 999), *rng.sample(WORDS, 3)) for _ in range(lines))


WORKLOADS = {"single": single, "concurrent": concurrent, "agents": agents, "rewrite": rewrite}
