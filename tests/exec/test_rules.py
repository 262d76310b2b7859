"""Network rules and placeholders, with real clients in real sandboxes."""

import json
import os
import shlex
import subprocess

import pytest

import oxios
from exec.test_network import VALUE, WHO, ca, host  # noqa: F401
from harness import Server, cli
from mocks.web import WebMock, page, redirect


def git_backend(root):
    """A route that runs `git http-backend`, as a CGI server would."""

    def route(handler):
        path, _, query = handler.path.partition("?")
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": root, "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"REQUEST_METHOD": handler.command, "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"REMOTE_USER": "me", "CONTENT_TYPE": handler.headers["Content-Type"] or ""}
        env["GIT_PROTOCOL"] = handler.headers["Git-Protocol"] or ""
        body = b"".join(handler.body())
        said = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        head, _, body = said.partition(b"\r\n\r\n")
        handler.reply(body, dict(line.split(": ", 1) for line in head.decode().splitlines()))

    return route


@pytest.fixture
def ruled(host, workspace):  # noqa: F811
    """A token with these rules, in which {} stands for the mock."""
    return lambda mock, *rules, **terms: host.mint(
        workspace=workspace, net=[rule.format(f"localhost:{mock.port}") for rule in rules], **terms
    )


def test_git_fetches_and_cannot_push(host, ruled, ca, tmp_path):  # noqa: F811
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/SKILL.md").write_text("---\nname: ruled\ndescription: A test\n---\n")
    seed = f"cd seed; git init -qb main; git add .; git {WHO} commit -qm one"
    subprocess.run(
        f"{seed}; git clone -q --bare . ../app.git", shell=True, cwd=tmp_path, check=True
    )
    ends = "info/refs", "git-upload-pack", "git-receive-pack"
    with WebMock(ca, {f"/app.git/{end}": git_backend(tmp_path) for end in ends}) as mock:
        url = mock.url("localhost", "/app.git")
        fetching = "GET {}/app.git/info/refs", "POST {}/app.git/git-upload-pack"
        handle = ruled(mock, *fetching)
        work = (
            f"git clone -q {url} && cd app && git pull -q && git {WHO} commit -qm two --allow-empty"
        )
        assert handle.exec.run(shell=work).exit_code == 0
        pushed = handle.exec.run(shell="git -C app push")
        rule = f"POST localhost:{mock.port}/app.git/git-receive-pack"
        assert pushed.exit_code and [each.flag for each in pushed.denials] == [f"--net '{rule}'"]
        assert not any(each.path.endswith("/git-receive-pack") for each in mock.requests)
        (record,) = (each for each in host.audit(handle) if each["event"] == "net.refuse")
        facts = {"method": "POST", "path": "/app.git/git-receive-pack", "rule": rule}
        assert facts.items() <= record.items()
        assert ruled(mock, *fetching, rule).exec.run(shell="git -C app push").exit_code == 0

        managing = {"programs": ["*"], "allow": ["program:write"]}
        with pytest.raises(oxios.PermissionDenied, match="git-upload-pack is not granted"):
            ruled(mock, "GET {}", **managing).program.install(source={"location": url})
        ruled(mock, *fetching, **managing).program.install(source={"location": url})


def test_a_sub_agent_gets_a_read_only_slice_of_an_api_with_its_key(ruled, ca):  # noqa: F811
    def send(handle, method, path):
        key = '-H "Authorization: Bearer $API_KEY"'
        line = (
            f"curl -so /dev/null -w %{{http_code}} -X {method} {key} {mock.url('localhost', path)}"
        )
        return int(handle.exec.run(shell=line).stdout)

    with WebMock(ca) as mock:
        parent = ruled(mock, secrets=[f"API_KEY@localhost:{mock.port}"])
        child = parent.narrow(net=[f"GET,HEAD localhost:{mock.port}/repos/acme"])
        asked = ("GET", "/repos/acme/app"), ("PUT", "/repos/acme/app"), ("GET", "/user")
        assert [send(child, *each) for each in asked] == [200, 403, 403]
        assert len(mock.requests) == 1 and "dummy" in mock.requests[0].headers["Authorization"]
        assert [send(parent, *each) for each in asked] == [200, 200, 200]


