import json

from harness import Server
from oxios._toolbox import Toolbox


def obstacles(handle):
    listed = handle.tools.list(check=True).tools
    return {tool.name: tool.unavailable for tool in listed if tool.unavailable}


def test_a_tool_that_cannot_work_is_offered_only_once_it_can(home, workspace):
    with Server(home) as server:

        def web(**settings):
            (home / "web.json").write_text(json.dumps({"version": 1, **settings}))

        web(browser={"chromium": "/no/such/chromium"})
        terms = {"workspace": workspace, "mcp": ["docs"], "programs": ["absent"]}
        terms["allow"] = ["agent:delegate"]
        handle = server.mint(models=["groq/m"], **terms)
        handle = handle.narrow(programs=["absent"])
        found = obstacles(handle)
        causes = {
            "browser.navigate": "/no/such/chromium",
            "web.search": "no search engine",
            "agent.spawn": "GROQ_API_KEY",
            "mcp.call": "oxios mcp add",
            "programs.run": "no program",
        }
        for tool, cause in causes.items():
            assert cause in found[tool]
        assert (
            "--net" in obstacles(handle.narrow(exec=[]))["web.fetch"] and "web.fetch" not in found
        )
        offered = {tool.name for tool in Toolbox(handle).tools()}
        assert "exec_run" in offered
        assert offered.isdisjoint(name.replace(".", "_") for name in found)
        # The released list is the same, and a call still says what is missing.
        assert {*found} <= {tool.name for tool in handle.tools.list().tools}
        assert "no search engine" in Toolbox(handle).call("web_search", {"query": "a"}).text

        web(search={"engine": "searxng", "url": "http://127.0.0.1:1"})
        servers = {"version": 1, "servers": {"docs": {"command": "true"}}}
        (home / "mcp.json").write_text(json.dumps(servers))
        able = server.mint(models=["ollama/m"], net=["example.test"], **terms)
        assert obstacles(able).keys() & causes <= {"browser.navigate"}
