"""`drover run` as a chat, and what it says around an answer."""

import json

import pytest

from operations.common import CHAT, ask, says, send

SCRIPT = says("Hello") | {"record": "prompts"}


def prompts(home):
    return [it["prompt"] for it in home.records("prompts")]


def test_a_models_name_opens_a_chat_unless_there_is_a_default(home):
    home.scripted("m", SCRIPT, "aliases = ['small']")
    for name in "m", "small", "m:latest":
        assert home.drover("run", name, input="One\nTwo\n").stdout == "Hello\nHello\n"
    assert home.drover("run", "m", "Three").stdout == "Hello\n" and "Three" in prompts(home)[-1]
    assert "llama3.2 is no model" in home.drover("run", "llama3.2").stderr
    home.write("config.toml", "default_model = 'm'\n" + (home.path / "config.toml").read_text())
    assert "-m small" in home.drover("run", "small").stderr and "user\nsmall" in prompts(home)[-1]


def test_its_commands(home):
    home.scripted("m", SCRIPT).scripted("other", says("Other") | {"record": "prompts"})
    lines = [
        "/help",
        "/sytem x",
        '/system """Be',
        'terse."""',
        '"""',
        "/exit",
        "",
        "  is text",
        '"""',
        "/model",
    ]
    lines += [
        "/model nothing",
        "/model other",
        "/etc/hosts?",
        "/save a.md",
        "/save a.md",
        "/save a.json",
        "/clear",
        "Last",
    ]
    done = home.drover("run", "-m", "m", input="\r\n".join(lines))
    assert done.stdout == "Hello\nOther\nOther\n" and done.returncode == 0
    for said in (
        "/save [FILE]",
        "no command /sytem",
        "also:\n  other",
        'no model named "nothing"',
        "File exists",
    ):
        assert said in done.stderr
    first, second, third = prompts(home)
    assert "system\nBe\nterse." in first and "user\n/exit\n\n  is text<" in first and "sytem" not in first
    assert "Hello" in second and "terse" in third and "Hello" not in third
    assert (home.path / "a.md").read_text().endswith("## user\n\n/etc/hosts?\n\n## assistant\n\nOther\n")
    saved = json.loads((home.path / "a.json").read_text())
    assert send(home.serve(), CHAT, saved | {"messages": saved["messages"][:-1]}).answer == "Other"
    assert prompts(home)[-1] == second


def test_a_default_system_prompt_yields_to_the_requests(home):
    home.scripted("m", SCRIPT, "defaults.system = 'Be kind.'")
    home.drover("run", "-m", "m", "Hi")
    home.drover("run", "-m", "m", "--system", "Be terse.", "Hi")
    assert [("kind" in it, "terse" in it) for it in prompts(home)] == [(True, False), (False, True)]


def test_only_those_who_ask_for_tools_are_warned_about_them(home):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}<|im_start|>assistant\n"
    service = home.scripted("m", says("Hello") | {"chat_template": template}).serve()
    assert service.drover("run", "-m", "m", "Hi").stderr == service.drover("ps").stderr == ""
    assert "tools" not in service.log()
    assert "does not list tools" in service.drover("run", "-m", "m", "--tools", "python", "Hi").stderr
    assert "does not list tools" in service.drover("ps").stderr and "does not list tools" in service.log()
    assert service.drover("run", "-m", "m", "Hi").stderr == ""


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, ask("m")),
        ("/v1/messages", ask("m", max_tokens=99)),
        ("/v1/completions", {"model": "m", "prompt": "Hi"}),
        ("/v1/responses", {"model": "m", "input": "Hi"}),
        ("/api/chat", ask("m")),
    ],
)
def test_every_reply_has_timings(home, path, body):
    service = home.scripted("m", says("Hello") | {"load_ms": 100, "step_ms": 10}).serve()
    cold, warm = (json.loads(send(service, path, body | {"stream": False}).text)["timings"] for _ in range(2))
    assert list(cold) == ["queue_ms", "load_ms", "prompt_ms", "generation_ms"]
    assert (
        cold["load_ms"] >= 100
        and warm["load_ms"] == 0
        and warm["prompt_ms"] >= 10
        and warm["generation_ms"] > 0
    )
    assert '"generation_ms":' in send(service, path, body | {"stream": True}).text


def test_verbose_shows_tokens_a_second(home):
    done = home.scripted("m", says("Hello there") | {"step_ms": 10}).drover(
        "run", "-m", "m", "--verbose", "Hi"
    )
    assert done.stdout == "Hello there\n" and done.stderr.splitlines()[-1].startswith("generation")
    assert done.stderr.endswith(" tokens/s\n")
