"""Each promise of the sandbox, at each Landlock level that changes how it is kept.

Every file, socket and process that the code reaches for is one that the test has made.
"""

import ctypes
import os
import platform
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from .bench import DROVER, Bench, alive, linux_only

NOBODY = 65534
LEVELS = ["native", "1", "2", "4", "6", "unprivileged"] if sys.platform == "linux" else ["native"]


@pytest.fixture(scope="module", params=LEVELS)
def box(request):
    with Bench() as bench, open(bench.write("inherited", "secret")) as inherited:
        bench.write("readable/data", "data")
        bench.inherited = inherited.fileno()
        env, tools = {"SECRET_KEY": "hunter2"}, {"read": [bench.top / "readable"]}
        binary, bench.account = DROVER, {}
        if request.param.isdigit():
            env["DROVER_LANDLOCK_ABI"] = request.param
        if request.param == "unprivileged":
            if os.geteuid() != 0:
                pytest.skip("the other levels already run without root")
            binary, tools["python"] = shutil.copy(DROVER, bench.top), "/usr/bin/python3"
            if not Path(tools["python"]).exists():
                pytest.skip("there is no system Python for another account to run")
            bench.account = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            give_away(bench)
        popen = {"pass_fds": [bench.inherited], **bench.account}
        yield bench.start(binary, popen, env=env, tools=tools)


def give_away(box):
    """Makes the service's account own the test's files, so that only the sandbox protects them."""
    if box.account:
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", box.top], check=True)


def allowed(box, attempts, **names):
    """The attempts that the sandbox did not refuse."""
    give_away(box)
    names = {name: str(value) if isinstance(value, Path) else value for name, value in names.items()}
    code = f"""
import errno, fcntl, os, resource, signal, socket
globals().update({names!r})
for attempt in {attempts!r}:
    try:
        exec(attempt)
        print(attempt)
    except OSError as error:
        if errno.errorcode[error.errno] not in "EACCES EPERM EXDEV ENOSYS ENOTSUP EOPNOTSUPP EBADF".split():
            raise
print("end")
"""
    return box.python(code).splitlines()[:-1]


def test_it_reads_only_what_it_is_given(box):
    secret = box.write("outside/secret", "secret")
    attempts = [
        "open(secret).read()",
        "os.listdir(os.path.dirname(secret))",
        "os.symlink(secret, 'link'); open('link').read()",
        "os.link(secret, 'hard'); open('hard').read()",
        "open(config).read()",
        "os.listdir('../..')",
        "os.listdir(project)",
        "os.pread(inherited, 6, 0)",
        "open(granted).read()",
    ]
    names = {"config": box.config, "project": box.project, "granted": box.top / "readable/data"}
    assert allowed(box, attempts, secret=secret, inherited=box.inherited, **names) == attempts[-1:]


@pytest.mark.parametrize("folder", ["outside", "readable"])
def test_it_changes_nothing_outside_its_folder(box, folder):
    file = box.write(f"{folder}/kept", "kept")

    def state():
        return file.read_text(), file.stat().st_mode, file.stat().st_mtime_ns, sorted(file.parent.iterdir())

    before = state()
    attempts = [
        "open(file, 'a')",
        "open(file, 'r+')",
        "open(file + '.new', 'w')",
        "os.mkdir(file + '.d')",
        "os.remove(file)",
        "os.rename(file, 'mine')",
        "os.truncate(file, 0)",
        "os.open(file, os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(file, 0o777)",
        "os.chmod(os.path.relpath(file), 0o777)",
        "os.symlink(file, 'link'); os.chmod('link', 0o777)",
        "os.fchmod(os.open(file, os.O_RDONLY), 0o777)",
        "os.chown(file, os.getuid(), os.getgid())",
        "os.utime(file, (0, 0))",
    ] + ["os.setxattr(file, 'user.a', b'b')"] * (sys.platform == "linux")
    assert allowed(box, attempts, file=file) == []
    assert state() == before


