"""What a real Chromium can reach. CI runs this as root and as an ordinary user."""

import pytest

from mocks.search import KEY
from mocks.web import MockCA, WebMock, page, redirect
from oxios.errors import InvalidRequest, NotFound, PermissionDenied, Unavailable


def flags(reply):
    return {denial.flag for denial in reply.page.denials}


def test_pages_reach_the_tokens_hosts_and_files_and_no_others(
    reaching, web_server, web_ca, workspace, tmp_path
):
    outside = tmp_path / "outside"
    outside.mkdir()
    scripts = {"near": workspace / "near.js", "hidden": workspace / "hidden.js"}
    scripts["far"] = outside / "far.js"
    for name, path in scripts.items():
        path.write_text(f"document.title += ' {name}'")
    (workspace / "link.js").symlink_to(scripts["far"])
    local = workspace / "a page.html"
    sources = [*(path.as_uri() for path in scripts.values()), "link.js"]
    local.write_text("".join(f"<script src='{source}'></script>" for source in sources))
    script = page("document.title += ' loaded'", "text/javascript")

    with (
        WebMock() as site,
        WebMock(routes={"/a.js": script, "/": page("other")}) as other,
        WebMock(web_ca, {"/a.js": script, "/": page("secure")}) as secure,
        WebMock(web_ca, {"/": page(f"key {KEY}")}) as api,
        WebMock(MockCA()) as untrusted,
    ):
        remote = [other.url(path="/a.js"), secure.url("localhost", "/a.js")]
        site.routes = {
            "/": page("".join(f"<script src={source}></script>" for source in remote)),
            "/other": redirect(other.url()),
            "/secure": redirect(secure.url("localhost")),
            "/file": redirect(scripts["near"].as_uri()),
        }
        lacking = {"/other": f"127.0.0.1:{other.port}", "/secure": f"localhost:{secure.port}"}
        wide = reaching(
            *(site, other, secure, api, untrusted),
            read=[outside],
            secrets=[f"SEARCH_KEY@localhost:{api.port}"],
        )
        narrow = wide.narrow(
            net=[f"127.0.0.1:{site.port}"],
            read=["."],
            hide=[scripts["hidden"], "late-*"],
            secrets=[],
        )

        browser = narrow.browser
        for path, host in lacking.items():
            with pytest.raises(PermissionDenied) as refusal:
                browser.navigate(url=site.url(path=path))
            assert refusal.value.flag == f"--net {host}"
        opened = browser.navigate(url=site.url())
        assert opened.page.title == ""
        assert flags(opened) == {f"--net {host}" for host in lacking.values()}
        assert not flags(browser.text())
        with pytest.raises(Unavailable, match="UNSAFE_REDIRECT"):
            browser.navigate(url=site.url(path="/file"))
        assert (other.connections, secure.connections) == (0, 0)

        opened = browser.navigate(url=local.as_uri())
        assert opened.page.title == "near"
        assert flags(opened) == {f"--read {scripts['far']}", f"--unmask {scripts['hidden']}"}
        for path in (scripts["hidden"], scripts["far"], workspace / "link.js"):
            with pytest.raises(PermissionDenied):
                browser.navigate(url=path.as_uri())
        with pytest.raises(NotFound):
            browser.navigate(url=(workspace / "absent").as_uri())
        # A script's own navigation is not looked at by the kernel, so only the sandbox stops it.
        late = workspace / "late-made.js"
        late.write_text("document.title += ' made after the browser started'")
        for path in (scripts["hidden"], scripts["far"], late):
            browser.navigate(url=local.as_uri())
            browser.evaluate(script=f"document.body.innerHTML = '<a href={path.as_uri()}>go</a>'")
            browser.click(selector="a")
            assert "document.title +=" not in browser.text().text

        # The controls.
        browser = wide.browser
        assert browser.navigate(url=site.url()).page.title == "loaded loaded"
        for path in lacking:
            browser.navigate(url=site.url(path=path))
            assert browser.text().text == path[1:]
        assert browser.navigate(url=local.as_uri()).page.title == "near hidden far far"
        browser.evaluate(script="document.body.innerHTML = '<a href=hidden.js>go</a>'")
        browser.click(selector="a")
        assert "document.title +=" in browser.text().text

        browser.navigate(url=api.url("localhost"))
        assert browser.text().text.startswith("key oxios_secret")
        with pytest.raises(Unavailable, match="CERT_AUTHORITY_INVALID"):
            browser.navigate(url=untrusted.url("localhost"))
        assert not untrusted.requests

    # Chromium asked for nothing of its own.
    asked = {record["host"] for record in web_server.audit(wide) if "host" in record}
    assert asked == {"127.0.0.1", "localhost"}


@pytest.mark.parametrize(
    "url", ["javascript:1", "data:text/html,a", "chrome://version", "file://a.test/b", "a.test"]
)
def test_only_web_and_file_addresses_are_opened(reaching, url):
    with pytest.raises(InvalidRequest, match="file://"):
        reaching().browser.navigate(url=url)
