"""The reference vectors, and ways to compare with them."""

import json
from pathlib import Path

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
REFERENCE = Path(__file__).parent / "reference"
VECTORS = json.loads((REFERENCE / "vectors.json").read_text())
CASES, TOO_LONG = VECTORS["minilm"]["cases"], VECTORS["minilm"]["too_long"]
TEXTS = [case["text"] for case in CASES]


def worst_cosine(vectors, cases):
    pairs = zip(vectors, (case["vector"] for case in cases), strict=True)
    return min(np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs)


def vectors_of(reply):
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return [item.embedding for item in reply.data]


def worker_of(service, model):
    """The model's line of `drover ps`, if it has one."""
    workers = json.loads(service.drover("ps", "--json").stdout)
    return next((worker for worker in workers if worker["model"] == model), None)
