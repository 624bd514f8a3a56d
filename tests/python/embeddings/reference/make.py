"""Writes the reference vectors and the tiny encoders beside this file. Needs torch and transformers.

Usage: python make.py STARTER_BASE_FOLDER
"""

import json
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

HERE = Path(__file__).parent
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE = "The drover moved the cattle north before the rains came. "
TEXTS = [
    "A man is eating food.",
    "Someone is having a meal.",
    "x",
    "Crème brûlée, naïve café: ÄÖÜ ß!",
    "東京は日本の首都です。 Привет, мир 😀",
    'fn main() {\n\tprintln!("{}", 6 * 7);\n}\n',
    "Text may spell [SEP] and [CLS].",
    SENTENCE * 20,
    # Past both the 256 tokens of the folder and the 512 of a GGUF file.
    "".join(f"Day {day}: {SENTENCE}" for day in range(40)),
]
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def rounded(vector: torch.Tensor) -> list[float]:
    return [round(value, 5) for value in vector.tolist()]


def unit(vector: torch.Tensor) -> list[float]:
    return rounded(vector / vector.norm())


def states(model: transformers.PreTrainedModel, ids: list[int]) -> torch.Tensor:
    return model.eval()(torch.tensor([ids])).last_hidden_state[0]


def minilm() -> dict:
    """Mean pooling and normalization, as the model's card gives them."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM, split_special_tokens=True)
    model = transformers.AutoModel.from_pretrained(MINILM)

    def case(text: str) -> dict:
        ids = tokenizer(text, truncation=True, max_length=256).input_ids
        tokens = len(tokenizer(text).input_ids)
        return {"text": text, "ids": ids, "tokens": tokens, "vector": unit(states(model, ids).mean(0))}

    *cases, too_long = map(case, TEXTS)
    return {"cases": cases, "too_long": too_long}


def decoder(folder: str) -> list[dict]:
    """The last token's state, which is how decoders that are tuned to embed pool."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    texts = [TEXTS[0], TEXTS[5], TEXTS[-1]]
    return [{"text": text, "vector": unit(states(model, tokenizer(text).input_ids)[-1])} for text in texts]


def tiny(architecture: str) -> list[dict]:
    """Saves a seeded model that joins every pooling, and does not normalize."""
    folder = HERE / architecture
    sizes = {"vocab_size": 12, "hidden_size": 8, "intermediate_size": 16, "max_position_embeddings": 602}
    config = transformers.AutoConfig.for_model(
        architecture, num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    torch.manual_seed(1)
    model = transformers.AutoModel.from_config(config)
    for parameter in model.parameters():
        parameter.normal_(std=0.7)
    model.save_pretrained(folder)

    words = ["<s>", "<pad>", "</s>", "<unk>", *"abcdefgh"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    modules = [{"path": "", "type": "Transformer"}, {"path": "1_Pooling", "type": "Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": POOLINGS}))

    def case(length: int) -> dict:
        text = " ".join(words[id] for id in torch.randint(4, 12, [length]))
        rows = states(model, tokenizer.encode(text).ids)
        weights = torch.arange(1.0, len(rows) + 1)
        over_root, weighted = rows.sum(0) / len(rows) ** 0.5, weights @ rows / weights.sum()
        pooled = [rows[0], rows.amax(0), rows.mean(0), over_root, weighted, rows[-1]]
        return {"text": text, "vector": rounded(torch.cat(pooled))}

    return [case(length) for length in (1, 40, 598)]


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    vectors = {"minilm": minilm(), "decoder": decoder(sys.argv[1])}
    vectors |= {architecture: tiny(architecture) for architecture in ("xlm-roberta", "mpnet")}
    (HERE / "vectors.json").write_text(json.dumps(vectors, separators=(",", ":")) + "\n")
