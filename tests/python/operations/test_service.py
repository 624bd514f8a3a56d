"""`drover service`: the unit, the plist, and installing them against a stand-in for systemctl."""

import getpass
import os
import plistlib
import shutil
import subprocess
import sys

import pytest

from harness import BIN, Home

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs systemd's tools")
ODD_NAMES = ["with space 100%h", "a \"b\" 'c' $HOME \\ <&> {{command}}"]


@pytest.fixture(params=ODD_NAMES, ids=["spaces", "quotes"])
def odd(request, tmp_path):
    """A home, a config and a copy of the program, all in a folder with an odd name."""
    home = Home(tmp_path / request.param)
    home.program = shutil.copy(BIN / "drover", home.path)
    home.env["PATH"] = f"{home.path}:relative:/usr/bin:/bin"
    return home


def printed(home, *options):
    command = [home.program, "service", "install", "--print", *options]
    return subprocess.run(command, env=home.env, capture_output=True, check=True).stdout


@linux_only
@pytest.mark.parametrize(
    "options", [[], ["--run-as", getpass.getuser()], ["--user"]], ids=["own", "run-as", "user"]
)
def test_systemd_accepts_the_unit_and_reads_the_paths_back(odd, tmp_path, options):
    unit = tmp_path / "drover.service"
    unit.write_bytes(printed(odd, *options))

    def verify(**env):
        command = ["systemd-analyze", "verify", unit]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)

    quiet = verify()
    assert quiet.returncode == 0 and "drover.service" not in quiet.stderr, quiet.stderr
    # At this level it prints the unit as it has understood it.
    understood = verify(SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"Environment: PATH={odd.path}:/usr/bin:/bin\n" in understood
    assert "Type: notify" in understood and "WatchdogSec: 1min" in understood
    line = next(line for line in understood.splitlines() if "Command Line:" in line and " serve " in line)
    # `$$` becomes `$` only when the command starts.
    words = subprocess.getoutput(f"printf '%s\\n' {line.split('Command Line:')[1]}").replace("$$", "$")
    assert words.splitlines()[-4:] == [odd.program, "serve", "--config", str(odd.path / "config.toml")]


@pytest.mark.parametrize("options", [["--run-as", getpass.getuser()], ["--user"]], ids=["run-as", "user"])
def test_the_plist_parses_and_keeps_its_paths(odd, options):
    plist = plistlib.loads(printed(odd, "--manager", "launchd", *options))
    assert plist["ProgramArguments"][-4:] == [odd.program, "serve", "--config", str(odd.path / "config.toml")]
    assert plist["EnvironmentVariables"]["PATH"] == f"{odd.path}:/usr/bin:/bin"
    assert plist.get("UserName") == (options + [None])[1]


def test_the_plists_command_reads_the_environment_file(odd):
    odd.write(".config/drover/environment", "HF_TOKEN='a b'\n")
    command = plistlib.loads(printed(odd, "--manager", "launchd", "--user"))["ProgramArguments"]
    assert subprocess.check_output([*command[:-4], "printenv", "HF_TOKEN"], text=True) == "a b\n"


@pytest.fixture
def managed(home):
    """A home whose `systemctl` and `loginctl` only record how they were called."""
    for name in ("systemctl", "loginctl"):
        home.write(
            f"bin/{name}", f'#!/bin/sh\necho "$*" >>"$HOME/{name}.log"\ncat "$HOME/{name}.says" || :\n'
        ).chmod(0o755)
    home.env["PATH"] = f"{home.path / 'bin'}:/usr/bin:/bin"
    return home


@linux_only
def test_installing_twice_is_harmless_and_uninstalling_keeps_the_files(managed):
    home, unit = managed, managed.path / ".config/systemd/user/drover.service"
    environment = home.path / ".config/drover/environment"

    def service(*words):
        calls = home.write("systemctl.log", "")
        done = home.drover("service", *words, "--user")
        return done, [line.split()[1] for line in calls.read_text().splitlines()]

    assert "no service is installed" in service("status")[0].stderr
    first, calls = service("install")
    assert calls == ["daemon-reload", "enable", "restart"] and "loginctl enable-linger" in first.stderr
    for place in ("config.toml", ".cache/huggingface/hub", ".agents/skills", ".config/drover/environment"):
        assert str(home.path / place) in first.stdout
    assert environment.stat().st_mode & 0o777 == 0o600

    environment.write_text("HF_HOME='/srv/models'\n")
    home.write("loginctl.says", "yes\n")
    second, calls = service("install")
    assert (calls[-1], second.stderr) == ("start", "") and "/srv/models/hub" in second.stdout
    assert service("status")[0].returncode == 0

    assert "disable" in service("uninstall")[1]
    assert not unit.exists() and "HF_HOME" in environment.read_text() and (home.path / "config.toml").exists()
    assert service("uninstall")[0].returncode == 0


@linux_only
@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("[sever]", "did you mean `server`"),
        ('server.http = "0.0.0.0:7430"', "without API keys"),
        ('server.state_dir = "."', "not Drover's"),
        ('tools.approve = ["["]', "`[tools] approve`"),
    ],
)
def test_a_config_that_would_not_start_installs_nothing_and_fails_the_doctor(managed, config, said):
    done = managed.config(config).drover("service", "install", "--user")
    assert done.returncode == 1 and said in done.stderr and said in managed.drover("doctor").stdout
    assert not (managed.path / ".config/systemd").exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--run-as", "no-such-account"], "there is no account"),
        (["--user", "--run-as", "root"], "for a system service"),
        (["--config", "a\nExecStart=b"], "control character"),
    ],
)
def test_a_bad_option_is_named(home, options, said):
    done = home.drover("service", "install", "--print", *options)
    assert (done.returncode, done.stdout) == (1, "") and said in done.stderr


def test_bash_completes_commands_even_with_a_broken_config(home):
    script = home.config("[broken").drover("completions", "bash").stdout
    complete = (
        'COMP_WORDS=(drover service un); COMP_CWORD=2; _drover drover un service; echo "${COMPREPLY[@]}"'
    )
    assert subprocess.check_output(["bash"], input=script + complete, text=True) == "uninstall\n"
