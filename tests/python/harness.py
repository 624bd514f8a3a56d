"""Runs the real `drover` in a scratch home folder."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("DROVER_TEST_BIN", ROOT / "target/release")).absolute()
MODELS = Path(os.environ.get("DROVER_TEST_MODELS", ROOT / "target/starter")).absolute()
# Generous, since the machine may be loaded. Only a failing test waits this long.
PATIENCE = 120


def until(check, what):
    """Polls until `check` gives something true, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while not (value := check()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def quoted(path):
    """A path or text as a TOML string."""
    return json.dumps(str(path), ensure_ascii=False)


@dataclass
class Service:
    home: "Home"
    process: subprocess.Popen
    http: str  # http://HOST:PORT
    grpc: str  # HOST:PORT
    log_path: Path

    def log(self):
        return self.log_path.read_text()

    def restart(self, how=signal.SIGKILL):
        """Its successor, on the same ports."""
        self.process.send_signal(how)
        self.process.wait(PATIENCE)
        return self.home.serve(like=self)

    def drover(self, *args, **options):
        """Runs a command against this service."""
        return self.home.drover(*args, env={"DROVER_ADDR": self.grpc} | options.pop("env", {}), **options)


class Home:
    """A home folder with a config, which grows by chained calls. Relative paths in it start from here."""

    def __init__(self, path):
        self.path = path
        self.services = []
        self.write("config.toml", "")
        dropped = ("HF_", "XDG_", "DROVER_", "ANTHROPIC_", "OPENAI_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        # Port zero is never a service, and the hub is off unless a test brings its own.
        self.env |= {"HOME": str(path), "DROVER_CONFIG": str(path / "config.toml")}
        self.env |= {
            "DROVER_ADDR": "127.0.0.1:0",
            "HF_HUB_OFFLINE": "1",
            "OLLAMA_MODELS": str(path / "ollama"),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.services:
            process.kill()
            process.wait()

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def config(self, toml):
        """Appends TOML to the config."""
        with (self.path / "config.toml").open("a") as file:
            file.write(toml + "\n")
        return self

    def scripted(self, name, script, keys=""):
        """Adds a model that the scripted worker plays. `keys` are more lines of its table."""
        source, worker = self.write(f"{name}.json", json.dumps(script)), BIN / "drover-worker-scripted"
        return self.config(
            f"[models.{quoted(name)}]\nsource = {quoted(source)}\nworker = {quoted(worker)}\n{keys}"
        )

    def starter(self, name, file="tools-q8_0.gguf", keys=""):
        """Adds one of the starter model's files."""
        return self.config(f"[models.{quoted(name)}]\nsource = {quoted(MODELS / file)}\nthreads = 1\n{keys}")

    def records(self, name):
        """The lines of a file that the scripted worker records to."""
        path = self.path / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def drover(self, *args, env=None, input=""):
        """Runs a command to its end. Without DROVER_ADDR in `env`, it uses a private orchestrator."""
        command, env = [BIN / "drover", *args], self.env | (env or {})
        return subprocess.run(
            command,
            check=False,
            env=env,
            cwd=self.path,
            input=input,
            text=True,
            capture_output=True,
            timeout=PATIENCE,
        )

    def serve(self, *args, env=None, like=None, prefix=()):
        """`like` is an earlier service, whose ports it takes. `prefix` is a command to run it under."""
        log = self.path / f"serve-{len(self.services)}.log"
        http, grpc = (like.http, like.grpc) if like else ("127.0.0.1:0", "127.0.0.1:0")
        command = [*prefix, BIN / "drover", "serve", "--http", http, "--grpc", grpc, *args]
        with log.open("w") as file:
            process = subprocess.Popen(
                command, env=self.env | (env or {}), cwd=self.path, stdin=subprocess.DEVNULL, stderr=file
            )
        self.services.append(process)

        def addresses():
            assert process.poll() is None, f"drover serve ended:\n{log.read_text()}"
            return re.search(
                r'serving HTTP on ([^\s"]+).*serving gRPC on ([^\s"]+)["\n]', log.read_text(), re.DOTALL
            )

        return Service(self, process, *until(addresses, "the service listens").groups(), log)
