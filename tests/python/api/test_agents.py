"""Claude Code and Codex each finish a tool round, with the settings that docs/clients.md gives."""

import base64
import json
import os
import re
import subprocess

import pytest

from harness import BIN, ROOT

from .dialects import KEY
from .scripts import NOTE

MANUAL = (ROOT / "docs/clients.md").read_text()

pytestmark = pytest.mark.skipif(
    "DROVER_TEST_AGENTS" not in os.environ,
    reason="DROVER_TEST_AGENTS does not name the folder that holds `claude` and `codex`",
)


@pytest.fixture
def run(service, tmp_path):
    """Runs a command in a project of one file, with a scratch home and the manual's settings."""

    url = service.http

    def block(language, containing):
        blocks = re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)
        return next(text for text in blocks if containing in text).replace("http://127.0.0.1:7430", url)

    home, project = tmp_path / "home", tmp_path / "project"
    (home / ".codex").mkdir(parents=True)
    (home / ".codex/config.toml").write_text(block("toml", "model_providers"))
    project.mkdir()
    (project / "note.txt").write_text(f"{NOTE}\n")
    environment = dict(re.findall(r"export (\w+)=(\S+)", block("sh", "ANTHROPIC_BASE_URL"))) | {
        "HOME": str(home),
        "PATH": os.environ["DROVER_TEST_AGENTS"] + os.pathsep + os.environ["PATH"],
        "ANTHROPIC_AUTH_TOKEN": KEY,
        "DROVER_API_KEY": KEY,
        # Anything meant for another host ends at this service, which refuses it.
        "HTTPS_PROXY": url,
        "HTTP_PROXY": url,
        "NO_PROXY": "127.0.0.1",
    }

    def run(*command, **more):
        done = subprocess.run(
            command,
            cwd=project,
            env=environment | more,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


def test_claude_code_reads_a_file(run, prompts):
    assert run("claude", "-p", "[claude] What is in note.txt?") == f"The note says {NOTE}."
    first, second = prompts("coder", "[claude]")
    assert second.startswith(first), "the second turn should find the whole first one in the cache"


@pytest.mark.parametrize(("model", "answer"), [("seeing", "One pixel."), ("coder", "I cannot see it.")])
def test_claude_code_reads_a_screenshot_or_goes_on_without_it(run, tmp_path, model, answer):
    pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
    (tmp_path / "project/shot.png").write_bytes(base64.b64decode(pixel))
    assert run("claude", "--model", model, "-p", "[screenshot] What is in shot.png?") == answer


def test_claude_code_loads_a_deferred_tool(run, prompts):
    assert run("claude", "-p", "[deferred] Find the notebook tool.") == "Found."
    first, second = prompts("coder", "[deferred]")
    assert ['"name": "NotebookEdit"' in prompt for prompt in (first, second)] == [False, True]


def test_codex_runs_a_command(run, prompts):
    assert (
        run("codex", "exec", "--skip-git-repo-check", "[codex] What is in note.txt?")
        == f"The note says {NOTE}."
    )
    first, second = prompts("coder", "[codex]")
    assert second.startswith(first), "the second turn should find the whole first one in the cache"


def test_codex_under_one_of_its_own_model_names_calls_a_custom_tool(run):
    command = ["codex", "exec", "--skip-git-repo-check", "--model", "gpt-6.3-astra"]
    assert run(*command, "[code mode] What is in note.txt?") == f"The note says {NOTE}."


@pytest.fixture
def launch(run, service, tmp_path):
    """`drover launch`, for someone whose agents are set up for another service."""
    elsewhere = f"{service.http}/elsewhere"
    files = {
        ".codex/config.toml": f'model = "other"\nopenai_base_url = "{elsewhere}"\nfeatures.plugins = false\n',
        ".claude/settings.json": json.dumps(
            {"env": {"ANTHROPIC_BASE_URL": elsewhere, "ANTHROPIC_MODEL": "other"}}
        ),
    }
    for name, text in files.items():
        (tmp_path / "home" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "home" / name).write_text(text)
    own = {"DROVER_ADDR": service.grpc, "ANTHROPIC_BASE_URL": elsewhere, "ANTHROPIC_AUTH_TOKEN": "other"}
    own["DROVER_API_KEY"] = "admin-key"
    yield lambda agent, *args: run(BIN / "drover", "launch", agent, "-m", "coder", "--", *args, **own)
    assert {name: (tmp_path / "home" / name).read_text() for name in files} == files


def test_launch_starts_claude_code(launch):
    done = json.loads(launch("claude", "-p", "[claude] What does note.txt say?", "--output-format", "json"))
    assert (
        done["result"] == f"The note says {NOTE}." and done["modelUsage"]["coder"]["contextWindow"] == 262144
    )


def test_launch_starts_codex(launch):
    assert (
        launch("codex", "exec", "--skip-git-repo-check", "[codex] What does note.txt say?")
        == f"The note says {NOTE}."
    )


def test_launch_says_what_is_missing(service):
    assert "drover serve" in service.home.drover("launch", "claude").stderr
    done = service.drover("launch", "codex", "-m", "coder", env={"PATH": "/nowhere", "DROVER_API_KEY": KEY})
    assert done.returncode == 1 and "npm install -g @openai/codex" in done.stderr
