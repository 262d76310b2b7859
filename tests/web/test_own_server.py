"""`sandbox_id` makes a sandbox's server the localhost of the browser and of web.fetch."""

import socket

import pytest

import oxios
from serving import serve

PAGE = "http://localhost:3000/page"


def serving(handle, host="127.0.0.1"):
    box = handle.sandboxes.create().id
    serve(handle, host, sandbox_id=box)
    return box


def test_fetch_reads_a_sandboxs_own_server(server, kernel):
    box = serving(kernel, "::1")
    for url in (PAGE, "http://127.0.0.1:3000/to//page", "http://0.0.0.0:3000/page"):
        assert "served from inside" in kernel.web.fetch(url=url, sandbox_id=box).text
    with pytest.raises(oxios.Unavailable, match="port 3001: nothing listens there"):
        kernel.web.fetch(url="http://localhost:3001/", sandbox_id=box)
    records = [each for each in server.audit(kernel) if each["event"] == "port.connect"]
    assert (records[0]["sandbox_id"], records[0]["port"]) == (box, 3000)


def test_a_sandbox_id_gives_no_host_and_no_other_sandbox(mint, kernel):
    box = serving(kernel)
    with socket.create_server(("127.0.0.2", 0)) as canary:
        away = "http://localhost:3000/to/http://{}:{}/".format(*canary.getsockname())
        with pytest.raises(oxios.PermissionDenied, match="not granted"):
            kernel.web.fetch(url=away, sandbox_id=box)
    for call in ("web.fetch", "browser.navigate"):
        with pytest.raises(oxios.NotFound):
            mint().call(call, {"url": PAGE, "sandbox_id": box})
        limited = kernel.narrow(commands=["true"])
        with pytest.raises(oxios.PermissionDenied, match="reach a sandbox's ports"):
            limited.call(call, {"url": PAGE, "sandbox_id": limited.sandboxes.create().id})
    assert kernel.web.fetch(url=PAGE, sandbox_id=box).title == "mine"


def test_the_browser_opens_a_sandboxs_own_server_and_its_websocket(kernel):
    first, second, browser = serving(kernel), serving(kernel, "::1"), kernel.browser
    page = browser.navigate(url=PAGE, sandbox_id=first, wait_for="b").page
    assert (page.title, [*page.denials]) == ("mine", [])
    assert "ping" in browser.text().text

    def cookies(box):
        browser.navigate(url=PAGE, sandbox_id=box)
        return str(browser.evaluate(script="document.cookie"))

    browser.evaluate(script="document.cookie = 'of=first'")
    assert "of=first" in cookies(first)
    assert "of=first" not in cookies(second)
