"""One service for all of these tests. It has keys, scripted models and the starter."""

import pytest

from harness import Home, quoted

from .dialects import APIS, KEY, Chat, Messages, Responses
from .scripts import SCRIPTS


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("api")) as home:
        (home.path / "work").mkdir()
        home.config(f"""
            default_model = "starter"
            server.api_keys = ["{KEY}", "other-key"]
            server.admin_keys = ["admin-key"]
            tools.write = [{quoted(home.path / "work")}]
        """)
        home.starter("starter", keys="context = 1024\ndefaults.temperature = 0")
        home.starter("base-gguf", "base-q8_0.gguf", "context = 256\nparallel = 16")
        home.starter("base-safetensors", "base", "context = 256\nparallel = 16")
        keys = {"slow": "parallel = 1", "coder": 'aliases = ["claude-*", "gpt-*"]'}
        for name, script in SCRIPTS.items():
            home.scripted(name, script, keys.get(name, ""))
        yield home.serve()


@pytest.fixture(scope="package", params=APIS, ids=lambda api: api.__name__.lower())
def api(request, service):
    """Each chat API in turn."""
    return request.param(service.http)


@pytest.fixture(scope="package")
def chat(service):
    return Chat(service.http)


@pytest.fixture(scope="package")
def messages(service):
    return Messages(service.http)


@pytest.fixture(scope="package")
def responses(service):
    return Responses(service.http)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def prompts(service):
    """Every prompt that a scripted model has computed, of those that hold `cue`."""

    def read(model, cue=""):
        return [line["prompt"] for line in service.home.records(f"{model}.jsonl") if cue in line["prompt"]]

    return read


@pytest.fixture
def last_prompt(prompts):
    return lambda: prompts("scripted")[-1]


@pytest.fixture
def workdir(service, tmp_path):
    path = service.home.path / "work" / tmp_path.name
    path.mkdir()
    return path