@linux_only
def test_it_reaches_no_socket(box):
    stream, datagram, abstract = box.top / "stream", box.top / "datagram", f"\0{box.top}"
    kinds = [
        (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        (socket.AF_UNIX, socket.SOCK_STREAM, str(stream)),
        (socket.AF_UNIX, socket.SOCK_DGRAM, str(datagram)),
        (socket.AF_UNIX, socket.SOCK_STREAM, abstract),
    ]
    servers, attempts = [], []
    for family, kind, address in kinds:
        servers.append(server := socket.socket(family, kind))
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        attempts.append(f"socket.socket({int(family)}, {int(kind)}).connect({server.getsockname()!r})")
    attempts.append("socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b'x', datagram)")
    assert allowed(box, attempts, datagram=datagram) == []
    for server in servers:
        server.close()


@linux_only
def test_it_sees_no_secrets_and_has_no_privileges(box):
    assert "hunter2" not in box.shell("env")
    attempts = [
        f"open('/proc/{box.process.pid}/{name}', 'rb').read(1)" for name in ["environ", "cmdline", "mem"]
    ]
    attempts += ["open(f'/proc/{os.getppid()}/environ').read()", "os.setuid(12345)", "os.chroot('.')"]
    assert allowed(box, attempts) == []


@linux_only
def test_it_cannot_signal_or_throttle_other_processes(box):
    bystander = subprocess.Popen(["sleep", "600"], start_new_session=True, **box.account)
    try:
        attempts = ["os.kill(os.getppid(), signal.SIGKILL)", f"os.killpg({bystander.pid}, signal.SIGKILL)"]
        for pid in [box.process.pid, bystander.pid]:
            attempts += [
                f"os.kill({pid}, signal.SIGKILL)",
                f"signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGKILL)",
                f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (0, 0))",
                f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
                f"os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
            ]
        assert allowed(box, attempts) == []
        assert alive(bystander.pid) and alive(box.process.pid)
    finally:
        bystander.kill()
        bystander.wait()


@linux_only
def test_its_shared_memory_is_its_own(box):
    theirs, ours = (Path("/dev/shm") / f"{box.top.name}-{end}" for end in "ab")
    theirs.write_text("secret")
    try:
        assert allowed(box, ["os.listdir('/dev/shm')"]) == []
        assert "FileNotFoundError" in box.call("python", {"code": f"open({str(theirs)!r})"})[0]
        box.python(f"for name in {str(theirs)!r}, {str(ours)!r}: open(name, 'w+').write('changed')")
        assert theirs.read_text() == "secret" and not ours.exists()
    finally:
        theirs.unlink()


def test_ordinary_python_works(box):
    code = """
import asyncio, multiprocessing, os, shutil, sqlite3, ssl, subprocess, tempfile
def square(x): return x * x
if __name__ == "__main__":
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(square, [2, 3]))
    print(asyncio.run(asyncio.to_thread(square, 4)))
    sqlite3.connect("db").execute("create table t (a)")
    with tempfile.TemporaryDirectory() as folder:
        os.truncate(shutil.copy2("db", folder), 1)
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    os.killpg(child.pid, 15)
    print(child.wait())
"""
    assert box.python(code) == "[4, 9]\n[4, 9]\n16\n-15\n"


def test_ordinary_shell_work_works(box):
    command = """set -e
        printf '#!/bin/sh\\necho ran' > run; chmod +x run; touch -t 202001020304 run; ln -s run link
        mkdir out; tar cf all.tar run link; tar xf all.tar -C out; mv out/run moved; ./moved
        test ! moved -nt run; cat <(echo piped) > /dev/stderr; sleep 600 & kill $!"""
    assert box.shell(command) == "ran\npiped\n"


@linux_only
def test_where_no_supervisor_can_listen_its_calls_fail(bench):
    def hold_the_listener():
        """As some container runtimes do, with a filter that allows everything."""
        libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
        seccomp, no_new_privs, new_listener = {"x86_64": 317, "aarch64": 277}[platform.machine()], 38, 8
        libc.prctl(no_new_privs, 1, 0, 0, 0)
        listener = libc.syscall(seccomp, 1, new_listener, struct.pack("HP", 1, ctypes.addressof(allow)))
        os.set_inheritable(listener, True)

    bench.account = {}
    bench.start(popen={"preexec_fn": hold_the_listener, "close_fds": False}, env={"DROVER_LANDLOCK_ABI": "1"})
    attempts = [
        "os.chmod(file, 0o777)",
        "os.chmod('.', 0o700)",
        "os.kill(os.getppid(), 0)",
        "open('a', 'w+')",
    ]
    assert allowed(bench, attempts, file=bench.write("outside", "")) == attempts[-1:]
