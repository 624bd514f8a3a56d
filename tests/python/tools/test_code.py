"""What the code tools return, where they work, and their settings."""

import socket
import urllib.error
import venv

import pytest

from .bench import Bench, linux_only, until


@pytest.fixture(scope="module")
def box():
    with Bench() as bench:
        yield bench.start(server={"api_keys": ["none", "another"]})


def refusal(action):
    with pytest.raises(urllib.error.HTTPError) as error:
        action()
    assert error.value.code == 400
    return error.value.read().decode()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print(812 * 77)", ("62524\n", False)),
        ("n = 812\nn * 77", ("62524\n", False)),
        ("math.isqrt(49)", ("7\n", False)),
        ("print('a\nb')", ("a\nb\n", False)),
        ("x = 1", ("(no output)", False)),
        ("import sys; print('é'); print('🐑', file=sys.stderr); print(1)", ("é\n🐑\n1\n", False)),
        ("import os; _ = os.write(1, b'a\\xff')", ("a\ufffd", False)),
        ("print(sorted(name for name in dir() if name[:2] != '__'))", ("[]\n", False)),
        ("print('so far', end=''); raise SystemExit(3)", ("so far\n[exit code: 3]", True)),
        ("import os; os.abort()", ("[killed by SIGABRT]\n[exit code: 134]", True)),
        pytest.param(f"print(len('{'x' * 300_000}'))", ("300000\n", False), id="long"),
    ],
)
def test_python_results(box, code, expected):
    assert box.call("python", {"code": code}) == expected


def test_a_traceback_shows_only_the_codes_own_lines(box):
    result, is_error = box.call("python", {"code": "name = input()"})
    assert is_error and result.count('File "') == 1
    assert "line 1" in result and "name = input()" in result and "EOFError" in result


def test_shell_results(box):
    assert box.call("terminal", {"command": "cat; echo a >&2; exit 2"}) == ("a\n[exit code: 2]", True)
    assert box.shell("yes | head -n 1") == "y\n"
    assert box.shell(f"wc -c <<END\n{'x' * 300_000}\nEND").strip() == "300001"
    assert "not found" in box.call("terminal", {"command": "--version"})[0]


def test_output_is_live(box):
    events = box.events(
        "terminal", {"command": "echo a; until [ -e go ]; do sleep 0.05; done"}, workdir=box.project
    )
    assert next(event for event in events if event["type"] == "tool_output")["text"] == "a\n"
    (box.project / "go").touch()
    assert [event["result"] for event in events] == ["a\n"]


def test_a_huge_result_keeps_both_ends_around_a_note(box):
    *events, end = box.events("python", {"code": "print('first', 'é' * 10_000_000, 'last')"})
    assert 60_000 < len(end["result"].encode()) <= 65_536
    assert end["result"].startswith("first") and end["result"].endswith("last\n")
    assert "truncated" in end["result"] and "\ufffd" not in end["result"]
    assert sum(len(event.get("text", "").encode()) for event in events) < 66_000


def test_a_session_keeps_files_for_its_own_key_only(box):
    session = "../any/id"
    box.ok("edit_file", {"path": "note", "old_string": "", "new_string": "kept"}, session_id=session)
    assert box.shell("cat note", session_id=session) == "kept"
    folder = box.shell("pwd", session_id=session).strip()
    for stranger in [{}, {"session_id": "other"}, {"session_id": session, "key": "another"}]:
        assert box.shell(f"ls; cat {folder}/note 2> /dev/null; true", **stranger) == "(no output)"


def test_folders_are_made_late_and_removed(bench):
    bench.start(tools={"session_idle": 1}).ok("list_skills", {}, session_id="a")
    assert not bench.folders()
    for session in [{}, {"session_id": "a"}]:
        assert bench.shell("mkdir -p a/b; chmod 0 a; sleep 1.2; ls", **session) == "a\n"
        until(lambda: not bench.folders())


def test_tools_work_on_a_project_and_leave_nothing_else_in_it(box):
    project = box.write("project/my app/lib.py", "answer = 41\n").parent
    box.ok("edit_file", {"path": "lib.py", "old_string": "41", "new_string": "42"}, workdir=project)
    assert box.python("import lib; print(lib.answer)", workdir=project) == "42\n"
    box.shell("mktemp; touch ~/.cache; ! touch ../beside; ln -s ../../config.toml link", workdir=project)
    edit = {"path": "link", "old_string": "puppet", "new_string": "x"}
    assert "outside the work folder" in box.call("edit_file", edit, workdir=project)[0]
    until(lambda: not any("scratch" in folder.name for folder in box.folders()))
    assert sorted(path.name for path in project.iterdir()) == ["lib.py", "link"]


