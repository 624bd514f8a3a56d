"""`drover run` when no model is named."""

import os
import pty
import subprocess

from harness import BIN, PATIENCE


def test_a_script_is_told_of_a_model_on_disk(home):
    ran = home.starter("mine").drover("run", "Hi")
    assert ran.returncode == 1 and "mine is on disk" in ran.stderr


def test_a_person_is_offered_a_model_on_disk(home):
    home.starter("mine")
    keyboard, terminal = pty.openpty()
    command = [BIN / "drover", "run", "--tools", "python", "--temperature", "0", "What is 12 * 12?"]
    os.write(keyboard, b"y\n")
    env = home.env | {"TERM": "dumb"}
    ran = subprocess.run(
        command, stdin=terminal, env=env, capture_output=True, text=True, timeout=PATIENCE, check=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert "mine (" in ran.stderr and "144" in ran.stdout
