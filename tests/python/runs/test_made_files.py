"""The files that tools make, and uploads."""

import json

import openai
import pytest

from harness import until
from operations.common import CHAT, ask, call_grpc, field, send

from .common import bearer, call, ended, first, sdk, start

HOSTILE = 'a "b";é.html'
MAKE = f"mkdir out; printf PNG > out/plot.png; echo '<script>' > '{HOSTILE}'; ln -s /etc/passwd link; ln -s /etc etc"
SCRIPT = {
    "rules": [
        {"last_turn_contains": "<tool_response>", "reply": "Done."},
        {"contains": "Make", "reply": call("terminal", command=MAKE)},
        {"reply": call("terminal", command="cat data.csv")},
    ]
}
TERMINAL = {"enabled_tools": ["terminal"]}


@pytest.fixture(scope="module")
def service(module_home):
    module_home.env["DROVER_API_KEY"] = "mine"
    return module_home.config("server.api_keys = ['mine', 'yours']").scripted("m", SCRIPT).serve()


def tool_end(service, text, **fields):
    reply = send(service, CHAT, ask("m", text, **TERMINAL, **fields), bearer("mine"))
    return json.loads(reply.text)["_toolEvents"][-1]


def content(service, file, key="mine"):
    return send(service, f"/v1/files/{file['id']}/content", headers=bearer(key))


def test_a_runs_files_last_as_long_as_it_does(service):
    run = start(service, text="Make", key="mine", **TERMINAL)
    page, plot = first(service, run, "tool_end", "mine")["files"]
    ended(service, run, "mine")
    assert (plot["name"], plot["bytes"], plot["media_type"]) == ("out/plot.png", 3, "image/png")
    assert sdk(service, "mine").files.content(plot["id"]).content == b"PNG"
    assert content(service, plot, "yours").status == 404
    assert content(service, {"id": "file-..%2F..%2Fversion"}).status == 404

    headers = content(service, page).headers
    assert (
        page["name"] == headers.get_filename() == HOSTILE
        and headers.get_content_disposition() == "attachment"
    )
    assert (
        headers["content-type"] == "application/octet-stream"
        and "sandbox" in headers["content-security-policy"]
    )
    send(service, f"/v1/runs/{run}", None, bearer("mine"), "DELETE")
    assert content(service, plot).status == 404


def test_other_files_last_with_their_session_or_response(service):
    kept, fleeting = (tool_end(service, "Make", session_id=it)["files"][1] for it in ("kept", None))
    until(lambda: content(service, fleeting).status == 404, "the scratch folder is gone")
    assert content(service, kept).text == "PNG"


def test_an_upload_is_in_the_sessions_folder(service):
    files, session = sdk(service, "mine").files, {"session_id": "sales"}
    made = files.create(file=("data.csv", b"a,b\n"), purpose="user_data", extra_body=session)
    assert tool_end(service, "Read", **session)["result"] == "a,b\n"
    assert list(files.list(extra_query=session)) == [made] == [files.retrieve(made.id)]
    assert list(sdk(service, "yours").files.list()) == [] and files.delete(made.id).deleted

    upload = field(1, b"sales") + field(2, b"data.csv") + field(3, b"\n\x00" * 2_000_000)
    code, details = call_grpc(service, "/drover.v1.Files/Upload", upload, list(bearer("mine").items()))
    assert code.name == "OK", details
    assert [it.bytes for it in files.list(extra_query=session)] == [4_000_000]


@pytest.mark.parametrize(
    ("name", "fields", "said"),
    [("a.txt", {}, "`session_id` is required"), ("../a.txt", {"session_id": "s"}, "no slash")],
)
def test_a_bad_upload_is_refused(service, name, fields, said):
    with pytest.raises(openai.BadRequestError, match=said):
        sdk(service, "mine").files.create(file=(name, b"x"), purpose="user_data", extra_body=fields)
    assert "curl -F" in send(service, "/v1/files", {}, bearer("mine")).text


@pytest.mark.parametrize("is_private", [True, False])
def test_drover_run_saves_them_and_says_where(service, tmp_path, is_private):
    drover = service.home.drover if is_private else service.drover
    done = drover("run", "-m", "m", "--tools", "terminal", "--save-to", tmp_path, "Make")
    [plot] = tmp_path.glob("*/out/plot.png")
    assert plot.read_text() == "PNG" and f"[saved] {plot}" in done.stderr
    assert sorted(it.name for it in plot.parents[1].iterdir()) == [HOSTILE, "out"]
