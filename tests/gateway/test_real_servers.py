"""The official TypeScript client, through `oxios mcp`, to the reference servers."""

import base64
import json
import os
import socket
import subprocess

from PIL import Image

from clients.supplies import run
from harness import OXIOS, PYTHON
from mocks import mcp_stdio
from oxios_server.cli import main


def test_a_typescript_host_uses_three_real_servers(home, workspace, packages, monkeypatch):
    programs = packages / "node_modules/.bin"
    servers = {
        "all": ["--", programs / "mcp-server-everything"],
        "fs": ["--", programs / "mcp-server-filesystem", workspace],
        "mem": ["--env", "MEMORY_FILE_PATH=/tmp/graph", "--", programs / "mcp-server-memory"],
        "mock": ["--", PYTHON, mcp_stdio.__file__],
    }
    monkeypatch.setenv("OXIOS_HOME", str(home))
    for name, words in servers.items():
        assert not main(["mcp", "add", name, "--offline", *map(str, words)])
    (workspace / "a.txt").write_text("é")
    Image.new("RGB", (3, 2), "red").save(workspace / "a.png")
    bridge = [*OXIOS, "mcp", *(f"--mcp={name}" for name in servers)]
    seen = json.loads(run("node", packages / "host.mjs", *bridge, cwd=workspace, timeout=300))

    assert seen["capabilities"]["tools"] == {"listChanged": True}
    assert seen["weatherTool"]["outputSchema"]["required"] == [
        *seen["weather"]["structuredContent"]
    ]
    assert json.loads(seen["weather"]["content"][0]["text"]) == seen["weather"]["structuredContent"]
    assert [block["type"] for block in seen["links"]["content"]] == ["text", "resource_link"]
    assert seen["annotated"]["content"][0]["annotations"]["priority"] == 1
    assert seen["graph"]["structuredContent"]["entities"][0]["observations"] == ["é"]
    assert seen["file"]["structuredContent"] == {"content": "é"}
    assert (
        base64.b64decode(seen["picture"]["content"][1]["data"])
        == (workspace / "a.png").read_bytes()
    )
    assert "kept" in seen["note"]["content"][0]["text"]
    assert seen["unknown"] == [-32602] * 3
    assert seen["own"][0]["message"].startswith("running for")
    # The SDK may drop a report that reaches it together with the result.
    steps = [report for report in seen["relayed"] if "message" not in report]
    assert steps[:2] == [{"progress": 1, "total": 3}, {"progress": 2, "total": 3}]


def test_a_real_server_over_http_reports_its_progress(mint, configure, packages):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = packages / "node_modules/.bin/mcp-server-everything"
    command = ["node", "--import", packages / "loopback.mjs", program, "streamableHttp"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, "PORT": str(port)}, **pipes) as process:
        try:
            assert any("listening" in line for line in process.stderr)
            name = configure(url=f"http://127.0.0.1:{port}/mcp")
            call = {"tool": f"{name}/trigger-long-running-operation"}
            call["arguments"] = {"duration": 0.2, "steps": 2}
            *reports, last = mint(mcp=[name]).mcp.stream(call=call)
        finally:
            process.terminate()
    assert [(each.progress.progress, each.progress.total) for each in reports] == [(1, 2), (2, 2)]
    assert "completed" in last.result.content[0].text
