"""Record what make.py's models with a vision tower compute from two pictures, through their own processors.

Usage: python pictures.py    (needs torch, torchvision, transformers, pillow)
"""

import itertools
import random
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from make import HERE, TEXT, write
from PIL import Image

SIZES = {"fitting.png": (60, 42), "scaled.png": (77, 101)}
GEMMA = {"patch_size": 2, "max_soft_tokens": 70}
HALVES = {"image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.6, 0.4]}
PROCESSORS: dict[str, Any] = {
    "qwen3_5": transformers.Qwen2VLImageProcessor(
        patch_size=3, size={"shortest_edge": 400, "longest_edge": 3000}, **HALVES
    ),
    "gemma4": transformers.Gemma4ImageProcessor(**GEMMA),
    "gemma4-e": transformers.Gemma4ImageProcessor(**GEMMA),
    "gemma4_unified": transformers.Gemma4UnifiedImageProcessor(**GEMMA),
    "idefics3": transformers.Idefics3ImageProcessor(
        size={"longest_edge": 60}, max_image_size={"longest_edge": 30}, **HALVES
    ),
}
IMAGE, OPEN, CLOSE = 1, 62, 63
# Where the picture goes in the text, and where the text ends.
OFFSET, LENGTH = 20, 26


def see(folder: Path, picture: Image.Image) -> tuple[list[int], dict[str, Any]]:
    """The picture's tokens, and the model's other inputs."""
    processor, file = PROCESSORS[folder.name], str(folder / "tokenizer.json")
    if folder.name != "idefics3":
        inputs = dict(processor(images=[picture], return_tensors="pt"))
        count = inputs.pop("num_soft_tokens_per_image", None) or inputs["image_grid_thw"].prod(1) // 4
        return [OPEN, *[IMAGE] * int(count[0]), CLOSE], inputs
    # The tiny tokenizer has no special tokens, so it spells the markers.
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=file)
    whole = transformers.Idefics3Processor(processor, tokenizer, image_seq_len=9)
    inputs = dict(whole(images=[[picture]], text=["<image>"], return_tensors="pt"))
    text = "".join(tokenizer.convert_ids_to_tokens(inputs["input_ids"][0]))
    spelled = [
        [IMAGE, *tokenizers.Tokenizer.from_file(file).encode(part).ids] for part in text.split("<image>")
    ]
    return list(itertools.chain(*spelled))[1:], {
        key: value for key, value in inputs.items() if "pixel" in key
    }


def record(folder: Path, file: str) -> dict[str, Any]:
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    text = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT[:LENGTH]).ids
    tokens, inputs = see(folder, Image.open(HERE / file))
    ids = torch.tensor([text[:OFFSET] + tokens + text[OFFSET:]])
    if folder.name != "idefics3":
        inputs["mm_token_type_ids"] = (ids == IMAGE).int()
    logits = [round(value, 5) for value in model(input_ids=ids, **inputs).logits[0, -1].tolist()]
    return {"file": file, "text": TEXT[:LENGTH], "offset": OFFSET, "tokens": ids.shape[1], "logits": logits}


if __name__ == "__main__":
    for file, size in SIZES.items():
        colours = Image.frombytes("RGB", (7, 7), random.Random(file).randbytes(3 * 7 * 7))
        colours.resize(size, Image.Resampling.BILINEAR).save(HERE / file, optimize=True)
    for name, processor in PROCESSORS.items():
        processor.save_pretrained(HERE / name)
        with torch.no_grad():
            write(HERE / name / "expected.pictures.json", [record(HERE / name, file) for file in SIZES])
