"""Images as users save them, on their way to a worker that reports what it saw."""

import functools
import http.server
import struct
import threading
import zlib

import openai
import pytest
from PIL import Image

from harness import Home

from .pictures import on_anthropic, on_openai, saved

RED = (200, 30, 30)
SEES = {"vision": True, "record": "prompts.jsonl", "record_images": "images.jsonl"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("files")) as home:
        home.config('server.image_hosts = ["127.0.0.1"]').scripted("m", SEES)
        rules = [{"contains": "[9x9 ###", "reply": "A red square."}]
        faults = [{"action": "crash", "after": "A red", "times": 1}]
        yield home.scripted("dying", {"vision": True, "rules": rules, "faults": faults}).serve()


def seen(service):
    """The last prompt, and the first pixel of the last image."""
    return service.home.records("prompts.jsonl")[-1]["prompt"], service.home.records("images.jsonl")[-1]


def turned(kind):
    """On its side, as a phone saves a photo. Upright, its red half is on top."""
    image, exif = Image.new("RGB", (48, 32)), Image.Exif()
    image.paste(RED, (0, 16, 24, 32))
    exif[0x0112] = 6
    return saved(image, kind, exif=exif)


def plain(mode, colour, kind="PNG", **options):
    return saved(Image.new(mode, (32, 48), colour), kind, **options)


FILES = {
    **{kind: (plain("RGB", RED, kind), RED) for kind in ["PNG", "JPEG", "WEBP", "GIF"]},
    **{f"turned {kind}": (turned(kind), RED) for kind in ["JPEG", "PNG", "WEBP"]},
    "progressive": (plain("RGB", RED, "JPEG", progressive=True), RED),
    "CMYK": (plain("CMYK", (55, 225, 225, 0), "JPEG"), RED),
    "grey": (plain("L", 90, "JPEG"), (90, 90, 90)),
    "16 bits": (plain("I;16", 0x5A5A), (90, 90, 90)),
    "alpha": (plain("RGBA", (0, 0, 0, 0)), (255, 255, 255)),
    "grey with alpha": (plain("LA", (0, 128)), (127, 127, 127)),
    "animated": (plain("RGB", RED, "GIF", save_all=True, append_images=[Image.new("RGB", (32, 48))]), RED),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_arrives_upright_and_in_its_colours(service, name):
    file, colour = FILES[name]
    on_openai(service, "m", "Before", file, "after")
    prompt, pixel = seen(service)
    assert f"Before[32x48 {'#' * 100}]after" in prompt
    assert pixel == pytest.approx(colour, abs=6)


def test_an_image_is_encoded_once_wherever_it_comes(service):
    file, before = plain("RGB", (1, 2, 3)), len(service.home.records("images.jsonl"))
    assert on_anthropic(service, "m", file, "One?")[1] < 100
    assert on_anthropic(service, "m", file, "Two?")[1] > 100
    on_openai(service, "m", "Another start <|im_start|>", file, file)
    assert len(service.home.records("images.jsonl")) == before + 1


def test_an_answer_about_an_image_survives_its_workers_death(service):
    assert on_openai(service, "dying", saved(Image.new("RGB", (9, 9), RED)), "What?")[0] == "A red square."
    assert "resuming" in service.log()


def claiming(width, height):
    file = plain("RGB", RED)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize(
    ("file", "words"),
    [
        *[(plain("RGB", RED, kind)[:40], "is damaged") for kind in ["PNG", "JPEG", "WEBP", "GIF"]],
        (claiming(20_000, 20_000), "has 20000 by 20000 pixels"),
    ],
    ids=range(5),
)
def test_a_damaged_or_huge_image_is_refused_by_its_place(service, file, words):
    with pytest.raises(openai.BadRequestError, match=rf"messages\[0\].content\[2\].image_url.url` {words}"):
        on_openai(service, "m", plain("RGB", RED), "and", file)


def test_a_link_is_fetched_only_from_an_allowed_host(service, tmp_path):
    asked = []

    class Files(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path != "/away":
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", f"http://localhost:{port}/secret")
            return self.end_headers()

    (tmp_path / "a.png").write_bytes(plain("RGB", (4, 5, 6)))
    (tmp_path / "large.png").write_bytes(bytes(21 << 20))
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=tmp_path)) as server:
        port = server.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        on_openai(service, "m", [f"http://127.0.0.1:{port}/a.png"])
        assert seen(service)[1] == [4, 5, 6]
        for link, words in [
            (f"http://localhost:{port}/secret", "image_hosts"),
            (f"http://127.0.0.1:{port}/away", "image_hosts"),
            ((tmp_path / "a.png").as_uri(), "image_hosts"),
            (f"http://127.0.0.1:{port}/gone.png", "404"),
            (f"http://127.0.0.1:{port}/large.png", "has over"),
        ]:
            with pytest.raises(openai.BadRequestError, match=words):
                on_openai(service, "m", [link])
        server.shutdown()
    assert "/secret" not in asked
