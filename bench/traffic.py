"""Traffic at the sizes that agents send to a GPU. Each workload gives output tokens per second of wall clock.

They run in the order of `WORKLOADS` on one server, since `single_after` depends on what the others left cached.
"""

import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from client import Answer, chat, user
from servers import Server

# Each is one token in most vocabularies.
WORDS = ["order", "parcel", "refund", "invoice", "address", "stock", "label", "customer", "delay", "ticket"]
WORDS += ["river", "bread", "glass", "bridge"]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
SHORT_PROMPT = 30


class Traffic:
    def __init__(self, server: Server, long_prompt: int, seed: int) -> None:
        self.server, self.long_prompt, self.random = server, long_prompt, random.Random(seed)

    def single(self) -> float:
        return statistics.median(self.rate(self.prompts(1, SHORT_PROMPT), 128) for _ in range(3))

    def streams_8(self) -> float:
        return self.rate(self.prompts(8, SHORT_PROMPT), 256)

    def streams_16(self) -> float:
        return self.rate(self.prompts(16, SHORT_PROMPT), 256)

    def schema_8(self) -> float:
        wanted = {"type": "json_schema", "json_schema": {"name": "note", "schema": SCHEMA}}
        return self.rate(self.prompts(8, SHORT_PROMPT), 128, response_format=wanted)

    def prefill(self) -> float:
        """This one counts prompt tokens."""
        return self.long_prompt * self.rate(self.prompts(1, self.long_prompt), 1)

    def agents(self) -> float:
        """Eight agents share one new long system prompt, and take three turns."""
        system = {"role": "system", "content": self.prompts(1, self.long_prompt)[0]}

        def agent(questions: list[str]) -> int:
            messages, total = [system], 0
            for question in questions:
                messages.append(user(question))
                answer = self.ask(messages, 96)
                messages.append({"role": "assistant", "content": answer.text})
                total += answer.tokens
            return total

        return together(agent, [self.prompts(3, self.long_prompt // 32) for _ in range(8)])

    def long_8(self) -> float:
        """Eight unrelated long conversations decode together, their prompts already cached."""
        prompts = self.prompts(8, self.long_prompt)
        self.rate(prompts, 1)
        return self.rate(prompts, 128)

    def single_after(self) -> float:
        """As `single`, now that idle conversations fill the cache."""
        # A worker copies idle prefixes out while it has nothing else to do.
        time.sleep(self.long_prompt / 2000)
        return self.single()

    def distinct_words(self) -> int:
        """Of 100. A model that repeats itself would flatter speculation."""
        return len(set(self.ask([user(self.prompts(1, SHORT_PROMPT)[0])], 100).text.split()))

    def prompts(self, count: int, words: int) -> list[str]:
        return [" ".join(self.random.choices(WORDS, k=words)) for _ in range(count)]

    def ask(self, messages: list[dict], tokens: int, **fields: object) -> Answer:
        # With one seed for all, streams would draw alike and share their experts.
        return chat(self.server, messages, tokens, 1.0, None, seed=-1, **fields)

    def rate(self, prompts: list[str], tokens: int, **fields: object) -> float:
        return together(lambda prompt: self.ask([user(prompt)], tokens, **fields).tokens, prompts)


def together(client: Callable[..., int], inputs: list) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(len(inputs)) as pool:
        return sum(pool.map(client, inputs)) / (time.perf_counter() - started)


WORKLOADS = ["single", "streams_8", "streams_16", "schema_8", "prefill", "agents", "long_8", "single_after"]
