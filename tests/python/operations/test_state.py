"""The state folder, and a start without HOME."""

import os
import pwd
import subprocess

import pytest

from harness import BIN

SERVE = ("serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0")


def test_it_is_private_versioned_and_held_by_one_service(home):
    state = home.path / "state"
    (state / "tools").mkdir(parents=True)
    state.chmod(0o755)
    first = home.config('server.state_dir = "state"').serve()
    assert (state.stat().st_mode & 0o777, (state / "version").read_text()) == (0o700, "2\n")
    second = home.drover(*SERVE)
    assert (
        second.returncode == 1 and f"process {first.process.pid}, is using the state folder" in second.stderr
    )
    assert home.drover("tools").returncode == 0

    first.process.kill()
    first.process.wait()
    assert home.serve().drover("ps").returncode == 0


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("version", "3\n", "upgrade Drover"),
        ("version", "v1.0", "not Drover's"),
        ("thesis.tex", "", "not Drover's"),
    ],
)
def test_a_newer_or_foreign_folder_is_refused_and_left_alone(home, name, text, said):
    state = home.write(f"state/{name}", text).parent
    state.chmod(0o755)
    done = home.config('server.state_dir = "state"').drover(*SERVE)
    assert done.returncode == 1 and said in done.stderr
    assert (os.listdir(state), state.stat().st_mode & 0o777) == ([name], 0o755)


def test_without_home_it_asks_the_account_database(home):
    own = pwd.getpwuid(os.getuid()).pw_dir
    for command, expected in [("locate", f"{own}/.local/state/drover"), ("install --user --print", own)]:
        words = [BIN / "drover", "service", *command.split(), "--config", home.path / "config.toml"]
        assert expected in subprocess.run(words, env={}, capture_output=True, text=True, check=True).stdout
    del home.env["HOME"]
    assert (
        home.config('[server]\nstate_dir = "state"\nmodels_dir = "hub"').serve().drover("ls").returncode == 0
    )
