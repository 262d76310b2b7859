"""A supervisor, a read-only reviewer, and a writer that is confined to one folder.

It needs no API key and no internet: the two models are scripts, and the host that the writer asks
for is a server on loopback. Everything else is real. Run it with: python examples/team.py
"""

import http.server
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from pathlib import Path

import oxios
from oxios.agent import inline_model, tool_call
from oxios.v1.agent_pb2 import AgentState

MESSAGING = ["a2a:read", "a2a:write"]


def reviewer():
    """Each `yield` is a tool call, and gives back what the model would read."""
    yield tool_call("files_read", path="src/app.py")
    yield tool_call("files_write", path="src/app.py", text="# fixed")
    found = yield tool_call("a2a_query", skill="docs")
    name = re.search(r'"name": "(\w+)"', found)[1]
    yield tool_call("a2a_delegate", to=name, text="greet() needs a page", wait_seconds=60)
    yield tool_call("a2a_receive", wait_seconds=600)


def writer(host):
    inbox = yield tool_call("a2a_receive", wait_seconds=60)
    task = re.search(r"task-\w+", inbox)[0]
    fetch = {"argv": ["curl", "-fsS", "-o", "docs/style.txt", f"http://{host}/"]}
    yield tool_call("files_write", path="src/app.py", text="# documented")
    yield tool_call("exec_run", **fetch)
    answer = yield tool_call("security_request", access={"net": [host]}, reason="the style guide")
    alias = re.search(r"alias-\w+", answer)[0]
    yield tool_call("alias_call", alias=alias, tool="exec_run", arguments=fetch)
    yield tool_call("files_read", path="docs/style.txt")
    yield tool_call("files_write", path="docs/greet.md", text="# greet\n\nIt greets.\n")
    yield tool_call("a2a_complete", id=task, result="wrote docs/greet.md")
    yield tool_call("a2a_receive", wait_seconds=600)


def as_model(name, script):
    last = []

    def model(request):
        result = request.messages[-1].text if last else None
        if last:
            say(name, textwrap.shorten(f"{last.pop().name}: {result}", 88, placeholder=" ..."))
        last.append(script.send(result))
        return last[0]

    return model


def say(who, text):
    sys.stdout.write(f"{who:<11}{text}\n")
    sys.stdout.flush()


def once(look):
    """Waits until `look` finds something."""
    for _ in range(1200):
        if found := look():
            return found
        time.sleep(0.05)
    sys.exit("the team is stuck")


class StyleGuide(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"short sentences")

    def log_message(self, *_):
        pass


def supervise(supervisor):
    # One link above both agents, so that one revocation ends them.
    team = supervisor.narrow(label="team")
    writing = team.agent.spawn(
        name="writer",
        goal="Write the pages that you are asked for.",
        model="inline/writer",
        skills=["docs"],
        access={
            "read": ["src"],
            "write": ["docs"],
            "exec": ["argv"],
            "allow": [*MESSAGING, "security:write"],
        },
    ).agent
    reviewing = team.agent.spawn(
        name="reviewer",
        goal="Review src, and have what lacks documentation documented.",
        model="inline/reviewer",
        access={"read": ["."], "allow": [*MESSAGING, "a2a:delegate"]},
    ).agent

    # A person would do this with `oxios approve`.
    (asked,) = once(lambda: supervisor.security.list(pending=True).approvals)
    say("supervisor", f"approves {json.dumps([*asked.access.net])} for {asked.labels[-1]}")
    supervisor.security.approve(id=asked.id, ttl_seconds=60)

    def agents():
        return [supervisor.agent.get(id=agent.id).agent for agent in (writing, reviewing)]

    once(lambda: all(a.last_tool == "a2a_receive" and a.tool_calls > 1 for a in agents()))
    say("supervisor", "revokes the team, while both wait for more work")
    supervisor.tokens.revoke(id=team.token.id)
    for agent in agents():
        say(agent.name, f"{AgentState.Name(agent.state)}: {agent.stop}")


def draw_tree(supervisor):
    print("\n$ oxios token tree", flush=True)
    held = {"OXIOS_ADDRESS": supervisor.address, "OXIOS_TOKEN": supervisor.token.reveal()}
    command = [sys.executable, "-m", "oxios_server", "token", "tree"]
    subprocess.run(command, env={**os.environ, **held}, check=True)


def main():
    site = http.server.HTTPServer(("127.0.0.1", 0), StyleGuide)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{site.server_port}"
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        for name in ("src", "docs"):
            (project / name).mkdir(parents=True)
        (project / "src/app.py").write_text("def greet(): ...\n")
        grant = {"workspace": project, "net": [host], "models": ["inline/*"]}
        with (
            oxios.local("supervisor", home=Path(folder, "home"), **grant) as supervisor,
            inline_model(supervisor, "inline/reviewer", as_model("reviewer", reviewer())),
            inline_model(supervisor, "inline/writer", as_model("writer", writer(host))),
        ):
            supervise(supervisor)
            draw_tree(supervisor)


if __name__ == "__main__":
    main()
