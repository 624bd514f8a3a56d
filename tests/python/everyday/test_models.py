"""`drover show` and `drover rm`, and the routes that change models."""

import json
import shutil

import ollama
import pytest

from harness import ROOT, quoted
from operations.common import CHAT, ask, says, send

TINY = ROOT / "tests/models"


def download(home, *names):
    """Puts GGUF files of `owner/repo` into the cache, as Hugging Face's own tools would."""
    repo = home.path / ".cache/huggingface/hub/models--owner--repo"
    home.write(repo / "refs/main", "abc")
    (repo / "snapshots/abc").mkdir(parents=True)
    for index, name in enumerate(names):
        shutil.copy(TINY / "parrot.gguf", home.write(repo / f"blobs/{index}", ""))
        (repo / "snapshots/abc" / name).symlink_to(f"../../blobs/{index}")
    return repo


def listed(drover):
    return [it["name"] for it in json.loads(drover("ls", "--json").stdout) if it["downloaded"]]


def test_show_tells_what_a_model_is_and_loads_nothing(home):
    service = home.starter("m", keys="context = 512\ndevices = []").serve()
    lines = service.drover("show", "m").stdout.splitlines()
    shown = {line[:14].strip(): line[14:] for line in lines}
    assert [shown[it] for it in ("Architecture", "Parameters", "Quantization", "Tool format")] == [
        "llama",
        "135M",
        "Q8_0",
        "hermes",
    ]
    assert shown["Context"] == "512, of 8192 trained" and shown["Placement"].startswith("would load on cpu")
    assert service.drover("ps", "--json").stdout == "[]\n"
    planned = json.loads(service.drover("show", "--json", "m").stdout)["placement"]
    service.drover("load", "m")
    [worker] = json.loads(service.drover("ps", "--json").stdout)
    assert all(planned[key] == worker[key] for key in ("devices", "context", "parallel"))
    assert "loaded on cpu" in service.drover("show", "m").stdout


def test_show_counts_packed_parameters_and_explains_a_refusal(home):
    plain, packed = (
        json.loads(home.drover("show", "--json", TINY / it).stdout) for it in ("gpt_oss", "gpt_oss-mxfp4")
    )
    assert packed["quantization"] == "MXFP4" and packed["parameters"] == plain["parameters"]
    assert "does not exist" in home.drover("show", "./nothing.gguf").stderr
    assert "drover pull owner/repo" in home.drover("show", "owner/repo").stderr
    done = home.config("fleet.memory_limit = '1MiB'").starter("m", keys="devices = []").drover("show", "m")
    assert done.returncode == 0 and "135M" in done.stdout and "cannot be loaded" in done.stderr


def test_rm_asks_unloads_and_deletes(home):
    repo = download(home, "m-Q4_0.gguf", "m-Q8_0.gguf")
    service = home.serve()
    assert (
        "name one of owner/repo:Q4_0, owner/repo:Q8_0" in service.drover("rm", "--yes", "owner/repo").stderr
    )
    service.drover("load", "owner/repo:Q4_0")
    kept = service.drover("rm", "owner/repo:q4_0")
    assert (
        kept.returncode == 1
        and "Delete owner/repo:Q4_0 (" in kept.stderr
        and len(listed(service.drover)) == 2
    )
    assert "freed" in service.drover("rm", "owner/repo:q4_0", input="y\n").stderr
    assert listed(service.drover) == ["owner/repo:Q8_0"] and service.drover("ps", "--json").stdout == "[]\n"
    assert send(service, CHAT, ask("owner/repo:Q4_0")).status == 404
    client = ollama.Client(service.http)
    assert client.delete("hf.co/owner/repo:latest").status == "success" and not repo.exists()
    with pytest.raises(ollama.ResponseError, match="nothing of owner/repo is downloaded"):
        client.delete("owner/repo")


def test_rm_keeps_a_users_own_files_and_those_of_another_model(home):
    repo, own = download(home, "m-Q4_0.gguf", "m-Q8_0.gguf"), shutil.copy(TINY / "parrot.gguf", home.path)
    home.config(f"[models.own]\nsource = {quoted(own)}\naliases = ['o*']")
    home.config(f"[models.by-path]\nsource = {quoted(repo / 'snapshots/abc/m-Q8_0.gguf')}")
    home.config("[models.named]\nsource = 'owner/repo:Q4_0'")
    for name, said in [
        ("own", "did not download"),
        (own, "did not download"),
        ("oops", "no model named"),
        ("owner/repo:Q8_0", "model 'by-path' uses the files"),
        ("owner/repo:Q4_0", "model 'named' uses the files"),
    ]:
        assert said in home.drover("rm", "--yes", name).stderr
    assert home.drover("rm", "--yes", "named").returncode == 0
    assert listed(home.drover) == ["by-path", "own", "owner/repo:Q8_0"]


def test_rm_keeps_what_only_another_program_reads(home):
    repo = download(home, "m-Q4_0.gguf", "model.onnx")
    assert [home.drover("rm", "--yes", "owner/repo").returncode for _ in range(2)] == [0, 1]
    unread = home.write(repo / "snapshots/abc/m-Q8_0.gguf", "for a worker of the user's own")
    home.config(f"[models.own]\nsource = {quoted(unread)}\nworker = 'mine'")
    assert home.drover("rm", "--yes", "owner/repo:Q8_0").returncode == 1
    assert unread.exists() and (repo / "snapshots/abc/model.onnx").exists()


def test_only_an_admin_key_changes_models(home):
    download(home, "m-Q4_0.gguf")
    service = (
        home.config("server.api_keys = ['user']\nserver.admin_keys = ['admin']")
        .scripted("m", says("Hi"))
        .serve()
    )
    user, admin = ({"x-api-key": key} for key in ("user", "admin"))
    for method, route in ("POST", "/v1/fleet/load"), ("POST", "/v1/fleet/unload"), ("DELETE", "/api/delete"):
        assert send(service, route, {"model": "owner/repo"}, user, method).status == 403
    assert (
        "no model named"
        in service.drover("show", TINY / "parrot.gguf", env={"DROVER_API_KEY": "user"}).stderr
    )
    assert (
        send(service, "/api/generate", {"model": "m", "prompt": "Hi", "keep_alive": -1}, user).status == 200
    )

    fleet = json.loads(send(service, "/v1/fleet", headers=user).text)
    [worker], device = fleet["workers"], fleet["devices"][0]
    assert not fleet["admin"] and worker["expires_in_seconds"] <= 600
    assert device["models"] == [{"model": "m", "bytes": worker["memory_bytes"]}]
    assert 0 < device["free_bytes"] + worker["memory_bytes"] <= device["total_bytes"]
    assert fleet["totals"]["output_tokens"] >= fleet["totals"]["first_tokens"] == 1
    assert [it["removable"] for it in fleet["models"]] == [False, True]
    assert json.loads(send(service, "/v1/fleet/unload", {"model": "m"}, admin).text) == {"stopped": 1}
    assert (
        json.loads(send(service, "/v1/fleet/load", {"model": "m"}, admin).text)["workers"][0]["state"]
        == "ready"
    )


def test_the_root_is_a_page_for_browsers_alone(home):
    service, browser = home.config("server.api_keys = ['key']").serve(), {"accept": "text/html"}
    assert (
        send(service, "/").text == "Drover is running\n" and send(service, "/", method="HEAD").status == 200
    )
    assert "default-src 'none'" in send(service, "/", headers=browser).headers["content-security-policy"]
    assert send(service, "/assets/../index.html").status == 404
    home.config("server.console = false")
    assert send(service.restart(), "/", headers=browser).text == "Drover is running\n"