def test_a_client_that_ignores_the_proxy_meets_the_rule_too(ruled, ca):  # noqa: F811
    with WebMock(ca) as mock:
        handle = ruled(mock, "GET *.api.test/a", "GET 127.0.0.1")
        urls = [mock.url("eu.api.test", path) for path in ("/a", "/b")]
        done = handle.exec.run(argv=["curl", "-s", "--noproxy", "*", *urls])
    assert [each.path for each in mock.requests] == ["/a"]
    assert [each.flag for each in done.denials] == [f"--net 'GET eu.api.test:{mock.port}/b'"]


def test_web_fetch_follows_a_redirect_only_within_the_rule(ruled, ca):  # noqa: F811
    routes = {"/a/in": redirect("/a/b"), "/a/out": redirect("/b"), "/a/b": page("inside")}
    with WebMock(ca, routes) as mock:
        web = ruled(mock, "GET {}/a", allow=["web:read"]).web
        assert web.fetch(url=mock.url("localhost", "/a/in")).text.strip() == "inside"
        with pytest.raises(oxios.PermissionDenied) as caught:
            web.fetch(url=mock.url("localhost", "/a/out"))
    assert shlex.split(caught.value.flag) == ["--net", f"GET localhost:{mock.port}/b"]
    assert "/b" not in [each.path for each in mock.requests]


def test_a_placeholder_is_stable_for_a_project_and_no_other(host, home, workspace):  # noqa: F811
    def placeholders(server, folder=workspace, names=("API_KEY",)):
        handle = server.mint(workspace=folder, secrets=[f"{name}@a.test" for name in names])
        return handle.exec.run(argv=["printenv", *names]).stdout.split()

    (other := workspace / "other").mkdir()
    with Server(home, env={"API_KEY": "dummy-one", "TWIN": "dummy-one"}) as server:
        mine, twin = placeholders(server, names=("API_KEY", "TWIN"))
        assert len({mine, twin, *placeholders(server, other), *placeholders(host)}) == 4
        assert cli("key", "rotate", home=home).returncode == 0
    with Server(home, env={"API_KEY": "dummy-two"}) as server:
        assert placeholders(server) == [mine]


def test_a_placeholder_in_a_url_or_a_body_is_sent_as_it_is_with_a_hint(host, ruled):  # noqa: F811
    with WebMock() as mock:
        handle = ruled(mock, secrets=[f"API_KEY@127.0.0.1:{mock.port}"])
        assert not handle.exec.run(shell=f'curl -sH "Key: $API_KEY" {mock.url()}').hints
        line = f'curl -sd "key=$API_KEY" "{mock.url()}?key=$API_KEY"'
        done = cli("run", "--", "sh", "-c", line, home=host.home, token=handle.token)
    assert done.returncode == 0 and "dummy" not in mock.requests[-1].path
    for part in ("URL", "body"):
        assert f"in the request's {part}: a secret is filled in only in headers" in done.stderr


def test_a_placeholder_is_of_no_use_to_a_token_without_the_secret(ruled):
    with WebMock() as mock:
        parent = ruled(mock, secrets=[f"API_KEY@127.0.0.1:{mock.port}"])
        placeholder = parent.exec.run(argv=["printenv", "API_KEY"]).stdout.decode().strip()
        for handle in (parent.narrow(secrets=[]), parent):
            handle.exec.run(argv=["curl", "-sH", f"Key: {placeholder}", mock.url()])
    assert [each.headers["Key"] for each in mock.requests] == [placeholder, VALUE]


def test_npm_reads_one_scope_even_with_a_cafile_of_its_own(ruled, ca, workspace):  # noqa: F811
    (workspace / "company.pem").write_bytes(ca.pem)
    (workspace / ".npmrc").write_text(
        "cafile=company.pem\nfetch-retries=0\nupdate-notifier=false\n"
    )
    about = {"dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"version": "1.2.3"}}}
    with WebMock(ca, {"/@acme/ui": page(json.dumps(about), "application/json")}) as mock:
        view = f"npm view --registry {mock.url('localhost')}"
        done = ruled(mock, "GET {}/@acme").exec.run(shell=f"{view} @acme/ui version; {view} @b/ui")
    assert done.stdout == b"1.2.3\n" and len(mock.requests) == 1
    assert [each.flag for each in done.denials] == [f"--net 'GET localhost:{mock.port}/@b/ui'"]
