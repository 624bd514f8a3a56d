"""What ordinary programs expect of their surroundings, and get in the sandbox too."""

import shutil
import subprocess
from pathlib import Path

import pytest

from .bench import linux_only, until

MANAGER = """
import multiprocessing
with multiprocessing.Manager() as manager:
    print(manager.list([1, 2])[1])
"""
COMMIT = "git init -q . && {} git commit -q --allow-empty -m first && git log --format='%an <%ae>'"


def test_sockets_fit_in_tmpdir_however_deep_the_state_folder_is(bench):
    bench.start(server={"state_dir": bench.top / ("deep-" * 20) / "state"})
    link = Path(bench.shell("echo kept > $TMPDIR/note; echo $TMPDIR", session_id="a").strip())
    assert len(f"{link}/pymp-12345678/listener-12345678") < 100
    assert bench.shell(f"cat {link}/note", session_id="a") == "kept\n"
    assert bench.call("terminal", {"command": f"cat {link}/note"}, session_id="b")[1]
    scratch = Path(bench.shell("echo $TMPDIR").strip())
    until(lambda: not scratch.is_symlink(), "a scratch folder's link goes with it")
    try:
        if "seccomp covers what it lacks" in bench.cli("doctor"):
            pytest.skip("before Landlock's ABI 9, code can make no Unix socket")
        assert bench.python(MANAGER, session_id="a") == "2\n"
    finally:
        link.unlink()


@linux_only
def test_node_reads_its_own_memory_use_and_no_other(bench):
    bench.start(tools={"read": [Path(shutil.which("node")).resolve().parent]})
    # Not the command's first process, whose id could be known in advance.
    assert bench.shell("node -p 'process.memoryUsage().rss > 1e6' | cat") == "true\n"
    result, failed = bench.call(
        "python", {"code": f"open('/proc/self/../{bench.process.pid}/status').read()"}
    )
    assert failed and "PermissionError" in result


def test_git_commits_under_the_accounts_name_and_sees_no_more_of_its_config(bench):
    for key, value in [
        ("user.name", 'Test \\ "Account" #1'),
        ("user.email", "a@example.org"),
        ("a.key", "b"),
    ]:
        subprocess.run(["git", "config", "--file", bench.top / ".gitconfig", key, value], check=True)
    bench.start()
    assert bench.shell(COMMIT.format("")) == 'Test \\ "Account" #1 <a@example.org>\n'
    assert bench.shell(COMMIT.format("git config user.name Project &&")) == "Project <a@example.org>\n"
    assert bench.call("terminal", {"command": "git config a.key"})[1]


def test_git_commits_for_an_account_that_has_never_used_it(bench):
    assert bench.start().shell(COMMIT.format("")).endswith("@localhost>\n")
