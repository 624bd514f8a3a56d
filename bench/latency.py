"""What a client waits for, in milliseconds."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

from client import Answer, chat, user
from servers import Server
from workloads import filler


def first_token_short(server: Server, seed: int) -> float:
    """Time to the first token of an unseen 50-token prompt."""
    return first_token(server, filler(random.Random(f"short {seed}"), 1))


def first_token_long(server: Server, seed: int) -> float:
    """Time to the first token of an unseen 1,000-token prompt."""
    return first_token(server, filler(random.Random(f"long {seed}"), 56))


def worst_pause(server: Server, seed: int) -> float:
    """One stream's longest pause while an unseen 1,000-token prompt arrives."""
    stream, numbers = Answer(), ", ".join(str(seed * 100 + step) for step in range(5))
    with ThreadPoolExecutor(1) as pool:
        # Counting goes on for longer than the other prompt takes, and has nothing to copy.
        counting = pool.submit(chat, server, [user(f"Count on to 9999: {numbers},")], 128, 0, stream)
        while len(stream.arrivals) < 4 and not counting.done():
            time.sleep(0.005)
        first_token(server, filler(random.Random(f"pause {seed}"), 56))
        counting.result()
    return max(later - earlier for earlier, later in itertools.pairwise(stream.arrivals)) * 1000


def first_token(server: Server, text: str) -> float:
    answer = chat(server, [user(text)], 1, 0)
    return (answer.arrivals[0] - answer.started) * 1000


LATENCIES = {
    "first token, short": first_token_short,
    "first token, long": first_token_long,
    "pause": worst_pause,
}