def test_a_workdir_swapped_for_a_symlink_is_not_followed(box):
    inner, outside = box.write("project/inner/a", "").parent, box.write("elsewhere/a", "").parent
    for tool, arguments in [
        ("terminal", {"command": "touch new"}),
        ("edit_file", {"path": "new", "new_string": "x"}),
    ]:
        events = box.events(tool, arguments, workdir=inner, confirm_tool_calls=True)
        approval = next(event for event in events if event["type"] == "approval_required")["approval_id"]
        moved = inner.rename(box.project / "moved")
        inner.symlink_to(outside)
        box.post(f"/v1/approvals/{approval}", {"approve": True}).close()
        assert [event["is_error"] for event in events if event["type"] == "tool_end"] == [True]
        assert not (outside / "new").exists()
        inner.unlink()
        moved.rename(inner)


def test_a_workdir_must_be_a_folder_under_write(box):
    (box.project / "out").symlink_to(box.top)
    (box.top / "project2").mkdir()
    for workdir, reason in [
        (box.top, "[tools] write"),
        (box.top / "project2", "[tools] write"),
        (box.top / "absent", "[tools] write"),
        (box.project / "..", "[tools] write"),
        (box.project / "out", "[tools] write"),
        (box.project / "absent", "create the folder"),
        (box.write("project/file", ""), "not a folder"),
        ("project", "absolute"),
    ]:
        assert reason in refusal(lambda workdir=workdir: box.shell("true", workdir=workdir))


def test_drovers_own_files_stay_hidden_in_a_readable_folder(bench):
    bench.write("notes", "readable")
    bench.start(tools={"read": [bench.top]})
    private = bench.shell("echo private > file; echo $PWD/file", session_id="a").strip()
    assert bench.shell(f"cat {bench.top}/notes {private} {bench.config} 2> /dev/null; true") == "readable"


def test_a_workdir_that_holds_drovers_own_files_is_refused_unless_read_only(bench):
    keys = bench.write("real/keys", "first\nsecond\n")
    (link := bench.write("linked/notes", "").with_name("keys")).symlink_to(keys)
    bench.start(tools={"write": [bench.top]}, server={"api_keys_file": link})
    private = bench.shell("echo private > f; echo $PWD/f", key="first", session_id="a").strip()
    for workdir in [bench.top, keys.parent, link.parent]:
        assert "own config" in refusal(
            lambda workdir=workdir: bench.shell("true", key="second", workdir=workdir)
        )
    peek = f"cat {private} {bench.config} {keys} 2> /dev/null; echo end"
    assert bench.shell(peek, key="second", workdir=bench.top, read_only=True) == "end\n"
    assert bench.shell(peek, key="second", workdir=bench.project) == "end\n"


def test_the_network_can_be_allowed(bench):
    bench.start(tools={"network": True})
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        bench.python(f"import socket; socket.create_connection({server.getsockname()}).send(b'hi')")
        assert server.accept()[0].recv(2) == b"hi"
        local.bind(path := str(bench.top / "socket"))
        local.listen()
        code = f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})"
        assert "PermissionError" in bench.call("python", {"code": code})[0]


def test_a_virtual_environment_in_a_home_folder_brings_its_packages(bench):
    venv.create(bench.top / "env", symlinks=True)
    (next(bench.top.glob("env/lib/*/site-packages")) / "mine.py").write_text("print('imported')")
    bench.start(tools={"python": "~/env"})
    assert bench.python("import mine") == bench.shell("python -c 'import mine'") == "imported\n"


@linux_only
def test_without_a_sandbox_only_an_explicit_setting_runs_code(bench):
    bench.start(env={"DROVER_LANDLOCK_ABI": "0"})
    for tool in ["python", "terminal", "edit_file", "run_skill_script"]:
        assert "unknown tool" in refusal(lambda tool=tool: bench.call(tool, {}))
    listing = bench.cli("tools")
    assert "code tools are off" in listing and "Linux 5.13" in listing

    bench.stop()
    bench.start(env={"DROVER_LANDLOCK_ABI": "0", "SECRET_KEY": "hunter2"}, tools={"unconfined": True})
    assert bench.shell(f"cat {bench.write('outside', 'seen')}; echo $SECRET_KEY") == "seen\n"
    assert "without a sandbox" in bench.cli("tools")
    assert "needs the sandbox" in refusal(lambda: bench.shell("ls", workdir=bench.project, read_only=True))


def test_bad_settings_are_warnings_and_the_rest_works(bench):
    bench.start(tools={"allow": ["python", "term*", "edit-file"], "python": "python0", "read": ["absent"]})
    assert bench.shell("echo fine") == "fine\n"
    assert "the known tools are terminal" in refusal(lambda: bench.call("list_skills", {}))
    listing = bench.cli("tools")
    for warning in ["`python0` was not found", "`edit-file` in [tools] allow", "absent in [tools] read"]:
        assert warning in listing


def test_a_syntax_error_shows_only_the_programs_own_line(box):
    text, failed = box.call("python", {"code": "print(1"})
    assert failed and text.startswith('  File "code.py", line 1\n') and "SyntaxError" in text


def test_an_editor_is_refused_since_it_would_wait_for_keys(box):
    text, failed = box.call("terminal", {"command": "vim notes.txt"})
    assert failed and "edit_file" in text
