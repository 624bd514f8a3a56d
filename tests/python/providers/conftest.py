import pytest
from provider_rig import KEY, Rig, read_with_sdk
from scripted_provider import Provider

from harness import Home

ENV = 'api_key_env = "PROVIDER_KEY"'
# Each has an `anthropic` and an `openai` provider, named with this suffix.
VARIANTS = {
    "": f'{ENV}\nmodels = ["m"]',
    "-file": 'api_key_file = "~/key"',
    "-unset": 'api_key_env = "NO_SUCH_KEY"',
    "-keyless": "defaults = { nudge_tool_calls = true }",
    "-idle": 'idle_timeout = "300ms"',
    "-brief": 'timeout = "300ms"',
}
NEWER = 'hosted_tools.web_search = { type = "web_search_20990101", beta = "search-2099" }'


@pytest.fixture(scope="session")
def provider_service(tmp_path_factory):
    with Provider() as provider, Home(tmp_path_factory.mktemp("providers")) as home:
        tables = [
            (kind + end, kind, keys) for kind in ("anthropic", "openai") for end, keys in VARIANTS.items()
        ]
        tables += [("hermes", "openai", 'tool_format = "hermes"'), ("newer", "anthropic", NEWER)]
        tables += [("responses", "responses", ENV)]
        home.config('[server]\napi_keys = ["first", "second"]')
        for name, kind, keys in tables:
            home.config(f'[providers.{name}]\nkind = "{kind}"\nbase_url = "{provider.url}/v1/"\n{keys}')
        yield home.serve(env={"PROVIDER_KEY": KEY}), provider


@pytest.fixture
def rig(provider_service):
    """After each test, the official SDK must accept every ordinary reply that the test scripted."""
    rig = Rig(*provider_service)
    yield rig
    assert not rig.provider.replies, "some replies were never asked for"
    assert KEY not in rig.service.log()
    for reply in {id(reply): reply for reply in rig.played if reply.regular}.values():
        read_with_sdk(rig.provider, reply)
