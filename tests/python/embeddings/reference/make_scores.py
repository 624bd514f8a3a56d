"""Writes the reference scores and the tiny rerankers beside this file. Needs torch and transformers."""

import json
import shutil
from pathlib import Path

import torch
import transformers
from seeded import QWEN3, RERANK_TEMPLATE, seeded_qwen3

HERE = Path(__file__).parent
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How far do drovers move cattle in a day?"
DOCUMENTS = [
    "Sheep are shorn once a year.",
    "On a long drive, drovers move a herd of cattle some 15 kilometres a day.",
    "",
    "Crème brûlée: text may spell [SEP] and [CLS].",
    "Cattle need water every day.",
    # Past the model's 512 tokens.
    "".join(f"Day {day}: the drovers moved the cattle north before the rains. " for day in range(60)),
]


def ms_marco() -> dict:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MS_MARCO, split_special_tokens=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MS_MARCO).eval()
    pairs = tokenizer([QUERY] * len(DOCUMENTS), DOCUMENTS, truncation=True, padding=True, return_tensors="pt")
    return {
        "query": QUERY,
        "documents": DOCUMENTS,
        "tokens": pairs.attention_mask.sum(1).tolist(),
        "scores": model(**pairs).logits[:, 0].tolist(),
    }


def decoder() -> dict:
    """A seeded Qwen3 with the starter's vocabulary gives its odds of "yes" over "no" as Qwen3-Reranker does."""
    config = transformers.AutoConfig.for_model("qwen3", **QWEN3)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model.load_state_dict({name: torch.from_numpy(it) for name, it in seeded_qwen3().items()})
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompts = [RERANK_TEMPLATE.format(query=QUERY, document=it) for it in DOCUMENTS[:2]]
    ids = [tokenizer(prompt).input_ids for prompt in prompts]
    scores = [model(torch.tensor([it])).logits[0].softmax(0)[0].item() for it in ids]
    return {"query": QUERY, "documents": DOCUMENTS[:2], "scores": scores, "tokens": [len(it) for it in ids]}


def tiny() -> dict:
    """Saves a seeded XLM-RoBERTa, the architecture of BGE's rerankers."""
    folder, source = HERE / "xlm-roberta-reranker", HERE / "xlm-roberta"
    config = transformers.AutoConfig.from_pretrained(source, num_labels=1, type_vocab_size=1)
    torch.manual_seed(2)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for parameter in model.parameters():
        parameter.normal_(std=0.7)
    model.save_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(shutil.copy(source / "tokenizer.json", folder))
    )
    query, documents = "a b c", ["d", "e f g h a", "b b"]
    logits = [model(torch.tensor([tokenizer(query, it).input_ids])).logits[0, 0] for it in documents]
    return {"query": query, "documents": documents, "scores": torch.stack(logits).sigmoid().tolist()}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    scores = {"ms_marco": ms_marco(), "xlm-roberta": tiny(), "qwen3": decoder()}
    (HERE / "scores.json").write_text(json.dumps(scores) + "\n")
