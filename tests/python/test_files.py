"""Model files through the real `drover`: the cache that it shares with huggingface_hub, and bad files."""

import hashlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest

from harness import BIN, MODELS, PATIENCE, ROOT, quoted, until

REPO, COMMIT = "owner/tiny", "c" * 40
REFERENCE = ROOT / "workers/safetensors/tests/reference"
WEIGHTS = "model.safetensors"
FILES = {
    "config.json": json.dumps(
        json.loads((REFERENCE / "tiny.json").read_text())["cases"]["plain"]["config"]
    ).encode(),
    "tokenizer.json": b'{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}',
    WEIGHTS: (REFERENCE / "tiny.safetensors").read_bytes(),
}
HALF = len(FILES[WEIGHTS]) // 2


def entry(name):
    data = FILES[name]
    listed = {"type": "file", "path": name, "size": len(data)}
    listed["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    large = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
    return listed | ({"lfs": large} if name == WEIGHTS else {})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rsplit("/", 1)[1]
        if self.path.startswith("/api/"):
            revision = {"id": REPO, "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
            body = json.dumps([entry(name) for name in FILES] if "/tree/" in self.path else revision).encode()
            self.begin(200, len(body), {})
            self.wfile.write(body)
            return
        data, listed = FILES[name], entry(name)
        start = int(self.headers.get("range", "bytes=0-")[6:].split("-")[0])
        headers = {"x-repo-commit": COMMIT, "etag": quoted(listed.get("lfs", listed)["oid"])}
        headers |= {"content-range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.begin(206 if start else 200, len(data) - start, headers)
        if self.command == "HEAD":
            return
        if name == WEIGHTS:
            self.server.downloads.append(start)
            if start < HALF:
                self.wfile.write(data[start:HALF])
                self.server.second_half.wait(PATIENCE)
                start = HALF
        self.wfile.write(data[start:])

    do_HEAD = do_GET

    def begin(self, status, length, headers):
        self.send_response(status)
        for name, value in {"content-length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(home):
    """A loopback hub that `home` uses. Clearing `second_half` stalls the weights half way."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.downloads, server.second_half = [], threading.Event()
    server.second_half.set()
    server.cache, endpoint = home.path / ".cache/huggingface/hub", f"http://127.0.0.1:{server.server_port}"
    server.python_pull = lambda: Path(
        huggingface_hub.snapshot_download(REPO, cache_dir=server.cache, endpoint=endpoint, token=False)
    )
    home.env |= {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0"}
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.second_half.set()
    server.shutdown()
    server.server_close()


def start_pull(home):
    process = subprocess.Popen([BIN / "drover", "pull", REPO], env=home.env)
    home.services.append(process)
    return process


def stalled_pull(home, hub):
    hub.second_half.clear()
    process = start_pull(home)
    until(
        lambda: HALF in sizes(hub.cache.glob(f"*/blobs/{entry(WEIGHTS)['lfs']['oid']}*")), "half has arrived"
    )
    return process


def sizes(paths):
    return [path.stat().st_size for path in paths]


def is_listed(home):
    return REPO in home.drover("ls", "--json").stdout


def test_huggingface_hub_uses_what_drover_pulled(home, hub):
    assert home.drover("pull", REPO).returncode == 0
    scan = huggingface_hub.scan_cache_dir(hub.cache)
    assert (scan.warnings, scan.size_on_disk) == ([], sum(map(len, FILES.values())))
    offline = huggingface_hub.hf_hub_download(REPO, WEIGHTS, cache_dir=hub.cache, local_files_only=True)
    assert Path(offline) == hub.python_pull() / WEIGHTS
    assert Path(offline).read_bytes() == FILES[WEIGHTS]
    assert hub.downloads == [0]


def test_drover_uses_what_huggingface_hub_pulled(home, hub):
    folder = hub.python_pull()
    assert is_listed(home)
    (folder / "tokenizer.json").unlink()
    assert not is_listed(home)
    assert home.drover("pull", REPO).returncode == 0
    assert is_listed(home)
    assert hub.downloads == [0]


def test_a_killed_pull_is_finished_by_another_process(home, hub):
    first = stalled_pull(home, hub)
    second = start_pull(home)
    assert not is_listed(home)
    first.kill()
    assert second.wait(PATIENCE) == 0
    assert is_listed(home)
    assert hub.downloads == [0, HALF]


def test_huggingface_hub_waits_for_a_pull_under_way(home, hub):
    pull = stalled_pull(home, hub)
    python = threading.Thread(target=hub.python_pull)
    python.start()
    until(lambda: len(list(hub.cache.glob("*/snapshots/*/*.json"))) == 2, "Python has all but the weights")
    hub.second_half.set()
    python.join(PATIENCE)
    assert pull.wait(PATIENCE) == 0
    assert hub.downloads == [0]


@pytest.mark.parametrize(
    ("changes", "cause", "remedy"),
    [
        ({WEIGHTS: FILES[WEIGHTS][:HALF]}, "model.safetensors is cut off", "fetch the file again"),
        ({WEIGHTS: b"version https://git-lfs.github.com/spec/v1\n"}, "Git LFS pointer", "git lfs pull"),
        ({"config.json": FILES["config.json"].replace(b"llama", b"gpt2")}, "architecture `gpt2`", "GGUF"),
        (
            {"config.json": FILES["config.json"].replace(b"52", b"53")},
            "gate_proj.weight` is [52, 40]",
            "download",
        ),
    ],
)
def test_a_bad_folder_gets_its_cause_and_remedy(home, changes, cause, remedy):
    folder = home.path / "bad"
    folder.mkdir()
    for name, data in (FILES | changes).items():
        (folder / name).write_bytes(data)
    result = home.drover("run", "-m", folder, "Hello")
    assert result.returncode != 0
    assert cause in result.stderr and remedy in result.stderr, result.stderr


def test_an_adapter_and_its_template_reach_the_answer(home):
    adapter = ROOT / "deploy/starter/tool-adapter"
    home.config(
        f"[models.tuned]\nsource = {quoted(MODELS / 'base')}\nadapter = {quoted(adapter)}\nthreads = 1"
    )
    result = home.drover("run", "-m", "tuned", "--tools", "python", "--temperature", "0", "What is 812 * 77?")
    assert "The result is 62524." in result.stdout, result.stderr
