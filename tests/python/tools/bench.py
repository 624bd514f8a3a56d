"""A real `drover serve` whose model makes whatever tool call the test asks for."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import harness
from harness import BIN, PATIENCE

DROVER = BIN / "drover"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it uses Landlock or /proc")


def until(check, what="the expected state is reached"):
    return harness.until(check, what)


def alive(pid):
    return subprocess.getoutput(f"ps -o state= -p {int(pid)}").strip()[:1] not in ("", "Z")


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str, ensure_ascii=False)


class Puppet(BaseHTTPRequestHandler):
    """A provider that takes the user's last line for a call, and then says that it is done."""

    def do_POST(self):
        self.server.asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        last = self.server.asked["messages"][-1]
        delta = {"content": "Done."}
        if last["role"] == "user":
            function = json.loads(last["content"].rpartition("\n")[2])
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            delta = {"tool_calls": [call]}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *args):
        pass


class Bench:
    """A scratch folder with `project` under `[tools] write`, and a service to start in it."""

    def __init__(self):
        # Not pytest's folder, which other accounts cannot enter and whose path is too long for a socket.
        self.top = Path(tempfile.mkdtemp(prefix="drover-")).resolve()
        self.project = self.top / "project"
        self.project.mkdir()
        self.config = self.top / "config.toml"
        self.process = None
        self.provider = ThreadingHTTPServer(("127.0.0.1", 0), Puppet)
        threading.Thread(target=self.provider.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()
        self.provider.shutdown()
        self.provider.server_close()
        shutil.rmtree(self.top, ignore_errors=True)

    def write(self, path, content):
        path = self.top / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
        return path

    def configure(self, env=None, tools=None, server=None, **tables):
        addresses = {"http": "127.0.0.1:0", "grpc": "127.0.0.1:0"}
        url = f"http://127.0.0.1:{self.provider.server_port}/v1"
        tables |= {
            "server": {**addresses, "state_dir": self.top / "state", **(server or {})},
            "tools": {"write": [self.project], "python": sys.executable, **(tools or {})},
            "providers": {"puppet": {"kind": "openai", "base_url": url}},
        }
        self.config.write_text("".join(f"{name} = {toml(table)}\n" for name, table in tables.items()))
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.top), "DROVER_CONFIG": str(self.config)}
        self.env |= env or {}
        return self

    def start(self, binary=DROVER, popen=None, **settings):
        self.configure(**settings)
        with open(self.top / "log", "w") as log:
            options = {"env": self.env, "cwd": self.top, "stdout": log, "stderr": log, **(popen or {})}
            self.process = subprocess.Popen([binary, "serve"], **options)
        self.url, self.env["DROVER_ADDR"] = until(self.addresses, "the service listens").groups()
        return self

    def addresses(self):
        assert self.process.poll() is None, self.log()
        return re.search(r"serving HTTP on (\S+)\n.*serving gRPC on (\S+)\n", self.log(), re.DOTALL)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(PATIENCE)

    def log(self):
        return (self.top / "log").read_text()

    def cli(self, *args):
        """All that a command prints."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        return subprocess.run(
            [DROVER, *args], env=self.env, check=False, text=True, timeout=PATIENCE, **pipes
        ).stdout

    def folders(self):
        return sorted((self.top / "state/tools").glob("*"))

    def post(self, route, body, key="none"):
        data, headers = json.dumps(body, default=str).encode(), {"authorization": f"Bearer {key}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(urllib.request.Request(self.url + route, data, headers), timeout=PATIENCE)

    def events(self, tool, arguments, key="none", **fields):
        """The tool events of one call. Closing the generator hangs up."""
        call = json.dumps({"name": tool, "arguments": json.dumps(arguments, default=str)})
        body = {"model": "puppet/any", "messages": [{"role": "user", "content": call}], "stream": True}
        with self.post("/v1/chat/completions", {**body, "enabled_tools": [tool], **fields}, key) as response:
            for line in response:
                if line.startswith(b"data: {") and (event := json.loads(line[6:]).get("_toolEvent")):
                    yield event

    def call(self, tool, arguments, **fields):
        """The result, and whether it is an error."""
        [end] = [event for event in self.events(tool, arguments, **fields) if event["type"] == "tool_end"]
        return end["result"], end["is_error"]

    def ok(self, tool, arguments, **fields):
        result, is_error = self.call(tool, arguments, **fields)
        assert not is_error, result
        return result

    def python(self, code, **fields):
        return self.ok("python", {"code": code}, **fields)

    def shell(self, command, **fields):
        return self.ok("terminal", {"command": command}, **fields)
