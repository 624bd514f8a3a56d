"""The archive and the Debian package, unpacked outside the checkout and run by an ordinary account."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import BIN, MODELS, PATIENCE, ROOT


@pytest.fixture(scope="module")
def folder():
    """Holds the packages and a model. Not pytest's folder, which other accounts cannot enter."""
    with tempfile.TemporaryDirectory(prefix="drover packages ") as name:
        path = Path(name).resolve()
        path.chmod(0o755)
        built = {name: os.environ.get(f"DROVER_TEST_{name}", "0") for name in ("CUDA", "MLX", "PORTABLE")}
        subprocess.run([ROOT / "deploy/dist.sh", BIN, path], env=os.environ | built, check=True)
        shutil.copyfile(MODELS / "tools-q8_0.gguf", path / "model.gguf")
        yield path


@pytest.fixture(params=["tar.gz", "deb"])
def prefix(request, folder):
    if request.param == "deb" and not shutil.which("dpkg-deb"):
        pytest.skip("there is no dpkg-deb to make the package with")
    (package,) = folder.glob(f"drover-*.{request.param}")
    unpacked = folder / request.param
    unpacked.mkdir()
    command = (
        ["dpkg-deb", "-x", package, unpacked]
        if request.param == "deb"
        else ["tar", "xf", package, "-C", unpacked]
    )
    subprocess.run(command, check=True)
    return next(unpacked.iterdir())


def test_a_package_runs_the_main_job_on_its_own(prefix):
    assert (prefix / "share/drover/proto/drover/v1/inference.proto").is_file()
    if sys.platform == "linux":
        for program in (prefix / "bin").iterdir():
            libraries = subprocess.check_output(["ldd", program], text=True, env={})
            assert str(BIN.parent) not in libraries and "not found" not in libraries

    with tempfile.TemporaryDirectory() as home:
        account = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
        os.chown(home, account.get("user", -1), -1)
        # A link on PATH is how an archive is usually installed.
        os.symlink(prefix / "bin/drover", f"{home}/drover")
        question = ["--tools", "python", "--temperature", "0", "What is 812 * 77? Tell me your plan first."]
        done = subprocess.run(
            [f"{home}/drover", "run", "-m", prefix.parents[1] / "model.gguf", *question],
            env={"HOME": home, "PATH": "/usr/bin:/bin", "DROVER_ADDR": "127.0.0.1:0"},
            cwd=home,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
            check=False,
            **account,
        )
    assert done.returncode == 0 and "\n[nudge]" in done.stdout and "| 62524" in done.stdout, done.stdout
