"""An MCP server on the official SDK. Usage: mcp_server.py NOTES_FOLDER [PORT]"""

import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server

NOTES = Path(sys.argv[1])
PAGE = 3
names = [
    "echo",
    "files/read.all",
    "kinds",
    "structured",
    "fail",
    "huge",
    "grow",
    "wait",
    "block",
    "die",
    "screenshot",
    "about",
]


def text(value):
    return types.CallToolResult(content=[types.TextContent(type="text", text=value)])


def start_daemon():
    return subprocess.Popen(["sleep", "600"], start_new_session=True).pid


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names[start : start + PAGE]]
    return types.ListToolsResult(
        tools=tools, next_cursor=str(start + PAGE) if names[start + PAGE :] else None
    )


async def call_tool(context, params):
    match params.name:
        case "kinds":
            binary = base64.b64encode(b"\0\1\2\3").decode()
            content = [
                {"type": "text", "text": "Here:"},
                {"type": "image", "data": binary, "mimeType": "image/png"},
                {"type": "audio", "data": binary, "mimeType": "audio/wav"},
                {"type": "resource", "resource": {"uri": "note://a", "text": "A note."}},
                {"type": "resource", "resource": {"uri": "note://b", "blob": binary}},
                {"type": "resource_link", "uri": "note://c", "name": "More"},
            ]
            return types.CallToolResult.model_validate({"content": content})
        case "screenshot":
            image = {"type": "image", "data": "R0lGODlhAQABAAAAACw=", "mimeType": "image/png"}
            return types.CallToolResult.model_validate(
                {"content": [image, {"type": "text", "text": "Taken."}]}
            )
        case "structured":
            return types.CallToolResult(content=[], structured_content={"total": 3})
        case "fail":
            return text("No such note.").model_copy(update={"is_error": True})
        case "huge":
            return text("x" * 500_000)
        case "grow":
            names.append("grown")
            await context.session.send_tool_list_changed()
        case "wait":
            (NOTES / "waiting").touch()
            try:
                await anyio.sleep(600)
            finally:
                (NOTES / "cancelled").touch()
        case "block":
            time.sleep(600)  # noqa: ASYNC251 (stalls the whole server)
        case "die":
            os._exit(3)
        case "about":
            child = (params.arguments or {}).get("child") and start_daemon()
            headers = dict(context.request.headers) if context.request else {}
            return text(
                json.dumps({"pid": os.getpid(), "child": child, "env": dict(os.environ), "headers": headers})
            )
    return text(f"{params.name} {json.dumps(params.arguments)}")


server = Server("notes", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    print("A banner that is not JSON.", flush=True)
    print("Noise. " * 20_000, file=sys.stderr)
    async with stdio_server() as streams:
        await server.run(
            *streams, server.create_initialization_options(NotificationOptions(tools_changed=True))
        )


if sys.argv[2:]:
    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
else:
    anyio.run(over_stdio)
