"""Starts the servers on loopback, and reads their memory and processor time from Linux."""

import contextlib
import ctypes
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

MODEL = "measured"
START_SECONDS = 120
STOP_SECONDS = 20


@dataclass
class Server:
    url: str
    pid: int
    log_file: Path

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def worker(self) -> int:
        """Drover's one child, which holds the model."""
        return int(subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(self.pid)]))


def megabytes(pid: int, key: str = "VmRSS") -> float:
    """Resident memory, or with `VmHWM` its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) * 1024 / 1e6


def processor_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


@contextlib.contextmanager
def drover(
    program: Path, model: Path, keys: str = "", devices: Sequence[int] = (), state: Path | None = None
) -> Iterator[Server]:
    """`keys` are more lines of the model's table."""
    with tempfile.TemporaryDirectory() as folder:
        port, config = free_port(), Path(folder) / "config.toml"
        config.write_text(
            f"[server]\nhttp = '127.0.0.1:{port}'\ngrpc = '127.0.0.1:0'\n"
            f"state_dir = {json.dumps(str(state.absolute() if state else 'state'))}\n"
            f"[models.{MODEL}]\nsource = {json.dumps(str(model.absolute()))}\n"
            f"devices = {list(devices)}\nkeep_alive = 'forever'\n{keys}\n"
        )
        with started([program, "serve", "--config", config], port) as server:
            yield server


def peer(program: Path, model: Path, *options: object) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    return started([program, "-m", model, "--host", "127.0.0.1", "--port", port, *options], port)


@contextlib.contextmanager
def started(command: list, port: int) -> Iterator[Server]:
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            server = Server(f"http://127.0.0.1:{port}", process.pid, Path(log.name))
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{server.log()[-2000:]}")
                time.sleep(0.1)
            yield server
        finally:
            # Unlike a kill, this returns only once Drover's worker has left the GPU.
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()
            process.wait()


def is_healthy(server: Server) -> bool:
    try:
        with urllib.request.urlopen(f"{server.url}/health", timeout=5):
            return True
    except OSError:
        return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
