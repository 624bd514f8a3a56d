"""A real vision model describes a picture, as safetensors and as GGUF."""

import json
from pathlib import Path

import openai
import pytest
from huggingface_hub import snapshot_download
from PIL import Image, ImageDraw

from harness import Home

from . import convert
from .pictures import on_anthropic, on_openai, saved

TILE_TOKENS = 64


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    patterns = ["*.json", "model.safetensors"]
    source = Path(snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=patterns))
    with Home(tmp_path_factory.mktemp("smolvlm")) as home:
        # One tile in place of seventeen, which would take minutes on two cores.
        processor = json.loads((source / "preprocessor_config.json").read_text())
        own = home.write(
            "folder/preprocessor_config.json", json.dumps(processor | {"size": {"longest_edge": 512}})
        )
        for file in source.iterdir():
            if file.name != own.name:
                own.with_name(file.name).symlink_to(file)
        convert.smolvlm(own.parent, home.path / "gguf")
        for name, path in {"safetensors": "./folder", "gguf": "./gguf/smolvlm-Q8_0.gguf"}.items():
            home.config(f'[models.{name}]\nsource = "{path}"\ncontext = 1024\ndefaults.temperature = 0')
        yield home.config('[models.blind]\nsource = "./gguf/smolvlm-Q8_0.gguf"\nvision = false').serve()


def picture(shape, colour):
    image = Image.new("RGB", (400, 400), "white")
    getattr(ImageDraw.Draw(image), shape)((80, 80, 320, 320), fill=colour)
    return saved(image)


@pytest.mark.parametrize("model", ["safetensors", "gguf"])
@pytest.mark.parametrize(
    ("ask", "shape", "colour", "word"),
    [(on_openai, "ellipse", "red", "circle"), (on_anthropic, "rectangle", "blue", "square")],
)
def test_it_describes_a_picture_and_has_it_cached_for_the_next_question(
    service, model, ask, shape, colour, word
):
    text, cached, _ = ask(service, model, picture(shape, colour), "What shape is in the image?")
    assert word in text.lower() and cached < TILE_TOKENS
    text, cached, _ = ask(service, model, picture(shape, colour), "Which color is the shape?")
    assert colour in text.lower() and cached > TILE_TOKENS


def test_the_list_of_models_says_which_can_see(service):
    listed = openai.OpenAI(base_url=f"{service.http}/v1", api_key="none").models.list()
    assert {model.id for model in listed if "vision" in model.supports} == {"safetensors", "gguf"}
