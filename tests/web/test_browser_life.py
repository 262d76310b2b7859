"""Whose a browser is, and how it ends."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import eventually
from mocks.web import WebMock, page, silence
from oxios import errors
from oxios.v1.browser_pb2 import GetBrowserTextResponse
from oxios_server.domains.browser import replies


def descendants(server):
    """The command line of each process that this kernel started, by id."""
    found, pending = {}, [server.process.pid]
    while pending:
        pid = pending.pop()
        with contextlib.suppress(OSError):
            found[pid] = Path(f"/proc/{pid}/cmdline").read_bytes()
            for listing in Path(f"/proc/{pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    pending += map(int, listing.read_text().split())
    return found


def chromiums(server, mark=b"--user-data-dir"):
    return {pid for pid, line in descendants(server).items() if mark in line}


def test_a_browser_is_one_tokens_alone_and_ends_with_it(reaching, web_server):
    before = chromiums(web_server)
    routes = {"/login": page("in", Set_Cookie="who=parent"), "/silent": silence}
    with WebMock(routes=routes) as site, ThreadPoolExecutor() as threads:
        parent = reaching(site)
        reader = parent.narrow(allow=["browser:read"])
        parent.browser.navigate(url=site.url(path="/login"))
        for other in (reader, reaching(site)):
            with pytest.raises(errors.NotFound, match="no page is open"):
                other.browser.text()
            assert not other.browser.close().closed
        for handle, cookie in ((parent, "who=parent"), (reader, None)):
            handle.browser.navigate(url=site.url())
            assert (
                json.loads(handle.browser.text(selector="pre").text)["headers"].get("Cookie")
                == cookie
            )
        held = {tool.name for tool in reader.tools.list().tools if "browser" in tool.name}
        looking = ("navigate", "text", "html", "query_all", "screenshot", "close")
        assert held == {f"browser.{name}" for name in looking}

        assert reader.browser.close().closed
        with pytest.raises(errors.NotFound, match="it was closed"):
            reader.browser.text()
        waiting = threads.submit(parent.browser.navigate, url=site.url(path="/silent"))
        eventually(lambda: any(seen.path == "/silent" for seen in site.requests))
        assert chromiums(web_server) - before
        web_server.owner.tokens.revoke(id=parent.token.id)
        assert not chromiums(web_server) - before
        assert isinstance(waiting.exception(20), errors.TokenRevoked)


def test_a_crash_is_reported_the_next_call_works_and_idling_ends_it(
    reaching, web_server, workspace, configure
):
    (workspace / "a.html").write_text("<title>A</title><img src=http://127.0.0.1:9999/a.png>")
    url, browser = (workspace / "a.html").as_uri(), reaching().browser
    before = chromiums(web_server)

    def kill(mark):
        for pid in chromiums(web_server, mark) - before:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    # With no host there is no proxy, and the flag is named all the same.
    assert [d.flag for d in browser.navigate(url=url).page.denials] == ["--net 127.0.0.1:9999"]
    kill(b"--type=renderer")
    with pytest.raises(errors.Unavailable, match="the page crashed"):
        browser.text()
    assert browser.navigate(url=url).page.title == "A"
    kill(b"--user-data-dir")
    with pytest.raises(errors.OxiosError, match="browser ended"):
        browser.text()

    configure(browser={"idle_seconds": 0.3})
    assert browser.navigate(url=url).page.title == "A"
    eventually(lambda: not chromiums(web_server) - before)
    with pytest.raises(errors.NotFound, match=r"idle for 0\.3 s"):
        browser.text()


def test_a_chromium_that_cannot_run_is_named(reaching, configure, workspace):
    script = workspace / "chromium"
    script.write_text("#!/bin/sh\necho missing library >&2; exit 1")
    script.chmod(0o755)

    def fails(path, words):
        configure(browser={"chromium": str(path)})
        with pytest.raises(errors.OxiosError, match=words):
            reaching().browser.navigate(url=workspace.as_uri())

    fails(workspace / "absent", "is not a program")
    fails(script, "not in a Chromium installation")
    (workspace / "icudtl.dat").touch()
    fails(script, "did not start.*missing library")


@pytest.mark.parametrize(
    "change",
    [
        {"result": {"text": 1}},
        {"result": {"unknown": 1}},
        {"error": {"kind": "TOKEN_REVOKED", "message": ""}},
        {"failed": [None]},
        {"target": 1},
    ],
)
def test_a_workers_reply_is_checked_and_cannot_claim_a_denial(change):
    good = {"result": {"text": "a", "page": {"denials": [{"flag": "--net *"}]}}}
    good |= {"target": "", "failed": []}
    response = GetBrowserTextResponse()
    replies.parse(json.dumps(good).encode(), response)
    assert (response.text, list(response.page.denials)) == ("a", [])
    with pytest.raises(ValueError, match="not a reply"):
        replies.parse(json.dumps(good | change).encode(), response)
