"""What was written against a release, or stored with it, still works. Each has a folder in `tests/releases`."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from harness import MODELS, ROOT

from .common import CHAT, ask, calls, send
from .test_access import issue

pytestmark = pytest.mark.parametrize(
    "release", sorted((ROOT / "tests/releases").iterdir()), ids=lambda it: it.name
)


def surface(folder, scratch):
    """All that a generated client relies on."""
    protos = [path.relative_to(folder) for path in folder.glob("drover/v1/*.proto")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={scratch}"]
    subprocess.run([*protoc, *protos], cwd=folder, check=True)
    for file in FileDescriptorSet.FromString(scratch.read_bytes()).file:
        yield from members(file.package, file.message_type, file.enum_type)
        for service in file.service:
            yield from ((file.package, service.name, str(method)) for method in service.method)


def members(scope, messages, enums):
    yield from ((scope, enum.name, it.name, it.number) for enum in enums for it in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name
        for it in message.field:
            oneof = it.HasField("oneof_index") and message.oneof_decl[it.oneof_index].name
            yield name, it.name, it.number, it.label, it.type, it.type_name, oneof
        yield from members(name, message.nested_type, message.enum_type)


def test_its_protos_have_only_grown(release, tmp_path):
    released = set(surface(release / "proto", tmp_path / "then"))
    assert released and released - set(surface(ROOT / "proto", tmp_path / "now")) == set()


def test_a_config_with_every_key_serves(release, home):
    home.write("config.toml", (release / "config.toml").read_text())
    home.write("keys", "file-key\n")
    home.write("chat.jinja", "{{ messages[-1].content }}")
    for name in ["coder.gguf", "adapter.gguf"]:
        (home.path / name).symlink_to(MODELS / "tools-q8_0.gguf")
    issue(home)
    service = home.serve()
    assert service.http.startswith("https://") and "API keys are required" in service.log()


def test_its_state_folder_opens_whole(release, home):
    state = shutil.copytree(release / "state", home.path / "state")
    for session in state.glob("tools/*"):
        # Its age is its idle time.
        os.utime(session)
    script = calls("terminal", command="cat list.txt ~/cache.txt")
    service = home.config("server.state_dir = 'state'").scripted("m", script).serve()
    reply = send(service, CHAT, ask("m", enabled_tools=["terminal"], session_id="trip"))
    assert json.loads(reply.text)["_toolEvents"][-1]["result"] == "Pack the tent.\nkept\n"
    assert (state / "version").read_text() == "2\n"
    assert send(service, "/v1/responses", {"model": "m", "input": "Hi"}).status == 200
